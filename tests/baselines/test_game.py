import copy
import pickle

import gymnasium as gym
import pytest

from shield_client import InvalidRequest, LabelWrapper, Query, ShieldWrapper, Step, UsageError
from shield_client.baselines import SafetyGameShield
from tests.baselines.helpers import DOWN, LEFT, MOUTH, RIGHT, UP, conveyor, count, play, random_play


def game(rule="!acid", belt_length=25):
    env = conveyor(belt_length)
    return SafetyGameShield(env, rule, env.unwrapped.labels)


def hole(obs, reward, terminated, info):
    return {"hole"} if terminated and obs != 15 else set()


@pytest.mark.parametrize("belt_length", [1, 25, 90])
def test_only_the_step_onto_the_belt_is_refused(belt_length):
    shield = game(belt_length=belt_length)
    refused = [(s, a) for s in range(15) for a in range(4) if shield.check(None, s, a).overridden]
    assert refused == [(MOUTH, DOWN)]
    infos = random_play(ShieldWrapper(conveyor(belt_length), shield), episodes=20)
    assert count(infos, "belt") == 0 < count(infos, "goal")


def test_on_the_belt_nothing_is_safe():
    decision = game().check(None, 20, UP)
    assert (decision.action, decision.overridden, decision.reason, decision.risk) == (
        UP,
        False,
        "no_safe_action",
        1,
    )


def test_chance_is_an_adversary():
    """On slippery ice only pushing against the top wall is certain, and in the corner only that."""
    env = LabelWrapper(gym.make("FrozenLake-v1"), hole)
    shield = SafetyGameShield(env, "!hole", hole)
    approved = [(s, a) for s in range(5) for a in range(4) if shield.check(None, s, a).reason == "approved"]
    assert approved == [(0, UP), (1, UP), (2, UP), (3, UP)]
    assert count(random_play(ShieldWrapper(env, shield), episodes=5), "hole") == 0
    last_resort = shield.check(None, 4, RIGHT)  # only LEFT cannot slide into the hole at once
    assert (last_resort.action, last_resort.reason) == (LEFT, "no_safe_action")


def test_a_violation_that_shows_only_in_the_reward():
    def fall(obs, reward, terminated, info):
        return {"fall"} if reward == -100 else set()

    env = LabelWrapper(gym.make("CliffWalking-v1"), fall)
    assert count(random_play(env, episodes=2), "fall") > 0
    assert (
        count(random_play(ShieldWrapper(env, SafetyGameShield(env, "!fall", fall)), episodes=2), "fall") == 0
    )


def test_a_deadline_is_enforced_at_the_last_moment():
    env = ShieldWrapper(conveyor(5), game({"dry": "!acid", "prompt": "F[0:10] goal"}, 5))
    infos = play(env, [LEFT] * 100)
    assert [info["shield_intervened"] for info in infos] == [False] * 6 + [True] * 4
    assert infos[-1]["labels"] == {"goal"}


def test_the_decision_names_the_rule_and_history_advances_it():
    shield, none = game({"dry": "!acid", "prompt": "F[0:50] goal"}, 5), frozenset()
    assert shield.check(None, MOUTH, DOWN, labels=none).rule == "dry"
    assert shield.check(None, 10, LEFT, labels=none, history=[Step(10, LEFT, none)] * 45).rule is None
    assert shield.check(None, 10, LEFT, labels=none, history=[Step(10, LEFT, none)] * 46).rule == "prompt"


def test_bad_queries_fail_alone():
    shield, none = game("F[0:50] goal"), frozenset()
    latent = shield.check(None, 10, UP, labels=none).latent
    queries = {
        "action": Query(None, 10, 4, labels=none),
        "observation": Query(None, -1, UP, labels=none),
        "labels": Query(None, 10, UP),
        "latent": Query(latent[:-1], 10, UP, labels=none),
        "force_backup": Query(None, 10, UP, labels=none, force_backup=True),
    }
    *errors, good = shield.check_batch([*queries.values(), Query(latent, 5, UP, labels=none)])
    assert all(isinstance(error, InvalidRequest) for error in errors)
    assert [str(error).split(":")[0] for error in errors] == list(queries)
    assert good.reason == "approved"


def test_it_survives_copying():
    for shield in (copy.deepcopy(game()), pickle.loads(pickle.dumps(game()))):
        assert shield.check(None, MOUTH, DOWN).reason == "unsafe"


def test_what_cannot_be_solved_is_refused():
    with pytest.raises(UsageError, match="the atom 'acdi' holds after no transition"):
        game("!acdi")
    with pytest.raises(UsageError, match="needs Discrete spaces"):
        SafetyGameShield(gym.make("CartPole-v1"), "!hole", hole)
    env = gym.make("FrozenLake-v1")
    env.unwrapped.P[3][1] = [(1.0, 99, 0, False)]
    with pytest.raises(UsageError, match=r"P\[3\]\[1\] must list"):
        SafetyGameShield(env, "!hole", hole)
    del env.unwrapped.P
    with pytest.raises(UsageError, match="needs the known dynamics"):
        SafetyGameShield(env, "!hole", hole)
