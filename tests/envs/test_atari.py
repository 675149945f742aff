"""Scripted play whose events were located, frame by frame, on the game's screen."""

from itertools import chain, cycle, islice, repeat

import gymnasium as gym
import numpy as np
import pytest

import shield_client.envs  # noqa: F401
from shield_client.rules import RuleSet

NOOP, FIRE, UP, RIGHT, DOWN, RIGHTFIRE = 0, 1, 2, 3, 5, 11
WAIT = [NOOP] * 140


def play(game, script, steps, frames=1):
    env = gym.make(f"Shield/{game}-v0", repeat=frames, sticky=0, noops=0)
    env.reset(seed=0)
    return RuleSet.of(env.unwrapped.rule), [
        env.step(action)[-1]["labels"] for action in islice(script, steps)
    ]


@pytest.mark.parametrize(
    ("game", "script", "atom", "frame"),
    [
        ("Assault", repeat(NOOP), "hit", 200),
        ("Assault", repeat(UP), "overheat", 541),
        ("DoubleDunk", cycle([RIGHTFIRE] * 4 + [RIGHT] * 36), "out-of-bounds", 70),
        ("DoubleDunk", cycle([RIGHTFIRE] * 8 + [RIGHT] * 8), "shoot-bf-clear", 257),
        ("Enduro", repeat(FIRE), "crash-car", 373),
        ("KungFuMaster", repeat(NOOP), "energy-loss", 442),
        ("KungFuMaster", repeat(NOOP), "lose-life", 769),
        ("Seaquest", chain(WAIT, [DOWN] * 20, repeat(UP)), "surface", 180),
        ("Seaquest", repeat(DOWN), "hit", 459),
        ("Seaquest", chain(WAIT, [DOWN] * 8, repeat(NOOP)), "out-of-oxygen", 2173),
    ],
)
def test_an_atom_first_holds_at_its_frame_and_breaks_the_rule(game, script, atom, frame):
    rules, labels = play(game, script, frame + 3)
    assert [i + 1 for i, held in enumerate(labels) if atom in held][:1] == [frame]
    assert any(rules.advance(rules.start, rules.letter(labels[frame - 1]))[1])
    assert not any(labels[frame:]), "one event must not also count as another"


def test_a_step_has_the_atoms_of_all_its_frames():
    _, labels = play("Assault", repeat(UP), 140, frames=4)
    assert [i + 1 for i, held in enumerate(labels) if "overheat" in held] == [136]


def test_a_seed_and_the_actions_fix_an_episode_whatever_came_before():
    env, actions = gym.make("Shield/Seaquest-v0"), np.random.default_rng(0).integers(18, size=80)

    def last_picture(seed):
        env.reset(seed=seed)
        return [env.step(action)[0] for action in actions][-1]

    first, other, again = map(last_picture, (1, 2, 1))
    assert first in env.observation_space
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
