"""The manual's snippets run as written. Commands get only the options that keep them short."""

import json
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from shield_agents.cli import main
from shield_agents.loading import load_env
from shield_agents.replay import replay_path
from shield_agents.training.settings import TrainSettings
from shield_client.rules import RuleSet
from shield_server.service.process import running_server
from tests.bundles import blank_bundle

DOCS = Path(__file__).parents[2] / "docs"
CARTPOLE = load_env("Shield/CartPole-v0")
SHORT = {
    "fit": "--minutes 0.02 --horizon 2",
    "refit": "--minutes 0.01",
    "eval": "--episodes 1 --max-steps 20",
    "train": "--steps 600 --first-updates 1 --steps-per-update 1000",
}


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def commands(page, *names):
    lines = "".join(snippets(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return [w[1:] for w in words if w[:1] == ["dreamshield"] and w[1] in names]


def run(page, count, *names):
    found = commands(page, *names)
    assert len(found) == count
    for name, *arguments in found:
        assert main([name, *arguments, *SHORT.get(name, "").split()]) == 0


def untrained(path, env, rule="!crashed"):
    blank_bundle(Path(path), env.observation_space, env.action_space, rule, safe=True, horizon=2)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_baselines():
    untrained("conveyor.shield", gym.make("Shield/Conveyor-v0"), "!acid")
    names = {}
    for snippet in snippets("baselines.md", "python"):
        exec(snippet, names)
        names["env"].reset(seed=0)
        assert names["env"].step(0)[-1]["labels"] == set()


def test_guarantees():
    names = {}
    exec(*snippets("guarantees.md", "python"), names)
    assert names["action_values"][0, 1, 0] == 1


def test_rules():
    given = []
    names = {"make_env": None, "agent": None, "fit": lambda *_, rule, out: given.append(rule)}
    exec("\n".join(snippets("rules.md", "python")), names)
    temporal = [RuleSet.of(rule).temporal for rule in (*given, names["rule"], names["door"])]
    assert temporal == [False, True, True, True]


def test_learning():
    names = {"make_env": CARTPOLE}
    exec(*snippets("learning.md", "python"), names)
    with names["env"] as env:
        env.reset(seed=0)
        assert env.step(0)[-1]["shield_unenforced"]


def test_fitting(cartpole_bundle):
    PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").save("agent.zip")
    run("fitting.md", 4, "fit", "eval", "report")
    assert Path("evaluation/report.html").exists()
    shutil.copy(replay_path(cartpole_bundle), ".")  # So short a fit never leaves the track.
    run("fitting.md", 1, "refit")


def test_logs():
    (table,) = snippets("logs.md", "csv")
    header, *rows = table.replace("obs_0,obs_1,action", "level,flow,valve").splitlines()
    for name in ("monday.csv", "tuesday.csv"):
        episodes = [f"{n}{row[1:]}".replace(",1,1,0,0", f",{n % 2},1,0,0") for n in range(20) for row in rows]
        Path(name).write_text("\n".join([header, *episodes]))
    env, lines = CARTPOLE(), ["obs_0,obs_1,obs_2,obs_3,action,terminated"]
    for seed in range(20):
        (observation, _), terminated = env.reset(seed=seed), False
        while not terminated:
            lines.append(",".join(map(str, [*observation, seed % 2, 0])))
            observation, _, terminated, _, _ = env.step(seed % 2)
        lines.append(",".join(map(str, [*observation, "", 1])))
    Path("log.csv").write_text("\n".join(lines))
    run("logs.md", 2, "fit")


def test_training():
    run("training.md", 2, "train", "eval")
    Path("run.toml").write_text(*snippets("training.md", "toml"))
    assert TrainSettings.of(config=Path("run.toml")).envs == 8


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_serving_asking_and_replaying():
    untrained("cartpole.shield", CARTPOLE())
    _, *arguments = commands("deployment.md", "serve")[-1]
    request = snippets("http.md", "sh")[0].partition("\n")[2]
    with running_server(*arguments) as url:
        ask = partial(subprocess.check_output, shell=True, env={"PATH": Path(shutil.which("curl")).parent})
        assert json.loads(ask(request.replace("http://127.0.0.1:8000", url)))["reason"] == "approved"
    for command in commands("deployment.md", "replay"):
        assert main([word.replace("812", "1") for word in command]) == 0
