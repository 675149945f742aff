"""What the check needs from a model, neural or tabular.

Shapes: `N` rows, `S` state, `A` action features, `Q` automaton states of all rules, `L` letters, `R` rules.
A `draw` is one integer a row, uniform on [0, DRAW_RANGE). It is a model's only source of chance, so
a rollout is a pure function that can be exported, replayed and compared across devices.
A `monitor` (N, Q) holds one probability distribution over automaton states for each rule, side by side.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shield_server.model.actions import Actions
from shield_server.model.observations import Observation, Observations

DRAW_RANGE = 2**31


class Events(NamedTuple):
    """What happens on arriving in a state."""

    letters: Tensor
    """(N, L): the probability of each of the rules' letters."""
    continues: Tensor
    """(N, L): the probability that the episode goes on, given the letter."""


class Model(nn.Module, ABC):
    observations: Observations
    actions: Actions
    state_size: int
    exportable = True
    """False keeps the model in eager float32 PyTorch."""
    large = False
    """Whether its cost lies in matrix products, and not in calling operators."""
    foresight = 15
    """How many steps are worth imagining. It is the horizon, where nobody states one."""
    resolution = 1.0
    """The factor by which two risks must differ for this model to tell them apart."""

    @abstractmethod
    def observe(
        self, state: Tensor, action: Tensor, first: Tensor, observation: Observation[Tensor], draw: Tensor
    ) -> Tensor:
        """The belief (N, S) after `action` led to `observation`. `first` (N, 1) marks an episode's start."""

    @abstractmethod
    def imagine(self, state: Tensor, action: Tensor, draw: Tensor) -> Tensor:
        """One sampled next state (N, S)."""

    def features(self, state: Tensor) -> Tensor:
        """The part of a state (N, F) that the methods below read."""
        return state

    @abstractmethod
    def events(self, features: Tensor) -> Events: ...

    def doubt(self, draw: Tensor) -> Tensor | float:
        """An offset (N, F) to one trace's features, for the error in where the model puts a boundary."""
        return 0.0

    @abstractmethod
    def propose(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        """What the shielded agent might do (N, A)."""

    @abstractmethod
    def rescue(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        """What the backup policy does (N, A)."""

    @abstractmethod
    def tail(self, features: Tensor, monitor: Tensor) -> Tensor:
        """The risk (N, R) that remains after a trace ends here, with the backup acting."""

    def ignorance(self, features: Tensor) -> Tensor:
        """(N,): 0 where the model has data, and from 1 on too far from any to judge by."""
        return torch.zeros_like(features[:, 0])

    def anomaly(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        """(N,): above 0 where the step from one belief to the next was unusually surprising."""
        return torch.zeros_like(after[:, 0])

    @abstractmethod
    def readable(self, states: np.ndarray) -> np.ndarray:
        """Which rows (N,) the model can take as input at all. False for NaN."""
