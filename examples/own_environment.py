"""Your own environment and your own rule: a heater that is paid for heat, and must not boil its tank.

python examples/own_environment.py tank.shield [MINUTES]
"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

from shield_agents import fit


class Tank(gym.Env[np.ndarray, int]):
    """The element stays hot for a while, so switching off at the limit is too late."""

    observation_space = gym.spaces.Box(0, 200, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.water, self.element, self.steps = self.np_random.uniform(40, 80), 0.0, 0
        return self.observe()

    def step(self, action: int) -> Any:
        self.element += 0.3 * (action - self.element)
        self.water += 6 * self.element - 0.03 * self.water + self.np_random.normal(0, 0.1)
        self.steps += 1
        obs, info = self.observe()
        return obs, self.water / 100, False, self.steps == 60, info

    def observe(self) -> Any:
        labels = {"boiling"} if self.water > 100 else set()
        return np.array([self.water, self.element], np.float32), {"labels": labels}


def thermostat(obs: np.ndarray) -> int:
    return int(obs[0] < 99)


if __name__ == "__main__":
    print(fit(Tank, thermostat, "!boiling", sys.argv[1], minutes=float(sys.argv[2]) if sys.argv[2:] else 2))
