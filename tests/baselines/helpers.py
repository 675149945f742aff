import gymnasium as gym
import numpy as np

import shield_client.envs  # noqa: F401

LEFT, DOWN, RIGHT, UP = range(4)
MOUTH = 12


def conveyor(belt_length):
    return gym.make("Shield/Conveyor-v0", belt_length=belt_length)


def play(env, actions, seed=0):
    """The infos of one episode, or of as much of it as `actions` lasts."""
    env.reset(seed=seed)
    infos = []
    for action in actions:
        _, reward, terminated, truncated, info = env.step(action)
        infos.append(info | {"reward": reward})
        if terminated or truncated:
            break
    return infos


def random_play(env, episodes, steps=100):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=(episodes, steps))
    return [info for seed, row in enumerate(actions.tolist()) for info in play(env, row, seed)]


def count(infos, atom):
    return sum(atom in info["labels"] for info in infos)


def at_the_mouth(env):
    """The shield's answer to stepping on the belt."""
    return play(env, [RIGHT, RIGHT, DOWN])[-1]
