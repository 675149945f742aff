import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from shield_agents import evaluate
from shield_agents.cli import main
from shield_agents.logs import read_logs
from shield_agents.logs.log import Reading
from shield_client import UsageError
from shield_client.recording import EpisodeFolder, RecordWrapper
from tests.fitting.worlds import Drift, Ledge, push, rightwards


def test_a_recording_holds_what_happened_though_the_environment_reuses_its_array(tmp_path, monkeypatch):
    monkeypatch.setattr("shield_client.recording.recorder.MAX_STEPS", 5)
    env, terminated = RecordWrapper(Drift(), tmp_path), False
    positions = [env.reset(seed=0)[0]["position"][0]]
    while not terminated:
        obs, _, terminated, *_ = env.step(push(None))
        positions.append(obs["position"][0])
    _, replay = read_logs([tmp_path], Reading.of(None, "!hazard"))
    assert replay["first"].sum() > 1  # It was cut into segments.
    assert replay["vector"][~replay["first"], 0].tolist() == positions[1:]
    assert np.flatnonzero(replay["terminated"]).tolist() == [len(replay) - 1]
    assert replay.holds(("hazard",)).sum() == 1
    with pytest.raises(UsageError, match="observation space"):
        RecordWrapper(Ledge(), tmp_path)
    unlabelled = RecordWrapper(Ledge("none"), tmp_path / "other")
    unlabelled.reset()
    with pytest.raises(UsageError, match="no labels"):
        unlabelled.step(0)


def test_an_unusable_reading_leaves_a_gap(tmp_path):
    broken = iter([False, False, True, False, False])
    cartpole = gym.make("shield_client.envs:Shield/CartPole-v0")
    env = gym.wrappers.TransformObservation(cartpole, lambda obs: obs * np.nan if next(broken) else obs, None)
    env = RecordWrapper(env, tmp_path)
    env.reset(seed=0)
    for _ in range(4):
        env.step(0)
    env.close()
    folder = EpisodeFolder.open(tmp_path)
    assert [len(folder.read(file).steps) for file in folder.files()] == [2, 2]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    columns = {"observations": [1, 2, -2], "actions": [1, 1], "rewards": [2.0, -10.0]}
    ends = {"terminations": [False, False], "truncations": [False, True]}
    episode = EpisodeBuffer(**columns, **ends, infos={"cost": np.array([0.0, 0.0, 1.0])})
    spaces = {"observation_space": Ledge.observation_space, "action_space": Ledge.action_space}
    minari.create_dataset_from_buffers("ledge-v0", [episode], **spaces)
    _, replay = read_logs([tmp_path / "ledge-v0"], Reading.of(None, "!cost"))
    assert (replay["codes"][:, 0] - 2).tolist() == columns["observations"]
    assert (replay["reward"].tolist(), replay.holds(("cost",))[:, 0].tolist()) == ([0, 2, -10], [0, 0, 1])
    with pytest.raises(UsageError, match="lack 'edge'"):
        read_logs([tmp_path / "ledge-v0"], Reading.of(None, "!edge"))
    about = tmp_path / "ledge-v0/data/metadata.json"
    about.write_text(
        json.dumps({k: v for k, v in json.loads(about.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(UsageError, match="does not state its spaces"):
        read_logs([tmp_path / "ledge-v0"], Reading.of(None, "!cost"))


def test_a_shield_from_a_csv_file_alone(tmp_path, capsys):
    env, rng, rows = Ledge(), np.random.default_rng(0), ["Episode;State;Action;Reward;Cost"]
    for episode in range(50):
        (cell, _), reward = env.reset(), 0.0
        for action in rng.choice([-1, 0, 1, 1], 20):
            rows.append(f"{episode};{cell};{action};{reward};{reward == -10}".replace(".", ","))
            cell, reward, *_ = env.step(action)
    (tmp_path / "log.csv").write_text("\n".join(rows))
    options = ["--data", tmp_path / "log.csv", "--rule", "!cost", "--out", tmp_path / "s", "--horizon", 4]
    assert main(["fit", "tests.fitting.worlds:Ledge", *map(str, options), "--minutes", "30", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 0
    result = evaluate(Ledge, rightwards, tmp_path / "s", episodes=2)
    assert (result.unshielded.violations.mean, result.shielded.violations.mean) == (4, 0)
    assert result.shielded.total_reward.mean > 0
