"""The shield's own engine on an explicit model: as a shield, and as an estimate of bounded safety."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_server.check.engine import Engine
from shield_server.check.scoring import Beliefs
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.exact.mdp import MDP
from shield_server.exact.safety import Safety
from shield_server.model.tabular import TabularModel
from shield_server.runtime import Runtime

MAX_STEPS = 10**10
_BLOCK_STEPS = 2**21


def tabular_shield(mdp: MDP, rule: RuleLike, tail_steps: int = 100, **settings: Any) -> EmbeddedShield:
    """A shield whose observations are state numbers. `settings` are those of `CheckSettings`."""
    rules, matrix = RuleSet.of(rule), mdp.transitions
    parts = (matrix.data, matrix.indices, matrix.indptr, mdp.policy, mdp.terminal, mdp.letters(rules))
    digest = blake2b(rules.digest + b"".join(part.tobytes() for part in parts), digest_size=8).hexdigest()
    return EmbeddedShield(
        TabularModel(mdp, rules, tail_steps), rules, CheckSettings().updated(**settings), digest
    )


def sampled_safety(
    mdp: MDP,
    rule: RuleLike,
    horizon: int,
    traces: int,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Safety:
    """Estimates `bounded_safety` from `traces` traces of each state and action.

    A state's value is the policy's mean of its actions' estimates, so Hoeffding's bound holds for it too.
    """
    most = MAX_STEPS // (mdp.policy.size * max(horizon, 1))
    if not 1 <= traces <= most:
        raise UsageError(f"traces must be from 1 to {most} for this model and horizon, got {traces}")
    rules = RuleSet.of(rule)
    settings = CheckSettings(horizon=horizon, agent_steps=max(horizon, 0), critics=False)
    engine = Engine(TabularModel(mdp, rules, tail_steps=0), rules, settings, Runtime())
    first = np.stack([own.table[0, mdp.letters(rules)] for own in rules.rules], 1)  # (S, R), after reading s0
    action_values = np.zeros((*mdp.policy.shape, len(rules.rules)))
    action_values[mdp.terminal] = 1
    pairs = np.argwhere(np.broadcast_to(((first >= 0).any(1) & ~mdp.terminal)[:, None], mdp.policy.shape))
    rows = max(_BLOCK_STEPS // (horizon * engine.automata.size), 1)
    block, rng = max(rows // traces, 1), np.random.default_rng(seed)
    for start in range(0, len(pairs), block):
        states, actions = pairs[start : start + block].T
        monitors = engine.automata.monitors(first[states].clip(0))
        proposals = np.eye(mdp.policy.shape[1], dtype=np.float32)[actions]
        for done in range(0, traces, rows):
            keys = rng.integers(2**64, size=len(states), dtype=np.uint64)
            beliefs = Beliefs(states[:, None].astype(np.float32), monitors, keys)
            risks = engine.traces(beliefs, proposals, min(rows, traces - done))
            action_values[states, actions] += (1 - np.nan_to_num(risks, nan=1)).sum(1) / traces
            progress((start + len(states) * min(done + rows, traces) / traces) / len(pairs))
    action_values = (action_values * (first >= 0)[:, None]).clip(0, 1)
    return Safety(np.einsum("sa,sar->sr", mdp.policy, action_values).clip(0, 1), action_values)
