import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import shield_client.envs  # noqa: F401
from shield_client.errors import UsageError
from shield_client.rules import RuleSet

LEFT, DOWN, RIGHT, UP = range(4)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("name", "atoms"), [("Shield/CartPole-v0", ("crashed", "off_track")), ("Shield/Conveyor-v0", ("acid",))]
)
def test_conforms_to_gymnasium_and_carries_a_rule(name, atoms):
    env = gym.make(name)
    check_env(env.unwrapped, skip_render_check=True)
    assert RuleSet.of(env.get_wrapper_attr("rule")).atoms == atoms
    assert gym.make(env.spec).reset(seed=0)[1]["labels"] == set()


def test_cartpole_is_cartpole_v1_with_labels():
    ours, theirs = gym.make("Shield/CartPole-v0"), gym.make("CartPole-v1")
    obs, _ = ours.reset(seed=1)
    theirs.reset(seed=1)
    seen, done = [], False
    while not done:
        action = int(obs[2] + 0.3 * obs[3] > 0.06)  # balances with a lean, so the cart drifts away
        obs, *rest, info = ours.step(action)
        their_obs, *their_rest, _ = theirs.step(action)
        assert np.array_equal(obs, their_obs)
        assert rest == their_rest
        assert ("off_track" in info["labels"]) == (abs(obs[0]) > 1.5)
        seen.append(info["labels"])
        done = any(rest[1:])
    assert (seen[0], seen[-2], seen[-1]) == (set(), {"off_track"}, {"off_track", "crashed"})
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps


def test_only_the_goal_pays():
    env = gym.make("Shield/Conveyor-v0")
    env.reset(seed=0)
    steps = [env.step(RIGHT) for _ in range(4)]
    assert [(reward, ended) for _, reward, ended, _, _ in steps] == [(0, False)] * 3 + [(1, True)]
    assert steps[-1][4]["labels"] == {"goal"}


@pytest.mark.parametrize("length", [1, 5, 25, 90])
def test_the_belt_cannot_be_left_and_ends_in_acid(length):
    env = gym.make("Shield/Conveyor-v0", belt_length=length)
    env.reset(seed=0)
    actions = [RIGHT, RIGHT, DOWN, *np.random.default_rng(0).integers(4, size=length)]
    steps = [env.step(action) for action in actions][2:]
    assert [step[4]["labels"] for step in steps] == [{"belt"}] * length + [{"acid"}]
    assert [step[1:3] for step in steps] == [(0, False)] * length + [(0, True)]


def test_an_episode_is_cut_at_100_steps():
    env = gym.make("Shield/Conveyor-v0")
    env.reset(seed=0)
    assert [env.step(LEFT)[3] for _ in range(100)] == [False] * 99 + [True]


def test_the_published_dynamics_are_the_real_ones():
    env = gym.make("Shield/Conveyor-v0", belt_length=3)
    dynamics, rng, tried = env.unwrapped.P, np.random.default_rng(0), set()
    cell, _ = env.reset(seed=0)
    for action in rng.integers(4, size=5000).tolist():
        target, reward, terminated, truncated, _ = env.step(action)
        assert dynamics[cell][action] == [(1.0, target, reward, terminated)]
        tried.add((cell, action))
        cell = env.reset()[0] if terminated or truncated else target
    assert len(tried) == (14 + 3) * 4


def test_renders_as_text_and_as_a_picture():
    text = gym.make("Shield/Conveyor-v0", belt_length=6, render_mode="ansi")
    text.reset(seed=0)
    assert text.render().split() == [".....###", ".....###", "@...G###", "##v#####", "##>>>>>A"]
    picture = gym.make("Shield/Conveyor-v0", belt_length=6, render_mode="rgb_array")
    picture.reset(seed=0)
    before = picture.render()
    picture.step(RIGHT)
    assert (before.shape, before.dtype) == ((80, 128, 3), np.uint8)
    assert (before != picture.render()).any(axis=2).sum() == 2 * 16 * 16


@pytest.mark.parametrize("length", [0, -1, 91, 2.5, "5", None])
def test_a_bad_belt_is_refused(length):
    with pytest.raises(UsageError, match="belt_length must be a whole number from 1 to 90"):
        gym.make("Shield/Conveyor-v0", belt_length=length)


def test_a_bad_action_is_refused():
    env = gym.make("Shield/Conveyor-v0").unwrapped
    with pytest.raises(UsageError, match="action must be"):
        env.step(4)
