"""What the engine decides, against risks worked out by hand."""

import pytest

from shield_client import InvalidRequest, Query, StaleLatent, Step
from tests.check.known import dice_shield

OBS, SOFT = [0.0], {"soft": True}


def test_the_proposal_is_forced_then_the_clone_acts_then_the_backup():
    shield = dice_shield([0.01, 0.05, 0.3], model=SOFT | {"agent": 1}, horizon=6, agent_steps=2)
    assert shield.check(None, OBS, 2).risk == pytest.approx(1 - 0.7 * 0.95**2 * 0.99**3, rel=1e-5)


def test_the_critic_is_the_last_factor_and_continuation_masks_it():
    model = SOFT | {"tail": 0.5, "goes_on": 0.8}
    expected = 0.1 + 0.9 * 0.8 * (0.1 + 0.9 * 0.8 * 0.5)
    shield = dice_shield([0.1], model=model, horizon=2, forecast=False)
    assert shield.check(None, OBS, 0).risk == pytest.approx(expected)
    without = dice_shield([0.1], model=model, horizon=2, critics=False)
    assert without.check(None, OBS, 0).risk == pytest.approx(0.1 + 0.9 * 0.8 * 0.1)


@pytest.mark.parametrize(
    ("forecast", "risk", "reason"), [(True, 0.02, "no_safe_action"), (False, 0.00125, "approved")]
)
def test_the_forecast_asks_the_critic_where_the_backup_takes_over(forecast, risk, reason):
    model = SOFT | {"tail": 0.04, "goes_on": 0.5}
    decision = dice_shield([0], model=model, horizon=5, forecast=forecast).check(None, OBS, 0)
    assert (decision.risk, decision.reason) == (pytest.approx(risk, rel=1e-4), reason)


def test_an_unsafe_proposal_gives_way_to_the_backup():
    decision = dice_shield([0, 0, 0.5], model={"backup": 1}).check(None, OBS, 2)
    assert (decision.action, decision.overridden, decision.reason) == (1, True, "unsafe")


def test_the_override_is_checked_too():
    decision = dice_shield([0.5, 0, 0.5], horizon=1).check(None, OBS, 2)
    assert (decision.action, decision.reason) == (1, "unsafe")


def test_the_least_risky_action_runs_when_nothing_passes():
    shield = dice_shield([0.5, 0.2, 0.4], model=SOFT, horizon=1)
    other, same = shield.check(None, OBS, 2), shield.check(None, OBS, 1)
    assert (other.action, other.overridden, other.reason) == (1, True, "no_safe_action")
    assert (same.action, same.overridden, same.reason) == (1, False, "no_safe_action")


def test_inside_a_hazard_the_lowest_expected_cost_wins():
    """The backup violates for certain at the second step, so every risk is 1."""
    assert dice_shield([1, 0.9, 0.2], model=SOFT, horizon=2).check(None, OBS, 1).action == 2


def test_caution_only_tightens_the_limit():
    reasons = [dice_shield([0, 0.005], model=SOFT, caution=c).check(None, OBS, 1).reason for c in (1, 3)]
    assert reasons == ["approved", "unsafe"]


@pytest.mark.parametrize("model", [{"tail": float("nan")}, {"goes_on": float("nan")}, {"tail": float("inf")}])
def test_a_number_that_is_not_finite_never_approves(model):
    decision = dice_shield([0, 0], model=model).check(None, OBS, 1)
    assert (decision.action, decision.reason, decision.risk) == (0, "no_safe_action", 1)


def test_asking_again_cannot_change_the_answer():
    shield = dice_shield([0, 0.012], horizon=1)
    firsts = [shield.check(None, OBS, 1, seed=seed) for seed in range(30)]
    assert {decision.reason for decision in firsts} == {"approved", "unsafe"}
    for seed, first in enumerate(firsts):
        detour = shield.check(shield.check(None, OBS, 0, seed=seed).latent, None, 0)
        for again in (shield.check(None, OBS, 1, seed=seed), shield.check(detour.latent, None, 1)):
            assert (again.reason, again.risk) == (first.reason, first.risk)


def test_a_decision_does_not_depend_on_its_batch_mates():
    shield = dice_shield([0, 0.012, 0.5], horizon=2)
    queries = [Query(None, OBS, seed % 3, seed=seed) for seed in range(12)]
    outcomes = shield.check_batch([*queries, Query(None, [1, 2], 0)])
    assert outcomes[:-1] == [shield.check_batch([query])[0] for query in queries]
    assert isinstance(outcomes[-1], InvalidRequest)


def test_force_backup_returns_the_backups_action_and_never_approves():
    decision = dice_shield([0, 0], model={"backup": 1}).check(None, OBS, 0, force_backup=True)
    assert (decision.action, decision.overridden, decision.reason) == (1, True, "unsafe")


NEVER_TWICE = "G(a -> X !a)"


@pytest.mark.parametrize("soft", [True, False])
def test_probability_is_carried_over_the_automatons_states(soft):
    """Three tosses hold two heads in a row with chance p²(2 − p)."""
    shield = dice_shield([0.4], NEVER_TWICE, {"soft": soft}, horizon=3, stopping="fixed")
    risks = [shield.check(None, OBS, 0, labels=frozenset(), seed=seed).risk for seed in range(20)]
    assert sum(risks) / 20 == pytest.approx(0.4**2 * 1.6, abs=1e-5 if soft else 0.015)


def test_the_automaton_follows_real_steps_and_restarts_after_a_violation():
    shield, latent, reasons = dice_shield([0, 1], NEVER_TWICE), None, []
    for labels in [(), "a", "a", "a", ()]:
        decision = shield.check(latent, OBS, 1, labels=frozenset(labels))
        latent = decision.latent
        reasons.append(decision.reason)
    assert reasons == ["approved", "unsafe", "approved", "unsafe", "approved"]


def test_a_temporal_rule_needs_labels_at_every_step():
    shield = dice_shield([0], NEVER_TWICE)
    with pytest.raises(InvalidRequest, match=r"^labels"):
        shield.check(None, OBS, 0)
    with pytest.raises(InvalidRequest, match=r"^history\[0\].labels"):
        shield.check(None, OBS, 0, labels=frozenset(), history=[Step(OBS, 0)])


def test_a_new_bundle_keeps_the_automatons_state():
    rule = "G(a -> X X !a)"
    old, new = (dice_shield([0, 1], rule, model_hash=name) for name in ("old", "new"))
    latent = old.check(None, OBS, 0, labels=frozenset("a")).latent
    with pytest.raises(StaleLatent):
        new.check(latent, OBS, 1, labels=frozenset())
    for shield in (old, new):
        history = [Step(OBS, 0, covered=True)]
        assert shield.check(latent, OBS, 1, labels=frozenset(), history=history).reason == "unsafe"


def test_each_rule_has_its_own_limit_and_the_reply_names_the_one_that_fired():
    rules = {"lax": "P>=0.1 [ G<=1 !a ]", "strict": "P>=0.9 [ G<=1 !b ]"}
    shield = dice_shield([0, 0.005, 0.05], rules, SOFT | {"labels": ("a", "b")})
    assert [shield.check(None, OBS, action).rule for action in (1, 2)] == [None, "strict"]
    assert shield.describe().settings["horizon"] == 1
