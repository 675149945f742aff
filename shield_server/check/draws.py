"""Random draws as a pure function of a key and a position, so that asking again changes nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Signed, since PyTorch has no unsigned arithmetic. The masks below undo the sign that a shift drags in.
_GOLDEN, _MIX_1, _MIX_2 = (n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))

OBSERVE, RESCUE, TRACES = 0, 1, 2
"""Where in a key's stream each use begins."""


def draws(keys: np.ndarray, start: int, count: int, place: Callable[[np.ndarray], Any] = np.asarray) -> Any:
    """Positions `start` onwards (N, count) of each uint64 key's SplitMix64 stream, cut to its top 31 bits.

    They are worked out wherever `place` puts an array.
    """
    positions = np.arange(start + 1, start + count + 1, dtype=np.int64)
    bits = place(keys.view(np.int64)[:, None]) + place(positions * _GOLDEN)
    bits ^= (bits >> 30) & (2**34 - 1)
    bits *= _MIX_1
    bits ^= (bits >> 27) & (2**37 - 1)
    bits *= _MIX_2
    bits >>= 33
    bits &= 2**31 - 1
    return bits
