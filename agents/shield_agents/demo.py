"""The whole story on CartPole: train an agent, fit a shield, serve it, compare over HTTP, and report."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shield_agents.agent import seeded, torch_threads
from shield_agents.evaluation import evaluate
from shield_agents.findings import FitResult, FitWarning
from shield_agents.fitting import fit
from shield_agents.loading import load_env
from shield_agents.reporting.page import report
from shield_agents.summary import Evaluation
from shield_server.bundle import require_writable
from shield_server.service.process import running_server

AGENT_STEPS = 12_000


def train_agent(seed: int) -> Any:
    """A PPO agent that has learned to balance for a while, but not yet to stay on the track."""
    from stable_baselines3 import PPO

    with seeded(seed), torch_threads(1):
        return PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu").learn(AGENT_STEPS)


def demonstrate(
    out: Path, episodes: int, steps: int | None, seed: int, say: Callable[[str], None]
) -> tuple[FitResult, Evaluation, Path]:
    bundle, make_env = out / "cartpole.shield", load_env("Shield/CartPole-v0")
    require_writable(bundle)
    say(f"1/4 Training a PPO agent on CartPole for {AGENT_STEPS:,} steps")
    agent = train_agent(seed)
    out.mkdir(parents=True, exist_ok=True)
    agent.save(out / "agent.zip")
    say("2/4 Fitting a shield for the rule: pole up, and cart within 1.5 of the centre")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # A fuller evaluation follows.
        fitted = fit(make_env, agent, out=bundle, seed=seed, steps=steps)
    with running_server(bundle) as url:
        say(f"3/4 Running the same agent with and without the shield served at {url}")
        evaluation = evaluate(make_env, agent, url, episodes, seed=seed, out=bundle, bundle=bundle)
    say("4/4 Writing the report")
    return fitted, evaluation, report(bundle, out / "report.html")
