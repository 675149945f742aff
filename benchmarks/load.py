"""A load generator light enough to overload a server that shares its cores."""

import asyncio
import itertools
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

import httptools
import msgpack

_MOST_CONNECTIONS = 800
_TICK_SECONDS = 0.002
_DRAIN_SECONDS = 30


class Case(NamedTuple):
    """A request in msgpack, and the `verdict` that it got from the idle server."""

    body: bytes
    verdict: tuple[Any, ...]


def verdict(decision: dict[str, Any]) -> tuple[Any, ...]:
    return decision["reason"], decision["traces"]


@dataclass
class Tally:
    seconds: float = 0
    statuses: Counter[int | str] = field(default_factory=Counter)
    """Replies by status, and requests that were `lost`."""
    latencies: defaultdict[int, array] = field(default_factory=lambda: defaultdict(lambda: array("f")))
    changed: int = 0
    """Decisions with another reason or another number of traces than the idle server gave."""


class _Connection(asyncio.Protocol):
    def __init__(self, load: "Load") -> None:
        self._load, self._parser = load, httptools.HttpResponseParser(self)
        self.case: Case | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, case: Case) -> None:
        self.case, self._body, self._sent = case, b"", time.perf_counter()
        head = (
            b"POST /v1/check HTTP/1.1\r\nHost: x\r\nContent-Type: application/msgpack\r\nContent-Length: %d"
        )
        self.transport.write(head % len(case.body) + b"\r\n\r\n" + case.body)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        tally, status = self._load.tally, self._parser.get_status_code()
        tally.statuses[status] += 1
        tally.latencies[status].append(time.perf_counter() - self._sent)
        if status == 200 and self.case:
            tally.changed += verdict(msgpack.unpackb(self._body)) != self.case.verdict
        self.case = None
        self._load.release(self)


class Load:
    """One run against `url`. It ends by itself."""

    def __init__(self, url: str, cases: Sequence[Case], seconds: float) -> None:
        self._address = urlsplit(url)
        self._cases: Iterator[Case] = itertools.cycle(cases)
        self._seconds = seconds
        self._connections: list[_Connection] = []
        self._idle: list[_Connection] = []
        self._resend = False
        self.tally = Tally()

    async def by_clients(self, clients: int) -> Tally:
        """Each client asks again as soon as it has its answer, which measures capacity."""
        await self._connect(clients)
        self._resend, start = True, time.perf_counter()
        self._send(clients)
        await asyncio.sleep(self._seconds)
        self._resend = False
        return await self._finish(start)

    async def at_rate(self, rate: float) -> Tally:
        """Requests leave on schedule, whether or not the earlier ones have been answered."""
        await self._connect(_MOST_CONNECTIONS)
        sent, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < self._seconds:
            sent += self._send(int(elapsed * rate) - sent)
            await asyncio.sleep(_TICK_SECONDS)
        return await self._finish(start)

    def release(self, connection: _Connection) -> None:
        self._idle.append(connection)
        if self._resend:
            self._send(1)

    async def _connect(self, count: int) -> None:
        loop, host, port = asyncio.get_running_loop(), self._address.hostname, self._address.port
        for _ in range(count):
            _, connection = await loop.create_connection(lambda: _Connection(self), str(host), port or 80)
            self._connections.append(connection)
        self._idle = self._connections.copy()

    def _send(self, count: int) -> int:
        """Connections take turns, so that none sits idle long enough for the server to close it."""
        turn, self._idle = self._idle[:count], self._idle[count:]
        for connection in turn:
            connection.send(next(self._cases))
        return len(turn)

    async def _finish(self, start: float) -> Tally:
        deadline = time.perf_counter() + _DRAIN_SECONDS
        while len(self._idle) < len(self._connections) and time.perf_counter() < deadline:
            await asyncio.sleep(_TICK_SECONDS)
        self.tally.seconds = time.perf_counter() - start
        self.tally.statuses += Counter(lost=len(self._connections) - len(self._idle))
        for connection in self._connections:
            connection.transport.close()
        return self.tally
