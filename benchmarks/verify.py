"""How `dreamshield verify` scales, and how close it comes to reference values.

python -m benchmarks.verify [CASE.json ...]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from shield_client.rules import RuleSet
from shield_server.check.theorems import traces_on_true_system
from shield_server.exact.files import RULE, load_mdp
from shield_server.exact.safety import bounded_safety
from shield_server.exact.sampled import sampled_safety

HORIZON, ACTIONS, SUCCESSORS = 100, 4, 3
MARGIN, ERROR_RATE, SAMPLED_HORIZON, SEEDS = 0.09, 0.01, 15, 5


def write_random_model(path: Path, states: int) -> None:
    rng = np.random.default_rng(0)
    sources, actions, _ = np.indices((states, ACTIONS, SUCCESSORS)).reshape(3, -1).tolist()
    targets = rng.integers(states, size=len(sources)).tolist()
    chances = rng.dirichlet(np.ones(SUCCESSORS), states * ACTIONS).ravel().tolist()
    model = {
        "n_states": states,
        "n_actions": ACTIONS,
        "transitions": list(zip(sources, actions, targets, chances, strict=True)),
        "policy": rng.dirichlet(np.ones(ACTIONS), states).tolist(),
        "unsafe_states": list(range(0, states, 100)),
    }
    path.write_text(json.dumps(model))


def scaling() -> None:
    print(f"| States | Transitions | Reading | Solving | Solving / {HORIZON} bare sparse products |")
    print("|---|---|---|---|---|")
    rules = RuleSet.of(RULE)
    for states in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.json"
            write_random_model(path, states)
            started = time.perf_counter()
            mdp = load_mdp(path)
        read = time.perf_counter()
        values = bounded_safety(mdp, rules, HORIZON).values[:, 0]
        solved = time.perf_counter()
        for _ in range(HORIZON):
            mdp.transitions @ values
        ratio = (solved - read) / (time.perf_counter() - solved)
        times = f"{read - started:.2f} s | {solved - read:.3f} s"
        print(f"| {states:,} | {mdp.transitions.nnz:,} | {times} | {ratio:.1f} |")


def agreement(paths: list[Path]) -> None:
    traces, largest, errors = traces_on_true_system(MARGIN, ERROR_RATE), 0.0, []
    for path in paths:
        case, mdp = json.loads(path.read_bytes()), load_mdp(path)
        for key in case.keys() & {"values", "action_values"}:
            for horizon, reference in case[key].items():
                exact = getattr(bounded_safety(mdp, RULE, int(horizon)), key)[..., 0]
                largest = max(largest, abs(exact - reference).max())
        exact = bounded_safety(mdp, RULE, SAMPLED_HORIZON).action_values
        uncertain = (exact > 1e-9) & (exact < 1 - 1e-9)  # The others cannot be missed.
        for seed in range(SEEDS):
            sampled = sampled_safety(mdp, RULE, SAMPLED_HORIZON, traces, seed).action_values
            errors.extend(abs(sampled - exact)[uncertain])
    print(f"\nExact values of {len(paths)} models differ from the reference by at most {largest:.1e}.")
    misses = int((np.array(errors) > MARGIN).sum())
    print(f"With {traces} traces, {misses} of {len(errors):,} estimates miss by more than {MARGIN}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help="model files with reference `values` by horizon")
    cases = parser.parse_args().cases
    scaling()
    if cases:
        agreement(cases)


if __name__ == "__main__":
    main()
