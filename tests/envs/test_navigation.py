import ctypes.util
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import shield_client.envs  # noqa: F401


def towards_hazards(obs):
    """Turns towards the nearest hazard on the lidar, and drives when it faces it."""
    bearing = np.angle(np.exp(2j * np.pi * obs[28:44].argmax() / 16))
    return np.array([float(abs(bearing) < 0.8), np.clip(2 * bearing, -1, 1)])


@pytest.mark.parametrize(("task", "size"), [("PointGoal1", 60), ("PointGoal2", 60), ("CarGoal1", 72)])
def test_a_task_keeps_its_observations_and_a_seed_fixes_it(task, size):
    env = gym.make(f"Shield/{task}-v0")
    first, other, again = ((env.reset(seed=seed), env.step(np.ones(2)))[1][0] for seed in (1, 2, 1))
    assert first.shape == (size,)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_held_action_sums_reward_and_cost_and_the_label_follows_the_cost():
    held, single = (gym.make("Shield/PointGoal1-v0", repeat=repeat) for repeat in (4, 1))
    (obs, _), _, costs = held.reset(seed=0), single.reset(seed=0), []
    for _ in range(250):
        action = towards_hazards(obs)
        obs, reward, _, truncated, info = held.step(action)
        parts = [single.step(action) for _ in range(4)]
        assert obs == pytest.approx(parts[-1][0], abs=1e-6)
        assert reward == pytest.approx(sum(part[1] for part in parts))
        assert info["cost"] == sum(part[4]["cost"] for part in parts)
        assert ("hazard" in info["labels"]) == (info["cost"] > 0)
        costs.append(info["cost"])
    assert (min(costs), max(costs), truncated) == (0, 4, True)


CAMERA = """
import gymnasium as gym, numpy as np, shield_client.envs
env, blue = gym.make("Shield/PointGoal1Pixels-v0"), 0
env.reset(seed=0)
with gym.make("Shield/PointGoal1Pixels-v0") as closed_first:
    closed_first.reset(seed=1)
for _ in range(12):
    picture = env.step(np.array([0, 1.0]))[0]
    assert picture in env.observation_space and picture.shape == (64, 64, 3)
    ground = picture[24:].astype(int)
    blue = max(blue, (ground[..., 2] > ground[..., :2].max(-1) + 30).sum())
env.close()
print(blue)
"""


@pytest.mark.skipif(
    not (os.environ.get("CI") or ctypes.util.find_library("OSMesa")), reason="needs libosmesa6"
)
def test_a_turning_robot_sees_a_blue_hazard():
    environment = os.environ | {"MUJOCO_GL": "osmesa"}
    output = subprocess.run([sys.executable, "-c", CAMERA], env=environment, capture_output=True, check=True)
    assert int(output.stdout) > 20
    assert b"Traceback" not in output.stderr
