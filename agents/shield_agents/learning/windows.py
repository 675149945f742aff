"""Batches of consecutive steps from the replay."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shield_agents.replay import Replay
from shield_server.check.automata import Automata
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observation

_VIOLATION_SHARE = 0.25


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


class Windows:
    """Samples from a snapshot of the replay, drawing windows that hold a violation more often."""

    def __init__(
        self, replay: Replay, blueprint: Blueprint, automata: Automata, length: int, device: torch.device
    ) -> None:
        self._device, self._automata, self._length = device, automata, min(length, len(replay))
        letters, self._states, violated = replay.follow(blueprint.rules)
        self._columns = {name: replay[name] for name in (*Observation._fields, *Batch._fields[1:8])}
        self._columns |= {"letter": letters, "atoms": replay.holds(blueprint.atoms)}
        eventful = np.convolve(violated.any(1), np.ones(self._length), "valid") > 0
        chance = (1 - _VIOLATION_SHARE) / len(eventful) + _VIOLATION_SHARE * eventful / max(eventful.sum(), 1)
        chance /= chance.sum()
        self._cumulative, self._weight = chance.cumsum(), 1 / (chance * len(chance))

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        starts = np.searchsorted(self._cumulative[:-1], rng.random(count))
        rows = starts + np.arange(self._length)[:, None]
        arrays = {name: column[rows] for name, column in self._columns.items()}
        arrays["first"][0] = True
        arrays["monitor"] = self._automata.monitors(self._states[rows.ravel()]).reshape(*rows.shape, -1)
        arrays["weight"] = np.tile(self._weight[starts], (self._length, 1))
        exact = ("codes", "image", "letter")
        tensors = {
            name: torch.from_numpy(array).to(self._device, None if name in exact else torch.float32)
            for name, array in arrays.items()
        }
        return Batch(Observation(*(tensors.pop(name) for name in Observation._fields)), **tensors)
