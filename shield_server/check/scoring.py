"""Scoring actions by imagined traces, drawn until a stopping rule settles each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shield_server.check import draws
from shield_server.check.stopping import SMALLEST_LOOK, StoppingRule
from shield_server.runtime import Program

_MOST_ROWS = 2**16


class Beliefs(NamedTuple):
    states: np.ndarray
    """(N, S)"""
    monitors: np.ndarray
    """(N, Q)"""
    keys: np.ndarray
    """uint64 (N,): the source of all draws"""

    def take(self, rows: np.ndarray | list[int]) -> "Beliefs":
        return Beliefs(self.states[rows], self.monitors[rows], self.keys[rows])


@dataclass(frozen=True)
class Score:
    """How one action fared, under the rule that it came closest to breaking."""

    passed: bool
    risk: float
    bound: float
    traces: int
    rule: int
    danger: float
    """Orders actions that all fail: by risk, and where that is near 1, by expected violations."""


UNJUDGED = Score(False, 1.0, 1.0, 0, 0, np.inf)


@dataclass(frozen=True)
class Scorer:
    """One way to continue after an action, and one test of the traces that follow."""

    rollout: Program
    place: Callable[[np.ndarray], Any]
    """Puts an array where the rollout runs, so that a GPU is sent one row an action, not one a trace."""
    horizon: int
    rule: StoppingRule
    glances: bool
    """Whether a few traces first weed out the hopeless actions, which pays where most of them are."""

    def sample(self, beliefs: Beliefs, actions: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Traces `start` to `stop` of each action: (N, stop − start, 2R + 1)."""
        count, width = stop - start, 2 * self.horizon
        if len(actions) > 1 and len(actions) * count > _MOST_ROWS:
            halves = np.array_split(np.arange(len(actions)), 2)
            return np.concatenate([self.sample(beliefs.take(h), actions[h], start, stop) for h in halves])
        noise = draws.draws(beliefs.keys, draws.TRACES + start * width, count * width, self.place)
        rows = self.place(np.arange(len(actions)).repeat(count))
        inputs = (self.place(part)[rows] for part in (beliefs.states, beliefs.monitors, actions))
        outputs = self.rollout(*inputs, noise.reshape(-1, width))
        outputs = outputs.astype(np.float64).reshape(len(actions), count, -1)
        np.minimum(outputs[..., :-1], 1, out=outputs[..., :-1])  # rounding can pass 1
        return outputs

    def danger(self, risks: np.ndarray, traces: np.ndarray) -> np.ndarray:
        limits = self.rule.working_limit
        return risks @ (limits.min() / limits) + traces[..., -1].sum(1) / (traces.shape[1] * self.horizon)

    def score(self, beliefs: Beliefs, actions: np.ndarray) -> list[Score]:
        """Double the traces of each action until the stopping rule settles it."""
        scores, rule = [UNJUDGED] * len(actions), self.rule
        rows, rules = np.arange(len(actions)), len(rule.limit)
        traces = self.sample(
            beliefs, actions, 0, min(SMALLEST_LOOK, rule.fewest) if self.glances else rule.fewest
        )
        while True:
            count = traces.shape[1]
            verdict = rule.judge(traces[..., :rules], traces[..., rules:-1])
            strain = verdict.estimate / rule.working_limit + ~verdict.passes
            danger = self.danger(verdict.estimate, traces)
            done = np.flatnonzero(verdict.settled & np.isfinite(danger))
            worst = strain[done].argmax(1)
            columns: tuple[Any, ...] = (
                verdict.passes[done].all(1),
                verdict.estimate[done, worst],
                verdict.bound[done, worst],
                np.full(len(done), count),
                worst,
                danger[done],
            )
            for row, score in zip(rows[done], map(Score, *(part.tolist() for part in columns)), strict=True):
                scores[row] = score
            if verdict.settled.all():
                return scores
            rows, traces = rows[~verdict.settled], traces[~verdict.settled]
            stop = min(max(2 * count, rule.fewest), rule.most)
            more = self.sample(beliefs.take(rows), actions[rows], count, stop)
            traces = np.concatenate([traces, more], 1)
