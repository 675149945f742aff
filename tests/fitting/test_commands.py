import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO, SAC

from shield_agents import fit
from shield_agents.cli import main
from shield_agents.loading import load_agent

LEDGE, AGENT = "tests.fitting.worlds:Ledge", "tests.fitting.worlds:rightwards"


def run_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_fit_then_refit_then_eval(capsys, tmp_path):
    first, second, quick = tmp_path / "first", tmp_path / "second", ("--minutes", 0.05)
    fitted = run_json(
        capsys, "fit", LEDGE, "--agent", AGENT, "--rule", "not cost", "--out", first, "--horizon", 4, *quick
    )
    assert fitted["violations"] > 0
    assert fitted["settings"]["horizon"] == 4
    assert run_json(capsys, "refit", first, "--rule", "!edge", "--out", second, *quick)["steps"] == 0
    result = run_json(capsys, "eval", LEDGE, "--agent", AGENT, "--shield", second, "--episodes", 3)
    assert result["unshielded"]["violations"] == {"mean": 4, "low": 4, "high": 4}
    for arm in ("unshielded", "shielded", "backup"):
        assert {"violating_episodes", "return", "length", "override_rate"} <= result[arm].keys()


@pytest.mark.filterwarnings("ignore::shield_agents.FitWarning")
def test_the_demo_compares_over_http(capsys, tmp_path, monkeypatch, few_updates):
    monkeypatch.setattr(
        "shield_agents.demo.fit", partial(fit, horizon=3, agent_steps=1, caution=1, forecast=True)
    )
    monkeypatch.setattr("shield_agents.demo.AGENT_STEPS", 2048)
    monkeypatch.setattr("shield_agents.reporting.trial._LIMIT_FACTORS", (1,))
    result = run_json(capsys, "demo", "--out", tmp_path, "--episodes", 1, "--steps", 1500)
    assert 'id="trade"' in (tmp_path / "report.html").read_text()
    assert result["shielded"]["override_rate"]["mean"] > 0
    assert result["unshielded"]["violating_episodes"]["mean"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "Nowhere-v0", "--agent", "random", "--rule", "!a", "--out", "s"], "Nowhere"),
        (["fit", "no_module:make", "--agent", "random", "--rule", "!a", "--out", "s"], "no_module"),
        (["fit", LEDGE, "--agent", "gone.zip", "--rule", "!a", "--out", "s"], "gone.zip"),
        (["fit", LEDGE, "--agent", __file__, "--rule", "!a", "--out", "s"], "not a saved"),
        (["fit", LEDGE, "--agent", "random", "--rule", "!a &", "--out", "s"], "column 5"),
        (["fit", "CartPole-v1", "--agent", "random", "--rule", "!a", "--out", "s"], "no labels"),
        (["fit", LEDGE], "required"),
        (["eval", LEDGE, "--agent", "random", "--shield", "nothing"], "nothing"),
        (["eval", LEDGE, "--agent", "random", "--shield", "s", "--episodes", "0"], "at least 1"),
    ],
)
def test_a_usage_error_is_one_line_and_status_2(capsys, arguments, cause):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    output = capsys.readouterr()
    assert (status, output.out, output.err.count("\n")) == (2, "", 1)
    assert cause in output.err


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(PPO, "CartPole-v1"), (DQN, "CartPole-v1"), (SAC, "Pendulum-v1")]
)
def test_a_saved_agent_acts_as_it_did(tmp_path, algorithm, env_id):
    model = algorithm("MlpPolicy", env_id, seed=0, device="cpu")
    model.save(tmp_path / "agent.zip")
    space = gym.make(env_id).observation_space
    observations = np.random.default_rng(0).uniform(-1, 1, (20, *space.shape)).astype(np.float32)
    loaded = load_agent(str(tmp_path / "agent.zip"))
    np.testing.assert_allclose(
        *(agent.predict(observations, deterministic=True)[0] for agent in (loaded, model))
    )
