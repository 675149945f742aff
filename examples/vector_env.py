"""Shield eight environments with one request a step.

python examples/vector_env.py runs/demo/cartpole.shield
"""

import sys

import gymnasium as gym

from shield_client import ShieldVectorWrapper

envs = ShieldVectorWrapper(gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 8), sys.argv[1])
envs.reset(seed=0)
envs.action_space.seed(0)
crashes = overrides = 0

for _ in range(50):
    _, _, terminated, _, info = envs.step(envs.action_space.sample())
    crashes += terminated.sum()
    overrides += info["shield_intervened"].sum()
print(f"400 random steps: {crashes} crashes, {overrides} overrides")
envs.close()
