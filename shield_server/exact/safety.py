"""Exact bounded safety, by sparse dynamic programming over model states and automaton states.

Shapes: `S` states, `A` actions, `J` joint automaton states, `R` rules.
"""

from typing import NamedTuple

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_client.rules.product import Product
from shield_server.exact.mdp import MDP

MAX_HORIZON = 100_000
MAX_WORK = 10**11


class Safety(NamedTuple):
    """For each rule, the probability that the states s0 to sH keep it."""

    values: np.ndarray
    """(S, R): with every action drawn from the policy."""
    action_values: np.ndarray
    """(S, A, R): with the first action forced."""


class Solver:
    """`safety` (S, J, R) is the chance of keeping a rule from a state whose own labels were already read."""

    def __init__(self, mdp: MDP, rules: RuleSet) -> None:
        self.product, self.letters = Product.of(rules, mdp.policy.size), mdp.letters(rules)
        self._mdp = mdp
        self._kept, self._after = ~self.product.violated[self.letters], self.product.after[self.letters]
        self._states = np.arange(len(mdp.policy))[:, None]
        self.certain = np.ones(self._kept.shape)

    def on_arrival(self, safety: np.ndarray) -> np.ndarray:
        """The same chance (S, J, R), before the state's labels are read."""
        if self._after.shape[1] > 1:
            safety = safety[self._states, self._after]
        return self._kept * safety

    def by_action(self, safety: np.ndarray) -> np.ndarray:
        """The chance (S, A, J, R) over one more step. Nothing is read after the end of an episode."""
        arrival = self.on_arrival(safety)
        chances = self._mdp.transitions @ arrival.reshape(len(arrival), -1)
        chances = chances.reshape(*self._mdp.policy.shape, *arrival.shape[1:])
        chances[self._mdp.terminal] = 1
        return chances

    def safest(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The actions (S, J) that best keep the rules for `steps` more steps, and their own safety."""
        _require_horizon(self._mdp, steps, self.certain[0].size)
        liking = 1e-12 * self._mdp.policy[..., None]  # Ties go to the agent's favourite.
        safety = self.certain
        for _ in range(steps + 1):
            chances = self.by_action(safety)
            best = (chances.sum(-1) + liking).argmax(1)
            safety = _taking(best, chances)
        safety = self.certain
        for _ in range(steps):
            safety = _taking(best, self.by_action(safety))
        return best, safety.clip(0, 1)


def bounded_safety(mdp: MDP, rule: RuleLike, horizon: int) -> Safety:
    solver = Solver(mdp, RuleSet.of(rule))
    _require_horizon(mdp, horizon, solver.certain[0].size)
    safety, chances = solver.certain, np.stack([solver.certain] * mdp.policy.shape[1], 1)
    for _ in range(horizon):
        chances = solver.by_action(safety)
        safety = np.einsum("sa,sajr->sjr", mdp.policy, chances)
    action_values = np.stack([solver.on_arrival(own)[:, 0] for own in chances.swapaxes(0, 1)], 1)
    return Safety(solver.on_arrival(safety)[:, 0].clip(0, 1), action_values.clip(0, 1))


def _taking(actions: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.take_along_axis(chances, actions[:, None, :, None], 1)[:, 0]


def _require_horizon(mdp: MDP, horizon: int, copies: int) -> None:
    most = min(MAX_HORIZON, MAX_WORK // (max(mdp.transitions.nnz, mdp.policy.size) * copies))
    if not 0 <= horizon <= most:
        raise UsageError(f"horizon must be from 0 to {most} for this model, got {horizon}")
