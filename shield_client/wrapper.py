"""A shield around one Gymnasium environment."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from shield_client.errors import UsageError
from shield_client.guard import Fallback, Guard
from shield_client.labels import Transition, five_values
from shield_client.learning import Learning
from shield_client.source import Source

_HIDDEN = "<hidden key>"


class ShieldWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Has each action checked by `shield`: a server's URL, a bundle's path or a Shield object.

    If no valid answer comes within `timeout` seconds, `fallback(obs)` acts. Without one, `step` raises
    ShieldUnavailable before the environment moves, and may be called again. The timeout is by default
    5 seconds for a server, and unlimited for a shield in this process.

    With `shadow`, actions are judged but never replaced. With `learn`, the shield is learned on the job.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        shield: Source,
        timeout: float | None = None,
        fallback: Fallback | None = None,
        api_key: str | None = None,
        *,
        shadow: bool = False,
        learn: Learning | None = None,
    ) -> None:
        if isinstance(env, gym.vector.VectorEnv) or not isinstance(env, gym.Env):
            raise UsageError(
                f"expected one Gymnasium environment, got {type(env).__name__}: use ShieldVectorWrapper "
                "for a vector environment, or shield_client.sb3.ShieldVecEnv for a Stable-Baselines3 VecEnv"
            )
        if api_key == _HIDDEN:  # made from a spec
            api_key = getattr(api_key, "key", None)
        if learn is not None and not isinstance(learn, Learning):
            raise UsageError(f'learn must be a Learning, such as Learning("unshielded"), got {learn!r}')
        recorded = _for_spec(shield, timeout, api_key) | {
            "fallback": fallback,
            "shadow": shadow,
            "learn": learn,
        }
        gym.utils.RecordConstructorArgs.__init__(self, **recorded, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._learner = learn and learn.start(env, shield, api_key)
        if self._learner:
            shield, api_key = self._learner.url, self._learner.api_key
        spaces = env.observation_space, env.action_space
        self._guard = Guard(
            *spaces, shield, timeout, fallback, api_key, shadow, learn.meanwhile if learn else None
        )
        self._recorder = None
        if self._learner:
            from shield_client.recording.recorder import Recorder

            self._recorder = Recorder(*spaces, self._learner.url, api_key)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self._learner:
            self._learner.keep_pace()
        obs, info = self.env.reset(seed=seed, options=options)
        if self._recorder:
            self._recorder.start(obs, info)
        self._guard.start(0, obs, info, seed)
        return obs, info

    def step(self, action: Any) -> Transition:
        verdict = self._guard.judge({0: action})[0]
        obs, reward, terminated, truncated, info = five_values(self.env.step(verdict.action))
        self._guard.advance(0, verdict, obs, info)
        transition = obs, reward, terminated, truncated, info | verdict.as_info()
        if self._recorder:
            self._recorder.step(action, *transition)
        return transition

    def action_risks(self) -> np.ndarray:
        """The risk of each action of a Discrete space, as `step` would report it now."""
        return np.array([verdict.as_info()["shield_risk"] for verdict in self._guard.survey(0)])

    def action_masks(self) -> np.ndarray:
        """For MaskablePPO: the actions that `step` would let run now, or else those it would run instead."""
        verdicts = self._guard.survey(0)
        kept = np.array([verdict.executed == verdict.proposed for verdict in verdicts])
        return kept if kept.any() else np.isin([v.proposed for v in verdicts], [v.executed for v in verdicts])

    def close(self) -> None:
        for part in (self._recorder, self._guard, self._learner):
            if part:
                part.close()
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
