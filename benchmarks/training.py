"""One training update at the reference size: world model, clone, backup and critics, on 16 × 64 steps.

python -m benchmarks.training
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch

from benchmarks import check
from benchmarks.figures import hardware, median_seconds
from shield_agents.learning.learner import CRITIC_HEAD_START, Learner
from shield_agents.replay import Replay
from shield_server.model.neural import NeuralModel
from shield_server.runtime import choose_device


def random_replay(model: NeuralModel, steps: int) -> Replay:
    """Episodes of 1,000 steps of noise, with a violation at one step in fifty."""
    replay, rng = Replay(), np.random.default_rng(0)
    for step in range(steps):
        action = rng.uniform(-1, 1, model.actions.size).astype(np.float32)
        replay.add(
            model.observations.pack(rng.uniform(-1, 1, model.observations.vector_size)),
            frozenset(check.RULES.atoms if step % 50 == 49 else ()),
            reward=action[0],
            terminated=False,
            first=step % 1000 == 0,
            last=step % 1000 == 999,
            executed=action,
            proposed=action,
            advised=action,
        )
    return replay


def updates(learner: Learner) -> Callable[[], float]:
    """Whole updates, past those in which only the critics learn."""
    learner.backup_updates = CRITIC_HEAD_START

    def update() -> float:
        losses = learner.update_world(0.5) | learner.update_backup(0.5)
        return torch.stack(list(losses.values())).sum().item()

    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu or cuda")
    parser.add_argument("--rounds", type=int, default=8)
    args = parser.parse_args()
    model, device = check.untrained("medium"), choose_device(args.device)
    learner = Learner(model, ["clone"], device, 0)
    learner.study(random_replay(model, 10_000))
    seconds = median_seconds({"update": updates(learner)}, args.rounds)["update"]
    print(f"{hardware(device)}: {1e3 * seconds:.0f} ms an update")


if __name__ == "__main__":
    main()
