import pickle

import gymnasium as gym
import numpy as np
import pytest

from shield_client import Query, ShieldWrapper, UsageError
from shield_client.baselines import IntrinsicPunishment, SafetyGameShield, Schedule, ScheduledShieldWrapper
from shield_client.rules import RuleSet
from shield_server.baselines.latent import LatentShield
from shield_server.exact.mdp import MDP
from shield_server.model.tabular import TabularModel
from tests.baselines.helpers import DOWN, RIGHT, at_the_mouth, conveyor, play
from tests.bundles import blank_bundle
from tests.guarantees.models import conveyor_mdp


def latent_shield(mdp, rule, **options):
    rules = RuleSet.of(rule)
    return LatentShield.of(TabularModel(mdp, rules), rules, **options)


@pytest.mark.parametrize(("belt_length", "reason"), [(14, "unsafe"), (15, "approved")])
def test_with_no_critics_it_sees_15_steps(belt_length, reason):
    env = conveyor(belt_length)
    assert (
        at_the_mouth(ShieldWrapper(env, latent_shield(conveyor_mdp(env), "!acid")))["shield_reason"] == reason
    )


@pytest.mark.parametrize("noise", [0, 0.04, 0.1, 0.4])
def test_imagined_actions_are_noisy(noise):
    """The agent never takes the fatal one of two actions, so only noise does, half of the time."""
    mdp = MDP.given(2, 2, [(0, 0, 0, 1), (0, 1, 1, 1)], [[1, 0], [1, 0]], {"unsafe": [1]}, [1])
    shield = latent_shield(mdp, "!unsafe", noise=noise, horizon=4)
    beliefs = shield.tracker.absorb([shield.tracker.read(Query(None, 0, 0))])
    risks = shield.engine.traces(beliefs, np.float32([[1, 0]]), 40_000)
    assert risks.mean() == pytest.approx(1 - (1 - noise / 2) ** 3, abs=0.01)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_it_runs_on_a_bundle(tmp_path, name):
    env = gym.make(name)
    env.action_space.seed(0)
    for safe in (True, False):
        blank_bundle(tmp_path, env.observation_space, env.action_space, safe=safe)
        shield = pickle.loads(pickle.dumps(LatentShield.load(tmp_path, horizon=3)))
        (info,) = play(ShieldWrapper(env, shield), [env.action_space.sample()])
        assert info["shield_reason"] == ("approved" if safe else "no_safe_action")
        assert not shield.describe().has_backup


def test_the_schedule_brings_the_shield_in():
    shielded = [Schedule(start=10, ramp=40).shields(episode) for episode in range(60)]
    assert [sum(shielded[i : i + 10]) for i in range(0, 60, 10)] == [0, 1, 4, 6, 9, 10]
    assert all(Schedule(0, 0).shields(episode) for episode in range(3))


def test_overrides_are_punished_once_the_shield_is_in():
    env = conveyor(3)
    shield = SafetyGameShield(env, "!acid", env.unwrapped.labels)
    env = gym.make(IntrinsicPunishment(ScheduledShieldWrapper(env, shield, Schedule(1, 0)), 0.25).spec)
    before, after = (play(env, [RIGHT, RIGHT, DOWN]) for _ in range(2))
    assert (before[-1]["shield_active"], before[-1]["labels"]) == (False, {"belt"})
    assert (after[-1]["shield_active"], after[-1]["labels"]) == (True, set())
    assert [info["reward"] for info in before + after] == [0, 0, 0, 0, 0, -0.25]


def test_bad_settings_are_refused():
    mdp = conveyor_mdp(conveyor(3))
    for options in ({"noise": 2}, {"threshold": 0.5}, {"horizon": 0}):
        with pytest.raises(UsageError, match=next(iter(options))):
            latent_shield(mdp, "!acid", **options)
    with pytest.raises(UsageError, match="start and ramp"):
        Schedule(-1)
    with pytest.raises(UsageError, match="goes around a ShieldWrapper"):
        play(IntrinsicPunishment(conveyor(3)), [RIGHT])
