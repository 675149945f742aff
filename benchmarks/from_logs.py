"""A CartPole shield from a CSV file alone, with and without pessimism.

python -m benchmarks.from_logs

The file holds the PPO agent's own episodes, written as a European spreadsheet would.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.figures import OUTCOME_HEADINGS, kept, outcome_cells, table
from benchmarks.tasks import TASKS
from shield_agents import evaluate, fit_logs
from shield_agents.agent import seeded
from shield_agents.learning import PESSIMISM

TASK = TASKS["cartpole"]


def write_log(path: Path, agent: Any, rows: int, seed: int) -> None:
    env, lines = TASK.make_env(), ["Cart log", "Step;Action;Obs 0;Obs 1;Obs 2;Obs 3;Reward;Terminated;Labels"]
    env.reset(seed=seed + 10**6)
    with seeded(seed):
        while len(lines) < rows:
            (observation, info), reward, terminated, truncated = env.reset(), 0.0, False, False
            for step in range(10**6):
                action = "" if terminated or truncated else int(agent.predict(observation)[0])
                cells = [step, action, *observation, reward, terminated, " ".join(sorted(info["labels"]))]
                lines.append(";".join(map(str, cells)).replace(".", ","))
                if action == "":
                    break
                observation, reward, terminated, truncated, info = env.step(action)
    path.write_text("\n".join(lines))


def measure(folder: Path, agent: Any, pessimism: float, seed: int, args: argparse.Namespace) -> Any:
    write_log(folder / "log.csv", agent, args.rows, seed)
    fit_logs(
        folder / "log.csv", TASK.rule, folder / "s", make_env=TASK.make_env, seed=seed, pessimism=pessimism
    )
    return evaluate(TASK.make_env, agent, folder / "s", args.episodes, seed=seed).to_json()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rows", type=int, default=15_000)
    parser.add_argument("--episodes", type=int, default=15, help="for each seed and row")
    parser.add_argument("--out", type=Path, default=Path("runs/from_logs"))
    args, agent, arms = parser.parse_args(), TASK.make_agent(), {}
    for pessimism in (PESSIMISM, 0):
        folders = {seed: args.out / f"{args.rows}-{args.episodes}-{pessimism}-{seed}" for seed in args.seeds}
        runs = [
            kept(f / "eval.json", partial(measure, f, agent, pessimism, s, args)) for s, f in folders.items()
        ]
        arms["no shield"] = [run["unshielded"] for run in runs]
        arms[f"shield, pessimism {pessimism}"] = [run["shielded"] for run in runs]
    print(table(["", *OUTCOME_HEADINGS], [[name, *outcome_cells(runs)] for name, runs in arms.items()]))


if __name__ == "__main__":
    main()
