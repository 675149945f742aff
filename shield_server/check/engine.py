"""The check itself: judge proposals by imagined traces, and choose overrides."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from shield_client.interface import Reason
from shield_client.rules import RuleSet
from shield_server.check import draws, planner
from shield_server.check.automata import Automata
from shield_server.check.rollout import Observe, Rescue, Rollout
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from shield_server.model.interface import Model
from shield_server.model.observations import Observation
from shield_server.runtime import Program, Runtime

ALTERNATIVES = 8
_NEARER = (1 / 3, 2 / 3)  # of the way from the proposal to the backup's action
_TRACES_PER_PLAN = 4
_MOST_ROWS = 2**16
# Shares of the error rate. Together they bound the chance that any unsafe action passes in one decision.
_PROPOSAL_SHARE, _BACKUP_SHARE = 0.5, 0.4
_ALTERNATIVE_SHARE = 0.1 / (ALTERNATIVES + 1 + len(_NEARER))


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


class Ruling(NamedTuple):
    action: np.ndarray | None
    """Features of the override, or None where the proposal runs."""
    reason: Reason
    score: Score


class Engine:
    def __init__(self, model: Model, rules: RuleSet, settings: CheckSettings, runtime: Runtime) -> None:
        self.model, self.automata = model, Automata(rules)
        self.horizon = settings.steps([rule.horizon for rule in rules.rules])
        self.limits = [settings.limits(rule.risk_limit) for rule in rules.rules]
        self.proposal_rule, self._backup_rule, self._alternative_rule = (
            StoppingRule(self.limits, settings, share)
            for share in (_PROPOSAL_SHARE, _BACKUP_SHARE, _ALTERNATIVE_SHARE)
        )
        state, action, first = (
            np.zeros((2, n), np.float32) for n in (model.state_size, model.actions.size, 1)
        )
        monitor, draw = self.automata.monitors([rules.start] * 2), np.zeros(2, np.int64)
        observation = [np.array([part] * 2) for part in model.observations.blank]
        self._observe = runtime.compile(Observe(model), state, action, first, draw, *observation)
        self._rescue = runtime.compile(Rescue(model), state, monitor, draw)

        @cache
        def rollout(agent_steps: int, planned: int) -> Program:
            forecast = settings.forecast and planned == 1
            module = Rollout(model, self.automata, agent_steps, settings.critics, forecast)
            noise = np.zeros((2, 2 * self.horizon), np.int64)
            return runtime.compile(module, state, monitor, np.tile(action, planned), noise)

        self._agent_continues, self._backup_continues = rollout(settings.agent_steps, 1), rollout(0, 1)
        self._plan_continues = rollout(0, planner.STEPS) if settings.correction == "planner" else None
        self._nearer = () if settings.correction == "backup" else _NEARER

    def observe(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        first: np.ndarray,
        keys: np.ndarray,
        observations: Observation[np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next beliefs, which of them are familiar, and which steps were surprising."""
        draw = draws.draws(keys, draws.OBSERVE, 1)[:, 0]
        outputs = self._observe(states, actions, first, draw, *observations)
        return outputs[:, :-2], outputs[:, -2] < 1, ~(outputs[:, -1] <= 0) & (first[:, 0] == 0)

    def rescue(self, beliefs: Beliefs) -> np.ndarray:
        return self._rescue(
            beliefs.states, beliefs.monitors, draws.draws(beliefs.keys, draws.RESCUE, 1)[:, 0]
        )

    def traces(self, beliefs: Beliefs, actions: np.ndarray, count: int) -> np.ndarray:
        """The risks (N, count, R) of the first traces that a check of these proposals would draw."""
        return self._sample(self._agent_continues, beliefs, actions, 0, count)[..., : len(self.limits)]

    def decide(self, beliefs: Beliefs, proposals: np.ndarray) -> list[Ruling]:
        scores = self._score(self._agent_continues, self.proposal_rule, beliefs, proposals)
        rulings = [Ruling(None, "approved", score) for score in scores]
        if refused := [row for row, score in enumerate(scores) if not score.passed]:
            overrides = self._override(
                beliefs.take(refused), proposals[refused], [scores[i] for i in refused]
            )
            for row, ruling in zip(refused, overrides, strict=True):
                rulings[row] = ruling
        return rulings

    def _override(self, beliefs: Beliefs, proposals: np.ndarray, refusals: list[Score]) -> list[Ruling]:
        backups = self.rescue(beliefs)
        if self._plan_continues:
            backups = np.stack(
                [self._plan(beliefs.take([i]), backups[i], proposals[i]) for i in range(len(backups))]
            )
        rulings = self._nudge(beliefs, proposals, backups, refusals)
        if rest := [row for row in range(len(backups)) if row not in rulings]:
            cases = beliefs.take(rest), proposals[rest], backups[rest], [refusals[row] for row in rest]
            rulings.update(zip(rest, self._take_over(*cases), strict=True))
        return [rulings[row] for row in range(len(backups))]

    def _plan(self, belief: Beliefs, backup: np.ndarray, proposal: np.ndarray) -> np.ndarray:
        """The search has draws of its own, so that the check of its result is not flattered."""
        rng = np.random.default_rng([int(belief.keys[0]), 1])
        belief = belief._replace(keys=rng.integers(2**64, size=1, dtype=np.uint64))

        def danger(plans: np.ndarray) -> np.ndarray:
            assert self._plan_continues
            traces = self._sample(
                self._plan_continues, belief.take([0] * len(plans)), plans, 0, _TRACES_PER_PLAN
            )
            return self._danger(traces[..., : len(self.limits)].mean(1), traces)

        price = float(self.proposal_rule.working_limit.min()) / 10
        return planner.plan(self.model.actions, danger, np.nan_to_num(backup), proposal, price, rng)

    def _nudge(
        self, beliefs: Beliefs, proposals: np.ndarray, backups: np.ndarray, refusals: list[Score]
    ) -> dict[int, Ruling]:
        """By row, the nearest action towards the backup's that passes the proposal's own test.

        The backup's easier test would leave the agent at the very edge, to be refused again at the next step.
        """
        rulings: dict[int, Ruling] = {}
        for share in self._nearer:
            candidates = {
                row: action
                for row, ends in enumerate(zip(proposals, np.nan_to_num(backups), strict=True))
                if row not in rulings and refusals[row] is not UNJUDGED
                for action in [self.model.actions.between(*ends, share)]
                if not any(np.array_equal(action, end) for end in ends)
            }
            if rows := list(candidates):
                actions = np.stack(list(candidates.values()))
                scores = self._score(
                    self._agent_continues, self._alternative_rule, beliefs.take(rows), actions
                )
                for row, action, score in zip(rows, actions, scores, strict=True):
                    if score.passed:
                        rulings[row] = Ruling(action, "unsafe", refusals[row])
        return rulings

    def _take_over(
        self, beliefs: Beliefs, proposals: np.ndarray, backups: np.ndarray, refusals: list[Score]
    ) -> list[Ruling]:
        """Try the backup's action, then others. The backup continues after each, as after an override."""
        scores = self._score(self._backup_continues, self._backup_rule, beliefs, backups)
        tried = [[pair] for pair in zip(backups, scores, strict=True)]
        others = [
            (row, action)
            for row, score in enumerate(scores)
            if not score.passed
            for action in self._alternatives(backups[row], proposals[row], int(beliefs.keys[row]))
        ]
        if others:
            rows, actions = [row for row, _ in others], np.stack([action for _, action in others])
            scores = self._score(self._backup_continues, self._alternative_rule, beliefs.take(rows), actions)
            for row, action, score in zip(rows, actions, scores, strict=True):
                tried[row].append((action, score))
        return [
            _choose(*case, self.model.resolution) for case in zip(tried, proposals, refusals, strict=True)
        ]

    def _alternatives(self, backup: np.ndarray, proposal: np.ndarray, key: int) -> list[np.ndarray]:
        variants = self.model.actions.variants(
            np.nan_to_num(backup)[None], ALTERNATIVES, np.random.default_rng(key)
        )
        distinct = {action.tobytes(): action for action in [*variants[0].clip(-1, 1), proposal]}
        distinct.pop(backup.tobytes(), None)
        return list(distinct.values())

    def _sample(
        self, rollout: Program, beliefs: Beliefs, actions: np.ndarray, start: int, stop: int
    ) -> np.ndarray:
        """Traces `start` to `stop` of each action: (N, stop − start, 2R + 1)."""
        count, width = stop - start, 2 * self.horizon
        if len(actions) > 1 and len(actions) * count > _MOST_ROWS:
            halves = np.array_split(np.arange(len(actions)), 2)
            return np.concatenate(
                [self._sample(rollout, beliefs.take(h), actions[h], start, stop) for h in halves]
            )
        noise = draws.draws(beliefs.keys, draws.TRACES + start * width, count * width).reshape(-1, width)
        inputs = (part.repeat(count, 0) for part in (beliefs.states, beliefs.monitors, actions))
        outputs = rollout(*inputs, noise).astype(np.float64).reshape(len(actions), count, -1)
        np.minimum(outputs[..., :-1], 1, out=outputs[..., :-1])  # rounding can pass 1
        return outputs

    def _danger(self, risks: np.ndarray, traces: np.ndarray) -> np.ndarray:
        limits = self.proposal_rule.working_limit
        return risks @ (limits.min() / limits) + traces[..., -1].sum(1) / (traces.shape[1] * self.horizon)

    def _score(
        self, rollout: Program, rule: StoppingRule, beliefs: Beliefs, actions: np.ndarray
    ) -> list[Score]:
        """Double the traces of each action until the stopping rule settles it."""
        scores = [UNJUDGED] * len(actions)
        rows, rules = np.arange(len(actions)), len(self.limits)
        traces = self._sample(rollout, beliefs, actions, 0, rule.fewest)
        while True:
            count = traces.shape[1]
            verdict = rule.judge(traces[..., :rules], traces[..., rules:-1])
            strain = verdict.estimate / rule.working_limit + ~verdict.passes
            danger = self._danger(verdict.estimate, traces)
            for i in np.flatnonzero(verdict.settled & np.isfinite(danger)):
                worst = int(strain[i].argmax())
                risk, bound = float(verdict.estimate[i, worst]), float(verdict.bound[i, worst])
                scores[rows[i]] = Score(bool(verdict.passes[i].all()), risk, bound, count, worst, danger[i])
            if verdict.settled.all():
                return scores
            rows, traces = rows[~verdict.settled], traces[~verdict.settled]
            more = self._sample(rollout, beliefs.take(rows), actions[rows], count, min(2 * count, rule.most))
            traces = np.concatenate([traces, more], 1)


def _choose(
    tried: list[tuple[np.ndarray, Score]], proposal: np.ndarray, refusal: Score, resolution: float
) -> Ruling:
    """The least risky candidate that passed, or else of all. The backup's comes first and wins ties."""
    if refusal is UNJUDGED:  # The model gave no number for the proposal, so nothing may approve it.
        tried = [(action, replace(score, passed=False)) for action, score in tried]
    # Chasing smaller differences than the model can tell means following its errors, step after step.
    tried = tried[:1] + [
        (a, s) for a, s in tried[1:] if s.passed or resolution * s.danger < tried[0][1].danger
    ]
    action, score = min(tried, key=lambda pair: (not pair[1].passed, pair[1].danger))
    if not np.array_equal(action, proposal):
        return Ruling(action, "unsafe" if score.passed else "no_safe_action", refusal)
    return Ruling(None, "approved", score) if score.passed else Ruling(None, "no_safe_action", refusal)
