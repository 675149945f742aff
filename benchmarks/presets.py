"""What a step of `ambs` costs with the papers' presets, and how long a full run would take.

python -m benchmarks.presets

The environment is noise in the papers' spaces, so a simulator's own time comes on top.
"""

import argparse
from typing import Any

import gymnasium as gym
import torch
from gymnasium.spaces import Box, Discrete

from benchmarks.check import RULES
from benchmarks.figures import hardware, median_seconds, table
from shield_agents import preparation
from shield_agents.learning.learner import CRITIC_HEAD_START
from shield_agents.training.crew import Crew
from shield_agents.training.dreamers import Ambs
from shield_agents.training.settings import TrainSettings
from shield_server.model.sizes import SIZES
from shield_server.runtime import choose_device

ACTIONS = {"atari": Discrete(18), "safety-gym": Box(-1, 1, (2,))}


class Noise(gym.Env[Any, Any]):
    def __init__(self, action_space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = Box(0, 255, (64, 64, 3), "uint8"), action_space

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {"labels": []}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation_space.sample(), 0.0, False, False, {"labels": []}


def measure(preset: str, device: torch.device, rounds: int) -> list[str]:
    settings = TrainSettings.of(preset)
    envs = [Noise(ACTIONS[preset]) for _ in range(settings.envs)]
    crew = Crew(envs, RULES, [0])
    for _ in range(200):
        crew.step(*[crew.random_actions()] * 2)
    with crew.experience() as replay:
        agent = Ambs(preparation.blueprint(envs[0], RULES, SIZES[settings.size], replay), settings, device, 0)
        agent.learner.backup_updates = CRITIC_HEAD_START
        agent.learn(replay, 2, 0.5)

    def update() -> float:
        losses = agent.learner.update_world(0.5) | agent.update_policies(0, 0.5)
        return torch.stack(list(losses.values())).sum().item()

    def act() -> None:
        agent.vet(*agent.propose(None, crew.sight(), explore=True), crew.numbers)

    seconds = median_seconds({"update": update, "act": act}, rounds)
    step = seconds["update"] / settings.steps_per_update + seconds["act"] / settings.envs
    times = (f"{1e3 * time:,.1f}" for time in (seconds["update"], seconds["act"] / settings.envs, step))
    return [preset, *times, f"{settings.steps * step / 3600:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=ACTIONS, default=list(ACTIONS))
    parser.add_argument("--device", help="cpu or cuda")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    device = choose_device(args.device)
    rows = [measure(preset, device, args.rounds) for preset in args.presets]
    print(hardware(device))
    print(
        table(["Preset", "An update, ms", "A decision, ms", "A step in all, ms", "A full run, hours"], rows)
    )


if __name__ == "__main__":
    main()
