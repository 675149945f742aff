"""The agent that a training run leaves, with the `predict` of Stable-Baselines3."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from shield_agents.agent import seeded
from shield_agents.collect import Scribe
from shield_agents.training.checkpoints import load_checkpoint
from shield_agents.training.settings import TrainSettings
from shield_agents.training.trainee import Sight, make_trainee
from shield_client.errors import UsageError
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observation
from shield_server.runtime import choose_device


class TrainedAgent:
    def __init__(self, folder: str | os.PathLike[str], device: str | None = None) -> None:
        saved = load_checkpoint(Path(folder), only=("settings", "blueprint", "trainee"))
        if not (saved and saved["trainee"]):
            raise UsageError(f"{folder} holds no trained agent")
        blueprint, settings = Blueprint.from_json(saved["blueprint"]), TrainSettings(**saved["settings"])
        with seeded(0):
            self._trainee = make_trainee(blueprint, settings, choose_device(device), 0)
        self._trainee.restore(saved["trainee"])
        self._scribe = Scribe(blueprint.observation_space, blueprint.action_space)

    def predict(self, observation: Any, state: Any = None, deterministic: bool = False) -> tuple[Any, Any]:
        """One action, and the `state` to pass with the next observation of the same episode."""
        memory, previous = state or (None, self._scribe.nothing[None])
        packed = Observation(*(np.array([part]) for part in self._scribe.pack(observation)))
        sight = Sight(packed, np.array([state is None]), previous, None)
        memory, actions = self._trainee.propose(memory, sight, explore=not deterministic)
        return self._scribe.actions.decode(actions[0]), (memory, actions)
