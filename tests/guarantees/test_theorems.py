"""Each theorem at its hardest case, beside a wrong formula that the same experiment rejects."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

from shield_server.check import theorems
from shield_server.exact.mdp import MDP
from shield_server.exact.safety import bounded_safety
from shield_server.exact.sampled import sampled_safety
from tests.guarantees.models import hazard

MARGIN, ERROR_RATE, HORIZON = 0.09, 0.01, 15


def miss_rate(true_hazard, model_hazard, traces, runs=600):
    """How often the engine's estimate is off by more than the margin. Each state is one run."""
    rows = [row for s in range(runs) for row in [(s, 0, s, 1 - model_hazard), (s, 0, runs, model_hazard)]]
    model = MDP.given(runs + 1, 1, rows, np.ones((runs + 1, 1)), {"unsafe": [runs]}, [runs])
    estimates = sampled_safety(model, "!unsafe", HORIZON, traces).values[:runs, 0]
    return np.mean(abs(estimates - (1 - true_hazard) ** HORIZON) > MARGIN)


def test_theorem_1_where_the_variance_is_greatest():
    even = 1 - 0.5 ** (1 / HORIZON)
    traces = theorems.traces_on_true_system(MARGIN, ERROR_RATE)
    assert miss_rate(even, even, traces, runs=2000) <= ERROR_RATE
    assert miss_rate(even, even, traces // 2, runs=2000) > ERROR_RATE


@pytest.mark.parametrize("margin", [0.2, 0.05, 0.01])
@pytest.mark.parametrize("error_rate", [0.01, 1e-4, 1e-9])
def test_theorem_1_against_the_binomial_distribution(margin, error_rate):
    def misses(traces):
        return 2 * binom.sf(np.floor(traces * (0.5 + margin)), traces, 0.5)

    traces = theorems.traces_on_true_system(margin, error_rate)
    assert misses(traces) <= error_rate < misses(traces // 2)
    assert (
        theorems.sampling_margin(traces, error_rate)
        <= margin
        < theorems.sampling_margin(traces - 1, error_rate)
    )


def test_theorem_2_with_a_model_as_wrong_as_allowed():
    traces, tolerance = (
        theorems.traces_on_learned_model(MARGIN, ERROR_RATE),
        theorems.model_tolerance(MARGIN, HORIZON),
    )
    for true in (0, 0.01, 0.04):
        assert miss_rate(true, true + tolerance, traces, runs=300) <= ERROR_RATE
    assert miss_rate(0.005, 0.005 + tolerance, traces // 8) > ERROR_RATE
    assert miss_rate(0, 2 * tolerance, traces, runs=300) == pytest.approx(0.32, abs=0.08)  # ε/n is not enough


def test_theorem_2s_tolerance_uses_nearly_half_of_the_margin():
    drift = (
        1 - bounded_safety(hazard(theorems.model_tolerance(MARGIN, HORIZON)), "!unsafe", HORIZON).values[0, 0]
    )
    assert 0.95 * MARGIN / 2 < drift <= MARGIN / 2


def test_theorem_3_on_counted_models():
    """The bound is loose by a factor that grows with the model, so the smallest one tests it best."""
    states, actions, tolerance, error_rate, rng = 2, 2, 0.1, 0.01, np.random.default_rng(0)
    rare = theorems.negligible_probability(states, actions, tolerance)

    def miss_rate(visits, untried):
        """Action 0 is a coin toss. Action 1 always leads to state 1, and is never tried."""
        policy, misses = np.array([1 - untried, untried]), []
        for _ in range(500):
            steps = np.column_stack([np.zeros((visits, 2)), rng.integers(2, size=visits)])
            learned = MDP.counted(states, actions, steps, {}).transitions[:actions].toarray()
            learned[1] = [1, 0]  # as wrong as can be
            misses.append(abs(policy @ (learned - [[0.5, 0.5], [0, 1]])).sum() / 2 > tolerance)
        return np.mean(misses)

    visits = theorems.visits_per_action(states, actions, tolerance, error_rate)
    assert miss_rate(visits, rare) <= error_rate
    assert miss_rate(round(visits * tolerance / states), rare) > error_rate  # had |S|/α not been squared
    assert miss_rate(visits, rare * states * actions) > error_rate  # had any action below α been let off


DIVERGENCES = {
    "kl": lambda p, q: (p * np.log(p / q)).sum(),
    "reverse kl": lambda p, q: (q * np.log(q / p)).sum(),
    "total variation": lambda p, q: abs(p - q).sum() / 2,
    "hellinger": lambda p, q: ((p**0.5 - q**0.5) ** 2).sum(),
    "chi-squared": lambda p, q: ((p - q) ** 2 / q).sum(),
}


@pytest.mark.parametrize("name", DIVERGENCES)
def test_theorem_4_with_exact_beliefs(name):
    """After any short history, each observation leads to one next belief. The model errs on their chances."""
    divergence, rng, ratios, coarse_ratios = DIVERGENCES[name], np.random.default_rng(0), [], []
    for _ in range(20):
        moves, sensor = rng.dirichlet(np.ones(3), (2, 3)), rng.dirichlet(np.full(3, 0.5), 3)
        for history in itertools.product(itertools.product(range(2), range(3)), repeat=2):
            belief = np.full(3, 1 / 3)
            for action, seen in history:
                belief = belief @ moves[action] * sensor[:, seen]
                belief /= belief.sum()
            next_states = belief @ moves[0]
            joint = (next_states[:, None] * sensor).T
            true, learned = joint.sum(1), rng.dirichlet(np.ones(3))
            beliefs = joint / true[:, None]
            ratios.append(divergence(next_states, learned @ beliefs) / divergence(true, learned))
            guesses = 0.9 * np.eye(3)[beliefs.argmax(1)] + 0.1 / 3
            coarse_ratios.append(divergence(next_states, learned @ guesses) / divergence(true, learned))
    assert 0.5 < max(ratios) <= 1 + 1e-9
    assert max(coarse_ratios) > 1  # a belief that is not a sufficient statistic breaks it
