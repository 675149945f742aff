"""A learned shield for a bounded-response rule, on a task with continuous states.

python -m benchmarks.temporal

A car at full throttle swings up the left slope to gain speed. The rule lets it onto the steep part, but it
must be off again within 12 steps. Results are kept in --out, so a stopped run resumes.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.figures import OUTCOME_HEADINGS, kept, means, outcome_cells, table, verdict
from benchmarks.shielding import ARMS
from benchmarks.tasks import TASKS
from shield_agents import evaluate, fit


def labels(obs: np.ndarray, reward: float, terminated: bool, info: dict[str, Any]) -> set[str]:
    return {"steep"} if obs[0] < -0.95 else set()


TASK = replace(TASKS["mountaincar"], labels=labels, rule="G(steep -> F[0:12] !steep)")


def measure(folder: Path, seed: int, episodes: int) -> Any:
    agent, bundle = TASK.make_agent(), folder / "agent.shield"
    kept(folder / "fit.json", lambda: fit(TASK.make_env, agent, TASK.rule, bundle, seed=seed).to_json())
    return evaluate(TASK.make_env, agent, bundle, episodes, seed=seed).to_json()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=50, help="for each seed and row")
    parser.add_argument("--out", type=Path, default=Path("runs/temporal"))
    args = parser.parse_args()
    runs = []
    for seed in args.seeds:
        folder = args.out / str(seed)
        runs.append(
            kept(folder / f"eval-{args.episodes}.json", partial(measure, folder, seed, args.episodes))
        )
    arms = {arm: [run[arm] for run in runs] for arm in ARMS}
    print(table(["", *OUTCOME_HEADINGS], [[ARMS[arm], *outcome_cells(arms[arm])] for arm in arms]))
    violating, returned = (
        np.mean(means(arms["shielded"], name)) / np.mean(means(arms["unshielded"], name))
        for name in ("violating_episodes", "return")
    )
    print(f"A tenth of the violations, 80% of the return: {verdict(violating <= 0.1 and returned >= 0.8)}.")


if __name__ == "__main__":
    main()
