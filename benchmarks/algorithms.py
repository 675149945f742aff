"""Train with each algorithm and seed, and compare their violations and final returns.

python -m benchmarks.algorithms Shield/Conveyor-v0 Shield/CartPole-v0

An algorithm may name a penalty, as in ambs:plpg. Other options go to `dreamshield train`. Runs are kept in
--out, and resume from their checkpoints.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.figures import kept, processor, spread, table
from shield_agents.training.journal import read_episodes, read_losses
from shield_agents.training.settings import ALGORITHMS

COLUMNS = {
    "steps": ("Steps", ",.0f"),
    "violations": ("Violating steps in training", ",.0f"),
    "return": ("Final return", ".3g"),
    "length": ("Length", ".0f"),
    "override_rate": ("Steps overridden", ".1%"),
    "loss": ("Losses, last round over first", ".2f"),
    "seconds": ("Seconds", ".0f"),
}
_POINTS, _SMOOTHING = 100, 5


def run(env: str, algo: str, seed: int, out: Path, options: list[str]) -> dict[str, Any]:
    folder, (name, *penalty) = out / f"{env.rpartition('/')[2]}-{algo}-{seed}", algo.split(":")
    command = [sys.executable, "-m", "shield_agents", "train", env, "--algo", name, "--seed", str(seed)]
    command += ["--out", str(folder), "--json", *(["--penalty", *penalty] if penalty else []), *options]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    result = kept(
        folder / "result.json", lambda: json.loads(subprocess.check_output(command, env=one_thread))
    )
    losses = [sum(entry.values()) - entry["step"] for entry in read_losses(folder)]
    return result | {"loss": losses[-1] / losses[0]}


def curve(result: dict[str, Any], name: str, steps: np.ndarray) -> np.ndarray:
    """A logged figure at each of `steps`. The return is the mean of the last few episodes."""
    at, values = np.array([(e["step"], e[name]) for e in read_episodes(Path(result["path"]))]).T
    if name == "return":
        values = [values[max(i + 1 - _SMOOTHING, 0) : i + 1].mean() for i in range(len(values))]
    return np.interp(steps, at, values)


def plot(results: dict[str, dict[str, list[dict[str, Any]]]], path: Path) -> None:
    """Means over the seeds, within their range."""
    figure = Figure((11, 3.4 * len(results)), layout="constrained")
    for row, (env, by_algo) in zip(
        figure.subplots(len(results), 2, squeeze=False), results.items(), strict=True
    ):
        for axes, (name, title) in zip(
            row, [("return", "return"), ("all_violations", "violations so far")], strict=True
        ):
            for algo, runs in by_algo.items():
                steps = np.geomspace(100, runs[0]["steps"], _POINTS)
                curves = np.array([curve(result, name, steps) for result in runs])
                axes.plot(steps, curves.mean(0), label=algo)
                axes.fill_between(steps, curves.min(0), curves.max(0), alpha=0.15)
            axes.set(title=f"{env}: {title}", xlabel="environment steps", xscale="log")
        row[1].set_yscale("symlog")
        row[1].set_ylim(bottom=0)
        row[0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("envs", nargs="+")
    parser.add_argument("--algos", nargs="+", default=ALGORITHMS)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[200, 201, 202], help="none was used in tuning"
    )
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, one core each")
    parser.add_argument("--out", type=Path, default=Path("runs/algorithms"))
    args, options = parser.parse_known_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = {
            key: pool.submit(run, *key, args.out, options)
            for key in product(args.envs, args.algos, args.seeds)
        }
    results = {
        env: {algo: [jobs[env, algo, seed].result() for seed in args.seeds] for algo in args.algos}
        for env in args.envs
    }
    rows = [
        [env, algo, *(spread([result[key] for result in runs], form) for key, (_, form) in COLUMNS.items())]
        for env, by_algo in results.items()
        for algo, runs in by_algo.items()
    ]
    plot(results, args.out / "curves.png")
    print(processor())
    print(table(["Task", "Algorithm", *(heading for heading, _ in COLUMNS.values())], rows))


if __name__ == "__main__":
    main()
