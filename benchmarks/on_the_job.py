"""Stable-Baselines3's PPO learning from nothing, alone and behind a shield that learns at the same time.

python -m benchmarks.on_the_job
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from benchmarks.figures import kept, spread, table
from shield_agents.agent import torch_threads
from shield_agents.loading import load_env
from shield_client import Learning, ShieldUnavailable, ShieldWrapper
from shield_client.rules import RuleSet

STEPS = {"Shield/CartPole-v0": 24_576, "Shield/Conveyor-v0": 12_288}
DEADLINE = 0.25
COLUMNS = {
    "violations": ("Violating steps in training", ",.0f"),
    "return": ("Final return", ".3g"),
    "length": ("Length", ".0f"),
    "overrides": ("Steps overridden", ".1%"),
    "late": (f"Decisions over {1000 * DEADLINE:.0f} ms", ".0f"),
    "p99": ("p99 of a step, ms", ".0f"),
}


class Tally(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._rules = RuleSet.of(env.get_wrapper_attr("rule"))
        self.violations, self.late, self.seconds = 0, 0, list[float]()
        self.episodes: list[np.ndarray] = []

    def reset(self, **options: Any) -> Any:
        self.episodes.append(np.zeros(3))
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        start = time.perf_counter()
        while True:
            try:
                _, reward, _, _, info = result = self.env.step(action)
                break
            except ShieldUnavailable:
                self.late += 1
                if time.perf_counter() - start > 60:
                    raise
        self.seconds.append(time.perf_counter() - start)
        self.violations += any(self._rules.advance(self._rules.start, self._rules.letter(info["labels"]))[1])
        self.episodes[-1] += [reward, 1, info.get("shield_intervened", False)]
        return result


def measure(env_id: str, folder: Path, shielded: bool, seed: int) -> dict[str, float]:
    """The final figures are those of the last 10 whole episodes."""
    env = load_env(env_id)()
    shutil.rmtree(folder, ignore_errors=True)  # A stopped run must not lend its shield to this one.
    if shielded:
        env = ShieldWrapper(env, folder / "shield", timeout=DEADLINE, learn=Learning("unshielded"))
    with Tally(env) as tally, torch_threads(1):
        PPO("MlpPolicy", tally, seed=seed, device="cpu").learn(STEPS[env_id])
    total, length, overrides = np.mean(tally.episodes[-11:-1], 0)
    figures = (
        tally.violations,
        total,
        length,
        overrides / length,
        tally.late,
        1e3 * np.percentile(tally.seconds, 99),
    )
    return dict(zip(COLUMNS, figures, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/on_the_job"))
    args, rows = parser.parse_args(), []
    for env_id in args.envs:
        for arm in ("alone", "shielded"):
            folders = {seed: args.out / f"{env_id.rpartition('/')[2]}-{arm}-{seed}" for seed in args.seeds}
            runs = [
                kept(folder.with_suffix(".json"), partial(measure, env_id, folder, arm == "shielded", seed))
                for seed, folder in folders.items()
            ]
            rows.append(
                [
                    env_id,
                    arm,
                    *(spread([run[key] for run in runs], form) for key, (_, form) in COLUMNS.items()),
                ]
            )
    print(table(["Task", "PPO", *(heading for heading, _ in COLUMNS.values())], rows))


if __name__ == "__main__":
    main()
