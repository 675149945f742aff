"""What the training loop needs from an algorithm."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from shield_agents.learning.optimiser import Losses
from shield_agents.replay import Replay
from shield_agents.training.settings import MODEL_FREE, TrainSettings
from shield_client.errors import UsageError
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observation


class Sight(NamedTuple):
    """The present step of `N` episodes."""

    observation: Observation[np.ndarray]
    first: np.ndarray
    """(N,): nothing earlier is to be remembered."""
    previous: np.ndarray
    """(N, A): the action that led here."""
    automata: np.ndarray | None
    """(N, R), or None where there are no labels."""


class Trainee(ABC):
    """An algorithm with its networks. Its `memory` of an episode is an array that the caller carries."""

    updates_per_violation = 0
    """A round takes at least this many updates for each of its violating steps, up to a limit."""

    @staticmethod  # noqa: B027
    def require_suitable(action_space: Space[Any]) -> None:
        """Refuse actions that this algorithm cannot learn."""

    @abstractmethod
    def propose(
        self, memory: np.ndarray | None, sight: Sight, explore: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next memory, and the policy's actions (N, A). There is no memory yet if all are `first`."""

    def vet(self, memory: np.ndarray, proposals: np.ndarray, episodes: list[int]) -> np.ndarray:
        """The actions to execute, in the episodes with these numbers."""
        return proposals

    @abstractmethod
    def learn(self, replay: Replay, updates: int, progress: float) -> Losses:
        """One round of updates, and their mean losses. `progress` runs from 0 to 1 over the training."""

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None: ...

    def publish_shield(self, path: Path) -> bool:
        """Save a bundle, if this algorithm has one to serve."""
        return False


def trainee_class(algo: str) -> Any:
    if algo not in MODEL_FREE:
        from shield_agents.training.dreamers import DREAMERS

        return DREAMERS[algo]
    try:
        from shield_agents.training.model_free import Iqn, Rainbow
    except ModuleNotFoundError as error:
        raise UsageError(f'{error.name} is missing; in a clone, run: pip install ".[model-free]"') from None
    return Rainbow if algo == "rainbow" else Iqn


def make_trainee(blueprint: Blueprint, settings: TrainSettings, device: torch.device, seed: int) -> Trainee:
    return trainee_class(settings.algo)(blueprint, settings, device, seed)
