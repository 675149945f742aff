"""A shield around one Gymnasium environment."""

import os
from typing import Any

import gymnasium as gym

from shield_client.errors import UsageError
from shield_client.guard import Fallback, Guard
from shield_client.labels import Transition, five_values
from shield_client.source import Source

_HIDDEN = "<hidden key>"


class ShieldWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Has each action checked by `shield`: a server's URL, a bundle's path or a Shield object.

    If no valid answer comes within `timeout` seconds, `fallback(obs)` acts. Without one, `step` raises
    ShieldUnavailable before the environment moves, and may be called again. The timeout is by default
    5 seconds for a server, and unlimited for a shield in this process.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        shield: Source,
        timeout: float | None = None,
        fallback: Fallback | None = None,
        api_key: str | None = None,
    ) -> None:
        if isinstance(env, gym.vector.VectorEnv) or not isinstance(env, gym.Env):
            raise UsageError(
                f"expected one Gymnasium environment, got {type(env).__name__}: use ShieldVectorWrapper "
                "for a vector environment, or shield_client.sb3.ShieldVecEnv for a Stable-Baselines3 VecEnv"
            )
        if api_key == _HIDDEN:  # made from a spec
            api_key = getattr(api_key, "key", None)
        self._guard = Guard(env.observation_space, env.action_space, shield, timeout, fallback, api_key)
        recorded = _for_spec(shield, timeout, api_key)
        gym.utils.RecordConstructorArgs.__init__(self, **recorded, fallback=fallback, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._guard.start(0, obs, info, seed)
        return obs, info

    def step(self, action: Any) -> Transition:
        verdict = self._guard.judge({0: action})[0]
        obs, reward, terminated, truncated, info = five_values(self.env.step(verdict.action))
        self._guard.advance(0, verdict, obs, info)
        return obs, reward, terminated, truncated, info | verdict.as_info()

    def close(self) -> None:
        self._guard.close()
        self.env.close()


class _HiddenKey(str):
    """Lets `gym.make(env.spec)` use the key in this process, while a printed or saved spec has none."""

    key: str

    def __deepcopy__(self, memo: Any) -> "_HiddenKey":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (_HIDDEN,)


def _for_spec(shield: Source, timeout: float | None, api_key: str | None) -> dict[str, Any]:
    if isinstance(shield, os.PathLike):
        shield = os.fspath(shield)
    elif not isinstance(shield, str):
        from shield_client.remote import RemoteShield

        if isinstance(shield, RemoteShield):
            timeout, api_key, shield = timeout or shield.timeout, shield.api_key, shield.url
    if api_key:
        hidden = _HiddenKey(_HIDDEN)
        hidden.key, api_key = api_key, hidden
    return {"shield": shield, "timeout": timeout, "api_key": api_key}
