"""A shield around a Stable-Baselines3 `VecEnv`. Importing this module imports that library."""

from collections.abc import Iterator, Sequence
from typing import Any

from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from shield_client.batches import judge_batch
from shield_client.guard import Fallback, Guard
from shield_client.source import Source
from shield_client.verdict import Verdict


class ShieldVecEnv(VecEnvWrapper):
    """`ShieldWrapper` for a `VecEnv`, with one request a step. It goes inside `VecNormalize` and the like."""

    def __init__(
        self,
        venv: VecEnv,
        shield: Source,
        timeout: float | None = None,
        fallback: Fallback | None = None,
        api_key: str | None = None,
        *,
        shadow: bool = False,
    ) -> None:
        self._guard = Guard(
            venv.observation_space, venv.action_space, shield, timeout, fallback, api_key, shadow
        )
        self._stacked_space = batch_space(venv.observation_space, venv.num_envs)
        self._verdicts: dict[int, Verdict] = {}
        super().__init__(venv)

    def reset(self) -> Any:
        # `seed` leaves its seeds with the innermost environment, where the next reset uses them up.
        seeds = list(self.unwrapped._seeds)
        obs = self.venv.reset()
        for i, observation in self._each(obs):
            self._guard.start(i, observation, self._reset_infos[i], seeds[i])
        return obs

    def step_async(self, actions: Any) -> None:
        actions, self._verdicts = judge_batch(self._guard, actions, self.num_envs, range(self.num_envs))
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        for i, observation in self._each(obs):
            if dones[i]:
                self._guard.start(i, observation, self._reset_infos[i])
            else:
                self._guard.advance(i, self._verdicts[i], observation, infos[i])
        return obs, rewards, dones, [info | self._verdicts[i].as_info() for i, info in enumerate(infos)]

    def close(self) -> None:
        self._guard.close()
        self.venv.close()

    @property
    def _reset_infos(self) -> Sequence[dict[str, Any]]:
        """A wrapper's own `reset_infos` stay empty."""
        return self.unwrapped.reset_infos

    def _each(self, obs: Any) -> Iterator[tuple[int, Any]]:
        return enumerate(iterate(self._stacked_space, obs))
