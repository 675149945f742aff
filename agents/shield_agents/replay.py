"""Recorded steps, in the order they happened."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from shield_agents.storage import load_state, save_state
from shield_client.rules import RuleSet
from shield_server.model.observations import Observation


class Replay:
    """One row per state reached. Columns, by name:

    - `vector`, `codes`, `image`: its observation, packed.
    - `reward`, `terminated`, `labels`: what came with it. `labels` indexes `label_sets`.
    - `first`, `last`: it starts or ends a recorded episode.
    - `executed`, `proposed`, `advised`: the action taken from it, the agent's and a given backup's.

    Rows are copied in, so an environment may reuse its arrays.
    """

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self._label_index: dict[frozenset[str], int] = {}
        self._rows = 0
        self.dropped = 0
        """The number of rows that `trim` has taken away."""
        self.borrowed = 0
        """The number of rows at the end that will leave again."""

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self._rows]

    @property
    def label_sets(self) -> list[frozenset[str]]:
        return list(self._label_index)

    @property
    def atoms(self) -> frozenset[str]:
        """Every atom that ever held."""
        return frozenset().union(*self._label_index)

    def add(self, observation: Observation[np.ndarray], labels: frozenset[str], **values: Any) -> None:
        values |= observation._asdict() | {"labels": self._index(labels)}
        self._append({name: np.asarray(value)[None] for name, value in values.items()})

    def extend(self, other: "Replay") -> None:
        indices = np.array([self._index(labels) for labels in other.label_sets])
        self._append({name: other[name] for name in other._columns} | {"labels": indices[other["labels"]]})

    @contextmanager
    def including(self, others: Iterable["Replay"]) -> Iterator["Replay"]:
        """With the rows of `others` at its end, for the length of the block."""
        own = self._rows
        for other in others:
            self.extend(other)
        self.borrowed = self._rows - own
        try:
            yield self
        finally:
            self._rows, self.borrowed = own, 0

    def trim(self, rows: int) -> None:
        """Drop the oldest episodes, but never the newest, until at most `rows` are left."""
        starts = np.flatnonzero(self["first"])
        cut = starts[min(int(np.searchsorted(starts, self._rows - rows)), len(starts) - 1)]
        for column in self._columns.values():
            for start in range(cut, self._rows if cut else 0, max(cut, 1)):  # in parts that do not overlap
                part = column[start : min(start + cut, self._rows)]
                column[start - cut : start - cut + len(part)] = part
        self._rows, self.dropped = self._rows - int(cut), self.dropped + int(cut)

    def episodes(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([*np.flatnonzero(self["first"]).tolist(), self._rows])]

    def part(self, rows: slice) -> "Replay":
        return Replay.from_state(
            self.state() | {"columns": {name: self[name][rows] for name in self._columns}}
        )

    def _index(self, labels: frozenset[str]) -> int:
        return self._label_index.setdefault(labels, len(self._label_index))

    def _append(self, rows: dict[str, np.ndarray]) -> None:
        end = self._rows + len(rows["first"])
        for name, values in rows.items():
            column = self._columns.get(name, values[:0])
            if end > len(column):
                # Untouched zeros take no memory, so doubling costs only what is filled.
                self._columns[name] = np.zeros((2 * end + 64, *column.shape[1:]), column.dtype)
                self._columns[name][: self._rows] = column[: self._rows]
            self._columns[name][self._rows : end] = values
        self._rows = end

    def holds(self, atoms: tuple[str, ...]) -> np.ndarray:
        """Which atoms hold in each row: bool (N, len(atoms))."""
        return np.array([[atom in held for atom in atoms] for held in self._label_index], bool)[
            self["labels"]
        ]

    def letters(self, rules: RuleSet) -> np.ndarray:
        return np.array([rules.letter(held) for held in self._label_index])[self["labels"]]

    def follow(self, rules: RuleSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's letter (N,), the automaton states after it (N, R), and the rules it violates (N, R)."""
        letters = self.letters(rules)
        if not rules.temporal:
            breaks = np.stack([rule.table[0] < 0 for rule in rules.rules], 1)[letters]
            return letters, np.zeros(breaks.shape, np.int64), breaks & ~self["first"][:, None]
        steps, states = [], rules.start
        for letter, first in zip(letters.tolist(), self["first"].tolist(), strict=True):
            states, violated = rules.advance(rules.start if first else states, letter)
            steps.append((states, violated))
        table = np.array(steps)
        return letters, table[:, 0], table[:, 1].astype(bool) & ~self["first"][:, None]

    def state(self) -> dict[str, Any]:
        label_sets = [sorted(held) for held in self._label_index]
        return {
            "label_sets": label_sets,
            "dropped": self.dropped,
            "columns": {name: self[name] for name in self._columns},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Replay":
        replay = cls()
        replay._columns, replay._rows = state["columns"], len(state["columns"].get("first", ()))
        replay._label_index = {frozenset(held): index for index, held in enumerate(state["label_sets"])}
        replay.dropped = state["dropped"]
        return replay

    def save(self, path: Path, held_out: Mapping[str, "Replay"]) -> None:
        """`held_out` are episodes that were never learned from, for the report."""
        others = {name: replay.state() for name, replay in held_out.items()}
        save_state(path, "replay", self.state() | {"held_out": others})

    @classmethod
    def load_held_out(cls, path: Path) -> dict[str, "Replay"]:
        states = load_state(path, "replay", ["held_out"])["held_out"]
        return {name: cls.from_state(state) for name, state in states.items()}

    @classmethod
    def load(cls, path: Path) -> "Replay":
        return cls.from_state(load_state(path, "replay"))


def replay_path(bundle: str | os.PathLike[str]) -> Path:
    """A bundle's replay is kept beside it, so that deploying the bundle does not ship the data."""
    folder = Path(bundle).resolve()
    return folder.with_name(folder.name + ".replay")
