"""Automata as integer tables, and their minimal form."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules.limits import MAX_STATES, MAX_WORK

VIOLATION = -1


@dataclass(frozen=True, eq=False)
class Monitor:
    """`classes[valuation]` is a letter, and `table[state, letter]` the next state or VIOLATION."""

    atoms: tuple[str, ...]
    classes: np.ndarray
    table: np.ndarray


class Budget:
    """Stops a construction that grows exponentially. It counts steps, so every machine agrees."""

    def __init__(self) -> None:
        self._left = MAX_WORK

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise too_large("is too large to build")


def too_large(how: str) -> UsageError:
    return UsageError(f"the automaton {how}; shorten its windows or split it into named rules")


def group_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of equal rows, numbered by first appearance, and the first row of each group."""
    seen: dict[bytes, int] = {}
    groups = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in np.ascontiguousarray(rows)])
    return groups, np.unique(groups, return_index=True)[1]


def group_valuations(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Group the valuations on which all `columns` agree."""
    return group_rows(np.stack(list(columns), axis=1))


def minimal(monitor: Monitor) -> Monitor:
    """The smallest monitor of the same property. It reports a violation as soon as one is inevitable."""
    table = _reachable(_merge_states(_reachable(_without_doomed(monitor.table))))
    letters, firsts = group_rows(table.T)
    return Monitor(monitor.atoms, letters[monitor.classes], table[:, firsts])


def _renumber(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.append(numbers, VIOLATION)[table]


def _without_doomed(table: np.ndarray) -> np.ndarray:
    while True:
        alive = (table != VIOLATION).any(axis=1)
        pruned = _renumber(table, np.where(alive, np.arange(len(table)), VIOLATION))
        if np.array_equal(pruned, table):
            return table
        table = pruned


def _merge_states(table: np.ndarray) -> np.ndarray:
    """Moore's partition refinement."""
    blocks = np.zeros(len(table), dtype=int)
    while True:
        finer, firsts = group_rows(_renumber(table, blocks))
        if len(firsts) > MAX_STATES:
            raise too_large(f"has more than {MAX_STATES} states")
        if np.array_equal(finer, blocks):
            return _renumber(table[firsts], blocks)
        blocks = finer


def _reachable(table: np.ndarray) -> np.ndarray:
    """Number the states breadth first, so that equal properties get equal tables."""
    order, numbers = [0], np.full(len(table), VIOLATION)
    numbers[0] = 0
    for state in order:
        for target in dict.fromkeys(table[state].tolist()):
            if target != VIOLATION and numbers[target] == VIOLATION:
                numbers[target] = len(order)
                order.append(target)
    return _renumber(table[order], numbers)
