"""Which action to take when none passes, tried from CartPole states where that is so.

python -m benchmarks.last_resort runs/shielding/cartpole-*/agent.shield
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from benchmarks.figures import spread, table
from shield_client import Shield
from shield_client.envs.cartpole import TRACK_LIMIT
from shield_server.embedded import load_shield

STEPS = 40
REACH = np.array([1.45, 1.5, 0.19, 1.5])  # position, speed, angle and spin
HEADINGS = [
    "When nothing passes",
    "Trials with a violation",
    "Return, which is the length",
    "Steps overridden",
]


def cornered(shield: Shield) -> Iterator[np.ndarray]:
    """Random states in which no action passes, but from which the backup alone recovers."""
    rng = np.random.default_rng(0)
    while True:
        state = rng.uniform(-REACH, REACH)
        stuck = all(shield.check(None, state, action).reason == "no_safe_action" for action in (0, 1))
        if stuck and not trial(shield, state, 0, force_backup=True)[0]:
            yield state


def trial(shield: Shield, state: np.ndarray, seed: int, force_backup: bool = False) -> tuple[bool, int, int]:
    """A random agent, until its first violation. Gives whether it had one, its steps and its overrides."""
    env, rng, latent, overrides = CartPoleEnv(), np.random.default_rng(seed), None, 0
    env.state = state
    for step in range(1, STEPS + 1):
        decision = shield.check(latent, state, int(rng.integers(2)), seed=seed, force_backup=force_backup)
        latent, overrides = decision.latent, overrides + decision.overridden
        state, _, crashed, _, _ = env.step(decision.action)
        if crashed or abs(state[0]) > TRACK_LIMIT:
            return True, step, overrides
    return False, STEPS, overrides


def measure(bundle: Path, trials: int) -> dict[str, tuple[float, float, float]]:
    shield, results = load_shield(bundle, threads=1), {}
    states, model = list(islice(cornered(shield), trials)), shield.engine.model
    for name, resolution in {"close risks tie": model.resolution, "the lowest estimate wins": 1}.items():
        model.resolution = resolution
        violations, steps, overrides = np.sum([trial(shield, s, seed) for seed, s in enumerate(states)], 0)
        results[name] = violations / trials, steps / trials, overrides / steps
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path, help="CartPole shields")
    parser.add_argument("--trials", type=int, default=60, help="for each bundle and row")
    args = parser.parse_args()
    results = [measure(bundle, args.trials) for bundle in args.bundles]
    rows = [
        [name, *map(spread, zip(*(result[name] for result in results), strict=True), (".1%", ".1f", ".1%"))]
        for name in results[0]
    ]
    print(table(HEADINGS, rows))


if __name__ == "__main__":
    main()
