"""Labels are the atoms that hold in a state. They travel in `info`."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from shield_client.errors import UsageError

Labeller = Callable[[Any, SupportsFloat, bool, dict[str, Any]], Iterable[str]]
Transition = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def read_labels(info: Mapping[str, Any]) -> frozenset[str] | None:
    """`info["labels"]`, plus the atom `cost` when `info["cost"]` is above zero. None if neither is there."""
    if "labels" not in info and "cost" not in info:
        return None
    labels = _atoms(info["labels"], 'info["labels"]') if "labels" in info else frozenset()
    return labels | {"cost"} if "cost" in info and _costly(info["cost"]) else labels


def required_labels(info: Mapping[str, Any], at_reset: bool) -> frozenset[str]:
    labels = read_labels(info)
    # Environments that report a cost often do so only from the first step on.
    if labels is None and not at_reset:
        raise UsageError(
            'the environment gives no labels: wrap it in LabelWrapper, or set info["labels"] or info["cost"]'
        )
    return labels or frozenset()


def labels_of(
    function: Labeller, obs: Any, reward: SupportsFloat, terminated: bool, info: dict[str, Any]
) -> frozenset[str]:
    return _atoms(function(obs, reward, terminated, info), "the label function's result")


class LabelWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Sets `info["labels"]` to `labels(obs, reward, terminated, info)`, with reward 0 at reset."""

    def __init__(self, env: gym.Env[Any, Any], labels: Labeller) -> None:
        if not callable(labels):
            raise UsageError(f"labels must be a function of (obs, reward, terminated, info), got {labels!r}")
        gym.utils.RecordConstructorArgs.__init__(self, labels=labels, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self.labeller = labels

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self._labelled(obs, 0.0, False, info)

    def step(self, action: Any) -> Transition:
        obs, reward, terminated, truncated, info = five_values(self.env.step(action))
        return obs, reward, terminated, truncated, self._labelled(obs, reward, terminated, info)

    def _labelled(
        self, obs: Any, reward: SupportsFloat, terminated: bool, info: dict[str, Any]
    ) -> dict[str, Any]:
        return info | {"labels": labels_of(self.labeller, obs, reward, terminated, info)}


class FiveValueStep(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Moves the cost of a six-value `step`, as Safety-Gymnasium has it, into `info["cost"]`."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Any) -> Transition:
        return five_values(self.env.step(action))


def five_value(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """`env` with a five-value `step`, whether it had five or six."""
    return env if isinstance(env, FiveValueStep) else FiveValueStep(env)


def five_values(result: tuple[Any, ...]) -> Transition:
    """The result of one `step`, with a sixth value, the cost, moved into `info`."""
    if len(result) == 5:
        return result
    if len(result) != 6:
        raise UsageError(f"step() must return five values, or six with a cost, but returned {len(result)}")
    obs, reward, cost, terminated, truncated, info = result
    return obs, reward, terminated, truncated, info | {"cost": cost}


def _atoms(names: Any, source: str) -> frozenset[str]:
    # A string would fall apart into letters, and a map would count its false entries.
    if isinstance(names, Iterable) and not isinstance(names, str | bytes | Mapping):
        listed = list(names)
        if all(isinstance(name, str) for name in listed):
            return frozenset(map(str, listed))
    raise UsageError(f"{source} must be a set or list of atom names, got {reprlib.repr(names)}")


def _costly(cost: Any) -> bool:
    amount = np.asarray(cost)
    if amount.dtype.kind not in "biuf" or np.isnan(amount).any():
        raise UsageError(f'info["cost"] must be a number, got {reprlib.repr(cost)}')
    return bool((amount > 0).any())
