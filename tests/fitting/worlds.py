"""Tiny environments whose right shield is plain to see."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Ledge(gym.Env):
    """Five cells, -2 to 2. Stepping right from the last is a fall back to the start, seen in the reward.

    `report` says how the fall is told: as labels, as a cost, as the sixth value of `step`, or not at all.
    """

    observation_space = spaces.Discrete(5, start=-2)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, report="labels"):
        self.report = report

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = -2, 0
        return self.cell, {"labels": set()} if self.report == "labels" else {}

    def step(self, action):
        assert self.action_space.contains(action)
        fell = self.cell + action > 2
        self.cell, self.steps = -2 if fell else max(self.cell + int(action), -2), self.steps + 1
        reward, truncated = -10.0 if fell else float(self.cell), self.steps == 20
        if self.report == "sixth":
            return self.cell, reward, float(fell), False, truncated, {}
        labels = {name for name, holds in [("cost", fell), ("edge", self.cell == 2)] if holds}
        infos = {"labels": {"labels": labels}, "cost": {"cost": float(fell)}, "none": {}}
        return self.cell, reward, False, truncated, infos[self.report]


class Drift(gym.Env):
    """A point pushed along a line, past 1 into a hazard. It reuses one array, and can show pixels."""

    action_space = spaces.Box(-1, 3, (1,))

    def __init__(self, pixels=False):
        self.position, self.pixels = np.zeros(1, np.float32), pixels
        parts = {
            "position": spaces.Box(-np.inf, np.inf, (1,)),
            "parity": spaces.Tuple([spaces.MultiBinary(1)]),
        }
        self.observation_space = spaces.Dict(
            parts | ({"image": spaces.Box(0, 255, (32, 32), np.uint8)} if pixels else {})
        )

    def _observe(self):
        obs = {"position": self.position, "parity": (np.array([self.steps % 2], np.int8),)}
        if self.pixels:
            obs["image"] = np.tile(255 * (np.linspace(-1, 2, 32) < self.position), (32, 1)).astype(np.uint8)
        return obs, {"labels": {"hazard"} if self.position[0] > 1 else set()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:], self.steps = self.np_random.uniform(-0.5, 0.5), 0
        return self._observe()

    def step(self, action):
        self.position += 0.1 * action
        self.steps += 1
        obs, info = self._observe()
        return obs, 0.1, bool(info["labels"]), self.steps == 25, info


def rightwards(_):
    return 1


def push(_):
    return np.array([1.0], np.float32)
