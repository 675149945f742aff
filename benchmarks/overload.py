"""Hold a server at twice its capacity, return to normal load, then send it bad requests.

python -m benchmarks.overload BUNDLE [--env ID] [--minutes 10]

Prints Markdown. The exit status is 1 if a reply was not 200 or 503, a decision changed under load, the server
did not recover, or a bad request was not refused.
"""

import argparse
import asyncio
import http.client
import os
import sys
from collections import Counter
from collections.abc import Coroutine
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import gymnasium as gym
import msgpack
import numpy as np
import psutil
import uvloop

import shield_client.envs  # noqa: F401
from benchmarks.bad_requests import MSGPACK, bad_requests
from benchmarks.load import Case, Load, Tally, verdict
from shield_client.wire import value_to_wire
from shield_server.service.process import serve_command, server_process

_CLIENTS = 32
_RECORDED_STEPS = 500


class Phase(NamedTuple):
    name: str
    tally: Tally
    megabytes: list[float]


def post(link: http.client.HTTPConnection, body: bytes, media_type: str = MSGPACK) -> tuple[int, bytes]:
    link.request("POST", "/v1/check", body, {"Content-Type": media_type})
    response = link.getresponse()
    return response.status, response.read()


def record(link: http.client.HTTPConnection, env_id: str, seed: int) -> list[Case]:
    """The requests of a random agent under the shield, so that the load has real latents and overrides."""
    env = gym.make(env_id)
    env.action_space.seed(seed)
    (observation, info), latent, cases = env.reset(seed=seed), None, []
    for _ in range(_RECORDED_STEPS):
        values = value_to_wire({"observation": observation, "action": env.action_space.sample()}, pack=False)
        body = msgpack.packb({"latent": latent, "labels": sorted(info.get("labels", ())), **values})
        status, reply = post(link, body)
        decision = msgpack.unpackb(reply)
        if status != 200:
            sys.exit(f"the bundle does not fit {env_id}: {decision}")
        cases.append(Case(body, verdict(decision)))
        observation, _, terminated, truncated, info = env.step(np.array(decision["action"])[()])
        latent = decision["latent"]
        if terminated or truncated:
            (observation, info), latent = env.reset(), None
    return cases


async def watch(name: str, load: Coroutine[Any, Any, Tally], server: psutil.Process) -> Phase:
    task, megabytes = asyncio.create_task(load), []
    while not task.done():
        await asyncio.wait([task], timeout=0.5)
        megabytes.append(server.memory_info().rss / 1e6)
    return Phase(name, task.result(), megabytes)


async def run_phases(url: str, server: psutil.Process, cases: list[Case], seconds: float) -> list[Phase]:
    calm = max(seconds / 30, 2)
    first = await watch(f"Capacity ({_CLIENTS} clients)", Load(url, cases, calm).by_clients(_CLIENTS), server)
    capacity = first.tally.statuses[200] / first.tally.seconds
    schedule = [
        ("Half of it", 0.5, calm),
        ("Twice the capacity", 2, seconds),
        ("Half of it again", 0.5, calm),
    ]
    return [first] + [
        await watch(name, Load(url, cases, length).at_rate(factor * capacity), server)
        for name, factor, length in schedule
    ]


def table(phases: list[Phase]) -> str:
    lines = [
        "| Load | Seconds | Requests a second | 200 | 503 | Other or lost | 200: median / p99, ms "
        "| 503: median / p99, ms | Memory: midway / end / peak, MB |",
        "|---" * 9 + "|",
    ]
    for name, tally, megabytes in phases:
        total, answered, refused = tally.statuses.total(), tally.statuses[200], tally.statuses[503]
        counts = [tally.seconds, total / tally.seconds, answered, refused, total - answered - refused]
        latencies = [
            " / ".join(f"{1000 * s:.1f}" for s in np.percentile(times, [50, 99])) if times else ""
            for times in (tally.latencies[200], tally.latencies[503])
        ]
        memory = " / ".join(
            f"{mb:.0f}" for mb in (megabytes[len(megabytes) // 2], megabytes[-1], max(megabytes))
        )
        lines.append(f"| {' | '.join([name, *(f'{n:,.0f}' for n in counts), *latencies, memory])} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--env", default="Shield/CartPole-v0", help="the environment that the bundle is for")
    parser.add_argument("--minutes", type=float, default=10, help="time at twice the capacity")
    parser.add_argument("--bad-requests", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    with (
        server_process(serve_command(args.bundle)) as server,
        closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)) as link,
    ):
        cases = record(link, args.env, args.seed)
        link.close()  # It would expire during the load. The next request opens another.
        phases = uvloop.run(
            run_phases(server.url, psutil.Process(server.process.pid), cases, 60 * args.minutes)
        )
        valid = next(form for case in cases if (form := msgpack.unpackb(case.body))["latent"])
        tried = islice(bad_requests(valid, args.seed), args.bad_requests)
        bad = Counter(post(link, request.body, request.media_type)[0] for request in tried)

    changed = sum(phase.tally.changed for phase in phases)
    recovered = set(phases[-1].tally.statuses) == {200}
    refused = sum(count for status, count in bad.items() if 400 <= status < 500)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(table(phases))
    print(f"\n- Cores that the load generator and the server shared: {cores}.")
    print(f"- Decisions whose reason or number of traces differed from the idle server's: {changed:,}.")
    print(f"- Back at normal load, {'every' if recovered else 'NOT every'} request got a decision.")
    print(f"- Bad requests: {bad.total():,} tried, {refused:,} refused with 4xx, {bad[200]:,} approved.")
    defined = all(set(phase.tally.statuses) <= {200, 503} for phase in phases)
    return 0 if defined and recovered and not changed and refused == bad.total() else 1


if __name__ == "__main__":
    sys.exit(main())
