"""Sharing out a fit's time, and showing how far it has come."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

_GRACE = 0.25


class Phase:
    """A stretch of work that ends after `total` units, or at its deadline."""

    def __init__(self, total: int, deadline: float, bar: tqdm) -> None:
        self.total, self.done, self._bar = total, 0, bar
        self._start, self._deadline = time.monotonic(), deadline

    @property
    def progress(self) -> float:
        """From 0 to 1. The clock counts only once the work lags, so a fit that has time is repeatable."""
        lateness = (time.monotonic() - self._start) / max(self._deadline - self._start, 1e-9)
        return min(max(self.done / self.total, (lateness - _GRACE) / (1 - _GRACE)), 1)

    @property
    def open(self) -> bool:
        """Every phase does at least one unit."""
        return self.done == 0 or self.progress < 1

    def advance(self) -> bool:
        """Count one unit, and say whether to go on."""
        self.done += 1
        self._bar.update()
        return self.open


class Budget:
    """Time that a phase leaves unused passes to the later ones, in proportion to their shares."""

    def __init__(self, seconds: float, progress: bool | None) -> None:
        self._start, self._seconds, self._share_left = time.monotonic(), seconds, 1.0
        self._progress = progress
        self.cut_short = False

    @classmethod
    def of_minutes(cls, minutes: float, progress: bool | None) -> "Budget":
        """A twentieth is kept back for saving."""
        return cls(57 * minutes, progress)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @contextmanager
    def phase(self, name: str, total: float, share: float, unit: str = "step") -> Iterator[Phase]:
        # Costs are known only roughly, so a phase may borrow up to half its share again.
        allowed = (self._seconds - self.elapsed) * min(1.5 * share / (self._share_left + 0.5 * share), 1)
        self._share_left = max(self._share_left - share, 1e-9)
        with progress_bar(name, max(round(total), 1), unit, self._progress) as bar:
            phase = Phase(max(round(total), 1), time.monotonic() + allowed, bar)
            yield phase
        self.cut_short |= phase.done < phase.total


def progress_bar(name: str, total: int, unit: str, shown: bool | None) -> tqdm:
    """With `shown` None, it is drawn only on a terminal or in a notebook."""
    return tqdm(desc=name, total=total, unit=unit, leave=False, disable=None if shown is None else not shown)
