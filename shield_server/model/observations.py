"""Observations of any supported space as three flat parts: a vector, categorical codes and one image."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch.nn import functional as F

from shield_client.errors import UsageError
from shield_client.spaces import leaf_values, leaves

IMAGE_SIDE = 64
MAX_FEATURES = 8192
_MIN_IMAGE_SIDE = 16
_MAX_INTEGER_CLASSES = 32


class Observation[Array](NamedTuple):
    """A part that the space lacks has no elements."""

    vector: Array
    """float32 (..., F)"""
    codes: Array
    """int64 (..., K), counted from zero"""
    image: Array
    """uint8 (..., C, IMAGE_SIDE, IMAGE_SIDE): all images of the observation, stacked as channels"""


def categories(space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest value and the number of values of each element of an integer space."""
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return np.zeros(count, np.int64), np.full(count, 2)
    if isinstance(space, spaces.Box):
        low = np.ravel(space.low).astype(np.int64)
        return low, np.ravel(space.high).astype(np.int64) - low + 1
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    return np.ravel(getattr(space, "start", 0 * sizes)).astype(np.int64), sizes


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim > 2 and pixels.shape[-1] < _MIN_IMAGE_SIDE:
        pixels = np.moveaxis(pixels, -1, -3)
    return pixels.reshape(-1, *pixels.shape[-2:])


def _kind(leaf: Space[Any]) -> Literal["vector", "codes", "image"]:
    if not isinstance(leaf, spaces.Box):
        return "codes"
    if leaf.dtype == np.uint8 and leaf.low.ndim >= 2:  # noqa: SIM102
        if min(_channels_first(leaf.low).shape[1:]) >= _MIN_IMAGE_SIDE:
            return "image"
    few_values = np.all(leaf.high.astype(float) - leaf.low.astype(float) < _MAX_INTEGER_CLASSES)
    return "codes" if leaf.low.dtype.kind in "iub" and few_values and leaf.low.size <= 64 else "vector"


def _resize(pixels: np.ndarray) -> np.ndarray:
    pixels = _channels_first(pixels)
    if pixels.shape[1:] == (IMAGE_SIDE, IMAGE_SIDE):
        return pixels
    resized = F.interpolate(torch.from_numpy(pixels)[None], IMAGE_SIDE, mode="bilinear", antialias=True)
    return resized[0].numpy()


class Observations:
    """The layout of one observation space."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        parts = leaves(space)
        self._vectors, self._codes, self._images = (
            [i for i, leaf in enumerate(parts) if _kind(leaf) == kind] for kind in Observation._fields
        )
        ranges = [categories(parts[i]) for i in self._codes]
        self._lowest = np.concatenate([np.zeros(0, np.int64), *(low for low, _ in ranges)])
        self.classes = tuple(int(n) for _, sizes in ranges for n in sizes)
        self.vector_size = sum(int(np.prod(parts[i].shape or ())) for i in self._vectors)
        self.channels = sum(len(_channels_first(np.empty(parts[i].shape or ()))) for i in self._images)
        features = self.vector_size + len(self.classes) * max(self.classes, default=0)
        if features > MAX_FEATURES:
            raise UsageError(
                f"the observation has {features} numbers and classes, over the limit of {MAX_FEATURES}; "
                "give images as uint8"
            )
        self.blank: Observation[Any] = Observation(
            np.zeros(self.vector_size, np.float32),
            np.zeros(len(self.classes), np.int64),
            np.zeros((self.channels, IMAGE_SIDE, IMAGE_SIDE), np.uint8),
        )

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest vector."""
        boxes: list[Any] = [leaf for leaf in leaves(self.space) if _kind(leaf) == "vector"]
        low, high = (
            np.concatenate([[], *(getattr(box, end) for box in boxes)], axis=None, dtype=np.float32)
            for end in ("low", "high")
        )
        return low, high

    def pack(self, value: Any) -> Observation[np.ndarray]:
        """Flatten a value that conforms to the space."""
        values = leaf_values(self.space, value)
        vector, codes, image = self.blank
        if self._vectors:
            vector = np.concatenate([values[i] for i in self._vectors], axis=None, dtype=np.float32)
        if self._codes:
            codes = (
                np.concatenate([values[i] for i in self._codes], axis=None).astype(np.int64) - self._lowest
            )
        if self._images:
            image = np.concatenate([_resize(values[i]) for i in self._images])
        return Observation(vector, codes, image)
