"""Run a saved Stable-Baselines3 agent, unchanged, behind a shield.

python examples/stable_baselines.py runs/demo/agent.zip runs/demo/cartpole.shield
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from shield_client import ShieldWrapper

saved_agent, shield = sys.argv[1:]  # The shield is a bundle's path or a server's URL.
agent = PPO.load(saved_agent, device="cpu")

for name, env in [
    ("alone", gym.make("CartPole-v1")),
    ("shielded", ShieldWrapper(gym.make("CartPole-v1"), shield)),
]:
    mean, spread = evaluate_policy(agent, Monitor(env), n_eval_episodes=2, deterministic=False)
    print(f"{name}: return {mean:.0f} ± {spread:.0f}")
