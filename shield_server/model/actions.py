"""Actions as feature vectors, and the distributions that policies put on them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from shield_client.spaces import require_action_space
from shield_server.model.observations import categories
from shield_server.model.sampling import Categoricals, NoiseBank


class Actions(nn.Module, ABC):
    """One action space. An action is `size` features; a policy describes it with `outputs` numbers."""

    space: Space[Any]
    size: int
    outputs: int
    choices = 1
    """How many actions there are, if each is a single one-hot feature. Otherwise 1."""

    @staticmethod
    def of(space: Space[Any]) -> "Actions":
        require_action_space(space)
        return BoxActions(space) if isinstance(space, spaces.Box) else CategoricalActions(space)

    def encode(self, action: Any) -> np.ndarray:
        return self.encode_all([action])[0]

    @abstractmethod
    def encode_all(self, actions: Sequence[Any]) -> np.ndarray: ...

    @abstractmethod
    def decode(self, features: np.ndarray) -> Any:
        """An action that lies in the space."""

    def strays(self, actions: Sequence[Any]) -> np.ndarray:
        """Which actions are too far outside the space for their features to stand for them."""
        return np.zeros(len(actions), bool)

    @abstractmethod
    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The features of the action that is nearest to each of `points` (..., A)."""

    @abstractmethod
    def between(self, start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
        """The action about `share` of the way from one to another."""

    @abstractmethod
    def variants(self, features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` actions (N, K, A) to try in place of each of `features` (N, A)."""

    @abstractmethod
    def sample(self, outputs: Tensor, draw: Tensor) -> Tensor: ...

    @abstractmethod
    def mode(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def log_likelihood(self, outputs: Tensor, features: Tensor) -> Tensor: ...

    def mismatch(self, outputs: Tensor, features: Tensor) -> Tensor:
        """A loss that moves the policy's mode towards `features`."""
        return -self.log_likelihood(outputs, features)

    def score(self, outputs: Tensor, draw: Tensor) -> Tensor:
        """The log-likelihood of the sample that `draw` gives, for a policy gradient."""
        return self.log_likelihood(outputs, self.sample(outputs.detach(), draw))

    @abstractmethod
    def entropy(self, outputs: Tensor) -> Tensor:
        """Up to a constant."""


class CategoricalActions(Actions):
    """Discrete, MultiDiscrete and MultiBinary actions, one-hot."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space = space
        self._lowest, self._sizes = categories(space)
        self.parts = Categoricals(self._sizes.tolist())
        self.size = self.outputs = self.parts.size
        self.choices = self.size if self.parts.count == 1 else 1
        self.noise = NoiseBank(gumbel=self.size)
        self._classes = np.arange(self.parts.width)
        self._combinations = math.prod(self._sizes.tolist())

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return (codes[..., None] == self._classes).reshape(*codes.shape[:-1], -1).astype(np.float32)

    def _codes(self, features: np.ndarray) -> np.ndarray:
        codes = features.reshape(*features.shape[:-1], len(self._sizes), -1).argmax(-1)
        return np.minimum(codes, self._sizes - 1)

    def encode_all(self, actions: Sequence[Any]) -> np.ndarray:
        return self._one_hot(np.array(actions).reshape(len(actions), -1) - self._lowest)

    def decode(self, features: np.ndarray) -> Any:
        values = self._codes(features) + self._lowest
        if isinstance(self.space, spaces.Discrete):
            return int(values[0])
        return values.astype(self.space.dtype).reshape(self.space.shape)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return self._one_hot(self._codes(points))

    def between(self, start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
        codes, goal = self._codes(start), self._codes(end)
        differing = np.flatnonzero(codes != goal)
        changed = differing[: math.ceil(share * len(differing))]
        codes[changed] = goal[changed]
        return self._one_hot(codes)

    def variants(self, features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        if self._combinations <= count:
            every = np.array(list(itertools.product(*map(range, self._sizes))))
            return np.tile(self._one_hot(every), (len(features), 1, 1))
        shape = (len(features), count, len(self._sizes))
        redrawn = rng.random(shape) < 2 / len(self._sizes)
        redrawn[:, 0] = False
        return self._one_hot(
            np.where(redrawn, rng.integers(0, self._sizes, shape), self._codes(features)[:, None])
        )

    def sample(self, outputs: Tensor, draw: Tensor) -> Tensor:
        return self.parts.pick(outputs + self.noise(draw))

    def mode(self, outputs: Tensor) -> Tensor:
        return self.parts.pick(outputs)

    def log_likelihood(self, outputs: Tensor, features: Tensor) -> Tensor:
        return self.parts.log_likelihood(outputs, features)

    def entropy(self, outputs: Tensor) -> Tensor:
        logs = self.parts.log_probs(outputs)
        return -(logs.exp() * logs).sum((-2, -1))


class BoxActions(Actions):
    """Box actions, scaled to [-1, 1], under a clipped Gaussian."""

    _SLACK = 1.2
    _SPREAD = 0.7

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.space = space
        self._low, self._high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
        self._centre = (self._high + self._low) / 2
        self._radius = np.maximum((self._high - self._low) / 2, 1e-30)
        self.size, self.outputs = len(self._low), 2 * len(self._low)
        self.noise = NoiseBank(normal=self.size)

    def _scaled(self, actions: Sequence[Any]) -> np.ndarray:
        return (np.array(actions).reshape(len(actions), -1) - self._centre) / self._radius

    def encode_all(self, actions: Sequence[Any]) -> np.ndarray:
        return self._scaled(actions).clip(-1, 1).astype(np.float32)

    def decode(self, features: np.ndarray) -> Any:
        values = (self._centre + self._radius * np.nan_to_num(features)).clip(self._low, self._high)
        if np.dtype(self.space.dtype).kind != "f":
            values = values.round()
        return values.astype(self.space.dtype).reshape(self.space.shape)

    def strays(self, actions: Sequence[Any]) -> np.ndarray:
        return np.abs(self._scaled(actions)).max(1) > self._SLACK

    def nearest(self, points: np.ndarray) -> np.ndarray:
        if np.dtype(self.space.dtype).kind != "f":
            points = ((self._centre + self._radius * points).round() - self._centre) / self._radius
        return points.clip(-1, 1).astype(np.float32)

    def between(self, start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
        return self.nearest(start + share * (end - start))

    def variants(self, features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Mirrored pairs around each action. They are not clipped, so that a bound can be preferred."""
        offsets = self._SPREAD * rng.standard_normal((len(features), count // 2, self.size), np.float32)
        return features[:, None] + np.concatenate([offsets, -offsets], 1)

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = outputs.float().split(self.size, -1)
        return mean, torch.sigmoid(spread) + 0.05

    def sample(self, outputs: Tensor, draw: Tensor) -> Tensor:
        mean, spread = self._gaussian(outputs)
        return (mean + spread * self.noise(draw)).clamp(-1, 1)

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.size].float().clamp(-1, 1)

    def log_likelihood(self, outputs: Tensor, features: Tensor) -> Tensor:
        mean, spread = self._gaussian(outputs)
        return -(0.5 * ((features - mean) / spread).square() + spread.log()).sum(-1)

    def mismatch(self, outputs: Tensor, features: Tensor) -> Tensor:
        return (outputs[..., : self.size] - features).square().sum(-1)

    def score(self, outputs: Tensor, draw: Tensor) -> Tensor:
        mean, spread = self._gaussian(outputs.detach())
        return self.log_likelihood(outputs, mean + spread * self.noise(draw))  # before clipping

    def entropy(self, outputs: Tensor) -> Tensor:
        """Clipping takes away the variety of a policy whose mean lies beyond a bound."""
        mean, spread = self._gaussian(outputs)
        return (spread.log() - ((mean.abs() - 1).relu() / spread).square()).sum(-1)
