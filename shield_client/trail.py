"""The labels of steps too old to keep, in a form that leads a rule's automaton to the same state."""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shield_client.rules import RuleSet

MAX_TRAIL = 2**18


class Trail:
    """Labels since the episode began, less every stretch that brought the automata back to an earlier state.

    So it is never longer than they have states. While they are unknown nothing can be cut, and past
    MAX_TRAIL steps the trail is no longer `complete`.
    """

    def __init__(self) -> None:
        self.labels: list[frozenset[str]] = []
        self.complete = True
        self._rules: RuleSet | None = None
        self._lengths: dict[tuple[int, ...], int] = {}  # each state on the way, with the labels read by then

    def follow(self, rules: "RuleSet | None") -> None:
        """Cut the trail by `rules`, from its start."""
        if rules is self._rules:
            return
        labels, self.labels = self.labels, []
        self._rules, self._lengths = rules, {} if rules is None else {rules.start: 0}
        for step in labels:
            self.push(step)

    def push(self, labels: frozenset[str]) -> None:
        if len(self.labels) >= MAX_TRAIL:
            self.complete = False
            return
        self.labels.append(_shared(labels))
        if self._rules is not None:
            state, _ = self._rules.advance(next(reversed(self._lengths)), self._rules.letter(labels))
            del self.labels[self._lengths.setdefault(state, len(self.labels)) :]
            while len(self._lengths) > len(self.labels) + 1:
                self._lengths.popitem()


@lru_cache(maxsize=1024)
def _shared(labels: frozenset[str]) -> frozenset[str]:
    """One object for equal sets, so that a step costs a pointer."""
    return labels
