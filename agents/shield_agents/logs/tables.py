"""What the columns and rows of a CSV log mean."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from shield_agents.logs.log import Log, Reading
from shield_agents.logs.sheet import Sheet, plain
from shield_client.errors import InvalidRequest, UsageError
from shield_client.labels import labels_of
from shield_client.recording import Moment, Segment
from shield_client.spaces import conform, leaves

_OBSERVATION = re.compile(r"(obs|observations?|states?)(\d*|_\w+)")
_ACTION = re.compile(r"actions?(\d*|_\d+)")
_MOST_CHOICES = 64


def read(paths: Sequence[Path], reading: Reading) -> Log:
    tables = [_Table(path, reading) for path in paths]
    if odd := [table for table in tables if table.columns != tables[0].columns]:
        raise UsageError(f"{odd[0].sheet.path} has other observation or action columns than {paths[0]}")
    if reading.spaces:
        observations, actions = reading.spaces.observation_space, reading.spaces.action_space
    else:
        observations = spaces.Box(-np.inf, np.inf, (len(tables[0].columns[0]),))
        actions = _action_space(np.concatenate([table.actions for table in tables]))
    return Log(observations, actions, [s for table in tables for s in table.segments(observations, actions)])


def _matching(names: Sequence[str], given: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    """The given columns in their order, or else those that match, by name and number."""
    found = (name for name in names if pattern.fullmatch(name))
    return list(map(plain, given)) or sorted(found, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(9), n))


def _action_space(actions: np.ndarray) -> Space[Any]:
    taken = actions[~np.isnan(actions).any(1)]
    if not len(taken):
        raise UsageError("the logs hold no action")
    low, high = taken.min(0), taken.max(0)
    if len(low) == 1 and (taken == taken.round()).all() and high[0] - low[0] < _MOST_CHOICES:
        return spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))


def _assemble(space: Space[Any], numbers: Iterator[float]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(space[key], numbers) for key in sorted(space.spaces)}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, numbers) for part in space.spaces)
    return np.reshape(list(islice(numbers, math.prod(space.shape or ()))), space.shape or ())


class _Table:
    """A row is a state and the action taken from it. With `next_` columns it is a whole transition."""

    def __init__(self, path: Path, reading: Reading) -> None:
        def columns(names: list[str]) -> tuple[list[str], list[str]]:
            return _matching(names, reading.observations, _OBSERVATION), _matching(
                names, reading.actions, _ACTION
            )

        wanted = (
            "both an observation and an action; call them obs_0, obs_1, … and action, or name the columns"
        )
        self.sheet = sheet = Sheet(
            path, lambda names: all(set(part) & set(names) for part in columns(names)), wanted
        )
        self.columns, self._reading = columns(sheet.names), reading
        if not sheet.numbers:
            raise UsageError(f"{path} has no rows under its header")
        self._observations = np.stack([self._filled(name) for name in self.columns[0]], 1)
        self.actions = np.stack([sheet.values(name) for name in self.columns[1]], 1)
        later = [f"next_{name}" for name in self.columns[0]]
        self._next = np.stack(list(map(self._filled, later)), 1) if set(later) & set(sheet.names) else None
        self._terminated = self._optional("terminated", "terminal", "done") > 0
        self._starts = self._episode_starts()
        self._rewards = self._optional("reward", "rewards", blank_at=self._starts)
        self._labels = self._own_labels()
        sheet.require_one_decimal_mark()

    def _filled(self, name: str, blank_at: Sequence[int] = ()) -> np.ndarray:
        values = self.sheet.values(name)
        for row in sorted(set(np.flatnonzero(np.isnan(values)).tolist()) - set(blank_at)):
            self.sheet.fault(row, name, "the cell is empty")
        return np.nan_to_num(values)

    def _optional(self, *names: str, blank_at: Sequence[int] = ()) -> np.ndarray:
        present = [name for name in names if name in self.sheet.names]
        return self._filled(present[0], blank_at) if present else np.zeros(len(self.actions))

    def _episode_starts(self) -> list[int]:
        sheet = self.sheet
        ended = (self._terminated | (self._optional("truncated") > 0) | (self._optional("done") > 0))[:-1]
        for name in {"episode", "episode_id"} & set(sheet.names):
            episodes = np.array(sheet.texts(name))
            for row in np.flatnonzero(episodes == ""):
                sheet.fault(row, name, "the cell is empty")
            ended |= episodes[1:] != episodes[:-1]
        if "step" in sheet.names:
            steps = self._filled("step")
            ended |= (steps[1:] == steps[0]) & (steps[1:] < steps[:-1])
            for row in np.flatnonzero(~ended & (np.diff(steps) != 1)):
                sheet.fault(row + 1, "step", f"there is a gap: {steps[row + 1]:g} follows {steps[row]:g}")
        return [0, *(np.flatnonzero(ended) + 1).tolist()]

    def _own_labels(self) -> list[frozenset[str]] | None:
        """None where the environment must supply them."""
        sheet, atoms = self.sheet, self._reading.rules.atoms
        held = {atom: self._filled(plain(atom)) > 0 for atom in atoms if plain(atom) in sheet.names}
        lists = sheet.texts("labels") if "labels" in sheet.names else None
        if lists is None and (missing := [atom for atom in atoms if atom not in held]):
            if self._reading.labeller and not held:
                return None
            raise UsageError(f"{sheet.path} has no column {missing[0]!r}, and no column 'labels'")
        spelling = {plain(atom): atom for atom in atoms}
        return [
            frozenset(spelling.get(plain(word), word) for word in re.findall(r"[\w-]+", text))
            | {atom for atom, holds in held.items() if holds[row]}
            for row, text in enumerate(lists or [""] * len(self.actions))
        ]

    def segments(self, observation_space: Space[Any], action_space: Space[Any]) -> Iterator[Segment]:
        for kind, names, space in zip(
            ("observation", "action"), self.columns, (observation_space, action_space), strict=True
        ):
            if len(names) != (size := sum(math.prod(leaf.shape or ()) for leaf in leaves(space))):
                raise UsageError(
                    f"{self.sheet.path} has {len(names)} {kind} columns, but the space has {size} numbers"
                )

        def arrival(row: int, observations: np.ndarray) -> Moment:
            observation = self._value(observation_space, observations, row, self.columns[0])
            reward, labeller = float(self._rewards[row]), self._reading.labeller
            if self._labels is None and labeller:
                return Moment(
                    observation, labels_of(labeller, observation, reward, self._terminated[row], {}), reward
                )
            return Moment(observation, self._labels[row] if self._labels else frozenset(), reward)

        for start, end in pairwise([*self._starts, len(self.actions)]):
            if self._next is None:
                states = [arrival(row, self._observations) for row in range(start, end)]
            else:
                for row, at in np.argwhere(
                    ~np.isclose(self._next[start : end - 1], self._observations[start + 1 : end])
                ):
                    self.sheet.fault(
                        start + row + 1, self.columns[0][at], "there is a gap: the row before led elsewhere"
                    )
                first = Moment(
                    self._value(observation_space, self._observations, start, self.columns[0]), frozenset()
                )
                states = [first, *(arrival(row, self._next) for row in range(start, end))]
            acted = [
                state._replace(action=self._value(action_space, self.actions, row, self.columns[1]))
                for row, state in enumerate(states[:-1], start)
            ]
            yield Segment([*acted, states[-1]], bool(self._terminated[end - 1]))

    def _value(self, space: Space[Any], numbers: np.ndarray, row: int, names: list[str]) -> Any:
        for at in np.flatnonzero(np.isnan(numbers[row])):
            self.sheet.fault(row, names[at], "the cell is empty")
        try:
            return conform(space, _assemble(space, iter(numbers[row])), "the value")
        except InvalidRequest as error:
            self.sheet.fault(row, names[0], str(error))
