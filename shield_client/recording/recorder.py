"""Turning the steps of one environment into segments."""

import math
import os
from collections.abc import Mapping
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Space

from shield_client.errors import InvalidRequest
from shield_client.labels import required_labels
from shield_client.recording.folder import EpisodeFolder
from shield_client.recording.segment import MAX_STEPS, Moment, Segment
from shield_client.recording.uploader import Uploader
from shield_client.spaces import conform, leaves

_SEGMENT_BYTES = 2**20


class Recorder:
    """A long episode is cut into segments that fit a request. An unusable reading leaves a gap."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        to: str | os.PathLike[str],
        api_key: str | None,
    ) -> None:
        self._observation_space, self._action_space = observation_space, action_space
        remote = isinstance(to, str) and "://" in to
        self._sink = (
            Uploader(str(to), api_key)
            if remote
            else EpisodeFolder.create(to, observation_space, action_space)
        )
        parts = [*leaves(observation_space), action_space, action_space]
        size = sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize + 256 for part in parts)
        self._longest = min(max(_SEGMENT_BYTES // size, 2), MAX_STEPS)
        self._steps: list[Moment] = []

    def start(self, observation: Any, info: Mapping[str, Any]) -> None:
        self._flush()
        self._arrive(observation, required_labels(info, at_reset=True), 0.0)

    def step(
        self,
        action: Any,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool,
        truncated: bool,
        info: Mapping[str, Any],
    ) -> None:
        """`action` is what the agent gave. A shield's `info` says what ran instead."""
        if self._steps:
            given = conform(self._action_space, action, "action")
            if info.get("shield_intervened"):
                taken = {
                    "action": conform(self._action_space, info["shield_executed_action"], "action"),
                    "proposal": given,
                }
            else:
                taken = {"action": given}
            self._steps[-1] = self._steps[-1]._replace(**taken)
        self._arrive(observation, required_labels(info, at_reset=False), float(reward))
        if terminated or truncated:
            self._flush(bool(terminated))
        elif len(self._steps) >= self._longest:
            last = self._steps[-1]
            self._flush()
            self._steps.append(last)

    def close(self) -> None:
        self._flush()
        if isinstance(self._sink, Uploader):
            self._sink.close()

    def _arrive(self, observation: Any, labels: frozenset[str], reward: float) -> None:
        try:
            moment = Moment(conform(self._observation_space, observation, "observation"), labels, reward)
        except InvalidRequest:
            moment = None
        if moment and math.isfinite(reward):
            self._steps.append(moment)
        else:
            self._flush()

    def _flush(self, terminated: bool = False) -> None:
        steps, self._steps = self._steps, []
        if len(steps) > 1:
            self._sink.add(Segment(steps, terminated))
