"""Batching across clients: one worker thread checks whatever has arrived since its last pass."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shield_client.errors import ShieldError, ShieldUnavailable
from shield_client.interface import Decision, Query
from shield_client.wire import MAX_BATCH
from shield_server.service.refusals import Overloaded
from shield_server.service.settings import Limits

Outcomes = list[Decision | ShieldError]


@dataclass(eq=False)
class _Job:
    queries: Sequence[Query]
    answer: asyncio.Future[Outcomes]
    timer: asyncio.TimerHandle


class Batcher:
    """A bounded queue between the event loop and the worker. No timer fills a batch, so nobody waits for one.

    `check` runs on the worker and must not raise. Every other method belongs to the event loop.
    """

    def __init__(self, check: Callable[[Sequence[Query]], Outcomes], limits: Limits) -> None:
        self._check = check
        self._limits = limits
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._busy_since: float | None = None
        self._closed = False
        self.waiting = 0
        # A daemon, so that a check that never returns cannot keep the process alive.
        self._worker = threading.Thread(target=self._work, name="checks", daemon=True)
        self._worker.start()

    @property
    def busy(self) -> bool:
        return self._busy_since is not None or self.waiting > 0

    def require_alive(self) -> None:
        since = self._busy_since
        if since is not None and time.monotonic() - since > self._limits.check_seconds:
            raise ShieldUnavailable(f"a check has been running for over {self._limits.check_seconds:g} s")

    def require_room(self, queries: int = 1) -> None:
        """Raise unless this many queries could be taken now. An empty queue takes any allowed batch."""
        self.require_alive()
        if self.waiting and self.waiting + queries > self._limits.queue:
            raise Overloaded(f"the queue is full: {self.waiting} queries are waiting")

    def submit(self, queries: Sequence[Query]) -> asyncio.Future[Outcomes]:
        """The outcomes, or ShieldUnavailable when time is up. Ending it early withdraws the queries."""
        self.require_room(len(queries))
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Outcomes] = loop.create_future()
        job = _Job(queries, answer, loop.call_later(self._limits.check_seconds, self._expire, answer))
        answer.add_done_callback(lambda _: self._retire(job))
        with self._changed:
            self._jobs.append(job)
            self.waiting += len(queries)
            self._changed.notify()
        return answer

    def close(self, patience: float) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join(patience)

    def _expire(self, answer: asyncio.Future[Outcomes]) -> None:
        if not answer.done():
            answer.set_exception(ShieldUnavailable(f"no decision within {self._limits.check_seconds:g} s"))

    def _retire(self, job: _Job) -> None:
        job.timer.cancel()
        if job.answer.cancelled() or job.answer.exception():
            with self._changed:
                if job in self._jobs:
                    self._jobs.remove(job)
                    self.waiting -= len(job.queries)

    def _work(self) -> None:
        while jobs := self._take():
            self._busy_since = time.monotonic()
            outcomes = self._check([query for job in jobs for query in job.queries])
            self._busy_since = None
            with suppress(RuntimeError):  # The loop closed during the check.
                jobs[0].answer.get_loop().call_soon_threadsafe(_deliver, jobs, outcomes)

    def _take(self) -> list[_Job]:
        """The oldest jobs that fit one batch; none once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            jobs, size = [], 0
            while self._jobs and not self._closed and size + len(self._jobs[0].queries) <= MAX_BATCH:
                jobs.append(self._jobs.popleft())
                size += len(jobs[-1].queries)
            self.waiting -= size
            return jobs


def _deliver(jobs: list[_Job], outcomes: Outcomes) -> None:
    start = 0
    for job in jobs:
        if not job.answer.done():
            job.answer.set_result(outcomes[start : start + len(job.queries)])
        start += len(job.queries)
