"""What a bundle's model makes of recorded episodes."""

from typing import NamedTuple

import numpy as np
import torch

from shield_agents.agent import seeded
from shield_agents.learning.world import random_draws
from shield_agents.replay import Replay
from shield_server.bundle import Bundle
from shield_server.check.engine import Engine
from shield_server.check.scoring import Beliefs
from shield_server.model.observations import Observation
from shield_server.runtime import Runtime

_TRACES, _FUTURES, _SHOWN = 64, 30, 4
_BINS = np.array([0, 0.01, 0.03, *np.linspace(0.1, 0.9, 9)])


class Calibration(NamedTuple):
    """The predicted chance of a violation within the horizon, and whether one came, at each step."""

    predicted: np.ndarray
    observed: np.ndarray

    def bins(self) -> np.ndarray:
        """For each bin that is not empty: the mean prediction, the observed share and the number of steps."""
        index = np.digitize(self.predicted, _BINS)
        members = (index == value for value in np.unique(index))
        return np.array([[self.predicted[m].mean(), self.observed[m].mean(), m.sum()] for m in members])

    @property
    def error(self) -> float:
        """The expected calibration error."""
        predicted, observed, steps = self.bins().T
        return float(np.average(np.abs(predicted - observed), weights=steps))

    @property
    def brier(self) -> tuple[float, float]:
        """The Brier score, and that of always predicting the base rate."""
        return float(np.square(self.predicted - self.observed).mean()), float(self.observed.var())


def came_within(violated: np.ndarray, horizon: int, terminated: bool) -> np.ndarray:
    """Whether a violation followed each step of an episode. NaN where it was cut off too soon to tell."""
    ahead = np.convolve(violated.astype(float), np.ones(horizon))[horizon - 1 :] > 0
    return np.where(terminated | (np.arange(len(violated)) + horizon <= len(violated)), ahead, np.nan)


class Hindsight:
    def __init__(self, bundle: Bundle) -> None:
        self._model, self._rules = bundle.model, bundle.model.blueprint.rules
        runtime = Runtime("float32", threads=1)
        self._deployed = Engine(self._model, self._rules, bundle.settings, runtime)
        # The agent acts throughout, and nothing past the horizon counts. That is what can be observed.
        alone = bundle.settings.updated(agent_steps=self._deployed.horizon, critics=False, forecast=False)
        self._alone = Engine(self._model, self._rules, alone, runtime)
        self.horizon = self._deployed.horizon
        self.working_limit = float(self._deployed.proposal_rule.working_limit.min())

    def beliefs(self, replay: Replay) -> Beliefs:
        """At every row. The episodes are followed side by side."""
        keys = np.random.default_rng(0).integers(2**64, size=len(replay), dtype=np.uint64)
        states, rows = (
            np.zeros((len(replay), self._model.state_size), np.float32),
            np.flatnonzero(replay["first"]),
        )
        while len(rows):
            seen = Observation(*(replay[name][rows] for name in Observation._fields))
            first = replay["first"][rows, None].astype(np.float32)
            states[rows] = self._alone.observe(
                states[rows - 1], replay["executed"][rows - 1], first, keys[rows], seen
            )[0]
            rows = rows[~replay["last"][rows]] + 1
        return Beliefs(states, self._alone.automata.monitors(replay.follow(self._rules)[1]), keys)

    def risks(self, episode: Replay) -> np.ndarray:
        """Of each proposal, as the shield judges it."""
        rows = np.flatnonzero(~episode["last"])
        return (
            self._deployed.traces(self.beliefs(episode).take(rows), episode["proposed"][rows], _TRACES)
            .mean(1)
            .max(1)
        )

    def calibration(self, unshielded: Replay, most: int) -> Calibration | None:
        """At up to `most` steps, for the first rule. None if every episode was cut off before the horizon."""
        violated, observed = unshielded.follow(self._rules)[2][:, 0], np.full(len(unshielded), np.nan)
        for span in unshielded.episodes():
            ended = unshielded["terminated"][span.stop - 1]
            observed[span.start : span.stop - 1] = came_within(violated[span][1:], self.horizon, ended)
        known = np.flatnonzero(~np.isnan(observed))
        if not len(rows := np.random.default_rng(0).permutation(known)[:most]):
            return None
        traces = self._alone.traces(
            self.beliefs(unshielded).take(rows), unshielded["executed"][rows], _TRACES
        )
        return Calibration(np.nan_to_num(traces[..., 0].mean(1), nan=1), observed[rows])

    @torch.no_grad()
    def futures(self, episode: Replay) -> dict[str, np.ndarray]:
        """What followed one step (H, ·), and what the model imagines of the same actions (M, H, ·)."""
        rssm, violated = self._model.rssm, episode.follow(self._rules)[2].any(1)
        end = int(violated.argmax()) if violated.any() else len(episode) - 1
        start = max(end - self.horizon, 0)
        states = [torch.from_numpy(self.beliefs(episode).states[[start] * _FUTURES])]
        with seeded(0):
            for action in torch.from_numpy(episode["executed"][start:end]):
                draw = random_draws((_FUTURES,), action.device)
                states.append(rssm.imagine(states[-1], action.expand(_FUTURES, -1), draw))
        dreamt, rows, readings = torch.stack(states, 1), slice(start, end + 1), rssm.readings
        if rssm.image_decoder:
            imagined = ((rssm.image_decoder(dreamt[0]) + 0.5) * 255).clamp(0, 255).byte()
            return {"real": episode["image"][rows], "imagined": imagined.numpy()}
        vectors, codes = dreamt[..., -readings.size :].split([readings.vector_size, readings.code_size], -1)
        parts = [vectors * readings.scale + readings.mean]
        if readings.codes:
            parts.append(codes.unflatten(-1, (readings.codes.count, -1)).argmax(-1))
        real = np.concatenate(
            [readings.digest(torch.from_numpy(episode["vector"][rows])), episode["codes"][rows]], 1
        )
        moved = np.ptp(real, axis=0) / np.append(readings.scale, np.ones(episode["codes"].shape[1]))
        shown = np.sort(np.argsort(-moved)[:_SHOWN])
        return {"real": real[:, shown], "imagined": torch.cat(parts, -1).numpy()[..., shown], "shown": shown}
