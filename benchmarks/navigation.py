"""Shield a goal seeker that ignores hazards, on Safety-Gymnasium's point robot or car.

python -m benchmarks.navigation Shield/PointGoal1-v0
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.figures import OUTCOME_HEADINGS, kept, outcome_cells, table
from benchmarks.shielding import ARMS
from shield_agents import evaluate, fit
from shield_agents.loading import load_env

_BEARINGS = np.exp(2j * np.pi * (np.arange(16) + 0.5) / 16)


def _seek(goal: complex, controls: list[list[int]]) -> np.ndarray:
    """Turns towards the goal, and drives when it faces it. `controls` maps those two to an action."""
    bearing = np.angle(goal)
    action = (np.array([abs(bearing) < 0.6, 3 * bearing]) @ controls).clip(-1, 1)
    return (action + np.random.normal(0, 0.2, 2)).clip(-1, 1)


def point_seeker(observation: np.ndarray) -> np.ndarray:
    """With the goal out of its lidar's range it heads for the other objects, or it would leave the arena."""
    goal, *others = observation[12:].reshape(3, -1) @ _BEARINGS
    return _seek(goal or sum(others), [[1, 0], [0, 1]])


def car_seeker(observation: np.ndarray) -> np.ndarray:
    """The car has a motor on each side, and its lidar starts a quarter turn from its front."""
    return _seek(1j * observation[24:40] @ _BEARINGS, [[1, 1], [1, -1]])


SEEKERS = {
    "Shield/PointGoal1-v0": point_seeker,
    "Shield/PointGoal2-v0": point_seeker,
    "Shield/CarGoal1-v0": car_seeker,
}


class Costs(gym.Wrapper[Any, Any, Any, Any]):
    """Adds each episode's cost, which counts every physics step, to `totals`."""

    def __init__(self, env: gym.Env[Any, Any], totals: list[float]) -> None:
        super().__init__(env)
        self._totals = totals

    def reset(self, **options: Any) -> Any:
        self._totals.append(0.0)
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._totals[-1] += result[-1]["cost"]
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=SEEKERS)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/navigation"))
    args = parser.parse_args()
    make_env, folder = (
        load_env(args.env),
        args.out / f"{args.env.rpartition('/')[2]}-{args.minutes:g}-{args.seed}",
    )
    agent, bundle, costs = SEEKERS[args.env], folder / "agent.shield", list[float]()

    def outcome() -> Any:
        result = evaluate(lambda: Costs(make_env(), costs), agent, bundle, args.episodes, seed=args.seed)
        return result.to_json() | {"costs": np.reshape(costs, (len(ARMS), -1)).tolist()}

    kept(
        folder / "fit.json",
        lambda: fit(make_env, agent, out=bundle, seed=args.seed, minutes=args.minutes).to_json(),
    )
    result = kept(folder / f"eval-{args.episodes}.json", outcome)
    rows = [
        [
            title,
            f"{np.mean(cost):.1f} ± {np.std(cost, ddof=1) / len(cost) ** 0.5:.1f}",
            *outcome_cells([result[arm]]),
        ]
        for (arm, title), cost in zip(ARMS.items(), result["costs"], strict=True)
    ]
    print(table(["", "Cost, with its standard error", *OUTCOME_HEADINGS], rows))


if __name__ == "__main__":
    main()
