"""A shield around a Gymnasium vector environment."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import vector
from gymnasium.vector.utils import iterate

from shield_client.batches import judge_batch, labels_at, stacked_info
from shield_client.errors import UsageError
from shield_client.guard import Fallback, Guard
from shield_client.labels import five_values
from shield_client.source import Source

if TYPE_CHECKING or hasattr(vector, "VectorWrapper"):
    from gymnasium.vector import VectorWrapper

    _DEFAULT_AUTORESET = "NextStep"
else:
    _DEFAULT_AUTORESET = "SameStep"

    class VectorWrapper(vector.VectorEnvWrapper):
        """Before Gymnasium 1.0 a step can be taken in two halves, which must not go round the shield."""

        def reset_async(self, **arguments: Any) -> None:
            self._result = self.reset(**arguments)

        def reset_wait(self, **arguments: Any) -> Any:
            return self._result

        def step_async(self, actions: Any) -> None:
            self._result = self.step(actions)

        def step_wait(self) -> Any:
            return self._result

        def __del__(self) -> None:
            """The inherited one fails if construction did. The inner environment closes itself."""


class ShieldVectorWrapper(VectorWrapper):
    """`ShieldWrapper` for a vector environment in any autoreset mode, with one request a step.

    `fallback` gets one environment's observation at a time. Without it, a step that raises moves none.
    """

    def __init__(
        self,
        env: vector.VectorEnv,
        shield: Source,
        timeout: float | None = None,
        fallback: Fallback | None = None,
        api_key: str | None = None,
        *,
        shadow: bool = False,
    ) -> None:
        if not isinstance(env, vector.VectorEnv):
            raise UsageError(
                f"expected a Gymnasium vector environment, got {type(env).__name__}: use ShieldWrapper "
                "for a single one, or shield_client.sb3.ShieldVecEnv for a Stable-Baselines3 VecEnv"
            )
        super().__init__(env)
        self._autoreset = _autoreset_mode(env)
        self._resetting = np.zeros(env.num_envs, bool)
        spaces = env.single_observation_space, env.single_action_space
        self._guard = Guard(*spaces, shield, timeout, fallback, api_key, shadow)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        count = self.env.num_envs
        chosen = (options or {}).get("reset_mask", np.ones(count, bool))  # the environment pops this key
        obs, info = self.env.reset(seed=seed, options=options)
        seeds = range(seed, seed + count) if isinstance(seed, int) else seed
        for i, observation in enumerate(iterate(self.env.observation_space, obs)):
            if chosen[i]:
                self._guard.start(i, observation, labels_at(info, i), None if seeds is None else seeds[i])
                self._resetting[i] = False
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        count = self.env.num_envs
        # An environment that is about to reset ignores its action, so there is nothing to check.
        actions, verdicts = judge_batch(
            self._guard, actions, count, np.flatnonzero(~self._resetting).tolist()
        )
        obs, reward, terminated, truncated, info = five_values(self.env.step(actions))
        ended = np.logical_or(terminated, truncated)
        for i, observation in enumerate(iterate(self.env.observation_space, obs)):
            if self._resetting[i] or (ended[i] and self._autoreset == "SameStep"):
                self._guard.start(i, observation, labels_at(info, i))
            else:
                self._guard.advance(i, verdicts[i], observation, labels_at(info, i))
        if self._autoreset == "NextStep":
            self._resetting = ended
        return obs, reward, terminated, truncated, info | stacked_info(self._guard, verdicts, count)

    def close(self, **kwargs: Any) -> None:
        self._guard.close()
        self.env.close(**kwargs)


def _autoreset_mode(env: vector.VectorEnv) -> str:
    # The attribute comes first: `metadata` can be shared by all vector environments of one class of task.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", _DEFAULT_AUTORESET))
    name = getattr(mode, "value", mode)
    if name not in ("NextStep", "SameStep", "Disabled"):
        raise UsageError(f"unknown autoreset mode {mode!r}")
    return name
