"""A shield in this process: a bundle loaded through the `server` extra, or any Shield object."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from shield_client.deadline import Deadline, TimedShield, checked_timeout
from shield_client.errors import ShieldError, ShieldUnavailable, UsageError
from shield_client.extras import through_extra
from shield_client.interface import Decision, Description, Query, Shield

T = TypeVar("T")


class LocalShield(TimedShield):
    """Runs the shield in the caller's thread or, under a deadline, in a worker that can be left behind.

    A bundle is loaded afresh in each copy and each forked child, because a model's threads survive neither.
    """

    def __init__(self, source: Path | Shield, timeout: float | None = None) -> None:
        self.timeout = checked_timeout(timeout)
        self._source = source
        self._start()

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self._source, "timeout": self.timeout}

    def __setstate__(self, state: dict[str, Any]) -> None:
        LocalShield.__init__(self, **state)

    def describe(self, deadline: Deadline | None = None) -> Description:
        return self._call(lambda: self._shield.describe(), deadline)

    def check_batch(
        self, queries: Sequence[Query], deadline: Deadline | None = None
    ) -> list[Decision | ShieldError]:
        try:
            outcomes = self._call(lambda: self._shield.check_batch(queries), deadline)
        except ShieldError as error:
            return [error] * len(queries)
        if len(outcomes) != len(queries):
            miscount = ShieldUnavailable(
                f"the shield gave {len(outcomes)} outcomes for {len(queries)} queries"
            )
            return [miscount] * len(queries)
        return outcomes

    def close(self) -> None:
        """A shield object stays open: it belongs to whoever passed it in."""
        self._worker.shutdown(wait=False)
        if self._shield is not self._source:
            self._shield.close()

    def _start(self) -> None:
        self._shield = self._source if isinstance(self._source, Shield) else _load(self._source)
        self._worker = ThreadPoolExecutor(1, "dreamshield-check")
        self._running: Future[Any] | None = None
        self._pid = os.getpid()

    def _call(self, work: Callable[[], T], deadline: Deadline | None) -> T:
        if self._pid != os.getpid():
            self._start()
        if deadline is None and self.timeout is not None:
            deadline = Deadline(self.timeout)
        try:
            return work() if deadline is None else self._in_worker(work, deadline)
        except ShieldError:
            raise
        except Exception as error:  # whatever a model raises, the caller's fallback must get its turn
            raise ShieldUnavailable(f"the shield failed: {error!r}") from error

    def _in_worker(self, work: Callable[[], T], deadline: Deadline) -> T:
        # Waiting for an abandoned call first keeps work from piling up behind a hung one.
        if self._running is not None:
            _await(self._running, deadline)
        self._running = running = self._worker.submit(work)
        _await(running, deadline)
        return running.result()


def _await(future: Future[Any], deadline: Deadline) -> None:
    try:
        while not wait([future], deadline.remaining()).done:
            pass
    except TimeoutError:
        raise ShieldUnavailable(f"the shield gave {deadline.missed}") from None


def _load(bundle: Path) -> Shield:
    if not bundle.exists():
        raise UsageError(f"there is no bundle at {bundle} (a server's URL starts with http:// or https://)")
    return through_extra("embedded", "server", bundle)
