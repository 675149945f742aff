"""When enough traces have been drawn to approve or refuse an action.

A trace's risk x lies in [0, 1]. For any stake λ in (0, 1), Π(1 − λxᵢ) / (1 − λμ)ⁿ is a martingale when μ is
the true mean. By Ville's inequality it ever passes 1/δ with probability at most δ, so solving for μ gives an
upper bound that holds at every look at once. Refusing is always sound, so it may use any rule.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shield_client.errors import UsageError
from shield_server.check.settings import CheckSettings

PAPER_TRACES = 512
MAX_TRACES = 2**17
SMALLEST_LOOK = 16
_CLEAR_ERRORS, _HOPELESS_ERRORS = 3, 1.5  # standard errors under, and over, the working limit
# Forecasts hardly vary, except near an edge. There a rare trace goes over, which a first look can miss.
_CLEAR_FORECAST_ERRORS = 24


class Verdict(NamedTuple):
    """For `N` actions and `R` rules."""

    estimate: np.ndarray
    """(N, R): the mean risk or the mean forecast, whichever is higher."""
    bound: np.ndarray
    """(N, R)"""
    passes: np.ndarray
    """(N, R)"""
    settled: np.ndarray
    """(N,): approved, or not worth more traces."""


def _power_of_two(count: float) -> int:
    return max(SMALLEST_LOOK, 1 << math.ceil(math.log2(max(count, 1))))


class StoppingRule:
    """Approves when every rule's estimate is within its working limit, and its bound within its Δ."""

    def __init__(
        self,
        limits: Sequence[tuple[float, float]],
        settings: CheckSettings,
        share: float = 1,
        enough: int = PAPER_TRACES,
    ) -> None:
        """`limits` holds each rule's Δ and ε. This rule may spend `share` of the error rate.

        A close call gets `enough` traces, or more if the bound needs them.
        """
        self.limit, margin = np.array(limits, float).T
        self.working_limit = working = (self.limit - margin) / settings.caution
        # The stake that wins fastest against all-or-nothing risks whose mean is the working limit.
        self._stake = (self.limit - working) / (self.limit * (1 - working))
        self._evidence = -math.log(share * settings.error_rate)
        per_safe_trace = -np.log1p(-self._stake * self.limit)
        per_borderline_trace = per_safe_trace + working * np.log1p(-self._stake)
        needed = self._evidence / max(per_borderline_trace.min(), 1e-300)
        if needed > MAX_TRACES:
            raise UsageError(
                f"these settings need {needed:.3g} traces a decision, over the limit of {MAX_TRACES}; "
                "raise risk_limit or margin"
            )
        self.most = min(max(enough, _power_of_two(needed)), settings.max_traces or MAX_TRACES)
        first_hope = _power_of_two(self._evidence / per_safe_trace.min())
        self.fewest = min(first_hope, self.most) if settings.stopping == "early" else self.most
        forecast_errors = _CLEAR_FORECAST_ERRORS if settings.forecast else _CLEAR_ERRORS
        self._clear_errors = np.reshape([_CLEAR_ERRORS, forecast_errors], (2, 1, 1))
        # With no forecast to warn of an edge, only more traces can show it.
        self._fewest_to_approve = 0 if settings.forecast else enough // 4

    def judge(self, risks: np.ndarray, forecasts: np.ndarray) -> Verdict:
        """Both (N, M, R) hold the M traces so far. Every comparison is written so that NaN fails it."""
        count = risks.shape[1]
        both = np.stack([risks, forecasts])
        means = both.sum(2) / count
        estimate = means.max(0)
        wealth = np.log1p(-self._stake * risks).sum(1)
        bound = np.minimum(-np.expm1((wealth - self._evidence) / count) / self._stake, 1)
        passes = (estimate <= self.working_limit) & (bound <= self.limit)
        settled = np.ones(len(passes), bool)
        if count < self.most:
            # Stop early only where the remaining traces are unlikely to change the verdict.
            error = both.std(2) / math.sqrt(count)
            clear = (means + self._clear_errors * error).max(0) <= self.working_limit
            clear &= count >= self._fewest_to_approve
            likely = (means - _HOPELESS_ERRORS * error).max(0) <= self.working_limit
            reachable = estimate * count <= self.working_limit * self.most
            settled = (passes & clear).all(1) | ~(reachable & likely).all(1)
        return Verdict(estimate, np.maximum(bound, estimate), passes, settled)
