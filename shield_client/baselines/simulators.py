"""Stepping copies of a live environment without disturbing it."""

import copy
import io
import pickle
import sys
from collections.abc import Hashable
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple, cast

import gymnasium as gym

from shield_client.errors import UsageError
from shield_client.labels import five_values, read_labels


class Snapshot(NamedTuple):
    env: gym.Env[Any, Any]
    saved: Any = None
    """The state of the parts that all copies share."""


class Simulator:
    """Copies the environment whole, with its wrappers and its random generator."""

    def __init__(self, env: gym.Env[Any, Any], shared: tuple[Any, ...] = ()) -> None:
        self._env, self._shared = env, (env.unwrapped.spec, *shared)

    @staticmethod
    def of(env: gym.Env[Any, Any]) -> "Simulator":
        inner = env.unwrapped
        if inner.render_mode == "human":
            raise UsageError(
                'looking ahead would draw every imagined step: use a render_mode other than "human"'
            )
        if "ale_py" in sys.modules and isinstance(inner, sys.modules["ale_py"].AtariEnv):
            return AtariSimulator(env)
        if not hasattr(inner, "__deepcopy__") and _rebuilt_by_copying(inner):
            raise UsageError(
                f"a copy of {type(inner).__name__} starts afresh, so it cannot be used to look ahead"
            )
        return Simulator(env)

    def now(self) -> Snapshot:
        return Snapshot(self._env, self._save())

    def step(self, snapshot: Snapshot, action: Any) -> tuple[Snapshot, frozenset[str], bool]:
        """The snapshot after `action`, its labels, and whether the episode ended."""
        self.restore(snapshot)
        try:
            env = copy.deepcopy(snapshot.env, {id(part): part for part in self._shared})
        except (TypeError, copy.Error, pickle.PickleError) as error:
            raise UsageError(f"the environment cannot be copied: {error}") from error
        try:
            _, _, terminated, truncated, info = five_values(env.step(action))
        except gym.error.ResetNeeded:
            raise UsageError(
                "the shield's environment was never reset: give it the one that is wrapped"
            ) from None
        labels = read_labels(info)
        if labels is None:
            raise UsageError("looking ahead needs labels: wrap the environment in LabelWrapper first")
        return Snapshot(env, self._save()), labels, bool(terminated or truncated)

    def fingerprint(self, snapshot: Snapshot) -> Hashable:
        """Equal only for snapshots in the very same state."""
        stream = io.BytesIO()
        try:
            _StatePickler(stream, self._shared).dump(snapshot)
        except (TypeError, AttributeError, pickle.PickleError):  # Not all that can be copied can be pickled.
            return object()
        return blake2b(stream.getvalue()).digest()

    def restore(self, snapshot: Snapshot) -> None:
        """Put the shared parts back as they were."""

    def _save(self) -> Any:
        return None


class AtariSimulator(Simulator):
    """Copies the wrappers, and moves the one emulator between saved states."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._atari = cast(Any, env.unwrapped)
        super().__init__(env, (self._atari, self._atari.ale))
        if self._atari.ale.getFloat("repeat_action_probability"):
            raise UsageError(
                "the emulator does not save its sticky action: make the game with "
                "repeat_action_probability=0 and wrap it in gymnasium.wrappers.StickyAction"
            )

    def restore(self, snapshot: Snapshot) -> None:
        emulator, self._atari.np_random.bit_generator.state = snapshot.saved
        self._atari.ale.restoreState(emulator)

    def _save(self) -> Any:
        return self._atari.ale.cloneState(), self._atari.np_random.bit_generator.state


def _rebuilt_by_copying(env: gym.Env[Any, Any]) -> bool:
    """EzPickle, as in MuJoCo and Box2D tasks, keeps the constructor's arguments and drops the state."""
    return getattr(type(env), "__setstate__", None) is gym.utils.EzPickle.__setstate__


class _StatePickler(pickle.Pickler):
    """Writes functions and shared parts by identity, as `deepcopy` treats them. Its output is only hashed."""

    def __init__(self, stream: io.BytesIO, shared: tuple[Any, ...]) -> None:
        super().__init__(stream)
        self._shared = set(map(id, shared))

    def persistent_id(self, obj: Any) -> int | None:
        return id(obj) if id(obj) in self._shared or isinstance(obj, FunctionType | type) else None
