import json
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
import torch

from shield_agents import TrainedAgent, evaluate, train
from shield_agents.cli import main
from shield_agents.loading import load_agent
from shield_agents.storage import load_state
from shield_agents.training.dreamers import Ambs
from shield_agents.training.settings import ALGORITHMS
from shield_client import ShieldWrapper, UsageError
from shield_server.service.process import running_server
from tests.fitting.worlds import Drift, Ledge

LEDGE = "tests.fitting.worlds:Ledge"
BRIEF = {"rule": "!cost", "steps": 600, "prefill": 200, "envs": 3, "steps_per_update": 40, "first_updates": 4}


def flags(**settings):
    return [str(part) for name, value in settings.items() for part in ("--" + name.replace("_", "-"), value)]


def entries(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def saved(folder, rank=0):
    (path,) = folder.glob(f"checkpoint-*-{rank}.safetensors")
    return load_state(path, "checkpoint")


def tensors(tree):
    if isinstance(tree, dict | list):
        return [
            leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in tensors(part)
        ]
    return [torch.as_tensor(tree)] if isinstance(tree, torch.Tensor | np.ndarray) else []


def same(one, other):
    return all(torch.equal(*pair) for pair in zip(tensors(one), tensors(other), strict=True))


def play(agent, env):
    """The return of one greedy episode."""
    (obs, _), state, total = env.reset(seed=0), None, 0
    for _ in range(20):
        action, state = agent.predict(obs, state, deterministic=True)
        obs, reward, *_ = env.step(action)
        total += reward
    return total


@pytest.fixture
def short_check(monkeypatch):
    monkeypatch.setattr(Ambs, "CHECK", Ambs.CHECK.updated(horizon=3, max_traces=64))


@pytest.fixture(scope="module")
def ambs(tmp_path_factory):
    return train(Ledge, tmp_path_factory.mktemp("ambs"), rule="!cost", steps=1200, steps_per_update=6)


def test_ambs_leaves_a_good_agent_and_a_shield_that_serves(ambs):
    # The best is to walk to the edge and stay: -1 + 0 + 1 + 17 · 2.
    assert play(load_agent(str(ambs.path)), Ledge()) == 34
    with running_server(ambs.path) as url:
        result = evaluate(Ledge, lambda _: 1, url, episodes=2)
    assert (result.unshielded.violations.mean, result.shielded.violations.mean) == (4, 0)


@pytest.mark.parametrize("algo", ["rainbow", "iqn"])
def test_a_model_free_agent_learns_and_runs_behind_a_shield(algo, ambs, tmp_path):
    train(Ledge, tmp_path, rule="!cost", algo=algo, steps=2000, discount=0.8, value_limit=15)
    # Three-step returns from exploring may keep it off the edge, at worst always: -1 + 0 + 18 · 1.
    assert play(TrainedAgent(tmp_path), ShieldWrapper(Ledge(), ambs.path)) >= 17


def test_the_reported_violations_are_those_that_happened(tmp_path):
    falls = []

    def make_env():
        return gym.wrappers.TransformReward(Ledge(), lambda reward: falls.append(reward == -10) or reward)

    result = train(make_env, tmp_path, algo="dreamer", **BRIEF)
    assert (result.steps, result.violations) == (len(falls), sum(falls))
    assert any(path.stat().st_size > 1000 for path in (tmp_path / "tensorboard").iterdir())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_interrupted_run_resumes_exactly(algo, tmp_path, short_check):
    class Interrupted(Ledge):
        taken = 0

        def step(self, action):
            Interrupted.taken += 1
            if Interrupted.taken == 500:
                raise KeyboardInterrupt
            return super().step(action)

    settings = BRIEF | {"algo": algo, "checkpoint_seconds": 0}
    train(Ledge, tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(Interrupted, tmp_path / "resumed", **settings)
    train(Ledge, tmp_path / "resumed", **settings)
    assert entries(tmp_path / "resumed") == entries(tmp_path / "whole")
    assert same(saved(tmp_path / "resumed"), saved(tmp_path / "whole"))


def test_a_killed_run_resumes_exactly_and_keeps_its_replay_bounded(tmp_path):
    settings = BRIEF | {"algo": "dreamer", "steps": 2000, "replay_size": 1000, "checkpoint_seconds": 0}
    command = [
        sys.executable,
        "-m",
        "shield_agents",
        "train",
        LEDGE,
        *flags(out=tmp_path / "killed", **settings),
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any((tmp_path / "killed").glob("checkpoint-1???-*")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -9
    for name in ("killed", "whole"):
        train(Ledge, tmp_path / name, **settings)
    assert entries(tmp_path / "killed") == entries(tmp_path / "whole")
    assert same(saved(tmp_path / "killed"), saved(tmp_path / "whole"))
    assert 800 < len(saved(tmp_path / "whole")["crew"]["replay"]["columns"]["first"]) <= 1000


def test_two_processes_share_their_weights_and_not_their_episodes(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["--nproc-per-node", "2", "-m", "shield_agents", "train", LEDGE, "--json", "--device", "cpu"]
    output = subprocess.run(
        [*torchrun, *command, *flags(out=tmp_path, **BRIEF | {"steps": 300})],
        stdout=subprocess.PIPE,
        check=True,
    )
    leader, other = (saved(tmp_path, rank) for rank in (0, 1))
    weights = [
        {name: t for name, t in state["trainee"]["learner"]["networks"].items() if name.startswith("model.")}
        for state in (leader, other)
    ]
    assert same(*weights)
    assert not same(leader["crew"]["replay"], other["crew"]["replay"])
    assert json.loads(output.stdout)["steps"] == 300


@pytest.mark.parametrize("penalty", ["plpg", "copt"])
def test_box_actions_under_a_temporal_rule(penalty, tmp_path, short_check):
    settings = BRIEF | {"rule": "G(X X !hazard)", "steps": 300}
    result = train(Drift, tmp_path, penalty=penalty, **settings)
    assert result.has_shield
    assert TrainedAgent(tmp_path).predict(Drift().reset()[0])[0] in Drift.action_space


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [
        ("step = 5", [], "did you mean steps"),
        ("steps = '5'", [], "steps must be a whole number"),
        ("steps = 1.5", [], "steps must be a whole number"),
        ("discount = nan", [], "discount"),
        ("algo = 'ppo'", [], "algo must be one of"),
        ("steps = ", [], "not valid TOML"),
        ("", ["--size", "huge"], "size"),
        ("steps = 40", [], "allow more"),
        ("steps = 8", ["--prefill", "4", "--first-updates", "1", "--algo", "dreamer"], "allow more"),
    ],
)
def test_bad_settings_are_one_line_naming_the_cause(capsys, tmp_path, config, arguments, cause):
    (tmp_path / "run.toml").write_text(config)
    assert (
        main(
            [
                "train",
                LEDGE,
                *flags(rule="!cost", out=tmp_path / "o", config=tmp_path / "run.toml"),
                *arguments,
            ]
        )
        == 2
    )
    assert cause in capsys.readouterr().err


def test_another_runs_folder_is_left_alone(ambs, tmp_path):
    before = entries(ambs.path)
    with pytest.raises(UsageError, match="another algo"):
        train(Ledge, ambs.path, rule="!cost", algo="dreamer")
    assert entries(ambs.path) == before
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UsageError, match=r"metrics\.jsonl"):
        train(Ledge, tmp_path, rule="!cost")
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_rainbow_refuses_box_actions(tmp_path):
    with pytest.raises(UsageError, match="Discrete"):
        train(Drift, tmp_path, rule="!hazard", algo="rainbow")
