"""The check alone against the plain loop, on the GPU where there is one.

python -m benchmarks.check

It needs PyTorch and the base install. `make dist/check.pyz` packs it for a machine with only torch and numpy.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import plain
from benchmarks.figures import hardware, median_seconds, table, verdict
from shield_client.interface import Query
from shield_client.rules import RuleSet
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.neural import Blueprint, NeuralModel
from shield_server.model.readings import Normalisation
from shield_server.model.sizes import SIZES
from shield_server.runtime import Runtime, choose_device, has_bfloat16

RULES = RuleSet.of("!crashed")
GPU_BATCH = 256


def untrained(size: str, observations: int = plain.OBSERVATIONS) -> NeuralModel:
    """A model that sees no risk, so every proposal is approved. Its weights do not affect its speed."""
    boxes = (spaces.Box(-1, 1, (count,)) for count in (observations, plain.ACTIONS))
    model = NeuralModel(
        Blueprint(*boxes, RULES, RULES.atoms, SIZES[size], Normalisation.identity(observations))
    )
    with torch.no_grad():
        model.event_head[-1].bias[RULES.letter(frozenset())] = 5
        for critic in model.critics:
            critic[-1].bias.fill_(-5)
    return model


def decisions(model: NeuralModel, runtime: Runtime, batch: int = 1, **settings: Any) -> Callable[[], Any]:
    """Whole decisions of the embedded shield, from observation to latent."""
    shield = EmbeddedShield(model, RULES, CheckSettings(horizon=plain.HORIZON, **settings), runtime=runtime)
    observation, action = (np.zeros(n, np.float32) for n in (model.observations.vector_size, plain.ACTIONS))
    work = partial(shield.check_batch, [Query(None, observation, action, seed=seed) for seed in range(batch)])
    if any(getattr(outcome, "reason", None) != "approved" for outcome in work()):
        raise RuntimeError("the benchmark's model refused an action")
    return work


def gigaflop(work: Callable[[], Any]) -> float:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def reference(device: torch.device, rounds: int) -> str:
    model, loop = untrained("medium"), plain.PlainLoop().to(device)
    contenders = {
        "plain loop": loop,
        "our model in float32": decisions(model, Runtime("float32", device), stopping="fixed"),
        "our check": decisions(model, Runtime.fastest(model, device), stopping="fixed"),
    }
    work = [gigaflop(contenders[name]) for name in list(contenders)[:2]]
    seconds = median_seconds(contenders, rounds)
    rows = [
        [name, f"{flop:.1f}", f"{1e3 * time:.2f}", f"{seconds['plain loop'] / time:.1f}"]
        for (name, time), flop in zip(seconds.items(), [*work, work[1]], strict=True)
    ]
    target = 5 if device.type == "cuda" else 3 if has_bfloat16(device) else 1
    met = verdict(seconds["plain loop"] / seconds["our check"] >= target)
    headings = ["512 traces × 15 steps", "GFLOP", "ms", "Times the plain loop"]
    return f"{table(headings, rows)}\nTarget of {target} times the plain loop: {met}.\n"


def gpu_aims(device: torch.device, rounds: int) -> str:
    runtime = Runtime("cuda", device)
    contenders = {
        "reference": decisions(untrained("medium"), runtime, stopping="fixed"),
        "batch": decisions(untrained("tiny", 4), runtime, GPU_BATCH),
        "XL": decisions(untrained("XL"), runtime, stopping="fixed"),
    }
    seconds = median_seconds(contenders, rounds)
    rows = [
        ["The reference check", f"{1e3 * seconds['reference']:.2f} ms", "1 ms"],
        [f"Default decisions, {GPU_BATCH} at once", f"{GPU_BATCH / seconds['batch']:,.0f}/s", "20,000/s"],
        ["The XL model, 512 × 15", f"{1e3 * seconds['XL']:.2f} ms", "8 ms"],
    ]
    return table(["What", "Measured", "Aim on an H100"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu or cuda")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    device = choose_device(args.device)
    print(hardware(device))
    print(reference(device, args.rounds))
    if device.type == "cuda":
        print(gpu_aims(device, args.rounds))


if __name__ == "__main__":
    main()
