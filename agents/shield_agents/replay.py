"""Recorded steps, in the order they happened."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from shield_client.errors import UsageError
from shield_client.rules import RuleSet
from shield_server.files import write_atomically
from shield_server.model.observations import Observation

FORMAT_VERSION = 1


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
        values |= observation._asdict() | {
            "labels": self._label_index.setdefault(labels, len(self._label_index))
        }
        if not self._columns:
            self._columns = {
                name: np.zeros((0, *np.shape(v)), np.asarray(v).dtype) for name, v in values.items()
            }
        if self._rows == len(self._columns["first"]):
            for name, column in self._columns.items():
                # Untouched zeros take no memory, so doubling costs only what is filled.
                self._columns[name] = np.zeros((2 * self._rows + 1024, *column.shape[1:]), column.dtype)
                self._columns[name][: self._rows] = column
        for name, value in values.items():
            self._columns[name][self._rows] = value
        self._rows += 1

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
        steps, states = [], rules.start
        for letter, first in zip(letters.tolist(), self["first"].tolist(), strict=True):
            states, violated = rules.advance(rules.start if first else states, letter)
            steps.append((states, violated))
        table = np.array(steps)
        return letters, table[:, 0], table[:, 1].astype(bool) & ~self["first"][:, None]

    def save(self, path: Path) -> None:
        about = {"format_version": FORMAT_VERSION, "label_sets": [sorted(held) for held in self._label_index]}
        columns = {name: np.ascontiguousarray(self[name]) for name in self._columns}
        write_atomically(path, safetensors.numpy.save(columns, {"replay": json.dumps(about)}))

    @classmethod
    def load(cls, path: Path) -> "Replay":
        replay = cls()
        try:
            with safetensors.safe_open(path, "numpy") as file:
                about = json.loads(file.metadata()["replay"])
                replay._columns = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, replay._rows = about["format_version"], len(replay._columns["first"])
            replay._label_index = {frozenset(held): index for index, held in enumerate(about["label_sets"])}
        except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise UsageError(f"cannot read the replay {path}: {error!r}") from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}")
        return replay


def replay_path(bundle: str | os.PathLike[str]) -> Path:
    """A bundle's replay is kept beside it, so that deploying the bundle does not ship the data."""
    folder = Path(bundle).resolve()
    return folder.with_name(folder.name + ".replay")
