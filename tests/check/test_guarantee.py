"""An action riskier than Δ is approved at most δ of the time, and one with no risk always is."""

import numpy as np
import pytest
from scipy import stats

from shield_client import Query, UsageError
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from tests.check.known import dice_shield

SETTINGS = [(0.1, None), (0.01, 0.005)]


def approvals(shield, action, count):
    decisions = shield.check_batch([Query(None, [0.0], action, seed=seed) for seed in range(count)])
    return sum(decision.reason == "approved" for decision in decisions)


@pytest.mark.parametrize("stopping", ["early", "fixed"])
@pytest.mark.parametrize(("limit", "margin"), SETTINGS)
def test_risky_action_is_rarely_approved_and_a_safe_one_always(limit, margin, stopping):
    shield = dice_shield([0, 1.001 * limit], risk_limit=limit, margin=margin, horizon=2, stopping=stopping)
    assert approvals(shield, 1, 1500) <= 0.01 * 1500
    assert approvals(shield, 0, 200) == 200


@pytest.mark.parametrize(("limit", "margin"), SETTINGS)
def test_the_rate_holds_when_the_backup_wants_the_same_risky_action(limit, margin):
    """Then the action is checked twice, and could slip through either time."""
    shield = dice_shield([1, 1.001 * limit], model={"backup": 1}, risk_limit=limit, margin=margin, horizon=1)
    assert approvals(shield, 1, 1000) <= 0.01 * 1000


@pytest.mark.parametrize(("limit", "margin"), [(0.1, 0.09), (0.01, 0.005), (0.3, 0.05), (0.05, 0.02)])
def test_exact_chance_of_a_false_approval(limit, margin):
    """For all-or-nothing traces the chance can be summed exactly, over the number of hits at each look."""
    rule = StoppingRule([(limit, margin)], CheckSettings(error_rate=0.01))
    open_hits, approved, drawn, count = np.ones(1), 0.0, 0, rule.fewest
    while drawn < rule.most:
        open_hits = np.convolve(
            open_hits, stats.binom.pmf(np.arange(count - drawn + 1), count - drawn, limit)
        )
        hits = np.arange(min(count, int(limit * count) + 1))
        risks = (np.arange(count) < hits[:, None]).astype(float)[..., None]
        verdict = rule.judge(risks, 0 * risks)
        passing = hits[verdict.passes[:, 0]]  # even where the rule would draw on, so an upper bound
        approved += open_hits[passing].sum()
        open_hits[passing] = 0
        drawn, count = count, 2 * count
    assert 0 < approved <= 0.01


def test_trace_counts_follow_from_the_settings():
    default = StoppingRule([(0.1, 0.09)], CheckSettings(), 0.5)
    assert (default.fewest, default.most) == (64, 512)
    # ln(200) / KL(0.005 ‖ 0.01) = 3,428, rounded up to a power of two.
    assert StoppingRule([(0.01, 0.005)], CheckSettings(), 0.5).most == 4096


def test_the_fixed_rule_draws_all_512_traces():
    assert dice_shield([0], stopping="fixed").check(None, [0.0], 0).traces == 512
    assert dice_shield([0]).check(None, [0.0], 0).traces == 64


def test_a_hopeless_action_is_refused_at_the_first_look():
    decision = dice_shield([0, 0.5]).check(None, [0.0], 1)
    assert (decision.reason, decision.traces) == ("unsafe", 64)


@pytest.mark.parametrize(("spread", "settled"), [(0, True), (0.004, False)])
def test_scattered_forecasts_get_more_traces(spread, settled):
    """Both average 0.004 against a limit of 0.01. Scattered, that is 12 standard errors under."""
    forecasts = 0.004 + np.resize([spread, -spread], (1, 64, 1))
    verdict = StoppingRule([(0.1, 0.09)], CheckSettings()).judge(0 * forecasts, forecasts)
    assert verdict.passes.all()
    assert verdict.settled.item() is settled


def test_without_a_forecast_only_a_refusal_comes_at_the_first_look():
    shield = dice_shield([0, 0.5], forecast=False)
    assert [shield.check(None, [0.0], action).traces for action in (0, 1)] == [128, 64]


def test_too_few_traces_can_only_refuse():
    assert dice_shield([0], max_traces=16).check(None, [0.0], 0).reason == "no_safe_action"


def test_the_bound_covers_the_true_risk():
    shield = dice_shield([0, 0.3], horizon=1, error_rate=0.2)
    decisions = shield.check_batch([Query(None, [0.0], 1, seed=seed) for seed in range(500)])
    assert np.mean([decision.risk_bound < 0.3 for decision in decisions]) <= 0.1
    assert np.mean([decision.risk for decision in decisions]) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"risk_limit": 0}, "risk_limit"),
        ({"risk_limit": float("nan")}, "risk_limit"),
        ({"margin": 0.2}, "margin"),
        ({"error_rate": "0.1"}, "error_rate"),
        ({"horizon": 10**6}, "horizon"),
        ({"horizon": 1.5}, "horizon"),
        ({"stopping": "late"}, "stopping"),
        ({"caution": 0.5}, "caution"),
        ({"risk_limit": 1e-9}, "traces"),
    ],
)
def test_absurd_settings_are_refused_by_name(settings, cause):
    with pytest.raises(UsageError, match=cause):
        dice_shield([0], **settings)
