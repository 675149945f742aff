"""What a client remembers of one environment's episode, so that the shield need remember nothing."""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from shield_client.errors import InvalidRequest, ShieldUnavailable, UsageError
from shield_client.interface import Decision, Query, Step
from shield_client.labels import read_labels
from shield_client.spaces import conform, leaf_values
from shield_client.trail import Trail
from shield_client.wire import MAX_BODY_BYTES

if TYPE_CHECKING:
    from shield_client.rules import RuleSet

MEMORY_STEPS = 256
MEMORY_BYTES = 8 * 2**20
MAX_STRIDE = 16


@dataclass(frozen=True)
class Terms:
    """What the shield in use asks of its clients."""

    needs_labels: bool
    rules: "RuleSet | None"


@dataclass(frozen=True)
class Budget:
    """How many steps an episode keeps, and how many missed ones a query may carry."""

    space: Space[Any]
    blank: Any
    """An observation to stand in for an unusable first one."""
    memory: int
    stride: int

    @classmethod
    def of(cls, space: Space[Any]) -> "Budget":
        sampler = deepcopy(space)
        sampler.seed(0)
        blank = sampler.sample()
        size = sum(np.asarray(leaf).nbytes + 256 for leaf in leaf_values(space, blank))
        # A query may hold two strides, in half of a body: the latent and the labels need room too.
        stride = min(MAX_STRIDE, max(0, (MAX_BODY_BYTES // 2 // size - 1) // 2))
        return cls(space, blank, min(MEMORY_STEPS, max(2, MEMORY_BYTES // size)), stride)


class Episode:
    """The latent, the present observation, and the steps between them that the shield has not seen.

    Missed steps are sent a stride at a time and each answer is kept, so catching up makes progress under any
    deadline that a single check can meet. If more were missed than memory holds, the latent is made anew from
    the recent steps, after stand-ins that carry the trail of older labels to the rule's automaton.
    """

    def __init__(self, budget: Budget, seed: int, observation: Any, info: Mapping[str, Any]) -> None:
        self._budget, self._seed = budget, seed
        self._latent: bytes | None = None
        self._previous_action: Any = None
        self._foreign = False
        self._stride = budget.stride
        self._recent: deque[Step] = deque()
        self._trail = Trail()
        self._missed: deque[Step] | None = deque()  # None: start anew at the next query
        self._missed_limit = budget.memory
        self._label_fault: str | None = None
        self._sent = budget.blank
        self._labelled_start = self._observe(observation, info)

    @property
    def behind(self) -> bool:
        """Whether the next query only catches up, and stops short of the present observation."""
        return self._missed is None or len(self._missed) > self._stride

    def query(self, action: Any, terms: Terms) -> Query:
        """The next query on the way to a decision about `action`."""
        if terms.needs_labels:
            self._require_labels(terms)
        if self._missed is None:
            self._missed = self._replay(terms)
            self._missed_limit = len(self._missed) + self._budget.memory
        steps = [*islice(self._missed, self._stride + 1), Step(self._sent, action, self._labels)]
        if not terms.needs_labels:
            steps = [Step(step.observation, step.action) for step in steps]
        *history, last = steps[: self._stride + 1]
        # Any history lets a new bundle answer, so it must always be enough to build a belief from.
        if self._latent is not None and (history or self._foreign):
            end = max(0, len(self._recent) - len(self._missed))
            known = islice(self._recent, max(0, end - self._stride), end)
            history = [Step(step.observation, step.action, covered=True) for step in known] + history
        return Query(
            self._latent,
            last.observation,
            last.action,
            previous_action=self._previous_action,
            labels=last.labels,
            history=history if history or self._foreign else None,
            seed=self._seed if self._latent is None else None,
        )

    def catch_up(self, decision: Decision) -> None:
        """Keep the answer to a query that stopped short of the present."""
        assert self._missed is not None
        for _ in range(self._stride + 1):
            executed = self._missed.popleft().action
        self._hold(decision, executed)

    def slow_down(self) -> None:
        """Send less at a time, in case the last query was too much work for the deadline."""
        self._stride = min(self._budget.stride, max(1, self._stride // 2))

    def rebuild(self) -> None:
        """Send recent steps along, for a bundle that cannot read this latent's belief."""
        self._foreign = True

    def forget(self) -> None:
        """Give the latent up."""
        self._latent = self._previous_action = self._missed = None
        self._foreign = False

    def advance(
        self,
        executed: Any,
        decision: Decision | None,
        observation: Any,
        info: Mapping[str, Any],
        terms: Terms | None,
    ) -> None:
        """Record a step of the environment, taken on `decision` or without one."""
        step = Step(self._sent, executed, self._labels)
        self._recent.append(step)
        if len(self._recent) > self._budget.memory:
            oldest = self._recent.popleft()
            if terms is None or terms.needs_labels:
                self._trail.follow(None if terms is None else terms.rules)
                self._trail.push(oldest.labels or frozenset())
        if decision is not None:
            self._missed, self._missed_limit = deque(), self._budget.memory
            self._hold(decision, None if np.array_equal(executed, decision.action) else executed)
        elif self._missed is not None and len(self._missed) < self._missed_limit:
            self._missed.append(step)
        else:
            self.forget()
        if not self._observe(observation, info):
            self._label_fault = self._label_fault or "a step reported none"

    def _hold(self, decision: Decision, executed: Any) -> None:
        self._latent, self._previous_action = decision.latent, executed
        self._foreign = False
        self._stride = min(self._budget.stride, 2 * self._stride)

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> bool:
        """Copy the observation, for its array may be reused. Returns whether labels came with it."""
        self.fault: InvalidRequest | None = None
        try:
            self.observation = self._sent = conform(self._budget.space, observation, "observation")
        except InvalidRequest as error:
            # The last good observation stands in for this one, so that its labels still count.
            self.observation, self.fault = deepcopy(observation), error
        try:
            labels = read_labels(info)
        except UsageError as error:
            labels, self._label_fault = None, str(error)
        self._labels = labels or frozenset()
        return labels is not None

    def _require_labels(self, terms: Terms) -> None:
        # A cost is reported by steps alone, so a rule about nothing else can start without labels.
        only_cost = terms.rules is not None and terms.rules.atoms == ("cost",)
        fault = self._label_fault or (None if self._labelled_start or only_cost else "reset reported none")
        if fault:
            raise UsageError(
                f"the shield's rule is temporal and needs labels, but {fault}: "
                'put a LabelWrapper inside the shield\'s wrapper, or set info["labels"]'
            )

    def _replay(self, terms: Terms) -> deque[Step]:
        if not terms.needs_labels:
            return deque(self._recent)
        if not self._trail.complete:
            raise ShieldUnavailable("the outage lost the temporal rule's state until the next reset")
        self._trail.follow(terms.rules)
        return deque([*(replace(self._recent[0], labels=old) for old in self._trail.labels), *self._recent])
