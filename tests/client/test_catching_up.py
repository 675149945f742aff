"""After an outage or a new bundle the shield must believe what really happened."""

import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from shield_client import ShieldUnavailable, ShieldWrapper, deadline, trail, wire
from shield_client.deadline import TimedShield
from shield_client.episode import MAX_STRIDE, MEMORY_STEPS
from tests.client.helpers import BAD, FINE, SAFE, Clock, Ledger, Replacer, Sampler, story

LATCH = "G(alarm -> G !open)"
RULES = {"latch": LATCH, "response": "G(low -> F[0:6] up)", "gap": "G(up -> X X !low)"}


def wobble(observation):
    """Sometimes an action that the shield would have replaced, so its own answer is not what ran."""
    return int(observation[1]) % 3


def run(env, shield, steps, *, down=False):
    shield.down = down
    reasons = {env.step(FINE)[4]["shield_reason"] for _ in range(steps)}
    shield.down = False
    assert reasons <= {"unavailable" if down else "approved"}


def started(shield, labels=None):
    env = ShieldWrapper(Clock(labels=labels), shield, fallback=wobble)
    env.reset(seed=0)
    return env


def alarm_at(moment):
    return lambda t: {"alarm"} if t == moment else set()


def true_state(shield, labels, steps):
    state = shield.rules.start
    for t in range(steps):
        state = shield.advance(state, labels(t))
    return state


@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize("missed", [1, 2, MAX_STRIDE, MAX_STRIDE + 1, MEMORY_STEPS])
def test_missed_steps_are_absorbed_exactly(before, missed):
    shield = Ledger()
    env = started(shield)
    run(env, shield, before)
    run(env, shield, missed, down=True)
    run(env, shield, 2)
    assert shield.beliefs[-1] == story(env.unwrapped.actions[:-1])
    assert shield.queries[-1].history is None


def test_long_outage_keeps_memory_flat_and_the_automaton_right():
    shield = Ledger(LATCH)
    env = started(shield, alarm_at(5))
    run(env, shield, 2)
    sizes = []
    for _ in range(2):
        run(env, shield, 10 * (MEMORY_STEPS + 1), down=True)
        sizes.append(len(pickle.dumps(env._guard._episodes)))
    assert sizes[1] < 1.1 * sizes[0]
    run(env, shield, 1)
    assert shield.states[-1] == true_state(shield, alarm_at(5), 6) != shield.rules.start
    assert shield.beliefs[-1][-2 * MEMORY_STEPS :] == story(env.unwrapped.actions[:-1])[-2 * MEMORY_STEPS :]
    assert (
        sum(not step.covered for query in shield.queries for step in query.history or ()) < 2 * MEMORY_STEPS
    )


@pytest.mark.parametrize("seed", range(4))
def test_automata_stay_right_through_random_outages_and_bundles(seed):
    rng = random.Random(seed)
    odds = {"alarm": 0.004, "open": 0.002, "low": 0.3, "up": 0.2}
    labels = [{atom for atom, p in odds.items() if rng.random() < p} for _ in range(9000)].__getitem__
    shield = Ledger(RULES)
    shield.shares_automata = seed > 0
    env = started(shield, labels)
    for turn in range(12):
        run(env, shield, rng.choice([0, 1, 20, 300, 600]), down=True)
        shield.model = rng.choice([shield.model, f"model {turn}"])
        run(env, shield, rng.choice([1, 30]))
        actions = env.unwrapped.actions
        assert tuple(shield.states[-1]) == true_state(shield, labels, len(actions))
        assert shield.beliefs[-1][-21:] == story(actions[:-1])[-21:]


def test_outage_from_before_construction():
    shield = Ledger(LATCH)
    shield.down = True
    env = started(shield, alarm_at(0))
    run(env, shield, 3 * MEMORY_STEPS, down=True)
    run(env, shield, 1)
    assert shield.states[-1] == true_state(shield, alarm_at(0), 1) != shield.rules.start


def test_lost_automaton_state_is_not_guessed(monkeypatch):
    monkeypatch.setattr(trail, "MAX_TRAIL", 10)
    shield = Ledger(LATCH)
    shield.down = True
    env = started(shield, alarm_at(20))
    run(env, shield, 2 * MEMORY_STEPS, down=True)
    assert env.step(FINE)[4]["shield_reason"] == "unavailable"
    env.reset()
    run(env, shield, 1)


def test_catching_up_succeeds_when_the_deadline_allows_one_small_request_a_step(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(deadline, "time", clock)

    class Slow(Ledger, TimedShield):
        """Takes 100 s for each step that it absorbs."""

        def describe(self, deadline=None):
            return super().describe()

        def check_batch(self, queries, deadline):
            clock.now += 100 * (1 + sum(not step.covered for step in queries[0].history or ()))
            return (
                [ShieldUnavailable("late")] if self.down or deadline.passed else super().check_batch(queries)
            )

    shield = Slow()
    env = ShieldWrapper(Clock(), shield, timeout=250, fallback=wobble)
    env.reset()
    run(env, shield, 60, down=True)
    assert [env.step(FINE)[4]["shield_reason"] for _ in range(200)][-1] == "approved"
    assert shield.beliefs[-1] == story(env.unwrapped.actions[:-1])


@pytest.mark.parametrize("side", [300, 1000])
def test_large_observations_stay_within_the_request_limit(side):
    space = Box(0, 255, (side, side, 3), np.uint8)
    shield = Replacer(space)
    env = ShieldWrapper(Sampler(space), shield, fallback=lambda obs: SAFE)
    env.reset(seed=0)
    run(env, shield, 8)
    run(env, shield, 12, down=True)
    run(env, shield, 1)
    assert max(len(wire.MSGPACK.dumps(wire.query_to_wire(q))) for q in shield.queries) <= wire.MAX_BODY_BYTES


@pytest.mark.parametrize("missed", [0, 1])
def test_new_bundle_rebuilds_the_belief_and_keeps_the_automaton(missed):
    shield = Ledger(LATCH)
    env = started(shield, alarm_at(1))
    run(env, shield, 40)
    run(env, shield, missed, down=True)
    shield.model = "second"
    assert env.step(BAD)[4]["shield_reason"] == "unsafe"
    assert shield.beliefs[-1] == story(env.unwrapped.actions[:-1])[-2 * (MAX_STRIDE + missed) - 1 :]
    assert shield.states[-1] != shield.rules.start


@pytest.mark.parametrize("before", [0, 3])
def test_new_bundle_may_begin_to_need_labels(before):
    shield = Ledger()
    env = started(shield, alarm_at(before))
    run(env, shield, before)
    shield.model, shield.rules = "second", Ledger(LATCH).rules
    run(env, shield, 1)
    assert shield.states[-1] != shield.rules.start


@pytest.mark.parametrize("before", [0, 3])
def test_new_bundle_for_other_spaces_is_not_obeyed(before, caplog):
    shield = Ledger()
    env = started(shield)
    run(env, shield, before)
    right = shield.model, shield.spaces
    shield.model, shield.spaces = "second", (shield.spaces[0], Discrete(2))
    assert [env.step(FINE)[4]["shield_reason"] for _ in range(2)] == ["unavailable"] * 2
    assert "Discrete(2)" in caplog.text
    shield.model, shield.spaces = right
    run(env, shield, 1)
    assert shield.beliefs[-1] == story(env.unwrapped.actions[:-1])


def test_unreadable_latent_is_made_anew():
    shield = Ledger(LATCH)
    env = started(shield, alarm_at(1))
    run(env, shield, 5)
    env._guard._episodes[0]._latent = b"damaged"
    run(env, shield, 1)
    assert shield.beliefs[-1] == story([FINE] * 5)
    assert shield.states[-1] != shield.rules.start
