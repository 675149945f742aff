"""Batching across clients: one worker thread checks whatever has arrived since its last pass."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from starlette.requests import ClientDisconnect

from shield_client.errors import ShieldError, ShieldUnavailable
from shield_client.interface import Decision, Query
from shield_client.wire import MAX_BATCH
from shield_server.service.refusals import Overloaded
from shield_server.service.settings import Limits

Outcomes = list[Decision | ShieldError]
# The queries of each request, under the future that awaits their outcomes, oldest first.
_Jobs = dict[asyncio.Future[Outcomes], Sequence[Query]]


class Batcher:
    """A bounded queue between the event loop and the worker. No timer fills a batch, so nobody waits for one.

    `check` runs on the worker and must not raise. Every other method belongs to the event loop.
    """

    def __init__(self, check: Callable[[Sequence[Query]], Outcomes], limits: Limits) -> None:
        self._check = check
        self._limits = limits
        self._jobs: _Jobs = {}
        self._lock = threading.Lock()
        self._wake: SimpleQueue[bool] = SimpleQueue()
        self._busy_since: float | None = None
        self.waiting = 0
        # A daemon, so that a check that never returns cannot keep the process alive.
        self._worker = threading.Thread(target=self._work, name="checks", daemon=True)
        self._worker.start()

    def require_alive(self) -> None:
        since = self._busy_since
        if since is not None and time.monotonic() - since > self._limits.check_seconds:
            raise ShieldUnavailable(f"a check has been running for over {self._limits.check_seconds:g} s")

    def require_room(self, queries: int = 1) -> None:
        """Raise unless this many queries could be taken now. An empty queue takes any allowed batch."""
        self.require_alive()
        if self.waiting and self.waiting + queries > self._limits.queue:
            raise Overloaded(f"the queue is full: {self.waiting} queries are waiting")

    async def decide(self, queries: Sequence[Query], hang_up: Callable[[], Awaitable[object]]) -> Outcomes:
        """The outcomes, in time or not at all. If `hang_up()` ends first, the queries leave the queue."""
        self.require_room(len(queries))
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Outcomes] = loop.create_future()
        timer = loop.call_later(self._limits.check_seconds, self._expire, answer)
        must_wait = self._busy_since is not None or self.waiting
        watch = loop.create_task(_end_on(hang_up, answer)) if must_wait else None
        with self._lock:
            if not self._jobs:
                self._wake.put(True)
            self._jobs[answer] = queries
            self.waiting += len(queries)
        try:
            return await answer
        finally:
            timer.cancel()
            if watch is not None:
                watch.cancel()
            with self._lock:
                self.waiting -= len(self._jobs.pop(answer, ()))

    def close(self, patience: float) -> None:
        self._wake.put(False)
        self._worker.join(patience)

    def _expire(self, answer: asyncio.Future[Outcomes]) -> None:
        if not answer.done():
            answer.set_exception(ShieldUnavailable(f"no decision within {self._limits.check_seconds:g} s"))

    def _work(self) -> None:
        while self._wake.get():
            if jobs := self._take():
                self._busy_since = time.monotonic()
                outcomes = self._check([query for queries in jobs.values() for query in queries])
                self._busy_since = None
                with suppress(RuntimeError):  # The loop closed during the check.
                    next(iter(jobs)).get_loop().call_soon_threadsafe(_deliver, jobs, outcomes)

    def _take(self) -> _Jobs:
        """The oldest jobs that fit one batch."""
        jobs, size = {}, 0
        with self._lock:
            for answer, queries in list(self._jobs.items()):
                if size + len(queries) > MAX_BATCH:
                    self._wake.put(True)
                    break
                jobs[answer] = self._jobs.pop(answer)
                size += len(queries)
            self.waiting -= size
        return jobs


async def _end_on(hang_up: Callable[[], Awaitable[object]], answer: asyncio.Future[Outcomes]) -> None:
    await hang_up()
    if not answer.done():
        answer.set_exception(ClientDisconnect())


def _deliver(jobs: _Jobs, outcomes: Outcomes) -> None:
    start = 0
    for answer, queries in jobs.items():
        if not answer.done():
            answer.set_result(outcomes[start : start + len(queries)])
        start += len(queries)
