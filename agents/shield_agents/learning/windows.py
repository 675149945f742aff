"""Batches of consecutive steps from the replay."""

from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shield_agents.replay import Replay
from shield_server.check.automata import Automata
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observation

_VIOLATION_ODDS = 0.3
_GRID_AXES, _AXIS_ROWS = 4, 2**13


class Batch(NamedTuple):
    """Time first: every tensor is (T, B, ...). The columns are those of `Replay`."""

    observation: Observation[Tensor]
    reward: Tensor
    terminated: Tensor
    first: Tensor
    """Also 1 at the start of each window, where nothing earlier is known."""
    last: Tensor
    executed: Tensor
    proposed: Tensor
    advised: Tensor
    letter: Tensor
    atoms: Tensor
    monitor: Tensor
    weight: Tensor
    """Undoes the preference for violations, so that learned probabilities stay true."""


def _rarity(vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Higher for rows in seldom visited cells: their codes, and a grid over their vector's main axes."""
    if vectors.shape[1] > _GRID_AXES:
        few = vectors[:: 1 + len(vectors) // _AXIS_ROWS]
        vectors = vectors @ torch.svd_lowrank(torch.from_numpy(few), _GRID_AXES)[2].numpy() / 2
    cells = np.concatenate([np.round(vectors).astype(np.int64), codes], 1)
    names = cells @ np.random.default_rng(0).integers(2**62, size=cells.shape[1])
    _, cell, visits = np.unique(names, return_inverse=True, return_counts=True)
    return (visits[cell] + 20.0) ** -0.6


class Windows:
    """Samples from a snapshot of the replay, drawing windows that hold a violation more often."""

    def __init__(
        self, replay: Replay, scaled: Tensor, blueprint: Blueprint, automata: Automata, length: int
    ) -> None:
        """`scaled` holds the replay's vectors as readings, on the device that batches go to."""
        self._device, self._automata = scaled.device, automata
        letters, self._states, violated = replay.follow(blueprint.rules)
        self._columns = {name: replay[name] for name in (*Observation._fields, *Batch._fields[1:8])}
        self._columns |= {"letter": letters, "atoms": replay.holds(blueprint.atoms)}
        # A step's importance depends only on the state it left, so the odds of what follows stay true.
        self._importance = np.roll(_rarity(scaled.cpu().numpy(), replay["codes"]), 1)
        self._violated = violated.any(1)
        self._weigh(length)

    def of_length(self, length: int) -> "Windows":
        other = copy(self)
        other._weigh(length)
        return other

    def _weigh(self, length: int) -> None:
        self._length = min(length, len(self._importance))
        window = np.ones(self._length)
        chance = np.convolve(self._importance, window, "valid")
        eventful = chance * (np.convolve(self._violated, window, "valid") > 0)
        chance = chance / chance.sum() + _VIOLATION_ODDS * eventful / max(eventful.sum(), 1e-9)
        chance /= chance.sum()
        self._cumulative, self._weight = chance.cumsum(), 1 / (chance * self._importance.sum())

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        starts = np.searchsorted(self._cumulative[:-1], rng.random(count))
        rows = starts + np.arange(self._length)[:, None]
        arrays = {name: column[rows] for name, column in self._columns.items()}
        arrays["first"][0] = True
        arrays["monitor"] = self._automata.monitors(self._states[rows.ravel()]).reshape(*rows.shape, -1)
        arrays["weight"] = self._weight[starts] * self._importance[rows]
        exact = ("codes", "image", "letter")
        tensors = {
            name: torch.from_numpy(array).to(self._device, None if name in exact else torch.float32)
            for name, array in arrays.items()
        }
        return Batch(Observation(*(tensors.pop(name) for name in Observation._fields)), **tensors)
