"""Explicit models for the tests."""

import numpy as np

from shield_server.exact.mdp import MDP


def from_dense(transitions, policy, labels, terminal=()):
    rows = [(*index, chance) for index, chance in np.ndenumerate(transitions) if chance]
    return MDP.given(*transitions.shape[:2], rows, policy, labels, terminal)


def hazard(chance):
    """State 0 falls into the unsafe state 1 with this chance at every step."""
    return MDP.given(2, 1, [(0, 0, 0, 1 - chance), (0, 0, 1, chance)], [[1], [1]], {"unsafe": [1]}, [1])


def from_toy_text(env, policy, labels, terminal):
    dynamics = env.unwrapped.P
    rows = [(s, a, o[1], o[0]) for s in dynamics for a in dynamics[s] for o in dynamics[s][a]]
    return MDP.given(len(dynamics), len(dynamics[0]), rows, policy, labels, terminal)


def conveyor_mdp(env, policy=(0.1, 0.1, 0.7, 0.1)):
    acid = env.observation_space.n - 1
    return from_toy_text(env, [policy] * (acid + 1), {"acid": [acid], "goal": [14]}, [14, acid])
