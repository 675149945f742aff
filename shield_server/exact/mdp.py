"""A finite Markov decision process with a policy, given or learned from counts."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shield_client.errors import UsageError
from shield_client.rules import RuleSet

MAX_STATES = 2**24  # A state's number must be exact in float32.
MAX_ACTIONS = 1024
MAX_PAIRS = 20_000_000
TOLERANCE = 1e-6

Rows = Sequence[Sequence[float]] | np.ndarray
Labels = Mapping[str, Sequence[float]]


@dataclass(frozen=True, eq=False)
class MDP:
    transitions: csr_array
    """(states × actions, states). An empty row is an action that was never tried, and counts as unsafe."""
    policy: np.ndarray
    """(states, actions)"""
    labels: Mapping[str, np.ndarray]
    """For each atom, the states (states,) in which it holds."""
    terminal: np.ndarray
    """(states,). These stay where they are under every action."""

    @classmethod
    def given(
        cls,
        states: int,
        actions: int,
        transitions: Rows,
        policy: Rows,
        labels: Labels,
        terminal: Sequence[float] = (),
    ) -> "MDP":
        """`transitions` has rows (state, action, next state, probability); `labels` maps atoms to states."""
        _require_size(states, actions)
        rows, ends = _table(transitions, 4, "transitions"), _mask(terminal, states, "terminal states")
        _require_probabilities(rows[:, 3:], "transitions")
        matrix, totals = _transitions(rows, ends, actions, "transitions")
        if (wrong := np.flatnonzero(abs(totals - 1) > TOLERANCE)).size:
            state, action = divmod(int(wrong[0]), actions)
            raise UsageError(
                f"transitions: state {state}, action {action} sums to {totals[wrong[0]]:.9g}, not 1"
            )
        return cls(matrix, _policy(policy, states, actions), _masks(labels, states), ends)

    @classmethod
    def counted(
        cls, states: int, actions: int, steps: Rows, labels: Labels, terminal: Sequence[float] = ()
    ) -> "MDP":
        """From observed rows (state, action, next state). The policy is the one that they show."""
        _require_size(states, actions)
        rows, ends = _table(steps, 3, "steps"), _mask(terminal, states, "terminal states")
        matrix, totals = _transitions(np.column_stack([rows, np.ones(len(rows))]), ends, actions, "steps")
        tries = totals.reshape(states, actions)
        tries = tries + (tries.sum(1, keepdims=True) == 0)
        return cls(matrix, tries / tries.sum(1, keepdims=True), _masks(labels, states), ends)

    def letters(self, rules: RuleSet) -> np.ndarray:
        """The letter that the rules read in each state."""
        holds = np.zeros((len(self.policy), len(rules.atoms)), dtype=bool)
        for column, atom in zip(holds.T, rules.atoms, strict=True):
            if atom not in self.labels:
                raise UsageError(f"the model has no atom {atom!r}, only {sorted(self.labels)}")
            column[:] = self.labels[atom]
        return rules.letters_of(holds)


def _require_size(states: int, actions: int) -> None:
    if not (1 <= states <= MAX_STATES and 1 <= actions <= MAX_ACTIONS and states * actions <= MAX_PAIRS):
        raise UsageError(
            f"a model has 1 to {MAX_STATES} states, 1 to {MAX_ACTIONS} actions and at most {MAX_PAIRS} pairs "
            f"of them, got {states} states and {actions} actions"
        )


def _table(rows: Rows, width: int, name: str) -> np.ndarray:
    table = _numbers(rows, (len(rows), width)) if len(rows) else np.zeros((0, width))
    if table is None:
        wrong = next(i for i, row in enumerate(rows) if _numbers(row, (width,)) is None)
        raise UsageError(f"{name}[{wrong}]: expected {width} numbers, got {reprlib.repr(rows[wrong])}")
    return table


def _numbers(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape else None


def _indices(values: np.ndarray, count: int, name: str, what: str) -> np.ndarray:
    if (wrong := np.flatnonzero(~((values >= 0) & (values < count) & (values == values.round())))).size:
        raise UsageError(f"{name}[{wrong[0]}]: {values[wrong[0]]:.15g} is not {what} from 0 to {count - 1}")
    return values.astype(np.int64)


def _require_probabilities(table: np.ndarray, name: str) -> None:
    if (wrong := np.argwhere(~((table >= 0) & (table <= 1 + TOLERANCE)))).size:
        raise UsageError(f"{name}[{wrong[0, 0]}]: {table[tuple(wrong[0])]:.9g} is not a probability")


def _mask(members: Sequence[float], states: int, name: str) -> np.ndarray:
    numbers = np.asarray(list(members))
    if numbers.ndim != 1 or numbers.dtype.kind not in "iuf":
        raise UsageError(f"{name}: expected a list of states from 0 to {states - 1}")
    mask = np.zeros(states, dtype=bool)
    mask[_indices(numbers, states, name, "a state")] = True
    return mask


def _masks(labels: Labels, states: int) -> dict[str, np.ndarray]:
    return {atom: _mask(members, states, f"{atom} states") for atom, members in labels.items()}


def _policy(policy: Rows, states: int, actions: int) -> np.ndarray:
    table = _table(policy, actions, "policy")
    if len(table) != states:
        raise UsageError(f"policy: expected a row for each of {states} states, got {len(table)}")
    _require_probabilities(table, "policy")
    totals = table.sum(1, keepdims=True)
    if (wrong := np.flatnonzero(abs(totals - 1) > TOLERANCE)).size:
        raise UsageError(f"policy[{wrong[0]}] sums to {totals[wrong[0], 0]:.9g}, not 1")
    return table / totals


def _transitions(
    rows: np.ndarray, terminal: np.ndarray, actions: int, name: str
) -> tuple[csr_array, np.ndarray]:
    """The weighted rows as a stochastic matrix, and each pair's total weight."""
    states, weights = len(terminal), rows[:, 3]
    sources, targets = (_indices(rows[:, column], states, name, "a state") for column in (0, 2))
    pairs = sources * actions + _indices(rows[:, 1], actions, name, "an action")
    if (wrong := np.flatnonzero(terminal[sources] & (targets != sources) & (weights > 0))).size:
        raise UsageError(f"{name}[{wrong[0]}] leaves state {sources[wrong[0]]}, which is terminal")
    shape = (states * actions, states)
    matrix = csr_array((weights, (pairs, targets)), shape)
    loops = np.flatnonzero(terminal.repeat(actions) & (matrix.sum(1) == 0))
    matrix = matrix + csr_array((np.ones(len(loops)), (loops, loops // actions)), shape)
    matrix.eliminate_zeros()
    totals = matrix.sum(1)
    matrix.data /= totals.repeat(np.diff(matrix.indptr))
    return matrix, totals
