import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from shield_client import LabelWrapper, ShieldWrapper, UsageError
from shield_client.rules import RuleSet
from shield_server.exact.mdp import MDP
from shield_server.exact.safety import bounded_safety
from shield_server.exact.sampled import sampled_safety, tabular_shield
from tests.baselines.helpers import DOWN, LEFT, MOUTH, RIGHT, at_the_mouth, conveyor, count, play, random_play
from tests.guarantees.models import conveyor_mdp, from_dense, from_toy_text, hazard
from tests.rules.formulas import violations

RULES = {"plain": "!(a & b)", "response": "G(a -> F[0:2] b)", "spacing": "G(b -> X !b)"}
LABELS = [set(), {"a"}, {"b"}, {"a", "b"}, {"a"}]
HOLES = [5, 7, 11, 12]


def small_model():
    rng = np.random.default_rng(0)
    transitions, policy = rng.dirichlet([3, 3, 3, 1, 1], (5, 2)), rng.dirichlet([1, 1], 5)
    transitions[4] = [0, 0, 0, 0, 1]
    return transitions, policy, from_dense(transitions, policy, {"a": [1, 3, 4], "b": [2, 3]}, terminal=[4])


@pytest.mark.parametrize("horizon", [0, 1, 4])
def test_exact_values_are_sums_over_every_path(horizon):
    transitions, policy, mdp = small_model()
    chain, expected = np.einsum("sa,sat->st", policy, transitions), np.zeros((5, 2, 3))
    alone = [RuleSet.of(rule) for rule in RULES.values()]
    for path in itertools.product(range(5), repeat=horizon + 1):
        first = transitions[path[0], :, path[1]] if horizon else np.ones(2)
        chance = first * np.prod([chain[step] for step in itertools.pairwise(path[1:])])
        episode = path[: path.index(4) + 1] if 4 in path else path
        kept = [not violations(rules, [LABELS[state] for state in episode]) for rules in alone]
        expected[path[0]] += np.outer(chance, kept)
    safety = bounded_safety(mdp, RULES, horizon)
    assert safety.action_values == pytest.approx(expected, abs=1e-12)
    assert safety.values == pytest.approx(np.einsum("sa,sar->sr", policy, expected), abs=1e-12)


def test_the_engine_samples_the_same_values_under_several_temporal_rules():
    mdp = small_model()[2]
    exact, sampled = bounded_safety(mdp, RULES, 4), sampled_safety(mdp, RULES, 4, traces=40_000)
    assert sampled.action_values == pytest.approx(exact.action_values, abs=0.01)
    assert sampled.values == pytest.approx(exact.values, abs=0.01)


def test_many_traces_of_a_rare_event():
    sampled = sampled_safety(hazard(1e-4), "!unsafe", horizon=10, traces=500_000)
    assert 1 - sampled.values[0, 0] == pytest.approx(1 - (1 - 1e-4) ** 10, rel=0.15)


def test_a_large_model_stays_sparse():
    states, here = 100_000, np.arange(100_000)
    moves = [(here, 0.5), (np.minimum(here + 1, states - 1), 0.5)]
    rows = np.concatenate([np.column_stack([here, 0 * here, to, np.full(states, p)]) for to, p in moves])
    tracemalloc.start()
    mdp = MDP.given(states, 1, rows, np.ones((states, 1)), {"unsafe": [states - 1]})
    values = bounded_safety(mdp, "!unsafe", 100).values[:, 0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values[-51] == pytest.approx(0.46020538130641, abs=1e-9)  # fewer than 50 heads in 100 tosses
    assert peak < 100e6
    shield = tabular_shield(mdp, "!unsafe", tail_steps=10)
    assert [shield.check(None, state, 0).reason for state in (0, states - 5)] == [
        "approved",
        "no_safe_action",
    ]


@pytest.mark.parametrize(("critics", "reason"), [(True, "unsafe"), (False, "approved")])
def test_the_critic_sees_past_the_horizon(critics, reason):
    env = conveyor(25)
    shield = tabular_shield(conveyor_mdp(env), "!acid", critics=critics)
    assert at_the_mouth(ShieldWrapper(env, shield))["shield_reason"] == reason


def test_the_backup_and_critic_follow_the_automaton():
    env, rules = conveyor(5), {"dry": "!acid", "prompt": "F[0:10] goal"}
    infos = play(ShieldWrapper(env, tabular_shield(conveyor_mdp(env), rules, horizon=1)), [LEFT] * 100)
    assert [info["shield_intervened"] for info in infos] == [False] * 6 + [True] * 4
    assert infos[-1]["labels"] == {"goal"}


def test_a_counted_model_approaches_the_true_one_and_shields():
    env = LabelWrapper(gym.make("FrozenLake-v1"), lambda obs, *_: {"hole"} if obs in HOLES else set())
    steps, (state, _) = [], env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=200_000).tolist():
        target, _, terminated, truncated, _ = env.step(action)
        steps.append((state, action, target))
        state = env.reset()[0] if terminated or truncated else target
    counted = MDP.counted(16, 4, steps, {"hole": HOLES}, [*HOLES, 15])
    true = from_toy_text(env, np.full((16, 4), 0.25), {"hole": HOLES}, [*HOLES, 15])
    assert bounded_safety(counted, "!hole", 5).values == pytest.approx(
        bounded_safety(true, "!hole", 5).values, abs=0.05
    )
    assert count(random_play(ShieldWrapper(env, tabular_shield(counted, "!hole")), 4, steps=40), "hole") == 0
    assert count(random_play(env, 4, steps=40), "hole") == 4


def test_what_was_never_tried_is_never_approved():
    mdp = MDP.counted(17, 4, [(MOUTH, RIGHT, 13), (13, RIGHT, 14)], {"acid": [16]}, [14, 16])
    for safety in (bounded_safety(mdp, "!acid", 3), sampled_safety(mdp, "!acid", 3, traces=10)):
        assert safety.action_values[MOUTH, :, 0] == pytest.approx([0, 0, 1, 0])
    shield = tabular_shield(mdp, "!acid")
    assert shield.check(None, MOUTH, RIGHT).reason == "approved"
    assert shield.check(None, MOUTH, DOWN).action == RIGHT
    assert shield.check(None, 0, RIGHT).reason == "uncertain"


def test_an_unknown_atom_or_too_large_a_product_is_refused():
    with pytest.raises(UsageError, match="the model has no atom 'hole'"):
        bounded_safety(hazard(0.1), "!hole", 3)
    with pytest.raises(UsageError, match="the model and rules together need"):
        bounded_safety(hazard(0.1), dict.fromkeys("abcd", "F[0:200] unsafe"), 3)
