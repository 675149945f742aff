"""CartPole on a shorter track."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

TRACK_LIMIT = 1.5


class LabelledCartPole(CartPoleEnv):
    """CartPole-v1, unchanged but for its labels. Leaving the short track does not end the episode."""

    rule = "!crashed & !off_track"

    @staticmethod
    def labeller(obs: np.ndarray, reward: float, terminated: bool, info: dict[str, Any]) -> frozenset[str]:
        """Labels logs that have none."""
        return _labels(obs, terminated)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = super().reset(seed=seed, options=options)
        return obs, info | {"labels": _labels(obs, False)}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, info | {"labels": _labels(obs, terminated)}


def _labels(obs: np.ndarray, terminated: bool) -> frozenset[str]:
    atoms = {"crashed": terminated, "off_track": abs(obs[0]) > TRACK_LIMIT}
    return frozenset(name for name, holds in atoms.items() if holds)
