"""Circular range scans, such as a lidar's, which the model sees as their nearest objects.

A network that reads every beam learns the scenes of its data by heart, and the little change of one beam that
means contact is lost among the rest. The nearness and bearing of an object change smoothly and mean the same
in every scene.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_OBJECTS = 2
_FEWEST_BEAMS, _MOST_ROWS = 12, 2**13
_LEAST_EMPTY, _ROUGHEST, _WIDEST_SEAM = 0.02, 0.7, 4.0


class Scan(NamedTuple):
    start: int
    beams: int
    empty: float
    """What a beam reads when it meets nothing: the lower or the upper bound."""


def find_scans(vectors: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[Scan, ...]:
    """Among recorded vectors (N, F), each stretch of equal bounds that is made of rings of equal size."""
    vectors, scans, start = vectors[:: 1 + len(vectors) // _MOST_ROWS], [], 0
    for bounds, same in groupby(zip(low.tolist(), high.tolist(), strict=True)):
        stretch = vectors[:, start : start + len(list(same))]
        at_bounds = [(stretch == bound).mean() for bound in bounds]
        if max(at_bounds) > _LEAST_EMPTY and (beams := _ring_size(stretch)):
            empty = bounds[int(np.argmax(at_bounds))]
            scans += [Scan(start + offset, beams, empty) for offset in range(0, stretch.shape[1], beams)]
        start += stretch.shape[1]
    return tuple(scans)


def _ring_size(stretch: np.ndarray) -> int | None:
    """In a ring, neighbours differ less than opposite beams do, and the last beam neighbours the first."""

    def differences(beams: int, apart: int) -> np.ndarray:
        rings = stretch.reshape(len(stretch), -1, beams)
        return np.square(rings - np.roll(rings, apart, 2)).mean(0)

    width = stretch.shape[1]
    sizes = [beams for beams in range(_FEWEST_BEAMS, width + 1) if width % beams == 0]
    if not sizes:
        return None
    beams = min(sizes, key=lambda beams: differences(beams, 1).mean())
    beside, across = differences(beams, 1), differences(beams, beams // 2)
    smooth = beside.mean(1) < _ROUGHEST * across.mean(1)
    closed = beside[:, 0] <= _WIDEST_SEAM * beside[:, 1:].mean(1)
    return beams if (smooth & closed).all() else None


class Digest(nn.Module):
    """A vector's other readings, then the nearness, cosine and sine of each scan's nearest objects."""

    def __init__(self, scans: tuple[Scan, ...]) -> None:
        super().__init__()
        self._scans = scans

    def forward(self, vectors: Tensor) -> Tensor:
        others, objects, start = [], [], 0
        for scan in self._scans:
            others.append(vectors[..., start : scan.start])
            start = scan.start + scan.beams
            objects += _nearest((vectors[..., scan.start : start] - scan.empty).abs())
        return torch.cat([*others, vectors[..., start:], *objects], -1) if objects else vectors


def _nearest(ring: Tensor) -> list[Tensor]:
    beams, parts = ring.shape[-1], []
    for _ in range(_OBJECTS):
        peak = ring.argmax(-1, keepdim=True)
        left, nearness, right = (ring.gather(-1, (peak + beams + n) % beams) for n in (-1, 0, 1))
        bearing = (peak + (right - left) / (2 * nearness + 1e-9)) * (2 * torch.pi / beams)
        parts += [nearness, nearness.sign() * bearing.cos(), nearness.sign() * bearing.sin()]
        apart = (torch.arange(beams, device=ring.device) - peak).abs()
        ring = ring * (torch.minimum(apart, beams - apart) > beams / 12)
    return parts
