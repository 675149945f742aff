"""Comparing an agent with and without a shield, on the same fresh episodes."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_agents.agent import Agent, seeded
from shield_agents.budget import progress_bar
from shield_agents.episodes import Pilot, Shielded, Unshielded, episode_seeds, open_env, run_episode
from shield_agents.summary import Evaluation, Summary
from shield_client import Shield, ShieldWrapper, UsageError, connect
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import bundle_hash

_STREAM = 2
_PATIENCE_SECONDS = 60


def _arms(env: gym.Env[Any, Any], shield: Shield) -> dict[str, tuple[gym.Env[Any, Any], Pilot]]:
    """The ways to run an agent that are compared, named as in `Evaluation`."""
    compared: dict[str, tuple[gym.Env[Any, Any], Pilot]] = {
        "unshielded": (env, Unshielded()),
        "shielded": (ShieldWrapper(env, shield), Unshielded()),
    }
    if shield.describe().has_backup:
        compared["backup"] = (env, Shielded(shield, force_backup=True))
    return compared


def evaluate(
    make_env: Callable[[], gym.Env[Any, Any]],
    agent: Any,
    shield: str | os.PathLike[str] | Shield,
    episodes: int = 100,
    *,
    seed: int = 0,
    rule: RuleLike | None = None,
    max_steps: int | None = None,
    api_key: str | None = None,
    out: str | os.PathLike[str] | None = None,
    bundle: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Evaluation:
    """Run `episodes` each with no shield, the shield (a bundle, a URL or an object) and its backup alone.

    Violations are counted against the shield's own rule, unless `rule` is given. No seed gives episodes that
    `fit` has seen. With `out`, it runs a few dozen more, and keeps all that `report` shows in that folder.
    Name the `bundle` that a server is serving, and the report can look into its model too.
    """
    for name, value in {"episodes": episodes, "max_steps": 1 if max_steps is None else max_steps}.items():
        if not isinstance(value, int) or value < 1:
            raise UsageError(f"{name} must be a whole number, at least 1, got {value!r}")
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not isinstance(shield, Shield):
            bundle = bundle if "://" in str(shield) else shield
            shield = stack.enter_context(closing(connect(shield, timeout=_PATIENCE_SECONDS, api_key=api_key)))
        env = stack.enter_context(open_env(make_env))
        actor, about = Agent(agent, env.action_space), shield.describe()
        if bundle and bundle_hash(bundle) != about.model:
            raise UsageError(f"{bundle} is not the bundle of the shield, which is {about.model}")
        own_rules = about.automata and RuleSet.from_json(about.automata)
        rules = RuleSet.of(rule or own_rules or about.rules)
        summaries = {}
        for name, (arm, pilot) in _arms(env, shield).items():
            with seeded(seed), progress_bar(name, episodes, "episode", progress) as bar:
                runs, seeds = [], episode_seeds(seed, _STREAM)
                for _ in range(episodes):
                    runs.append(run_episode(arm, actor, pilot, rules, next(seeds), max_steps))
                    bar.update()
            summaries[name] = Summary.of(runs)
        evaluation = Evaluation(summaries["unshielded"], summaries["shielded"], summaries.get("backup"))
        if out is not None:
            from shield_agents.reporting import evidence
            from shield_agents.reporting.trial import Trial

            trial = Trial(env, actor, rules, list(islice(episode_seeds(seed, _STREAM), episodes)), max_steps)
            with seeded(seed):
                found = trial.gather(shield, bundle, progress)
            evidence.write(Path(out), found | {"evaluation": evaluation.to_json()})
    return evaluation
