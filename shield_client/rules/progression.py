"""From a safety formula to an automaton, by formula progression.

A state is what the rest of the trace still owes: a choice among clauses, each a set of obligations. An
obligation is a node and a bit mask of future steps, bit 0 being the next one read. It asks that the node
hold at all of those steps, or at some. Reading a step shifts the masks.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shield_client.rules.formula import Formula, error_at, ordered_atoms
from shield_client.rules.limits import MAX_RAW_STATES
from shield_client.rules.tables import VIOLATION, Budget, Monitor, group_valuations, minimal, too_large


class Node(NamedTuple):
    """A formula in negation normal form. `args` number other nodes, or a test's truth table."""

    op: str  # test, and, or, all, some, W, R
    args: tuple[int, ...]
    mask: int = 0


class Obligation(NamedTuple):
    node: int
    at_all: bool
    mask: int


Clause = frozenset[Obligation]
Owed = frozenset[Clause]
NOTHING: Owed = frozenset([frozenset()])
IMPOSSIBLE: Owed = frozenset()


def compile_formula(formula: Formula, text: str) -> Monitor:
    """A formula with no temporal operator must hold at every step."""
    atoms = ordered_atoms(formula.atoms)
    graph = _NormalForm(atoms, text)
    root = graph.add(formula if formula.temporal else Formula("G", (formula,)), True)
    classes, examples = group_valuations(graph.tests)
    progression = _Progression(list(graph.nodes), [test[examples].tolist() for test in graph.tests])
    return minimal(Monitor(atoms, classes, progression.explore(root, len(examples))))


class _NormalForm:
    """Pushes negations down to the propositional parts, sharing equal nodes."""

    def __init__(self, atoms: tuple[str, ...], text: str) -> None:
        self.nodes: dict[Node, int] = {}
        self.tests: list[np.ndarray] = []
        self._atoms, self._text = atoms, text
        self._test_numbers: dict[bytes, int] = {}
        self._added: dict[tuple[Formula, bool], int] = {}

    def add(self, formula: Formula, positive: bool) -> int:
        if (formula, positive) not in self._added:
            self._added[formula, positive] = self._convert(formula, positive)
        return self._added[formula, positive]

    def _node(self, op: str, *args: int, mask: int = 0) -> int:
        return self.nodes.setdefault(Node(op, args, mask), len(self.nodes))

    def _convert(self, formula: Formula, positive: bool) -> int:
        op, args = formula.op, formula.args
        if not formula.temporal:
            truth = formula.truth(self._atoms) == positive
            number = self._test_numbers.setdefault(truth.tobytes(), len(self.tests))
            if number == len(self.tests):
                self.tests.append(truth)
            return self._node("test", number)
        both, either = ("and", "or") if positive else ("or", "and")
        if op == "not":
            return self.add(args[0], not positive)
        if op == "implies":
            return self._node(either, self.add(args[0], not positive), self.add(args[1], positive))
        if op == "iff":
            cases = [(self.add(args[0], left), self.add(args[1], left == positive)) for left in (True, False)]
            return self._node("or", *(self._node("and", *case) for case in cases))
        if op in ("and", "or"):
            parts = [self.add(arg, positive) for arg in _gathered(formula)]
            return self._node(both if op == "and" else either, *parts)
        return self._temporal(formula, positive)

    def _temporal(self, formula: Formula, positive: bool) -> int:
        op = formula.op
        if op != "X" and formula.window is None and (op in "FU") == positive:
            raise error_at(self._text, formula.position, _not_safety(op))
        parts = [self.add(arg, positive) for arg in formula.args]
        if op == "X":
            return self._node("all", *parts, mask=0b10)
        if formula.window is not None:
            first, last = formula.window
            mask = 2 ** (last + 1) - 2**first
            return self._node("all" if (op == "G") == positive else "some", *parts, mask=mask)
        if op in "GF":
            return self._node("W", *parts, self.add(Formula("false"), True))
        return self._node("W" if op == "W" else "R", *parts)


def _gathered(formula: Formula) -> list[Formula]:
    """The operands, with the propositional ones as one test, and those of `G a & G b` as another.

    Each separate test can double the number of letters to explore.
    """
    plain, invariants, others = [], [], []
    for arg in formula.args:
        if not arg.temporal:
            plain.append(arg)
        elif (formula.op, arg.op, arg.window) == ("and", "G", None) and not arg.args[0].temporal:
            invariants.append(arg)
        else:
            others.append(arg)
    if plain:
        others.append(Formula(formula.op, tuple(plain)))
    if invariants:
        body = Formula("and", tuple(always.args[0] for always in invariants))
        others.append(Formula("G", (body,), position=invariants[0].position))
    return others


def _not_safety(op: str) -> str:
    subject = {"F": "F without a window", "U": "U"}.get(op, f"a negated {op}")
    advice = "use W" if op == "U" else "give one with a window, as in F[0:20]"
    return f"not a safety property: {subject} waits for something with no deadline; {advice}"


class _Progression:
    def __init__(self, nodes: list[Node], tests: list[list[bool]]) -> None:
        self._nodes, self._tests = nodes, tests
        self._budget = Budget()
        self._read: dict[tuple[int, int], Owed] = {}

    def explore(self, root: int, letters: int) -> np.ndarray:
        states = [self._later(root, True, 1)]
        numbers = {IMPOSSIBLE: VIOLATION, states[0]: 0}
        table = []
        for state in states:
            row = [self._step(state, letter) for letter in range(letters)]
            for target in row:
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
            if len(states) > MAX_RAW_STATES:
                raise too_large(f"has more than {MAX_RAW_STATES} states before it is minimised")
            table.append([numbers[target] for target in row])
        return np.array(table)

    def _step(self, state: Owed, letter: int) -> Owed:
        return self._any(self._all(self._meet(due, letter) for due in sorted(clause)) for clause in state)

    def _meet(self, due: Obligation, letter: int) -> Owed:
        """What is left of an obligation after one step."""
        rest = self._later(due.node, due.at_all, due.mask >> 1)
        if not due.mask & 1:
            return rest
        return (self._all if due.at_all else self._any)([self._now(due.node, letter), rest])

    @staticmethod
    def _later(node: int, at_all: bool, mask: int) -> Owed:
        if not mask:
            return NOTHING if at_all else IMPOSSIBLE
        return frozenset([frozenset([Obligation(node, at_all, mask)])])

    def _now(self, number: int, letter: int) -> Owed:
        """What the later steps owe, if the node is to hold at a step that reads `letter`."""
        if (number, letter) not in self._read:
            self._budget.spend(1)
            self._read[number, letter] = self._unfold(number, letter)
        return self._read[number, letter]

    def _unfold(self, number: int, letter: int) -> Owed:
        op, args, mask = self._nodes[number]
        if op == "test":
            return NOTHING if self._tests[args[0]][letter] else IMPOSSIBLE
        if op in ("all", "some"):
            return self._meet(Obligation(args[0], op == "all", mask), letter)
        parts = [self._now(arg, letter) for arg in args]
        again = self._later(number, True, 1)
        if op == "W":
            return self._any([parts[1], self._all([parts[0], again])])
        if op == "R":
            return self._all([parts[1], self._any([parts[0], again])])
        return self._all(parts) if op == "and" else self._any(parts)

    def _all(self, parts: Iterable[Owed]) -> Owed:
        owed = NOTHING
        for part in parts:
            self._budget.spend(1)
            if owed == NOTHING or part == IMPOSSIBLE:
                owed = part
            elif part != NOTHING:
                owed = self._weakest({self._join(left | right) for left in owed for right in part})
            if owed == IMPOSSIBLE:
                break
        return owed

    def _any(self, parts: Iterable[Owed]) -> Owed:
        return self._weakest(set().union(*parts))

    def _join(self, clause: Clause) -> Clause:
        """Merge a node's "at all" masks, and of its "at some" masks keep the narrowest."""
        self._budget.spend(len(clause) ** 2 // 4 + 1)
        masks: dict[int, int] = {}
        for due in clause:
            if due.at_all:
                masks[due.node] = masks.get(due.node, 0) | due.mask
        merged = [Obligation(node, True, mask) for node, mask in masks.items()]
        merged += [due for due in clause if not due.at_all]
        return frozenset(
            due for due in merged if due.at_all or not any(o != due and _implies(o, due) for o in merged)
        )

    def _weakest(self, clauses: set[Clause]) -> Owed:
        """Drop each clause that asks for more than another one does."""
        if len(clauses) < 2:
            return frozenset(clauses)
        self._budget.spend((sum(map(len, clauses)) + len(clauses)) ** 2 // 8 + 1)
        return frozenset(
            clause for clause in clauses if not any(o != clause and _covers(clause, o) for o in clauses)
        )


def _covers(strong: Clause, weak: Clause) -> bool:
    return all(any(_implies(have, need) for have in strong) for need in weak)


def _implies(have: Obligation, need: Obligation) -> bool:
    if have.node != need.node or have.at_all != need.at_all:
        return False
    return not (need.mask & ~have.mask if have.at_all else have.mask & ~need.mask)
