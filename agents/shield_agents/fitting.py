"""`fit`: learn a shield for an existing agent, in rounds of collecting and learning."""

import os
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from shield_agents import findings, preparation, spells
from shield_agents.agent import seeded
from shield_agents.budget import Budget
from shield_agents.episodes import open_env
from shield_agents.fieldwork import Fieldwork
from shield_agents.findings import FitResult
from shield_agents.learning.learner import Learner
from shield_agents.margins import choose_margin
from shield_agents.saving import save
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import require_writable
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from shield_server.embedded import EmbeddedShield
from shield_server.model.neural import NeuralModel
from shield_server.model.sizes import choose_size
from shield_server.runtime import Runtime, choose_device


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
    steps, minutes = spells.allowance(steps, minutes)
    require_writable(out)
    budget, where = Budget.of_minutes(minutes, progress), choose_device(device)
    with seeded(seed), open_env(make_env) as env:
        rules = RuleSet.of(preparation.default_rule(env) if rule is None else rule)
        checking = preparation.valid_settings(CheckSettings().updated(**settings), rules)
        run = Fieldwork(env, agent, backup, rules, steps, budget, seed)
        shape = choose_size(size, run.scribe.observations)
        freeze = partial(_shield, threads=torch.get_num_threads())  # A check gains from them all.
        with preparation.threads_for(shape):
            unshielded = run.explore()
            model = NeuralModel(preparation.blueprint(env, rules, shape, run.replay))
            learner = Learner(model, spells.imitated(backup is not None), where, seed)
            for stage in range(1, spells.ROUNDS + 1):
                spells.learn(learner, run.replay, budget, steps, 0.115, f"round {stage}")
                if stage < spells.ROUNDS:
                    run.collect_behind(freeze(learner, _hasty(checking, rules)), f"round {stage}")

            # Nothing is learned from here on, so the shield that is saved is the one that was tried.
            shield = cache(lambda margin: freeze(learner, checking.updated(**margin._asdict())))
            has_scans = bool(model.blueprint.normalisation.scans)
            chosen = choose_margin(
                lambda margin: run.try_out(shield(margin)), unshielded, settings, has_scans
            )
            evaluation = run.evaluate(shield(chosen))
            checking = checking.updated(**chosen._asdict())
    notes = findings.data_warnings(rules, run.replay) + findings.result_warnings(evaluation)
    if budget.cut_short and notes:
        notes.append(f"the limit of {minutes:g} minutes cut the fit short; allow more minutes")
    result = FitResult(
        Path(out), checking, run.steps, run.violations, budget.elapsed, evaluation, tuple(notes)
    )
    return save(result, learner.model, run.replay, run.held_out)


def _hasty(settings: CheckSettings, rules: RuleSet) -> CheckSettings:
    """Collecting needs many decisions, not sure ones, so its check draws a few short traces."""
    hasty = settings.updated(error_rate=0.99, stopping="early", agent_steps=1, forecast=False)
    if settings.critics:
        hasty = hasty.updated(horizon=min(settings.steps([rule.horizon for rule in rules.rules]), 4))
    rule = StoppingRule([hasty.limits(rule.risk_limit) for rule in rules.rules], hasty, 0.4)
    return hasty.updated(max_traces=rule.fewest)


def _shield(learner: Learner, settings: CheckSettings, threads: int) -> EmbeddedShield:
    model = deepcopy(learner.model)
    return EmbeddedShield(
        model, model.blueprint.rules, settings, runtime=Runtime.fastest(model, learner.device, threads)
    )
