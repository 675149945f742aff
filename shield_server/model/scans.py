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

_OBJECTS = 3
_USUAL_MOTION = (0.03, 0.03, 0.2)  # in a step: shares of the sensor's range, and radians
_FEWEST_BEAMS, _MOST_ROWS = 12, 2**13
_LEAST_EMPTY, _ROUGHEST, _WIDEST_SEAM = 0.02, 0.7, 4.0


class Scan(NamedTuple):
    start: int
    beams: int
    empty: float
    """What a beam reads when it meets nothing: the lower or the upper bound."""
    touching: float
    """The other bound."""


def find_scans(vectors: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[Scan, ...]:
    """Among recorded vectors (N, F), each stretch of equal bounds that is made of rings of equal size."""
    vectors, scans, start = vectors[:: 1 + len(vectors) // _MOST_ROWS], [], 0
    for bounds, same in groupby(zip(low.tolist(), high.tolist(), strict=True)):
        stretch = vectors[:, start : start + len(list(same))]
        at_bounds = [(stretch == bound).mean() for bound in bounds]
        if np.isfinite(bounds).all() and max(at_bounds) > _LEAST_EMPTY and (beams := _ring_size(stretch)):
            ends = bounds if at_bounds[0] > at_bounds[1] else bounds[::-1]
            scans += [Scan(start + offset, beams, *ends) for offset in range(0, stretch.shape[1], beams)]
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
        self.motions = len(_USUAL_MOTION) * bool(scans)

    def forward(self, vectors: Tensor) -> Tensor:
        others, objects, start = [], [], 0
        for scan in self._scans:
            others.append(vectors[..., start : scan.start])
            start = scan.start + scan.beams
            objects += _nearest(
                (vectors[..., scan.start : start] - scan.empty) / (scan.touching - scan.empty)
            )
        return torch.cat([*others, vectors[..., start:], *objects], -1) if objects else vectors

    def moved(self, digested: Tensor, motion: Tensor) -> Tensor:
        """As seen after the sensor has moved (..., 3): along two axes, and by a turn."""
        start = digested.shape[-1] - 3 * _OBJECTS * len(self._scans)
        objects = digested[..., start:].reshape(-1, len(self._scans), _OBJECTS, 3)
        nearness, cos, sin = objects.unbind(-1)
        steps = zip(motion.reshape(-1, 1, 1, 3).unbind(-1), _USUAL_MOTION, strict=True)
        ahead, aside, turn = (step * unit for step, unit in steps)
        x, y = (1 - nearness) * cos - ahead, (1 - nearness) * sin - aside
        distance = (x * x + y * y + 1e-8).sqrt()
        x, y, there = x / distance, y / distance, (cos * cos + sin * sin > 0.1).float()
        cos, sin = turn.cos(), turn.sin()
        objects = torch.stack([1 - distance, cos * x + sin * y, cos * y - sin * x], -1) * there[..., None]
        order = objects[..., :1].argsort(2, descending=True).expand_as(objects)
        return torch.cat([digested[..., :start], objects.gather(2, order).view_as(digested[..., start:])], -1)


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
