"""Pilots that gather training data: one explores, the other writes down what happens."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space

from shield_agents.agent import Agent
from shield_agents.episodes import Arrival, Pilot, Shielded
from shield_agents.replay import Replay
from shield_client.errors import InvalidRequest, UsageError
from shield_client.recording import Segment
from shield_client.spaces import conform
from shield_server.model.actions import Actions
from shield_server.model.observations import Observation, Observations


class Exploring:
    """Interrupts a pilot with bursts of one random action, which no shield checks.

    Each episode draws its chance of a burst at a step from `rates`.
    """

    def __init__(self, pilot: Pilot, space: Space[Any], rates: tuple[float, ...]) -> None:
        self._pilot, self._space, self._rates = pilot, deepcopy(space), rates

    def start(self, seed: int) -> None:
        self._pilot.start(seed)
        self._rng = np.random.default_rng([seed, 1])
        self._space.seed(int(self._rng.integers(2**31)))
        self._rate, self._remaining = self._rng.choice(self._rates), 0

    def steer(self, arrival: Arrival, proposal: Any) -> tuple[Any, bool]:
        steered = self._pilot.steer(arrival, proposal)
        if not self._remaining and self._rng.random() < self._rate:
            self._action, self._remaining = self._space.sample(), min(self._rng.zipf(2), 16)
        if not self._remaining:
            return steered
        self._remaining -= 1
        if isinstance(self._pilot, Shielded):
            self._pilot.previous_action = self._action
        return self._action, False

    def finish(self, arrival: Arrival) -> None:
        self._pilot.finish(arrival)


class Scribe:
    """Turns what an environment reports into rows of a replay."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observations, self.actions = Observations(observation_space), Actions.of(action_space)
        self.nothing = np.zeros(self.actions.size, np.float32)

    def pack(self, observation: Any) -> Observation[np.ndarray]:
        try:
            return self.observations.pack(conform(self.observations.space, observation, "observation"))
        except InvalidRequest as error:
            raise UsageError(f"the environment gave an unusable {error}") from None

    def write(self, replay: Replay, arrival: Arrival, **actions: np.ndarray) -> None:
        """`actions` are the features of the replay's three. With none, the row ends its episode."""
        replay.add(
            self.pack(arrival.observation),
            arrival.labels,
            reward=np.float32(arrival.reward),
            terminated=arrival.terminated,
            first=arrival.first,
            last=not actions,
            **dict.fromkeys(("executed", "proposed", "advised"), self.nothing) | actions,
        )

    def transcribe(self, replay: Replay, segment: Segment) -> None:
        def features(action: Any) -> np.ndarray:
            try:
                return self.actions.encode(conform(self.actions.space, action, "action"))
            except InvalidRequest as error:
                raise UsageError(f"the logs hold an unusable {error}") from None

        *steps, last = segment.steps
        if not np.isfinite([step.reward for step in segment.steps]).all():
            raise UsageError("the logs hold a reward that is not finite")
        for index, (observation, labels, reward, action, proposal) in enumerate(steps):
            executed = features(action)
            arrival = Arrival(observation, labels, reward, False, index == 0)
            self.write(
                replay,
                arrival,
                executed=executed,
                proposed=executed if proposal is None else features(proposal),
            )
        if steps:
            self.write(replay, Arrival(last.observation, last.labels, last.reward, segment.terminated, False))


class Recording:
    def __init__(self, pilot: Pilot, replay: Replay, scribe: Scribe, backup: Agent | None = None) -> None:
        self._pilot, self._replay, self._scribe, self._backup = pilot, replay, scribe, backup

    def start(self, seed: int) -> None:
        self._pilot.start(seed)
        if self._backup:
            self._backup.reset(seed + 1)

    def steer(self, arrival: Arrival, proposal: Any) -> tuple[Any, bool]:
        action, overridden = self._pilot.steer(arrival, proposal)
        encode = self._scribe.actions.encode
        advised = encode(self._backup(arrival.observation)) if self._backup else self._scribe.nothing
        self._scribe.write(
            self._replay, arrival, executed=encode(action), proposed=encode(proposal), advised=advised
        )
        return action, overridden

    def finish(self, arrival: Arrival) -> None:
        self._pilot.finish(arrival)
        self._scribe.write(self._replay, arrival)
