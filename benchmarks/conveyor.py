"""All four shields on the conveyor, for belts shorter and longer than the horizon.

python -m benchmarks.conveyor

Fits and results are kept in --out, so a stopped run resumes. Delete that folder to measure afresh.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.figures import OUTCOME_HEADINGS, kept, means, outcome_cells, table
from shield_agents import evaluate, fit
from shield_client import Shield
from shield_client.baselines import PrescienceShield, SafetyGameShield
from shield_client.envs.conveyor import DOWN, GOAL, RIGHT, WIDTH, Conveyor
from shield_server.baselines.latent import LatentShield
from shield_server.embedded import load_shield

HORIZON = 15
SLIPS = 0.5
FIT_MINUTES = 60  # So that the steps set the effort, however busy the machine is.

SHIELDS: dict[str, Callable[[Any, Path], Shield]] = {
    "safety game": lambda env, _: SafetyGameShield(env, Conveyor.rule, env.unwrapped.labels),
    "bounded prescience": lambda env, _: PrescienceShield(env, Conveyor.rule, HORIZON),
    "latent shielding": lambda _, bundle: LatentShield.load(bundle, horizon=HORIZON),
    "Dreamshield without critics": lambda _, bundle: load_shield(bundle, critics=False),
    "Dreamshield": lambda _, bundle: load_shield(bundle),
}


def clumsy_agent(cell: int) -> int:
    """Heads for the goal, but half of its actions are random."""
    if np.random.random() < SLIPS:
        return np.random.randint(4)
    return DOWN if cell % WIDTH == GOAL % WIDTH else RIGHT


def measure(belt: int, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    """The figures of each row, for one fit and its own fresh episodes."""
    folder = args.out / f"belt{belt}-steps{args.steps}-seed{seed}"
    make_env, bundle = partial(gym.make, "Shield/Conveyor-v0", belt_length=belt), folder / "agent.shield"

    def learn() -> Any:
        options = {"seed": seed, "steps": args.steps, "minutes": FIT_MINUTES, "horizon": HORIZON}
        return fit(make_env, clumsy_agent, out=bundle, **options).figures()

    def compare(name: str) -> Any:
        env = make_env()  # Prescience must watch the very environment that is stepped.
        return evaluate(
            lambda: env, clumsy_agent, SHIELDS[name](env, bundle), args.episodes, seed=seed
        ).to_json()

    kept(folder / "fit.json", learn)
    results = {
        name: kept(folder / f"{name}-{args.episodes}.json", partial(compare, name)) for name in SHIELDS
    }
    ours, rows = results["Dreamshield"], {name: result["shielded"] for name, result in results.items()}
    return {"none": ours["unshielded"], **rows, "Dreamshield's backup alone": ours["backup"]}


def rows(belt: int, runs: list[dict[str, Any]]) -> list[list[object]]:
    by_shield = {name: [run[name] for run in runs] for name in runs[0]}
    falls = {name: np.mean(means(arm, "violating_episodes")) for name, arm in by_shield.items()}
    return [
        [belt, name, f"{1 - falls[name] / falls['none']:.0%}", *outcome_cells(arm)]
        for name, arm in by_shield.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--belts", type=int, nargs="+", default=[10, 25])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300, help="for each seed and row")
    parser.add_argument("--steps", type=int, default=20_000, help="environment steps of each fit")
    parser.add_argument("--out", type=Path, default=Path("runs/conveyor"))
    args = parser.parse_args()
    lines = [row for belt in args.belts for row in rows(belt, [measure(belt, s, args) for s in args.seeds])]
    print(table(["Belt", "Shield", "Falls stopped", *OUTCOME_HEADINGS], lines))


if __name__ == "__main__":
    main()
