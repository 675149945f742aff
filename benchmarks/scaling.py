"""How cost grows at ten times the usual traces, horizon, clients, observation size and replay size.

python -m benchmarks.scaling
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack
import numpy as np
import torch
import uvloop

from benchmarks import check, load, training
from benchmarks.figures import median_seconds, processor, table, verdict
from shield_agents.agent import torch_threads
from shield_agents.learning.learner import Learner
from shield_server.bundle import save_bundle
from shield_server.check.engine import Engine
from shield_server.check.scoring import Beliefs
from shield_server.check.settings import CheckSettings
from shield_server.runtime import Runtime
from shield_server.service.process import running_server

CPU = torch.device("cpu")
NOISE = 1.1
"""Two timings of the same work differ by up to this factor."""


def sampling(traces: int = 64, horizon: int = 15, observations: int = 60) -> Callable[[], Any]:
    model = check.untrained("tiny", observations)
    engine = Engine(model, check.RULES, CheckSettings(horizon=horizon), Runtime.fastest(model, CPU))
    state, action = (np.zeros((1, n), np.float32) for n in (model.state_size, model.actions.size))
    beliefs = Beliefs(state, engine.automata.monitors([check.RULES.start]), np.zeros(1, np.uint64))
    return partial(engine.traces, beliefs, action, traces)


def learning(steps: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Taking in a replay, and one update from it."""
    model = check.untrained("tiny")
    learner = Learner(model, ["clone"], CPU, 0)
    study = partial(learner.study, training.random_replay(model, steps))
    study()
    return study, training.updates(learner)


def waits(clients: tuple[int, int]) -> list[float]:
    """The median wait of a client, among that many that ask without pause."""
    case = load.Case(msgpack.packb({"latent": None, "observation": [0] * 4, "action": [0, 0]}), ())
    with tempfile.TemporaryDirectory() as folder:
        save_bundle(folder, check.untrained("tiny", 4), CheckSettings())
        with running_server(folder, "--device", "cpu") as url:
            tallies = [uvloop.run(load.Load(url, [case], 4).by_clients(count)) for count in clients]
    return [float(np.median(tally.latencies[200])) for tally in tallies]


def main() -> None:
    (study, update), (large_study, large_update) = learning(80_000), learning(800_000)
    pairs = {
        "Traces, 64 to 640": (sampling(), sampling(traces=640)),
        "Horizon, 15 to 150": (sampling(), sampling(horizon=150)),
        "Observation size, 60 to 600": (sampling(), sampling(observations=600)),
        "Replay, 80,000 to 800,000 steps: an update": (update, large_update),
        "The same: taking it in, once a round": (study, large_study),
    }
    with torch_threads(1):
        seconds = {
            name: list(median_seconds({"usual": usual, "tenfold": tenfold}, 3).values())
            for name, (usual, tenfold) in pairs.items()
        }
    seconds["Clients, 8 to 80: a client's wait"] = waits((8, 80))
    rows = [
        [
            name,
            f"{1e3 * low:.1f}",
            f"{1e3 * high:.1f}",
            f"{high / low:.1f}",
            verdict(high <= 10 * NOISE * low),
        ]
        for name, (low, high) in seconds.items()
    ]
    print(processor())
    print(table(["What", "Usual, ms", "Tenfold, ms", "Ratio", "Linear at most"], rows))


if __name__ == "__main__":
    main()
