import json
import random
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
import torch

from shield_agents import FitWarning, evaluate, fit, refit, report
from shield_agents.loading import load_env
from shield_agents.replay import Replay, replay_path
from shield_client import LabelWrapper, ShieldWrapper, UsageError
from shield_server.bundle import load_bundle
from shield_server.service.process import running_server
from tests.conftest import wobbly_balancer
from tests.fitting.worlds import Drift, Ledge, push, rightwards

pytestmark = pytest.mark.filterwarnings("ignore::shield_agents.FitWarning")
AMPLE = {"minutes": 30}  # No clock may shorten a fit whose result is tested.
QUICK = {"horizon": 4, "agent_steps": 1, "caution": 1, "forecast": True}


class Counted(gym.Wrapper):
    steps = falls = 0

    def step(self, action):
        result = super().step(action)
        Counted.steps += 1
        Counted.falls += result[1] == -10
        return result


@pytest.fixture(scope="module")
def ledge(tmp_path_factory):
    out = tmp_path_factory.mktemp("ledge") / "ledge.shield"
    return fit(lambda: Counted(Ledge()), rightwards, "!cost", out, steps=2000, horizon=6, **AMPLE)


def test_a_violation_seen_only_in_the_reward_is_prevented(ledge):
    result = evaluate(Ledge, rightwards, ledge.path, episodes=5)
    assert (result.unshielded.violations.mean, result.unshielded.total_reward.mean) == (4, -32)
    assert result.shielded.violations.mean == result.backup.violations.mean == 0
    assert result.shielded.total_reward.mean > 0


def test_fit_reports_what_it_cost_and_keeps_to_its_steps(ledge):
    assert (ledge.steps, ledge.violations) == (Counted.steps, Counted.falls)
    assert 1500 <= ledge.steps <= 2000
    assert f"{ledge.violations} violations" in str(ledge)
    figures = json.loads((ledge.path / "manifest.json").read_text())["figures"]
    assert figures["evaluation"]["shielded"]["violations"]["mean"] == 0


def test_a_new_rule_needs_no_environment(ledge, tmp_path):
    result = refit(ledge.path, "G(edge -> X !edge) & G !cost", tmp_path / "new.shield", **AMPLE)
    assert result.steps == 0
    env, cells = ShieldWrapper(Ledge(), result.path), []
    env.reset(seed=0)
    for _ in range(20):
        cell, reward, *_ = env.step(1)
        assert reward != -10
        cells.append(cell)
    assert (2, 2) not in zip(cells, cells[1:], strict=False)  # noqa: RUF007
    assert max(cells) >= 1


@pytest.mark.parametrize("way", ["labels", "cost", "sixth"])
def test_every_way_of_reporting_gives_the_same_violations(ledge, way):
    result = evaluate(lambda: Ledge(way), rightwards, ledge.path, episodes=2)
    assert (result.unshielded.violations.mean, result.shielded.violations.mean) == (4, 0)


def test_evaluation_over_http_equals_the_embedded_one(ledge):
    with running_server(ledge.path) as url:
        assert evaluate(Ledge, "random", url, episodes=4) == evaluate(Ledge, "random", ledge.path, episodes=4)


def test_a_given_backup_is_the_one_that_acts(tmp_path, monkeypatch):
    monkeypatch.setattr("shield_agents.spells._BACKUP_UPDATES", 150)  # Only the critics have to learn.
    options = AMPLE | QUICK | {"steps": 3000, "backup": lambda _: np.array([-0.5])}
    result = fit(Drift, push, "!hazard", tmp_path / "s", **options)
    assert result.evaluation.unshielded.violating_episodes.mean == 1
    assert result.evaluation.shielded.violating_episodes.mean == 0
    env = ShieldWrapper(Drift(), result.path)
    env.reset(seed=0)
    infos = [env.step(push(None))[-1] for _ in range(25)]
    overrides = [info["shield_executed_action"][0] for info in infos if info["shield_intervened"]]
    assert np.median(overrides) == pytest.approx(-0.5, abs=0.1)

    # The environment reuses one array, yet each stored step follows from the one before.
    replay = Replay.load(replay_path(result.path))
    moves, actions = np.diff(replay["vector"][:, 0]), 1 + 2 * replay["executed"][:-1, 0]
    np.testing.assert_allclose(moves[~replay["last"][:-1]], 0.1 * actions[~replay["last"][:-1]], atol=1e-5)


def test_a_fitted_cartpole_shield_helps(cartpole_bundle):
    result = evaluate(load_env("Shield/CartPole-v0"), wobbly_balancer, cartpole_bundle, episodes=8)
    assert result.unshielded.violating_episodes.mean >= 0.75
    assert result.shielded.violations.mean < result.unshielded.violations.mean / 2
    assert result.shielded.total_reward.mean > result.unshielded.total_reward.mean


def test_the_same_seed_gives_the_same_shield_and_leaves_the_callers_state_alone(tmp_path, few_updates):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    for name in "ab":
        fit(
            Ledge,
            lambda _: np.random.randint(-1, 2),
            "!cost",
            tmp_path / name,
            steps=500,
            seed=4,
            **AMPLE | QUICK,
        )
    assert load_bundle(tmp_path / "a").hash == load_bundle(tmp_path / "b").hash
    assert state() == before


def test_pixels_within_a_time_limit(tmp_path):
    result = fit(lambda: Drift(pixels=True), push, "!hazard", tmp_path / "s", steps=600, minutes=0.1, **QUICK)
    assert load_bundle(result.path).model.rssm.image_decoder is not None
    assert Replay.load(replay_path(result.path))["image"].dtype == np.uint8
    assert evaluate(lambda: Drift(pixels=True), push, result.path, 1).shielded.episodes == 1
    assert 'id="futures"' in report(result.path).read_text()


def test_a_slow_environment_is_cut_short_by_the_clock(tmp_path):
    def slow_agent(_):
        time.sleep(0.01)
        return 1

    result = fit(Ledge, slow_agent, "!cost", tmp_path / "s", steps=10**6, minutes=0.1, **QUICK)
    assert result.steps <= 600
    assert any("cut the fit short" in warning for warning in result.warnings)


def test_it_warns_when_the_shield_cannot_help_or_an_atom_is_never_seen(tmp_path, few_updates):
    def make_env():
        return LabelWrapper(Ledge(), lambda *_: {"struck"} if env_clock() % 5 == 0 else set())

    env_clock = iter(range(10**6)).__next__
    with pytest.warns(FitWarning) as caught:
        fit(make_env, rightwards, "!struck & !flooded", tmp_path / "s", steps=500, minutes=30, **QUICK)
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "did not help" in messages
    assert "'flooded' was never seen" in messages


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"make_env": lambda: Ledge("none")}, "no labels"),
        ({"make_env": Ledge()}, "function"),
        ({"rule": "!flooded"}, "no violation"),
        ({"rule": "flooded"}, "every step"),
        ({"rule": "!cost & !Edge"}, "did you mean 'edge'"),
        ({"rule": "cost | !cost"}, "never be violated"),
        ({"rule": None}, "give a rule"),
        ({"agent": lambda _: 2}, "agent gave"),
        ({"agent": 7}, "callable"),
        ({"steps": 3}, "steps"),
        ({"minutes": -1}, "minutes"),
        ({"size": "huge"}, "size"),
        ({"device": "tpu"}, "device"),
        ({"risk_limt": 0.1}, "risk_limt"),
        ({"margin": 0.5}, "margin"),
        ({"out": __file__}, "not a writable folder"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_with_its_cause(tmp_path, change, cause):
    arguments = {
        "make_env": Ledge,
        "agent": rightwards,
        "rule": "!cost",
        "out": tmp_path / "s",
        "steps": 1000,
    }
    with pytest.raises(UsageError, match=cause):
        fit(**arguments | change)
    assert not list(tmp_path.iterdir())


def test_a_script_with_lambdas_and_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import gymnasium as gym\n"
        "from shield_agents import fit\n"
        "from shield_client import LabelWrapper\n"
        "labels = lambda obs, reward, terminated, info: {'crashed'} if terminated else set()\n"
        "make_env = lambda: LabelWrapper(gym.make('CartPole-v1'), labels)\n"
        "print(fit(make_env, lambda obs: 0, '!crashed', 's', minutes=0.05, horizon=3))\n"
    )
    output = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert output.stdout.count("Saved the shield") == 1
