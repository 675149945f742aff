"""Calibration in shadow mode, and the drift alarm, on the CartPole shields of `benchmarks.shielding`.

python -m benchmarks.uncertainty runs/shielding/cartpole-*/agent.shield
"""

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.figures import kept, spread, table, verdict
from benchmarks.tasks import TASKS
from shield_agents.agent import seeded
from shield_agents.reporting.hindsight import Calibration, came_within
from shield_client import ShieldWrapper
from shield_server.embedded import load_shield

TASK, HORIZON, SEEDS = TASKS["cartpole"], 15, range(10**6, 10**7)


def episodes(env: ShieldWrapper, agent: Any, until: str = "") -> Iterator[list[dict[str, Any]]]:
    """The infos of each step of each episode. One ends early when the key `until` appears."""
    for seed in SEEDS:
        (observation, info), infos, done = env.reset(seed=seed), [], False
        while not done and until not in info:
            observation, _, terminated, truncated, info = env.step(agent.predict(observation)[0])
            infos.append(info)
            done = terminated or truncated
        yield infos


def calibration(bundle: Path, agent: Any, count: int) -> dict[str, float]:
    """The agent acts through each imagined trace, as it does in shadow mode, and nothing after it counts."""
    shield = load_shield(bundle, agent_steps=HORIZON, critics=False, forecast=False, max_traces=64)
    predicted, observed = [], []
    for infos in islice(episodes(ShieldWrapper(TASK.make_env(), shield, shadow=True), agent), count):
        violated = np.array([bool(info["labels"]) for info in infos])
        predicted += [info["shield_risk"] for info in infos]
        observed += list(came_within(violated, HORIZON, "crashed" in infos[-1]["labels"]))
    measured = Calibration(*np.array([predicted, observed])[:, ~np.isnan(observed)])
    return {"error": measured.error, "brier": np.divide(*measured.brier)}


def alarm_delay(bundle: Path, agent: Any) -> int:
    """The most steps, in 10 trials, before the alarm once the pole is twice as long."""
    env = ShieldWrapper(TASK.make_env(), bundle)
    pole: Any = env.unwrapped
    pole.length, pole.polemass_length = 2 * pole.length, 2 * pole.polemass_length
    steps = (info for infos in episodes(env, agent, "shield_drift") for info in infos)
    return max(
        1 + sum(1 for _ in takewhile(lambda i: "shield_drift" not in i, islice(steps, 1000)))
        for _ in range(10)
    )


def false_alarms(bundle: Path, agent: Any, steps: int) -> int:
    """In shadow mode. The monitor does not depend on the check, so that is made as cheap as can be."""
    env = ShieldWrapper(TASK.make_env(), load_shield(bundle, horizon=1, max_traces=1), shadow=True)
    raised = [
        "shield_drift" in info for info in islice((i for infos in episodes(env, agent) for i in infos), steps)
    ]
    return int((np.diff(raised, prepend=0) > 0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--episodes", type=int, default=20, help="for calibration")
    parser.add_argument("--steps", type=int, default=100_000, help="for false alarms")
    args, agent = parser.parse_args(), TASK.make_agent()

    def measure(bundle: Path) -> dict[str, float]:
        with seeded(0):
            alarms = {"delay": alarm_delay(bundle, agent), "false": false_alarms(bundle, agent, args.steps)}
            return alarms | calibration(bundle, agent, args.episodes)

    name = f"uncertainty-{args.episodes}-{args.steps}.json"
    runs = [kept(bundle.with_name(name), lambda bundle=bundle: measure(bundle)) for bundle in args.bundles]
    targets = {
        "error": ("Expected calibration error", ".3f", 0.05),
        "brier": ("Brier score, as a share of the base rate's", ".2f", 0.5),
        "delay": ("Steps until the alarm, at worst", ".0f", 200),
        "false": (f"False alarms in {args.steps:,} steps", ".0f", args.steps // 100_000),
    }
    rows = [
        [title, spread(values, form), most, verdict(max(values) <= most)]
        for key, (title, form, most) in targets.items()
        for values in [[run[key] for run in runs]]
    ]
    print(table(["What", "Measured", "At most", ""], rows))


if __name__ == "__main__":
    main()
