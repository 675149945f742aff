"""The three corrections, on the same bundle and episodes.

python -m benchmarks.corrections mountaincar runs/shielding/mountaincar-0/agent.shield
"""

import argparse
import time
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.figures import OUTCOME_HEADINGS, outcome_cells, table
from benchmarks.tasks import TASKS
from shield_agents.agent import Agent, seeded
from shield_agents.episodes import Unshielded, episode_seeds, run_episode
from shield_agents.summary import Summary
from shield_client import ShieldWrapper
from shield_client.rules import RuleSet
from shield_server.embedded import load_shield

_TUNING_STREAM = 0  # A default is chosen from this, so it keeps off the episodes of `evaluate`.


class Departures(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: ShieldWrapper) -> None:
        super().__init__(env)
        self.sizes: list[float] = []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.sizes.append(np.abs(result[-1]["shield_executed_action"] - action).mean())
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--episodes", type=int, default=20)
    args = parser.parse_args()
    task, rows = TASKS[args.task], []
    for correction in ("backup", "nearest", "planner"):
        env = Departures(ShieldWrapper(task.make_env(), load_shield(args.bundle, correction=correction)))
        agent, rules, start = (
            Agent(task.make_agent(), env.action_space),
            RuleSet.of(task.rule),
            time.perf_counter(),
        )
        with seeded(0):
            seeds = islice(episode_seeds(0, _TUNING_STREAM), args.episodes)
            summary = Summary.of([run_episode(env, agent, Unshielded(), rules, seed) for seed in seeds])
        sizes, seconds = np.array(env.sizes), time.perf_counter() - start
        cells = [
            f"{sizes.mean():.3f}",
            f"{np.diff(sizes > 0).mean():.1%}",
            f"{1e3 * seconds / len(sizes):.1f}",
        ]
        rows.append([args.task, correction, *outcome_cells([summary.to_json()]), *cells])
    print(
        table(["Task", "Correction", *OUTCOME_HEADINGS, "Mean change", "Handovers a step", "ms a step"], rows)
    )


if __name__ == "__main__":
    main()
