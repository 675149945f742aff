"""The two training aids of latent shielding (He et al. 2021). They work with any shield."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from shield_client.errors import UsageError
from shield_client.labels import Transition, five_values
from shield_client.source import Source
from shield_client.wrapper import ShieldWrapper


@dataclass(frozen=True)
class Schedule:
    """No shield for `start` episodes; then the share of shielded episodes rises to all over `ramp` more."""

    start: int = 10
    ramp: int = 20

    def __post_init__(self) -> None:
        if not all(type(count) is int and count >= 0 for count in (self.start, self.ramp)):
            raise UsageError(f"start and ramp must be whole numbers, at least 0, got {self}")

    def shields(self, episode: int) -> bool:
        since = episode - self.start
        if since < 0 or since >= self.ramp:
            return since >= 0
        # Under a share that rises evenly, n² / (2·ramp) of the first n episodes are shielded.
        return (since + 1) ** 2 // (2 * self.ramp) > since**2 // (2 * self.ramp)


class ScheduledShieldWrapper(ShieldWrapper):
    """Lets the agent explore first. Episodes with `info["shield_active"]` false run entirely unchecked."""

    def __init__(self, env: gym.Env[Any, Any], shield: Source, schedule: Schedule) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, shield=shield, schedule=schedule, _disable_deepcopy=True
        )
        super().__init__(env, shield)
        self._schedule, self._episodes, self._active = schedule, 0, True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._active = self._schedule.shields(self._episodes)
        self._episodes += 1
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Transition:
        step = super().step if self._active else self.env.step
        obs, reward, terminated, truncated, info = five_values(step(action))
        return (
            obs,
            reward,
            terminated,
            truncated,
            {"shield_intervened": False, "shield_active": self._active} | info,
        )


class IntrinsicPunishment(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Takes `penalty` from the reward of each overridden step, so the agent learns to avoid overrides."""

    def __init__(self, env: gym.Env[Any, Any], penalty: float = 1.0) -> None:
        if not 0 <= penalty < math.inf:
            raise UsageError(f"penalty must be a finite number, at least 0, got {penalty!r}")
        gym.utils.RecordConstructorArgs.__init__(self, penalty=penalty)
        gym.Wrapper.__init__(self, env)
        self._penalty = penalty

    def step(self, action: Any) -> Transition:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if "shield_intervened" not in info:
            raise UsageError("IntrinsicPunishment goes around a ShieldWrapper, and there is none inside it")
        return obs, float(reward) - self._penalty * info["shield_intervened"], terminated, truncated, info
