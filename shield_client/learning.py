"""A shield that is learned while the agent runs behind it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import gymnasium as gym

from shield_client.errors import UsageError

UNSHIELDED = "unshielded"
Meanwhile = Callable[[Any], Any] | Literal["unshielded"]


class Learner(Protocol):
    """A server that takes episodes, and publishes shields learned from them."""

    url: str
    api_key: str | None

    def keep_pace(self) -> None:
        """Called between episodes. It may wait."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Learning:
    meanwhile: Meanwhile
    """Who acts before the first model exists: a backup of yours, or the agent, "unshielded"."""
    rule: Any = None
    """By default the environment's own. A server's learner has its own rule, and its own settings."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of the check."""

    def __post_init__(self) -> None:
        if not (callable(self.meanwhile) or self.meanwhile == UNSHIELDED):
            raise UsageError(
                f'meanwhile must be a function of the observation or "{UNSHIELDED}", got {self.meanwhile!r}'
            )

    def start(self, env: gym.Env[Any, Any], shield: object, api_key: str | None) -> Learner:
        if isinstance(shield, str) and "://" in shield:
            if self.rule is not None or self.settings:
                raise UsageError(
                    "give the rule and the settings to the server's learner, and not to Learning"
                )
            return _Elsewhere(shield, api_key)
        if not isinstance(shield, str | os.PathLike):
            raise UsageError(f"learning needs a URL or a path for the bundle, got {type(shield).__name__}")
        from shield_client.extras import through_extra

        return through_extra("learner", "train", env, Path(shield).absolute(), self.rule, self.settings)


@dataclass
class _Elsewhere:
    url: str
    api_key: str | None

    def keep_pace(self) -> None:
        pass

    def close(self) -> None:
        pass
