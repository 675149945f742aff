"""The examples and the manual's snippets run as written."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import shield_agents
from shield_server.service.process import running_server

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::shield_agents.FitWarning")


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_examples_that_take_a_shield(example, cartpole_bundle, tmp_path):
    PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").save(tmp_path / "agent.zip")
    with running_server(cartpole_bundle) as url:
        output = example("stable_baselines.py", tmp_path / "agent.zip", url)
        alone, shielded = map(int, re.findall(r"return (\d+)", output))
        assert shielded > 2 * alone
        assert example("training_loop.py", url).count("crashed: False") >= 6
        crashes, overrides = map(int, re.findall(r"\d+", example("vector_env.py", url))[1:])
        assert crashes < 4 < overrides  # Alone, a random agent crashes about 16 times.


def test_the_example_with_its_own_environment(example, tmp_path):
    assert "backup alone" in example("own_environment.py", tmp_path / "tank.shield", 0.05)


def test_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shield_agents, "fit", partial(shield_agents.fit, minutes=0.05, horizon=3))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)),
        names,
    )
    assert "steps overridden" in capsys.readouterr().out
    names["env"].reset()
    assert "shield_reason" in names["env"].step(0)[-1]
