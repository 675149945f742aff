"""Fitting with no environment steps: from logs, or from an earlier fit's replay."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_agents import findings, preparation, spells
from shield_agents.agent import seeded
from shield_agents.budget import Budget
from shield_agents.findings import FitResult
from shield_agents.learning import PESSIMISM
from shield_agents.learning.learner import Learner
from shield_agents.logs import read_logs
from shield_agents.logs.log import Reading
from shield_agents.margins import UNTRIED
from shield_agents.replay import Replay, replay_path
from shield_agents.saving import save
from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import load_bundle, require_writable
from shield_server.check.settings import CheckSettings
from shield_server.model.neural import NeuralModel
from shield_server.model.observations import Observations
from shield_server.model.sizes import choose_size
from shield_server.runtime import choose_device

PathLike = str | os.PathLike[str]


def fit_logs(
    data: PathLike | Sequence[PathLike],
    rule: RuleLike | None = None,
    out: PathLike = "agent.shield",
    *,
    make_env: Callable[[], gym.Env[Any, Any]] | None = None,
    observations: Sequence[str] = (),
    actions: Sequence[str] = (),
    seed: int = 0,
    minutes: float | None = None,
    size: str | None = None,
    pessimism: float = PESSIMISM,
    device: str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> FitResult:
    """Learn a shield from recordings, Minari datasets or CSV files.

    The environment is never stepped: it gives the spaces, and the rule and labels if there are none else.
    `observations` and `actions` name a CSV file's columns.
    """
    require_writable(out)
    if not 0 <= pessimism <= 1:
        raise UsageError(f"pessimism must be from 0 to 1, got {pessimism!r}")
    budget, where = Budget.of_minutes(spells.allowance(None, minutes)[1], progress), choose_device(device)
    reading = Reading.of(make_env, rule, observations, actions)
    checking = preparation.valid_settings(
        CheckSettings(**UNTRIED._asdict()).updated(**settings), reading.rules
    )
    spaces, replay = read_logs([data] if isinstance(data, str | os.PathLike) else data, reading)
    _require_lessons(reading.rules, replay)
    shape = choose_size(size, Observations(spaces.observation_space))
    with seeded(seed), preparation.threads_for(shape):
        model = NeuralModel(preparation.blueprint(spaces, reading.rules, shape, replay))
        return _learn(Learner(model, ("clone",), where, seed, pessimism), replay, checking, budget, out)


def refit(
    bundle: PathLike,
    rule: RuleLike,
    out: PathLike,
    *,
    seed: int = 0,
    minutes: float | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> FitResult:
    """A shield for a new rule over the labels that an earlier fit saw."""
    old, rules, replay = load_bundle(bundle), RuleSet.of(rule), Replay.load(replay_path(bundle))
    checking = preparation.valid_settings(old.settings.updated(**settings), rules)
    require_writable(out)
    _require_lessons(rules, replay)
    budget = Budget.of_minutes(spells.allowance(None, minutes)[1], progress)
    with seeded(seed), preparation.threads_for(old.model.blueprint.size):
        model = NeuralModel(replace(old.model.blueprint, rules=rules, atoms=preparation.atoms(rules, replay)))
        model.rssm.load_state_dict(old.model.rssm.state_dict())
        learner = Learner(model, spells.imitated(replay["advised"].any()), choose_device(device), seed)
        return _learn(learner, replay, checking, budget, out)


def _require_lessons(rules: RuleSet, replay: Replay) -> None:
    findings.require_known_atoms(rules, replay)
    findings.require_violations(rules, replay)


def _learn(
    learner: Learner, replay: Replay, checking: CheckSettings, budget: Budget, out: PathLike
) -> FitResult:
    for stage in range(1, spells.ROUNDS + 1):
        # A fit records about half of its steps.
        spells.learn(learner, replay, budget, 2 * len(replay), 1 / spells.ROUNDS, f"round {stage}")
    notes = findings.data_warnings(learner.model.blueprint.rules, replay)
    return save(
        FitResult(Path(out), checking, 0, 0, budget.elapsed, None, tuple(notes)), learner.model, replay
    )
