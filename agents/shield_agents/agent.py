"""The user's agent, whatever its form, as one small interface."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from shield_client.errors import InvalidRequest, UsageError
from shield_client.spaces import conform


class Agent:
    """A callable from observation to action, an object with a Stable-Baselines3 `predict`, or "random"."""

    def __init__(self, agent: Any, action_space: Space[Any], role: str = "agent") -> None:
        is_random = isinstance(agent, str) and agent == "random"
        if not (is_random or hasattr(agent, "predict") or callable(agent)):
            raise UsageError(f"{role} must be callable or have a predict method, got {type(agent).__name__}")
        self._space, self._role = deepcopy(action_space), role
        self._agent = (lambda _: self._space.sample()) if is_random else agent
        self._memory: Any = None

    def reset(self, seed: int) -> None:
        self._space.seed(seed)
        self._memory = None

    def __call__(self, observation: Any) -> Any:
        """A valid action. One beyond a Box is clipped, as Stable-Baselines3 does."""
        if not hasattr(self._agent, "predict"):
            action = self._agent(observation)
        elif self._memory is None:
            action, self._memory = self._agent.predict(observation)
        else:
            action, self._memory = self._agent.predict(observation, state=self._memory)
        try:
            action = conform(self._space, action, "action")
        except InvalidRequest as error:
            raise UsageError(f"the {self._role} gave an unusable {error}") from None
        return (
            action.clip(self._space.low, self._space.high) if isinstance(self._space, spaces.Box) else action
        )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, from which agents sample, and put them back afterwards."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise UsageError(f"seed must be a whole number from 0 to {2**32 - 1}, got {seed!r}")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            random.seed(int(seed))
            np.random.seed(seed)
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
