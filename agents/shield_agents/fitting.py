"""`fit`: learn a shield for an existing agent, in rounds of collecting and learning."""

import math
import os
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_agents import findings, preparation
from shield_agents.agent import seeded
from shield_agents.budget import Budget
from shield_agents.episodes import open_env
from shield_agents.fieldwork import Fieldwork
from shield_agents.findings import FitResult, FitWarning
from shield_agents.learning.learner import Learner
from shield_agents.margins import choose_margin
from shield_agents.replay import Replay, replay_path
from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import load_bundle, require_writable, save_bundle
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from shield_server.embedded import EmbeddedShield
from shield_server.model.neural import NeuralModel
from shield_server.model.sizes import choose_size
from shield_server.runtime import Runtime, choose_device

DEFAULT_STEPS = 80_000
DEFAULT_MINUTES = 5
MIN_STEPS = 500
_ROUNDS = 4
_WORLD_UPDATES, _BACKUP_UPDATES = 700, 350  # in each spell of learning, at the default steps


def fit(
    make_env: Callable[[], gym.Env[Any, Any]],
    agent: Any,
    rule: RuleLike | None = None,
    out: str | os.PathLike[str] = "agent.shield",
    *,
    seed: int = 0,
    steps: int | None = None,
    minutes: float | None = None,
    backup: Any = None,
    size: str | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> FitResult:
    """Learn a shield that keeps `agent` within `rule`, evaluate it, and save it as the bundle `out`.

    `steps` caps the environment steps and `minutes` the time; giving only one scales the other with it.
    `backup` is a safe policy to imitate, in place of a learned one. `settings` are those of `CheckSettings`.
    """
    steps, minutes = _allowance(steps, minutes)
    require_writable(out)
    budget, where = Budget(57 * minutes, progress), choose_device(device)  # The rest is for saving.
    with seeded(seed), open_env(make_env) as env:
        rules = RuleSet.of(preparation.default_rule(env) if rule is None else rule)
        checking = preparation.valid_settings(CheckSettings().updated(**settings), rules)
        run = Fieldwork(env, agent, backup, rules, steps, budget, seed)
        shape = choose_size(size, run.scribe.observations)
        with preparation.threads_for(shape):
            unshielded = run.explore()
            model = NeuralModel(preparation.blueprint(env, rules, shape, run.replay))
            learner = Learner(model, _imitated(backup is not None), where, seed)
            for stage in range(1, _ROUNDS + 1):
                _learn(learner, run.replay, budget, steps / DEFAULT_STEPS, 0.115, f"round {stage}")
                if stage < _ROUNDS:
                    run.collect_behind(_shield(learner, _hasty(checking, rules)), f"round {stage}")

            # Nothing is learned from here on, so the shield that is saved is the one that was tried.
            shield = cache(lambda margin: _shield(learner, checking.updated(**margin._asdict())))
            chosen = choose_margin(lambda margin: run.try_out(shield(margin)), unshielded, settings)
            evaluation = run.evaluate(shield(chosen))
            checking = checking.updated(**chosen._asdict())
    notes = findings.data_warnings(rules, run.replay) + findings.result_warnings(evaluation)
    if budget.cut_short and notes:
        notes.append(f"the limit of {minutes:g} minutes cut the fit short; allow more minutes")
    result = FitResult(
        Path(out), checking, run.steps, run.violations, budget.elapsed, evaluation, tuple(notes)
    )
    return _save(result, learner, run.replay)


def refit(
    bundle: str | os.PathLike[str],
    rule: RuleLike,
    out: str | os.PathLike[str],
    *,
    seed: int = 0,
    minutes: float | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> FitResult:
    """A shield for a new rule over the labels that an earlier fit saw. It takes no environment steps."""
    old, rules, replay = load_bundle(bundle), RuleSet.of(rule), Replay.load(replay_path(bundle))
    checking = preparation.valid_settings(old.settings.updated(**settings), rules)
    require_writable(out)
    findings.require_known_atoms(rules, replay)
    findings.require_violations(rules, replay)
    budget = Budget(57 * _allowance(None, minutes)[1], progress)
    with seeded(seed), preparation.threads_for(old.model.blueprint.size):
        model = NeuralModel(replace(old.model.blueprint, rules=rules, atoms=preparation.atoms(rules, replay)))
        model.rssm.load_state_dict(old.model.rssm.state_dict())
        learner = Learner(model, _imitated(replay["advised"].any()), choose_device(device), seed)
        for stage in range(1, _ROUNDS + 1):
            _learn(learner, replay, budget, len(replay) / DEFAULT_STEPS, 1 / _ROUNDS, f"round {stage}")
    notes = tuple(findings.data_warnings(rules, replay))
    return _save(FitResult(Path(out), checking, 0, 0, budget.elapsed, None, notes), learner, replay)


def _allowance(steps: int | None, minutes: float | None) -> tuple[int, float]:
    if steps is not None and not (isinstance(steps, int) and steps >= MIN_STEPS):
        raise UsageError(f"steps must be a whole number, at least {MIN_STEPS}, got {steps!r}")
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise UsageError(f"minutes must be a number above 0, got {minutes!r}")
    if steps is None:
        steps = max(round(DEFAULT_STEPS * (minutes or DEFAULT_MINUTES) / DEFAULT_MINUTES), MIN_STEPS)
    return steps, minutes or DEFAULT_MINUTES * max(steps / DEFAULT_STEPS, 1)


def _imitated(backup_given: object) -> tuple[str, ...]:
    return ("clone", "backup") if backup_given else ("clone",)


def _hasty(settings: CheckSettings, rules: RuleSet) -> CheckSettings:
    """Collecting needs many decisions, not sure ones, so its check draws a few traces and trusts them."""
    hasty = settings.updated(error_rate=0.99, stopping="early", agent_steps=1, forecast=False)
    rule = StoppingRule([hasty.limits(rule.risk_limit) for rule in rules.rules], hasty, 0.4)
    return hasty.updated(max_traces=rule.fewest)


def _learn(learner: Learner, replay: Replay, budget: Budget, effort: float, time: float, name: str) -> None:
    learner.study(replay)
    effort = max(effort, math.sqrt(effort))  # Little data still needs many updates.
    spells = {
        "model": (learner.update_world, _WORLD_UPDATES * effort),
        # However little data there is, the critics need this long to forget the untrained backup's risk.
        "backup": (learner.update_backup, _BACKUP_UPDATES * max(effort, 0.4)),
    }
    for part, (update, count) in spells.items():
        with budget.phase(f"{name}: learning the {part}", count, time / 2, "update") as phase:
            while phase.open:
                update(phase.progress)
                phase.advance()
    learner.calibrate()


def _shield(learner: Learner, settings: CheckSettings) -> EmbeddedShield:
    model = deepcopy(learner.model)
    return EmbeddedShield(
        model, model.blueprint.rules, settings, runtime=Runtime.fastest(model, learner.device)
    )


def _save(result: FitResult, learner: Learner, replay: Replay) -> FitResult:
    save_bundle(result.path, learner.model, result.settings, result.figures())
    replay.save(replay_path(result.path))
    for note in result.warnings:
        warnings.warn(note, FitWarning, stacklevel=3)
    return result
