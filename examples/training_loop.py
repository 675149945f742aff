"""A hand-written learner behind a shield: hill climbing on a linear policy.

python examples/training_loop.py runs/demo/cartpole.shield
"""

import sys

import gymnasium as gym
import numpy as np

from shield_client import ShieldWrapper

env = ShieldWrapper(gym.make("CartPole-v1", max_episode_steps=100), sys.argv[1])
rng, best, best_score = np.random.default_rng(0), np.zeros(4), -np.inf

for episode in range(8):
    weights, score, done = best + rng.normal(size=4), 0.0, False
    obs, _ = env.reset(seed=episode)
    while not done:
        obs, reward, terminated, truncated, info = env.step(int(weights @ obs > 0))
        # The reward is for the action that ran. Charging for overrides teaches the agent not to need them.
        score += float(reward) - info["shield_intervened"]
        done = terminated or truncated
    if score > best_score:
        best, best_score = weights, score
    print(f"episode {episode}: score {score:.0f}, crashed: {terminated}")
