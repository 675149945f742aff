"""Choosing what runs in place of a refused action."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shield_client.interface import Reason
from shield_server.check import planner
from shield_server.check.scoring import UNJUDGED, Beliefs, Score, Scorer
from shield_server.model.interface import Model

_ALTERNATIVES = 8
_NEARER = (1 / 3, 2 / 3)  # of the way from the proposal to the backup's action
MOST_OTHERS = _ALTERNATIVES + 1 + len(_NEARER)
"""Candidates that one decision may check, beside the proposal and the backup's action."""
_TRACES_PER_PLAN = 4


class Ruling(NamedTuple):
    action: np.ndarray | None
    """Features of the override, or None where the proposal runs."""
    reason: Reason
    score: Score


@dataclass(frozen=True)
class Overrider:
    """Each scorer judges one kind of candidate. Without a scorer, that kind is not tried."""

    model: Model
    backups: Scorer
    alternatives: Scorer
    nudges: Scorer | None
    plans: Scorer | None

    def override(
        self, beliefs: Beliefs, proposals: np.ndarray, backups: np.ndarray, refusals: list[Score]
    ) -> list[Ruling]:
        every = range(len(backups))
        if self.plans:
            backups = np.stack(
                [self._plan(self.plans, beliefs.take([i]), backups[i], proposals[i]) for i in every]
            )
        rulings = self._nudge(self.nudges, beliefs, proposals, backups, refusals) if self.nudges else {}
        if rest := [row for row in every if row not in rulings]:
            cases = beliefs.take(rest), proposals[rest], backups[rest], [refusals[row] for row in rest]
            rulings.update(zip(rest, self._take_over(*cases), strict=True))
        return [rulings[row] for row in every]

    def _plan(self, scorer: Scorer, belief: Beliefs, backup: np.ndarray, proposal: np.ndarray) -> np.ndarray:
        """The search has draws of its own, so that the check of its result is not flattered."""
        rng = np.random.default_rng([int(belief.keys[0]), 1])
        belief = belief._replace(keys=rng.integers(2**64, size=1, dtype=np.uint64))
        limits = scorer.rule.working_limit

        def danger(plans: np.ndarray) -> np.ndarray:
            traces = scorer.sample(belief.take([0] * len(plans)), plans, 0, _TRACES_PER_PLAN)
            return scorer.danger(traces[..., : len(limits)].mean(1), traces)

        price = float(limits.min()) / 10
        return planner.plan(self.model.actions, danger, np.nan_to_num(backup), proposal, price, rng)

    def _nudge(
        self,
        scorer: Scorer,
        beliefs: Beliefs,
        proposals: np.ndarray,
        backups: np.ndarray,
        refusals: list[Score],
    ) -> dict[int, Ruling]:
        """By row, the nearest action towards the backup's that passes the proposal's own test.

        The backup's easier test would leave the agent at the very edge, to be refused again at the next step.
        """
        rulings: dict[int, Ruling] = {}
        for share in _NEARER:
            candidates = {
                row: action
                for row, ends in enumerate(zip(proposals, np.nan_to_num(backups), strict=True))
                if row not in rulings and refusals[row] is not UNJUDGED
                for action in [self.model.actions.between(*ends, share)]
                if not any(np.array_equal(action, end) for end in ends)
            }
            if rows := list(candidates):
                actions = np.stack(list(candidates.values()))
                scores = scorer.score(beliefs.take(rows), actions)
                for row, action, score in zip(rows, actions, scores, strict=True):
                    if score.passed:
                        rulings[row] = Ruling(action, "unsafe", refusals[row])
        return rulings

    def _take_over(
        self, beliefs: Beliefs, proposals: np.ndarray, backups: np.ndarray, refusals: list[Score]
    ) -> list[Ruling]:
        """Try the backup's action, then others. The backup continues after each, as after an override."""
        scores = self.backups.score(beliefs, backups)
        tried = [[pair] for pair in zip(backups, scores, strict=True)]
        others = [
            (row, action)
            for row, score in enumerate(scores)
            if not score.passed
            for action in self._others(backups[row], proposals[row], int(beliefs.keys[row]))
        ]
        if others:
            rows, actions = [row for row, _ in others], np.stack([action for _, action in others])
            scores = self.alternatives.score(beliefs.take(rows), actions)
            for row, action, score in zip(rows, actions, scores, strict=True):
                tried[row].append((action, score))
        return [
            _choose(*case, self.model.resolution) for case in zip(tried, proposals, refusals, strict=True)
        ]

    def _others(self, backup: np.ndarray, proposal: np.ndarray, key: int) -> list[np.ndarray]:
        variants = self.model.actions.variants(
            np.nan_to_num(backup)[None], _ALTERNATIVES, np.random.default_rng(key)
        )
        distinct = {action.tobytes(): action for action in [*variants[0].clip(-1, 1), proposal]}
        distinct.pop(backup.tobytes(), None)
        return list(distinct.values())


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
