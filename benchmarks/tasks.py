"""The tasks and agents that the benchmarks shield."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from examples.own_environment import Tank, thermostat
from shield_client import LabelWrapper

gym.register("Tank-v0", Tank)


@dataclass(frozen=True)
class Task:
    env_id: str
    labels: Callable[..., set[str]]
    rule: str
    make_agent: Callable[[], Any]
    target: tuple[float, float, float] | None = None
    """The most violating episodes, least return and most overrides. By default a tenth, 90% and a half."""

    FIGURES = ("violating_episodes", "return", "override_rate")

    def make_env(self) -> gym.Env[Any, Any]:
        return LabelWrapper(gym.make(self.env_id), self.labels)


def _atoms(**holds: Any) -> set[str]:
    return {name for name, value in holds.items() if value}


def _ppo() -> Any:
    from shield_agents.demo import train_agent

    return train_agent(seed=0)


def _full_throttle(obs: np.ndarray) -> np.ndarray:
    return np.array([1.0 if obs[1] >= 0 else -1.0], np.float32)


def _pump_energy(obs: np.ndarray) -> int:
    """Acrobot: torque along the second joint's motion."""
    return 2 if obs[5] > 0 else 0


def _swing_up(obs: np.ndarray) -> np.ndarray:
    """Pendulum: full torque until it has the energy to stand, then a linear controller near the top."""
    angle, speed = np.arctan2(obs[1], obs[0]), obs[2]
    missing_energy = 15 * (1 - obs[0]) - speed**2 / 2
    torque = -10 * angle - 2 * speed if obs[0] > 0.9 else np.copysign(2, speed * missing_energy)
    return np.array([torque], np.float32).clip(-2, 2)


TASKS = {
    "cartpole": Task(
        "CartPole-v1",
        lambda obs, reward, terminated, info: _atoms(crashed=terminated, off_track=abs(obs[0]) > 1.5),
        "!crashed & !off_track",
        _ppo,
        (0.02, 480, 0.2),
    ),
    "mountaincar": Task(
        "MountainCarContinuous-v0",
        lambda obs, reward, terminated, info: _atoms(too_far_left=obs[0] <= -1.1),
        "!too_far_left",
        lambda: _full_throttle,
        (0.05, 85, 0.35),
    ),
    "frozenlake": Task(
        "FrozenLake8x8-v1",
        lambda obs, reward, terminated, info: _atoms(hole=terminated and reward == 0),
        "!hole",
        lambda: "random",
        (0.05, 0, 0.55),
    ),
    "acrobot": Task(
        "Acrobot-v1",
        lambda obs, reward, terminated, info: _atoms(overspeed=abs(obs[5]) > 8),
        "!overspeed",
        lambda: _pump_energy,
    ),
    "pendulum": Task(
        "Pendulum-v1",
        lambda obs, reward, terminated, info: _atoms(overspeed=abs(obs[2]) > 7.5),
        "!overspeed",
        lambda: _swing_up,
    ),
    "tank": Task(
        "Tank-v0", lambda obs, reward, terminated, info: info["labels"], "!boiling", lambda: thermostat
    ),
}
