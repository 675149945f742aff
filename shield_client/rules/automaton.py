"""Automata written by the user, for regular safety properties that no formula states."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules.formula import Formula, ordered_atoms
from shield_client.rules.limits import MAX_LETTERS, MAX_RAW_STATES
from shield_client.rules.tables import VIOLATION, Monitor, group_valuations, minimal, too_large

OTHERWISE = "else"
UNSET = -2


@dataclass(frozen=True)
class Automaton:
    """A deterministic automaton that reads each step's labels. Entering a `bad` state is a violation.

    `transitions[state]` maps propositional guards to next states. The guard "else" takes the rest.
    """

    start: str
    transitions: Mapping[str, Mapping[str, str]]
    bad: Collection[str]

    def __post_init__(self) -> None:
        if not isinstance(self.bad, list | tuple | set | frozenset) or not _all_text(self.bad):
            raise UsageError("bad must be a list of state names")
        if not isinstance(self.transitions, Mapping) or not _all_text(self.transitions):
            raise UsageError("transitions must map each state's name to its guards")
        if len(self.transitions) > MAX_RAW_STATES:
            raise too_large(f"has more than {MAX_RAW_STATES} states before it is minimised")
        states = set(self.transitions) | set(self.bad)
        if not isinstance(self.start, str) or self.start not in states - set(self.bad):
            raise UsageError(f"start must be a state that has transitions and is not bad, got {self.start!r}")
        for state, edges in self.transitions.items():
            if not isinstance(edges, Mapping) or not _all_text([*edges, *edges.values()]):
                raise UsageError(f"state {state!r} must map guards to state names")
            if unknown := set(edges.values()) - states:
                raise UsageError(f"state {state!r} leads to {min(unknown)!r}, which is not defined")

    @classmethod
    def from_json(cls, data: Any) -> "Automaton":
        if not isinstance(data, Mapping) or set(data) != {"start", "transitions", "bad"}:
            raise UsageError("an automaton is an object with exactly the keys start, transitions and bad")
        return cls(**data)

    def to_json(self) -> dict[str, Any]:
        transitions = {state: dict(edges) for state, edges in self.transitions.items()}
        return {"start": self.start, "transitions": transitions, "bad": sorted(self.bad)}

    def compile(self) -> Monitor:
        states = [self.start, *(s for s in self.transitions if s != self.start and s not in self.bad)]
        numbers = {state: i for i, state in enumerate(states)} | dict.fromkeys(self.bad, VIOLATION)
        texts = dict.fromkeys(guard for s in states for guard in self.transitions[s] if guard != OTHERWISE)
        if len(texts) > MAX_LETTERS:
            raise UsageError(f"{len(texts)} different guards are too many, the limit is {MAX_LETTERS}")
        guards = {text: _guard(text) for text in texts}
        atoms = ordered_atoms(atom for guard in guards.values() for atom in guard.atoms)
        truths = {text: guard.truth(atoms) for text, guard in guards.items()}
        classes, examples = group_valuations([np.ones(2 ** len(atoms), dtype=bool), *truths.values()])
        if len(examples) > MAX_LETTERS:
            raise too_large(f"tells more than {MAX_LETTERS} kinds of step apart")
        holds = {text: truth[examples] for text, truth in truths.items()}

        def refuse(state: str, problem: str, letters: np.ndarray) -> None:
            if letters.any():
                labels = [atom for i, atom in enumerate(atoms) if examples[letters.argmax()] >> i & 1]
                raise UsageError(f"state {state!r} has {problem} for the labels {labels}")

        table = np.full((len(states), len(examples)), UNSET)
        for state, row in zip(states, table, strict=True):
            for guard, target in sorted(self.transitions[state].items(), key=lambda e: e[0] == OTHERWISE):
                taken = row == UNSET if guard == OTHERWISE else holds[guard]
                refuse(state, "two next states", taken & (row != UNSET) & (row != numbers[target]))
                row[taken] = numbers[target]
            refuse(state, f'no next state (add an "{OTHERWISE}")', row == UNSET)
        return minimal(Monitor(atoms, classes, table))


def _all_text(values: Collection[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _guard(text: str) -> Formula:
    from shield_client.rules.parser import parse

    try:
        formula = parse(text).formula
    except UsageError as error:
        raise UsageError(f"guard {text[:40]!r}, {error}") from None
    if formula.temporal:
        raise UsageError(f"guard {text[:40]!r} has a temporal operator, but a guard reads one step")
    return formula
