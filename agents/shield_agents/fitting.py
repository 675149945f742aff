"""`fit`: learn a shield for an existing agent, in rounds of collecting and learning."""

import math
import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from shield_agents import findings
from shield_agents.agent import seeded, torch_threads
from shield_agents.budget import Budget
from shield_agents.episodes import Episode, open_env
from shield_agents.fieldwork import Fieldwork
from shield_agents.findings import FitResult, FitWarning
from shield_agents.learning.learner import Learner
from shield_agents.margins import Margin, choose_margin
from shield_agents.replay import Replay, replay_path
from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import load_bundle, require_writable, save_bundle
from shield_server.check.automata import Automata
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from shield_server.embedded import EmbeddedShield
from shield_server.model.neural import Blueprint, NeuralModel
from shield_server.model.readings import Normalisation
from shield_server.model.sizes import SIZES, Size, choose_size
from shield_server.runtime import Runtime, choose_device

DEFAULT_STEPS = 80_000
DEFAULT_MINUTES = 5
MIN_STEPS = 500
_ROUNDS = 4
_MAX_ATOMS = 64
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
        rules = RuleSet.of(_default_rule(env) if rule is None else rule)
        checking = _valid_settings(CheckSettings().updated(**settings), rules)
        run = Fieldwork(env, agent, backup, rules, steps, budget, seed)
        shape = choose_size(size, run.observations)
        with _threads_for(shape):
            unshielded = run.explore()
            model = NeuralModel(_blueprint(env, rules, shape, run.replay))
            learner = Learner(model, backup is not None, where, seed)
            for stage in range(1, _ROUNDS + 1):
                _learn(learner, run.replay, budget, steps / DEFAULT_STEPS, 0.115, f"round {stage}")
                if stage < _ROUNDS:
                    run.collect_behind(_shield(learner, _hasty(checking, rules)), f"round {stage}")

            # Nothing is learned from here on, so the shield that is saved is the one that was tried.
            def with_margin(margin: Margin) -> list[Episode]:
                return run.try_out(_shield(learner, checking.updated(**margin._asdict())))

            chosen = choose_margin(with_margin, unshielded, settings)
            checking = checking.updated(**chosen._asdict())
            evaluation = run.evaluate(_shield(learner, checking))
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
    checking = _valid_settings(old.settings.updated(**settings), rules)
    require_writable(out)
    findings.require_known_atoms(rules, replay)
    findings.require_violations(rules, replay)
    budget = Budget(57 * _allowance(None, minutes)[1], progress)
    with seeded(seed), _threads_for(old.model.blueprint.size):
        model = NeuralModel(replace(old.model.blueprint, rules=rules, atoms=_atoms(rules, replay)))
        model.rssm.load_state_dict(old.model.rssm.state_dict())
        learner = Learner(model, bool(replay["advised"].any()), choose_device(device), seed)
        _learn(learner, replay, budget, 4 * len(replay) / DEFAULT_STEPS, 1, "new rule")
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


def _default_rule(env: gym.Env[Any, Any]) -> RuleLike:
    try:
        return env.get_wrapper_attr("rule")
    except AttributeError:
        raise UsageError("give a rule: this environment has no default one") from None


def _valid_settings(settings: CheckSettings, rules: RuleSet) -> CheckSettings:
    """Raise now what would otherwise come after minutes of learning."""
    findings.require_meaningful(rules)
    Automata(rules)
    settings.steps([rule.horizon for rule in rules.rules])
    StoppingRule([settings.limits(rule.risk_limit) for rule in rules.rules], settings, 0.01)
    return settings


def _hasty(settings: CheckSettings, rules: RuleSet) -> CheckSettings:
    """Collecting needs many decisions, not sure ones, so its check draws a few traces and trusts them."""
    hasty = settings.updated(error_rate=0.99, stopping="early", agent_steps=1, forecast=False)
    rule = StoppingRule([hasty.limits(rule.risk_limit) for rule in rules.rules], hasty, 0.4)
    return hasty.updated(max_traces=rule.fewest)


def _threads_for(size: Size) -> AbstractContextManager[None]:
    """The smallest networks gain little from more threads, and lose much when another program is busy."""
    return torch_threads(1 if size == SIZES["tiny"] else torch.get_num_threads())


def _atoms(rules: RuleSet, replay: Replay) -> tuple[str, ...]:
    return (*rules.atoms, *sorted(replay.atoms - set(rules.atoms)))[:_MAX_ATOMS]


def _blueprint(env: gym.Env[Any, Any], rules: RuleSet, size: Size, replay: Replay) -> Blueprint:
    normalisation = Normalisation.of(replay["vector"], replay["first"])
    return Blueprint(
        env.observation_space, env.action_space, rules, _atoms(rules, replay), size, normalisation
    )


def _learn(learner: Learner, replay: Replay, budget: Budget, effort: float, time: float, name: str) -> None:
    learner.study(replay)
    effort = max(effort, math.sqrt(effort))  # Little data still needs many updates.
    spells = {
        "model": (learner.update_world, _WORLD_UPDATES),
        "backup": (learner.update_backup, _BACKUP_UPDATES),
    }
    for part, (update, count) in spells.items():
        with budget.phase(f"{name}: learning the {part}", count * effort, time / 2, "update") as phase:
            while phase.open:
                update(phase.progress)
                phase.advance()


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
