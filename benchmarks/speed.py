"""The speed and memory of a served shield, each beside its baseline from the same run.

python -m benchmarks.speed

It uses the agent and the bundle that `make demo` leaves. Run it on a quiet machine.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import msgpack
import numpy as np
import psutil
import torch
import uvloop

from benchmarks import check, load
from benchmarks.figures import median_seconds, processor, table, verdict
from benchmarks.plain import PlainLoop
from shield_agents.agent import seeded, torch_threads
from shield_agents.loading import load_agent, load_env
from shield_client import Query, Shield, ShieldWrapper
from shield_client.wire import value_to_wire
from shield_server.embedded import load_shield
from shield_server.runtime import Runtime
from shield_server.service.process import ServerProcess, serve_command, server_process

CLIENTS = 32
Row = tuple[str, str, str, str]


class Visit(NamedTuple):
    query: Query
    case: load.Case


def row(what: str, measured: str, target: str, met: object) -> Row:
    return what, measured, target, verdict(met)


def visits(shield: Shield, env: gym.Env[Any, Any], agent: Any, steps: int) -> list[Visit]:
    """The questions that a shielded run asks."""
    (observation, _), latent, asked = env.reset(seed=0), None, []
    with seeded(0):
        for _ in range(steps):
            action = agent.predict(observation)[0]
            decision = shield.check(latent, observation, action)
            values = value_to_wire({"observation": observation, "action": action}, pack=False)
            case = load.Case(msgpack.packb({"latent": latent, **values}), load.verdict(vars(decision)))
            asked.append(Visit(Query(latent, observation, action), case))
            observation, _, terminated, truncated, _ = env.step(decision.action)
            latent = decision.latent
            if terminated or truncated:
                (observation, _), latent = env.reset(), None
    return asked


def step_seconds(shields: list[Any], make_env: Any, agent: Any, steps: int) -> np.ndarray:
    """The time (steps, shields) of `ShieldWrapper.step`. The shields take turns on the same episodes."""
    envs, times = [ShieldWrapper(make_env(), shield, timeout=10) for shield in shields], []
    done = True
    with seeded(0), torch_threads(1):
        for step in range(steps):
            if done:
                observation, *_ = (env.reset(seed=step)[0] for env in envs)
            action = agent.predict(observation)[0]
            for env in envs:
                start = time.perf_counter()
                observation, _, terminated, truncated, _ = env.step(action)
                times.append(time.perf_counter() - start)
            done = terminated or truncated
    return np.reshape(times, (steps, len(shields)))


@contextmanager
def busy_process() -> Iterator[None]:
    spin = "import time\nend = time.time() + 300\nwhile time.time() < end: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def latency(url: str, embedded: Shield, make_env: Any, agent: Any, steps: int) -> list[Row]:
    model = check.untrained("medium")
    reference = check.decisions(model, Runtime.fastest(model, torch.device("cpu")), stopping="fixed")
    alone = median_seconds({"plain": PlainLoop(), "reference": reference}, 5)
    remote, local = 1e3 * step_seconds([url, embedded], make_env, agent, steps).T
    with busy_process():
        crowded = 1e3 * np.median(step_seconds([url], make_env, agent, steps))
        slowdown = median_seconds({"reference": reference}, 5)["reference"] / alone["reference"]
    plain, (median, p99) = 1e3 * alone["plain"], np.percentile(remote, [50, 99])
    gain, overhead = plain / median, np.median(remote - local)
    against = f"{median:.2f} ms, {gain:.0f} times the plain loop's {plain:.0f} ms"
    return [
        row("A decision over HTTP, median", against, "30 times", gain >= 30),
        row("Its p99", f"{p99:.1f} ms, {p99 / median:.1f} times the median", "8 times", p99 <= 8 * median),
        row("HTTP and codec overhead", f"{overhead:.2f} ms", "0.7 ms", overhead <= 0.7),
        row("A decision beside a busy process", f"{crowded / median:.2f} times", "3", crowded <= 3 * median),
        row("The reference check beside one", f"{slowdown:.2f} times", "3", slowdown <= 3),
    ]


def throughput(server: ServerProcess, embedded: Shield, asked: list[Visit], decisions: int) -> list[Row]:
    order = np.random.default_rng(0).permutation(len(asked))
    queries, cases = zip(*(asked[i] for i in order), strict=True)
    start = time.perf_counter()
    for first in range(0, len(queries), CLIENTS):
        embedded.check_batch(queries[first : first + CLIENTS])
    batched = len(queries) / (time.perf_counter() - start)
    process, answered, seconds, megabytes = psutil.Process(server.process.pid), 0, 0.0, []
    while answered < decisions:
        tally = uvloop.run(load.Load(server.url, cases, 5).by_clients(CLIENTS))
        if tally.statuses.keys() != {200} or tally.changed:
            sys.exit(f"replies under load differ from those of the idle shield: {tally.statuses}")
        answered, seconds = answered + tally.statuses[200], seconds + tally.seconds
        megabytes.append(process.memory_info().rss / 1e6)
    rate, flat = answered / seconds, max(megabytes) <= min(600, 1.05 * megabytes[0])
    share = f"{rate:.0f} a second, {rate / batched:.0%} of an embedded batch's {batched:.0f}"
    memory = f"{megabytes[0]:.0f} MB at first, {max(megabytes):.0f} MB at most"
    return [
        row(f"{CLIENTS} clients at once", share, "80%", rate >= 0.8 * batched),
        row(f"Server memory over {answered:,} decisions", memory, "600 MB, flat", flat),
    ]


def importing() -> Row:
    commands = {name: [sys.executable, "-c", f"import {name}"] for name in ("gymnasium", "shield_client")}
    seconds = median_seconds({name: partial(subprocess.check_call, c) for name, c in commands.items()}, 5)
    ratio = seconds["shield_client"] / seconds["gymnasium"]
    return row("`import shield_client`", f"{ratio:.2f} times `import gymnasium`", "1.5 times", ratio <= 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Shield/CartPole-v0")
    parser.add_argument("--agent", default="runs/demo/agent.zip")
    parser.add_argument("--bundle", type=Path, default=Path("runs/demo/cartpole.shield"))
    parser.add_argument("--steps", type=int, default=3200, help="of each timed run")
    parser.add_argument("--decisions", type=int, default=100_000, help="under load")
    args = parser.parse_args()
    make_env, agent, start = load_env(args.env), load_agent(args.agent), time.perf_counter()
    with server_process(serve_command(args.bundle, "--device", "cpu")) as server:
        ready = time.perf_counter() - start
        with closing(load_shield(args.bundle, device="cpu")) as embedded:
            rows = latency(server.url, embedded, make_env, agent, args.steps)
            rows += throughput(
                server, embedded, visits(embedded, make_env(), agent, args.steps), args.decisions
            )
    rows += [row("Server ready", f"{ready:.1f} s", "10 s", ready <= 10), importing()]
    print(processor())
    print(table(["What", "Measured", "Target", ""], rows))


if __name__ == "__main__":
    main()
