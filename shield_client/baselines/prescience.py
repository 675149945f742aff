"""Bounded prescience (Giacobbe et al. 2021): look a few steps ahead in a copy of the simulator."""

import itertools
import math
import random
from collections.abc import Hashable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from shield_client.baselines.certain import CertainShield, Finding
from shield_client.baselines.simulators import Simulator, Snapshot
from shield_client.deadline import Deadline, TimedShield
from shield_client.errors import ShieldError, ShieldUnavailable, UsageError
from shield_client.interface import Decision, Description, Query
from shield_client.rules import RuleLike, RuleSet
from shield_client.spaces import conform

MAX_HORIZON = 200
MAX_ACTIONS = 256


class PrescienceShield(CertainShield, TimedShield):
    """Allows an action if some `horizon` steps that start with it keep the rules.

    `env` is the live, labelled environment that the wrapper will step. The search tries `actions`, by default
    all of them, and gives up on a candidate after `budget` simulated steps. It watches a deadline itself,
    because a search left running in another thread would use the environment while the fallback steps it.
    """

    timeout = None
    _deadline: Deadline | None = None

    def __init__(
        self,
        env: gym.Env[Any, Any],
        rule: RuleLike,
        horizon: int = 5,
        actions: Sequence[Any] | None = None,
        budget: int = 2000,
    ) -> None:
        super().__init__("prescience", env, rule, {"horizon": horizon, "budget": budget})
        if not (type(horizon) is int and 1 <= horizon <= MAX_HORIZON):
            raise UsageError(f"horizon must be a whole number from 1 to {MAX_HORIZON}, got {horizon!r}")
        if not (type(budget) is int and budget >= horizon):
            raise UsageError(f"budget must be a whole number no less than the horizon, got {budget!r}")
        listed = _every_action(env.action_space) if actions is None else actions
        self._actions = [conform(env.action_space, action, "actions") for action in listed]
        if not self._actions or not all(map(env.action_space.contains, self._actions)):
            raise UsageError(f"actions must list at least one action, all within {env.action_space}")
        self._simulator, self._horizon, self._budget = Simulator.of(env), horizon, budget

    def describe(self, deadline: Deadline | None = None) -> Description:
        return super().describe()

    def check_batch(
        self, queries: Sequence[Query], deadline: Deadline | None = None
    ) -> list[Decision | ShieldError]:
        if len(queries) > 1:
            return [UsageError("a prescience shield watches one environment, so it takes no batch")] * len(
                queries
            )
        self._deadline = deadline
        return super().check_batch(queries)

    def _judge(self, observation: Any, states: tuple[int, ...], proposal: Any, rng: random.Random) -> Finding:
        now = self._simulator.now()
        search = _Search(self._simulator, self._rules, self._actions, self._deadline)
        try:
            if search.survives(now, states, proposal, self._horizon, self._budget):
                return Finding(proposal, "approved")
            rule = search.first_violated
            for action in rng.sample(self._actions, len(self._actions)):
                new = not np.array_equal(action, proposal)
                if new and search.survives(now, states, action, self._horizon, self._budget):
                    return Finding(conform(self.describe().action_space, action, "action"), "unsafe", rule)
            return Finding(proposal, "no_safe_action", rule)
        finally:
            self._simulator.restore(now)


class _Search:
    """Depth first. It holds an action before it tries others, and never searches a dead end twice."""

    def __init__(
        self, simulator: Simulator, rules: RuleSet, actions: list[Any], deadline: Deadline | None
    ) -> None:
        self.first_violated: int | None = None
        self._simulator, self._rules, self._actions = simulator, rules, actions
        self._dead_ends: set[Hashable] = set()
        self._budget, self._deadline = 0, deadline

    def survives(
        self, start: Snapshot, states: tuple[int, ...], action: Any, steps: int, budget: int
    ) -> bool:
        self._budget = budget
        return self._survives(start, states, action, steps)

    def _survives(self, before: Snapshot, states: tuple[int, ...], action: Any, steps: int) -> bool:
        self._budget -= 1
        after, labels, ended = self._simulator.step(before, action)
        if self._deadline is not None and self._deadline.passed:
            raise ShieldUnavailable(f"the shield gave {self._deadline.missed}")
        states, violated = self._rules.advance(states, self._rules.letter(labels))
        if any(violated):
            if self.first_violated is None:
                self.first_violated = violated.index(True)
            return False
        if ended or steps == 1:
            return True
        if self._dead_ends and (self._simulator.fingerprint(after), states, steps) in self._dead_ends:
            return False
        others = (other for other in self._actions if not np.array_equal(other, action))
        for following in itertools.chain([action], others):
            if self._budget <= 0:
                return False
            if self._survives(after, states, following, steps - 1):
                return True
        if self._budget > 0:
            self._dead_ends.add((self._simulator.fingerprint(after), states, steps))
        return False


def _every_action(space: gym.Space[Any]) -> list[np.ndarray]:
    if isinstance(space, gym.spaces.Discrete):
        sizes = np.array(space.n)
    elif isinstance(space, gym.spaces.MultiDiscrete):
        sizes = space.nvec
    else:
        sizes = np.full(space.shape or (), 2)
    if isinstance(space, gym.spaces.Box) or math.prod(sizes.ravel().tolist()) > MAX_ACTIONS:
        raise UsageError(f"{space} has too many actions to try them all: list some in `actions`")
    first = getattr(space, "start", 0)
    return [np.reshape(codes, sizes.shape) + first for codes in np.ndindex(*sizes.ravel())]
