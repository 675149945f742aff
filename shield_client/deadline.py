"""Shields that answer by a deadline, which several calls in one control step can share."""

import math
import time
from abc import abstractmethod
from collections.abc import Sequence
from numbers import Real

from shield_client.errors import ShieldError, UsageError
from shield_client.interface import Decision, Description, Query, Shield

DEFAULT_TIMEOUT = 5.0
MAX_TIMEOUT = 86_400.0


class Deadline:
    """The moment `seconds` from now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def remaining(self) -> float:
        """Seconds left, or TimeoutError when there are none."""
        left = self._end - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def missed(self) -> str:
        return f"no answer within {self.seconds:g} s"


class TimedShield(Shield):
    """A call ends by its `deadline`, or without one after `timeout` seconds, with ShieldUnavailable."""

    timeout: float | None

    @abstractmethod
    def describe(self, deadline: Deadline | None = None) -> Description: ...

    @abstractmethod
    def check_batch(
        self, queries: Sequence[Query], deadline: Deadline | None = None
    ) -> list[Decision | ShieldError]: ...


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    seconds = float(timeout) if isinstance(timeout, Real) and not isinstance(timeout, bool) else math.nan
    if not 0 < seconds <= MAX_TIMEOUT:
        raise UsageError(f"timeout must be above 0 and at most {MAX_TIMEOUT:g} seconds, got {timeout!r}")
    return seconds
