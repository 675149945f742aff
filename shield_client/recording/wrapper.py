"""Recording the episodes of one Gymnasium environment."""

import os
from typing import Any

import gymnasium as gym

from shield_client.labels import Transition, five_values
from shield_client.recording.recorder import Recorder


class RecordWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Adds each episode to a folder, or uploads it to a server's URL. Put it outside any `ShieldWrapper`."""

    def __init__(
        self, env: gym.Env[Any, Any], to: str | os.PathLike[str], api_key: str | None = None
    ) -> None:
        super().__init__(env)
        self._recorder = Recorder(env.observation_space, env.action_space, to, api_key)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._recorder.start(obs, info)
        return obs, info

    def step(self, action: Any) -> Transition:
        transition = five_values(self.env.step(action))
        self._recorder.step(action, *transition)
        return transition

    def close(self) -> None:
        self._recorder.close()
        self.env.close()
