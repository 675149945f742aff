"""Random draws as a pure function of a key and a position, so that asking again changes nothing."""

import numpy as np

_GOLDEN, _MIX_1, _MIX_2 = (np.uint64(n) for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_27, _30, _33 = (np.uint64(n) for n in (27, 30, 33))

OBSERVE, RESCUE, TRACES = 0, 1, 2
"""Where in a key's stream each use begins."""


def draws(keys: np.ndarray, start: int, count: int) -> np.ndarray:
    """Positions `start` onwards (N, count) of each uint64 key's SplitMix64 stream, cut to its top 31 bits."""
    bits = keys[:, None] + np.arange(start + 1, start + count + 1, dtype=np.uint64) * _GOLDEN
    bits ^= bits >> _30
    bits *= _MIX_1
    bits ^= bits >> _27
    bits *= _MIX_2
    bits >>= _33
    return bits.view(np.int64)
