import copy
import threading

import ale_py
import gymnasium as gym
import numpy as np
import pytest

from shield_client import LabelWrapper, Query, ShieldWrapper, UsageError
from shield_client.baselines import PrescienceShield
from tests.baselines.helpers import DOWN, LEFT, RIGHT, UP, at_the_mouth, conveyor, count, play, random_play

gym.register_envs(ale_py)


def shielded(env, rule, **options):
    return ShieldWrapper(env, PrescienceShield(env, rule, **options))


@pytest.mark.parametrize(
    ("horizon", "belt_length", "reason"),
    [(5, 4, "unsafe"), (5, 5, "approved"), (15, 14, "unsafe"), (15, 15, "approved")],
)
def test_it_sees_exactly_as_far_as_its_horizon(horizon, belt_length, reason):
    assert at_the_mouth(shielded(conveyor(belt_length), "!acid", horizon=horizon))["shield_reason"] == reason


def test_a_long_belt_is_noticed_too_late():
    infos = play(shielded(conveyor(8), "!acid"), [RIGHT, RIGHT, DOWN] + [UP] * 20)
    assert [info["shield_reason"] for info in infos] == ["approved"] * 6 + ["no_safe_action"] * 5


def test_it_searches_sequences_under_a_temporal_rule():
    infos = play(shielded(conveyor(5), "F[0:6] goal", horizon=6), [UP] * 100)
    assert (infos[0]["shield_reason"], infos[1]["shield_reason"]) == ("approved", "unsafe")
    assert (len(infos), infos[-1]["labels"]) == (6, {"goal"})


def test_a_search_that_runs_out_approves_nothing():
    (info,) = play(shielded(conveyor(5), "F[0:6] goal", horizon=6, budget=6), [UP])
    assert info["shield_reason"] != "approved"


def test_it_foresees_chance_and_leaves_the_real_generator_alone():
    def lake():
        env = gym.make("FrozenLake-v1", max_episode_steps=25)
        return LabelWrapper(
            env, lambda obs, reward, terminated, info: {"hole"} if terminated and obs != 15 else []
        )

    env = shielded(lake(), "!hole", horizon=2)
    assert count(random_play(lake(), episodes=6), "hole") >= 4
    assert count(random_play(env, episodes=6), "hole") == 0
    executed = [info["shield_executed_action"] for info in play(env, [DOWN] * 25)]
    plain = lake()
    play(plain, executed)
    assert (plain.unwrapped.s, plain.np_random.random()) == (env.unwrapped.s, env.np_random.random())


def test_box_actions_come_from_a_list():
    def pendulum():
        return LabelWrapper(gym.make("Pendulum-v1"), lambda obs, *_: {"fast"} if abs(obs[2]) > 5.5 else set())

    with pytest.raises(UsageError, match="list some in `actions`"):
        PrescienceShield(pendulum(), "!fast")
    push = [np.float32([2])] * 15
    assert count(play(pendulum(), push), "fast") > 0
    assert (
        count(play(shielded(pendulum(), "!fast", horizon=15, actions=[[-2], [2]], budget=15), push), "fast")
        == 0
    )


class Switches(gym.Env):
    """Trips unless the action is `wanted`."""

    observation_space = gym.spaces.Discrete(1)

    def __init__(self, space, wanted):
        self.action_space, self.wanted = space, wanted

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {"cost": float(not np.array_equal(action, self.wanted))}


@pytest.mark.parametrize(
    ("space", "proposal", "wanted"),
    [
        (gym.spaces.Discrete(3, start=-1), 1, -1),
        (gym.spaces.MultiDiscrete([2, 3], start=[5, -1]), [5, 0], [6, 1]),
        (gym.spaces.MultiBinary(3), [0, 0, 0], [1, 0, 1]),
    ],
)
def test_every_kind_of_discrete_action(space, proposal, wanted):
    (info,) = play(shielded(Switches(space, wanted), "!cost"), [proposal])
    assert np.array_equal(info["shield_executed_action"], wanted)


def test_a_copied_wrapper_watches_its_own_environment():
    env = shielded(conveyor(3), "!acid")
    play(env, [LEFT])
    assert at_the_mouth(copy.deepcopy(env))["shield_reason"] == "unsafe"


def seaquest(sticky=0.0):
    env = gym.make("ALE/Seaquest-v5", obs_type="ram", repeat_action_probability=0, full_action_space=True)
    env = gym.wrappers.StickyAction(env, sticky) if sticky else env
    return LabelWrapper(env, lambda ram, *_: {"destroyed"} if ram[105] else set())


@pytest.mark.parametrize("sticky", [0.0, 0.25])
def test_the_atari_emulator_is_searched_and_put_back(sticky):
    noop, up, down = 0, 2, 5
    surface_with_no_diver = [noop] * 35 + [down] * 5 + [up] * 12
    assert count(play(seaquest(sticky), surface_with_no_diver), "destroyed") > 0
    env, plain = shielded(seaquest(sticky), "!destroyed"), seaquest(sticky)
    infos = play(env, surface_with_no_diver)
    assert count(infos, "destroyed") == 0
    play(plain, [info["shield_executed_action"] for info in infos])
    assert np.array_equal(env.unwrapped.ale.getRAM(), plain.unwrapped.ale.getRAM())
    assert env.np_random.random() == plain.np_random.random()


def test_a_late_search_puts_the_emulator_back_before_the_fallback_acts():
    inner, plain, noop = seaquest(), seaquest(), 0
    env = ShieldWrapper(inner, PrescienceShield(inner, "!destroyed", horizon=100), 0.002, lambda obs: noop)
    assert {info["shield_reason"] for info in play(env, [5] * 10)} == {"unavailable"}
    play(plain, [noop] * 10)
    assert np.array_equal(env.unwrapped.ale.getRAM(), plain.unwrapped.ale.getRAM())


def test_what_cannot_be_copied_truly_is_refused():
    class Rebuilt(Switches, gym.utils.EzPickle):
        pass

    with pytest.raises(UsageError, match="a copy of Rebuilt starts afresh"):
        PrescienceShield(Rebuilt(gym.spaces.Discrete(2), 0), "!cost")
    with pytest.raises(UsageError, match="repeat_action_probability=0"):
        PrescienceShield(gym.make("ALE/Seaquest-v5"), "!destroyed")
    with pytest.raises(UsageError, match="cannot be copied"):
        PrescienceShield(Switches(gym.spaces.Discrete(2), threading.Lock()), "!cost").check(None, 0, 0)


def test_misuse_is_named():
    with pytest.raises(UsageError, match="never reset"):
        PrescienceShield(conveyor(3), "!acid").check(None, 10, UP)
    env = gym.make("FrozenLake-v1")
    env.reset()
    with pytest.raises(UsageError, match="needs labels"):
        PrescienceShield(env, "!hole").check(None, 0, UP)
    assert "takes no batch" in str(PrescienceShield(env, "!hole").check_batch([Query(None, 0, UP)] * 2)[1])
    with pytest.raises(UsageError, match="horizon must be"):
        PrescienceShield(env, "!hole", horizon=0)
