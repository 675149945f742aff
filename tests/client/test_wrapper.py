import logging
import math
import random
import threading
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from shield_client import InvalidRequest, ShieldUnavailable, ShieldWrapper, UsageError, connect
from tests.client.helpers import (
    BAD,
    FINE,
    PATIENCE,
    SAFE,
    Clock,
    Ledger,
    Replacer,
    Sampler,
    brake,
    story,
)

UNEVEN = Box(np.float32([-1, 2]), np.float32([0.1, 7]))


def started(env, shield, **options):
    wrapper = ShieldWrapper(env, shield, **options)
    wrapper.reset(seed=0)
    return wrapper


def test_info_tells_what_happened():
    env = started(Clock(labels=lambda t: {"own"}), Ledger())
    assert env.step(FINE)[4] == {
        "labels": {"own"},
        "shield_intervened": False,
        "shield_proposed_action": FINE,
        "shield_executed_action": FINE,
        "shield_risk": 0.0,
        "shield_reason": "approved",
    }
    assert env.step(BAD)[4] == {
        "labels": {"own"},
        "shield_intervened": True,
        "shield_proposed_action": BAD,
        "shield_executed_action": SAFE,
        "shield_risk": 0.75,
        "shield_reason": "unsafe",
        "shield_rule": "cliff",
    }
    assert env.unwrapped.actions == [FINE, SAFE]


def test_spaces_observation_reward_and_endings_are_untouched():
    clock = Clock(length=2)
    env = started(clock, Ledger())
    assert env.observation_space is clock.observation_space
    assert env.action_space is clock.action_space
    first, second = env.step(BAD), env.step(BAD)
    assert first[0] is clock.obs
    assert (first[1:4], second[1:4]) == ((0.5, False, False), (0.5, True, False))


def test_shield_follows_the_episode_although_the_array_is_reused():
    shield = Ledger()
    env = started(Clock(), shield)
    for action in FINE, BAD, FINE:
        env.step(action)
    assert shield.beliefs[-1] == story([FINE, SAFE])
    assert [query.observation[1] for query in shield.queries] == [0, 1, 2]
    env.reset()
    env.step(FINE)
    assert shield.beliefs[-1] == story([], episode=2)


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (Discrete(3, start=-1), np.int64(-1)),
        (Discrete(3), np.array(1)),
        (UNEVEN, np.array([0.05, 1 / 0.3])),
        (UNEVEN, [0.1000001, 2]),
        (MultiDiscrete([2, 3]), (1, 2)),
        (MultiBinary(2), np.array([True, False])),
    ],
)
def test_approved_action_is_the_very_object(space, action):
    env = started(Sampler(action_space=space), Replacer(action_space=space))
    assert env.step(action)[4]["shield_reason"] == "approved"
    assert env.unwrapped.actions[0] is action


@pytest.mark.parametrize(
    ("space", "proposal", "override"),
    [
        (Discrete(3, start=-1), 1, -1),
        (UNEVEN, [0, 2], [0.1, 7]),
        (Box(0, 0.1, (1,), np.float64), [0], np.float32([0.1])),
        (Box(0, 1, ()), 0, 0.5),
        (Box(1, 9, (1,), np.uint8), [1], [9]),
        (MultiDiscrete([2, 3]), [0, 0], [1, 2]),
        (MultiBinary(2), [0, 0], [1, 0]),
    ],
)
def test_override_arrives_inside_the_space(space, proposal, override):
    env = started(Sampler(action_space=space), Replacer(action_space=space, override=override))
    env.step(proposal)
    assert space.contains(env.unwrapped.actions[0])
    np.testing.assert_allclose(env.unwrapped.actions[0], override, rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"action": [0.2, 7]},
        {"action": [np.nan, 7]},
        {"action": [0]},
        {"overridden": False},
        {"reason": "approved"},
        {"reason": "fine"},
        {"risk": np.nan},
        {"risk_bound": 1.5},
    ],
)
def test_unsound_decision_is_never_executed(change):
    class Unsound(Replacer):
        def decide(self, query):
            return replace(super().decide(query), **change)

    env = started(Sampler(action_space=UNEVEN), Unsound(action_space=UNEVEN, override=[0, 7]))
    with pytest.raises(ShieldUnavailable, match="not valid"):
        env.step([0, 2])
    assert env.unwrapped.actions == []


@pytest.mark.parametrize("action", [2, 0.5, np.nan, None, [0]])
def test_bad_proposal_is_an_error_even_with_a_fallback(action):
    space = Discrete(3, start=-1)
    env = started(Sampler(action_space=space), Replacer(action_space=space), fallback=brake)
    with pytest.raises(InvalidRequest, match=r"^action: "):
        env.step(action)
    assert env.unwrapped.actions == []


def test_without_a_fallback_the_environment_waits_and_step_can_be_retried():
    shield = Ledger()
    env = started(Clock(), shield)
    env.step(FINE)
    shield.down = True
    with pytest.raises(ShieldUnavailable):
        env.step(FINE)
    assert env.unwrapped.actions == [FINE]
    shield.down = False
    env.step(BAD)
    env.step(FINE)
    assert shield.beliefs[-1] == story([FINE, SAFE])


def test_fallback_acts_on_the_observation_and_an_outage_is_logged_once(caplog):
    shield, seen = Ledger(), []
    env = started(Clock(), shield, fallback=lambda obs: seen.append(obs) or SAFE)
    shield.down = True
    with caplog.at_level(logging.INFO, "dreamshield"):
        info = [env.step(FINE)[4] for _ in range(2)][-1]
        shield.down = False
        env.step(FINE)
    assert (info["shield_reason"], info["shield_intervened"]) == ("unavailable", True)
    assert (info["shield_proposed_action"], info["shield_executed_action"]) == (FINE, SAFE)
    assert math.isnan(info["shield_risk"])
    assert np.array_equal(seen, [[1, 0], [1, 1]])
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_fallback_outside_the_space_is_refused():
    shield = Ledger()
    env = started(Clock(), shield, fallback=lambda obs: 7)
    shield.down = True
    with pytest.raises(InvalidRequest, match="fallback"):
        env.step(FINE)
    assert env.unwrapped.actions == []


def test_crash_in_the_shield_fails_closed_with_its_cause():
    class Crashing(Ledger):
        def decide(self, query):
            raise MemoryError

    assert started(Clock(), Crashing(), fallback=brake).step(FINE)[4]["shield_reason"] == "unavailable"
    with pytest.raises(ShieldUnavailable) as caught:
        started(Clock(), Crashing()).step(FINE)
    assert isinstance(caught.value.__cause__, MemoryError)


def test_deadline_holds_for_a_hung_shield_in_this_process():
    release = threading.Event()

    class Hanging(Ledger):
        def decide(self, query):
            release.wait(PATIENCE)
            return super().decide(query)

    shield = Hanging()
    env = started(Clock(), shield, timeout=0.3, fallback=brake)
    assert [env.step(FINE)[4]["shield_reason"] for _ in range(3)] == ["unavailable"] * 3
    assert len(shield.batches) == 1
    release.set()
    assert any(env.step(FINE)[4]["shield_reason"] == "approved" for _ in range(50))
    assert shield.beliefs[-1] == story(env.unwrapped.actions[:-1])


class Glitching(Clock):
    def step(self, action):
        obs, *rest = super().step(action)
        return obs * np.nan if obs[1] == 1 else obs, *rest


def test_unusable_observation_goes_to_the_fallback_and_its_labels_still_count():
    shield = Ledger("G(hot -> X X cool)")
    env = started(Glitching(labels=lambda t: {"hot"} if t == 1 else set()), shield, fallback=brake)
    assert [env.step(FINE)[4]["shield_reason"] for _ in range(3)] == ["approved", "unavailable", "approved"]
    assert shield.queries[-1].history[-1].labels == {"hot"}


def test_unusable_observation_without_a_fallback_is_named():
    env = started(Glitching(), Ledger())
    env.step(FINE)
    with pytest.raises(InvalidRequest, match=r"^observation: .*nan"):
        env.step(FINE)


def test_labels_are_sent_only_when_needed():
    for rule, expected in ("!hot", None), ("G(hot -> X !hot)", {"hot"}):
        shield = Ledger(rule)
        started(Clock(labels=lambda t: {"hot"}), shield).step(FINE)
        assert shield.queries[0].labels == expected
    assert started(Clock(labels=lambda t: {"x": 3}), Ledger()).step(FINE)[4]["shield_reason"] == "approved"


@pytest.mark.parametrize("labels", [None, lambda t: "hot"])
def test_missing_labels_are_an_error_even_with_a_fallback(labels):
    env = started(Clock(labels=labels), Ledger("G(hot -> X !hot)"), fallback=brake)
    with pytest.raises(UsageError, match="needs labels"):
        env.step(FINE)
    assert env.unwrapped.actions == []


def test_rule_about_cost_needs_a_cost_from_the_first_step_on():
    env = started(Clock(), Ledger("G(cost -> X !cost)"))
    env.step(FINE)
    with pytest.raises(UsageError, match="a step reported none"):
        env.step(FINE)


def seeds_after(*reset_seeds):
    shield = Ledger()
    env = ShieldWrapper(Clock(), shield)
    for seed in reset_seeds:
        env.reset(seed=seed)
        env.step(FINE)
    return [query.seed for query in shield.queries]


def test_episode_seeds_follow_reset():
    seeds = seeds_after(1, None, 2, 1, None)
    assert seeds[:2] == seeds[3:] == seeds_after(1, None)
    assert len(set(seeds)) == 3
    assert seeds_after(None, None) != seeds_after(None, None)


def test_no_generator_of_the_user_is_touched():
    def draws(wrap):
        random.seed(0)
        np.random.seed(0)
        env = Sampler(Box(0, 1, (2,)), Discrete(3))
        env.observation_space.seed(0)
        env.action_space.seed(0)
        env = ShieldWrapper(env, Replacer(Box(0, 1, (2,)), override=0)) if wrap else env
        before = env.observation_space.sample().tolist()
        env.reset(seed=0)
        env.step(1)
        actions = [env.action_space.sample() for _ in range(20)]
        return before, actions, random.random(), np.random.random(), env.np_random.random()

    assert draws(wrap=True) == draws(wrap=False)


def test_other_spaces_are_refused_at_construction_showing_both():
    with pytest.raises(UsageError, match=r"Discrete\(5\).*Discrete\(3\)"):
        ShieldWrapper(Clock(), Ledger(action_space=Discrete(5)), fallback=brake)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *[({"timeout": bad}, "timeout") for bad in (0, -1, np.nan, np.inf, "1", True)],
        ({"fallback": 0}, "fallback"),
        ({"shield": None}, "shield must be"),
        ({"shield": "no-such.shield"}, "no bundle at .*no-such.shield"),
        ({"env": Sampler(action_space=Box(-np.inf, 1, (1,)))}, "infinite bounds"),
    ],
)
def test_bad_argument_is_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        ShieldWrapper(**{"env": Clock(), "shield": Ledger()} | options)


def test_step_before_reset():
    with pytest.raises(gym.error.ResetNeeded):
        ShieldWrapper(Clock(), Ledger()).step(FINE)


def test_shield_object_stays_its_owners():
    class Closing(Ledger):
        def close(self):
            self.down = True

    shield = Closing()
    assert connect(shield) is shield
    started(Clock(), shield, timeout=PATIENCE).close()
    assert not shield.down
