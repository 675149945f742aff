"""The classical shield (Alshiekh et al. 2018): a safety game on known dynamics."""

import itertools
import random
from typing import Any

import gymnasium as gym
import numpy as np

from shield_client.baselines.certain import CertainShield, Finding
from shield_client.errors import UsageError
from shield_client.interface import Reason
from shield_client.labels import Labeller, read_labels
from shield_client.rules import RuleLike
from shield_client.rules.product import Product


class SafetyGameShield(CertainShield):
    """Allows an action if the rules can be kept for ever after it, whichever outcomes occur.

    `env.unwrapped.P[state][action]` lists (probability, next state, reward, terminated), as in Gymnasium's
    toy-text tasks. `labels` is the function that `LabelWrapper` takes; here its `info` is empty.
    """

    def __init__(self, env: gym.Env[Any, Any], rule: RuleLike, labels: Labeller) -> None:
        super().__init__("safety-game", env, rule, {})
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, gym.spaces.Discrete) and isinstance(actions, gym.spaces.Discrete)):
            raise UsageError(f"a safety game needs Discrete spaces, got {states} and {actions}")
        self._first_state, self._first_action = int(states.start), int(actions.start)
        edges, starts, seen = self._read_dynamics(env, states, actions, labels)
        if unseen := sorted(set(self._rules.atoms) - seen):
            raise UsageError(
                f"the atom {unseen[0]!r} holds after no transition; the labels are {sorted(seen)}"
            )
        product = Product.of(self._rules, len(edges))
        self._strides = product.strides
        self._steps_left, self._blame = _solve(product, edges, starts, int(actions.n))

    def _read_dynamics(
        self,
        env: gym.Env[Any, Any],
        states: gym.spaces.Discrete,
        actions: gym.spaces.Discrete,
        labels: Labeller,
    ) -> tuple[np.ndarray, list[int], set[str]]:
        """Rows (next state, letter, terminated), where each state and action's rows start, and all labels."""
        dynamics = getattr(env.unwrapped, "P", None)
        if dynamics is None:
            raise UsageError("a safety game needs the known dynamics in env.unwrapped.P")
        edges: list[tuple[int, int, bool]] = []
        starts, seen = [], set[str]()
        for state, action in itertools.product(_values(states), _values(actions)):
            try:
                outcomes = [(s, r, end) for chance, s, r, end in dynamics[state][action] if not chance <= 0]
            except (LookupError, TypeError, ValueError):
                outcomes = []
            if not outcomes or not all(states.contains(target) for target, _, _ in outcomes):
                raise UsageError(
                    f"P[{state}][{action}] must list (probability, next state, reward, terminated)"
                )
            starts.append(len(edges))
            for target, reward, terminated in outcomes:
                atoms = read_labels({"labels": labels(target, reward, terminated, {})}) or frozenset()
                seen |= atoms
                edges.append((target - self._first_state, self._rules.letter(atoms), terminated))
        return np.array(edges), starts, seen

    def _judge(self, observation: Any, states: tuple[int, ...], proposal: Any, rng: random.Random) -> Finding:
        place = (observation - self._first_state, slice(None), self._strides @ states)
        steps_left, proposed = self._steps_left[place], proposal - self._first_action
        if steps_left[proposed] == np.inf:
            return Finding(proposal, "approved")
        best = np.flatnonzero(steps_left == steps_left.max()).tolist()
        action = proposal if proposed in best else rng.choice(best) + self._first_action
        reason: Reason = "unsafe" if steps_left.max() == np.inf else "no_safe_action"
        return Finding(action, reason, int(self._blame[place][proposed]))


def _values(space: gym.spaces.Discrete) -> range:
    return range(space.start, space.start + space.n)


def _solve(
    product: Product, edges: np.ndarray, starts: list[int], actions: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each (state, action, joint state): how long a violation can be put off, and which rule breaks then.

    Both travel in one number, steps × rules + rule, which is infinite where the agent wins.
    """
    targets, letters, terminated = edges.T
    violated, after = product.violated[letters], product.after[letters]
    rules = violated.shape[-1]
    at_once = np.where(violated.any(-1), violated.argmax(-1), np.inf)
    delay = np.where(terminated, np.inf, rules)[:, None]
    values = np.full((len(starts) // actions, after.shape[1]), np.inf)
    while True:
        by_edge = np.minimum(at_once, delay + values[targets[:, None], after])
        by_action = np.minimum.reduceat(by_edge, starts).reshape(len(values), actions, -1)
        if np.array_equal(by_action.max(1), values):
            return np.floor(by_action / rules), np.nan_to_num(by_action, posinf=0) % rules
        values = by_action.max(1)
