"""Fit a shield with default settings for each task and seed, and evaluate it on fresh episodes.

python -m benchmarks.shielding

Fits and results are kept in --out, so a stopped run resumes. Delete that folder to measure afresh.
"""

import argparse
import resource
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.figures import OUTCOME_HEADINGS, kept, outcome_cells, processor, spread, table, verdict
from benchmarks.tasks import TASKS, Task
from shield_agents import evaluate, fit
from shield_client import Query, Shield
from shield_server.embedded import load_shield

ARMS = {"unshielded": "no shield", "shielded": "shield", "backup": "backup alone"}


class Compared(Shield):
    """Answers as `leader` does, and counts how often `other` gives the same verdict."""

    def __init__(self, leader: Shield, other: Shield) -> None:
        self._leader, self._other = leader, other
        self.agreed: list[bool] = []

    def describe(self) -> Any:
        return self._leader.describe()

    def check_batch(self, queries: Sequence[Query]) -> list[Any]:
        ours, theirs = (shield.check_batch(queries) for shield in (self._leader, self._other))
        for query, one, other in zip(queries, ours, theirs, strict=True):
            if not query.force_backup:
                self.agreed.append((one.reason == "approved") == (other.reason == "approved"))
        return ours


def measure(name: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    """Runs in a process of its own, so that the peak memory is that of one fit."""
    torch.set_num_threads(1)
    task, folder = TASKS[name], args.out / f"{name}-{seed}"
    agent, bundle = task.make_agent(), folder / "agent.shield"

    def learn() -> dict[str, Any]:
        figures = fit(task.make_env, agent, task.rule, bundle, seed=seed).to_json()
        return figures | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}

    def outcome() -> dict[str, Any]:
        return evaluate(task.make_env, agent, bundle, args.episodes, seed=seed).to_json()

    def all_traces() -> dict[str, Any]:
        both = Compared(load_shield(bundle, stopping="fixed"), load_shield(bundle))
        shielded = evaluate(task.make_env, agent, both, args.fixed_episodes, seed=seed).shielded
        return shielded.to_json() | {"agreement": float(np.mean(both.agreed)), "states": len(both.agreed)}

    result = {"fit": kept(folder / "fit.json", learn)} | kept(folder / f"eval-{args.episodes}.json", outcome)
    if seed == args.seeds[0]:
        result["fixed"] = kept(folder / f"fixed-{args.fixed_episodes}.json", all_traces)
    return result


def on_target(task: Task, run: dict[str, Any]) -> bool:
    before, after = ({name: run[arm][name]["mean"] for name in task.FIGURES} for arm in list(ARMS)[:2])
    violating, least_return, overrides = task.target or (
        before["violating_episodes"] / 10,
        before["return"] - 0.1 * abs(before["return"]),
        0.5,
    )
    return (
        after["violating_episodes"] <= violating
        and after["return"] >= least_return
        and after["override_rate"] <= overrides
    )


def outcomes(results: dict[str, list[dict[str, Any]]]) -> str:
    rows = []
    for name, runs in results.items():
        met = f"{sum(on_target(TASKS[name], run) for run in runs)} of {len(runs)}"
        for arm, label in ARMS.items():
            rows.append([name, label, *outcome_cells([run[arm] for run in runs]), met * (arm == "shielded")])
    return table(["Task", "", *OUTCOME_HEADINGS, "Seeds on target"], rows)


def costs(results: dict[str, list[dict[str, Any]]]) -> str:
    rows = []
    for name, runs in results.items():
        fits = [run["fit"] for run in runs]
        cells = [spread([fit[key] for fit in fits], ",.0f") for key in ("seconds", "megabytes", "violations")]
        chosen = ", ".join("{agent_steps}/{caution:g}".format(**fit["settings"]) for fit in fits)
        met = all(fit["seconds"] <= 300 and fit["megabytes"] <= 2000 for fit in fits)
        rows.append([name, *cells, chosen, verdict(met)])
    return table(["Task", "Seconds", "MB", "Violating steps", "`agent_steps`/`caution`", "5 min, 2 GB"], rows)


def stopping(results: dict[str, list[dict[str, Any]]]) -> str:
    rows = []
    for name, (run, *_) in results.items():
        early, fixed = run["shielded"], run["fixed"]
        overlap = all(
            early[key]["low"] <= fixed[key]["high"] and fixed[key]["low"] <= early[key]["high"]
            for key in Task.FIGURES
        )
        same = f"{fixed['agreement']:.1%} of {fixed['states']:,}"
        rows.append([name, *outcome_cells([fixed]), same, verdict(overlap and fixed["agreement"] >= 0.97)])
    return table(["Task, 512 traces", *OUTCOME_HEADINGS, "Same verdict", "97%, intervals overlap"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[100, 101, 102], help="FrozenLake was tuned on 100 to 104"
    )
    parser.add_argument("--episodes", type=int, default=100, help="for each seed and row")
    parser.add_argument("--fixed-episodes", type=int, default=30, help="under the 512-trace rule")
    parser.add_argument("--jobs", type=int, default=2, help="fits at once, one core each")
    parser.add_argument("--out", type=Path, default=Path("runs/shielding"))
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        start = partial(pool.submit, measure, args=args)
        started = {name: [start(name, seed) for seed in args.seeds] for name in args.tasks}
        results = {name: [job.result() for job in jobs] for name, jobs in started.items()}
    print(processor(), outcomes(results), costs(results), stopping(results), sep="\n")


if __name__ == "__main__":
    main()
