"""The vector and discrete parts of an observation, which the state carries beside its latent.

A safety boundary is often a threshold on one reading. Passing readings through a categorical latent blurs
it, so the state keeps them: the real ones while observing, sampled ones while imagining.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shield_server.model.actions import Actions
from shield_server.model.observations import Observation, Observations
from shield_server.model.sampling import Categoricals, NoiseBank
from shield_server.model.scans import Digest, Scan
from shield_server.model.support import Support

_MIN_SPREAD = 0.01
_MOST_INDEPENDENT = 20


@dataclass(frozen=True)
class Normalisation:
    """Readings are (digested vector − mean) / scale. `change` is a reading's usual change in one step."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    change: tuple[float, ...]
    scans: tuple[Scan, ...] = ()

    @classmethod
    def identity(cls, size: int) -> "Normalisation":
        return cls((0.0,) * size, (1.0,) * size, (1.0,) * size)

    @classmethod
    def of(cls, vectors: np.ndarray, first: np.ndarray, scans: tuple[Scan, ...] = ()) -> "Normalisation":
        """From consecutive vectors (N, F), where `first` (N,) marks the starts of episodes."""
        vectors = Digest(scans)(torch.from_numpy(vectors)).double().numpy()
        mean = vectors.mean(0)
        scale = np.maximum(vectors.std(0), np.ptp(vectors, axis=0) / 10)
        scale = np.where(scale > 1e-6 * np.abs(mean) + 1e-30, scale, np.maximum(np.abs(mean), 1))
        changes = np.diff(vectors, axis=0)[~first[1:]] / scale
        change = np.maximum(np.sqrt(np.square(changes).mean(0)), np.abs(changes).max(0) / 20).clip(1e-3)
        return cls(tuple(mean.tolist()), tuple(scale.tolist()), tuple(change.tolist()), scans)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Normalisation":
        scans = tuple(Scan(*scan) for scan in data.get("scans", ()))
        return cls(tuple(data["mean"]), tuple(data["scale"]), tuple(data["change"]), scans)


def is_wide(observations: Observations) -> bool:
    return observations.vector_size > _MOST_INDEPENDENT


def huber(error: Tensor, bend: float) -> Tensor:
    """Linear beyond `bend`, so that one jump cannot swamp a batch. PyTorch's own does not export to ONNX."""
    inner = error.clamp(-bend, bend)
    return inner * (error - inner / 2)


class Readings(nn.Module):
    """Encodes readings, and gives meaning to the decoder's `outputs` about the next ones.

    A vector's change is Gaussian, with a spread that depends on the state. Each code is categorical.
    In a `wide` vector, such as a lidar's, readings move together, and noise on each would give vectors that
    cannot occur. There the decoder gives only the change, and the latent is the one source of chance.
    """

    mean: Tensor
    scale: Tensor
    change: Tensor

    def __init__(self, observations: Observations, actions: Actions, normalisation: Normalisation) -> None:
        super().__init__()
        self.digest = Digest(normalisation.scans)
        self.vector_size = self.digest(torch.from_numpy(observations.blank.vector)).numel()
        self.codes = Categoricals(observations.classes) if observations.classes else None
        self.support = Support.of(self.codes, actions.choices)
        self.code_size = self.codes.size if self.codes else 0
        self.size = self.vector_size + self.code_size
        self.wide = is_wide(observations)
        self._vector_outputs = self.vector_size + (self.digest.motions if self.wide else self.vector_size)
        self.outputs = self._vector_outputs + self.code_size
        for name in ("mean", "scale", "change"):
            self.register_buffer(name, torch.tensor(getattr(normalisation, name)), persistent=False)
        self.vector_noise = NoiseBank(normal=self.vector_size) if self.vector_size else None
        self.code_noise = NoiseBank(gumbel=self.code_size) if self.codes else None

    def scaled(self, vector: Tensor) -> Tensor:
        return (self.digest(vector) - self.mean) / self.scale

    def encode(self, observation: Observation[Tensor]) -> Tensor:
        vector = self.scaled(observation.vector)
        return torch.cat([vector, self.codes.one_hot(observation.codes)], -1) if self.codes else vector

    def movement(self, before: Tensor, after: Tensor) -> Tensor:
        """Each vector reading's change, on a bounded scale."""
        return 3 * torch.tanh((after - before)[..., : self.vector_size] / (3 * self.change))

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        shift, spread = outputs[..., : self._vector_outputs].float().split(self.vector_size, -1)
        return shift, 8 * torch.sigmoid(spread - 2) + _MIN_SPREAD

    def _expected(self, before: Tensor, outputs: Tensor) -> Tensor:
        """The next wide vector."""
        size, outputs = self.vector_size, outputs.float()
        vector = before[..., :size] + self.change * outputs[..., :size]
        if not self.digest.motions:
            return vector
        moved = self.digest.moved(vector * self.scale + self.mean, outputs[..., size : self._vector_outputs])
        return (moved - self.mean) / self.scale

    def sample(self, before: Tensor, action: Tensor, outputs: Tensor, draw: Tensor) -> list[Tensor]:
        parts = []
        if self.wide:
            parts.append(self._expected(before, outputs))
        elif self.vector_noise:
            shift, spread = self._gaussian(outputs)
            shift = shift + spread * self.vector_noise(draw)
            parts.append(before[:, : self.vector_size] + self.change * shift)
        if self.codes and self.code_noise:
            scores = outputs[:, self._vector_outputs :] + self.code_noise(draw)
            if self.support:
                scores = scores - self.support(before[:, self.vector_size :], action)
            parts.append(self.codes.pick(scores))
        return parts

    def loss(self, before: Tensor, outputs: Tensor, after: Tensor) -> Tensor:
        loss = torch.zeros_like(after[..., 0])
        if self.wide:
            error = (after[..., : self.vector_size] - self._expected(before, outputs)) / self.change
            loss = loss + huber(error, 1).sum(-1)
        elif self.vector_size:
            moved = (after - before)[..., : self.vector_size] / self.change
            shift, spread = self._gaussian(outputs)
            loss = loss + (huber((moved - shift) / spread, 3) + spread.log()).sum(-1)
        if self.codes:
            logits = outputs[..., self._vector_outputs :]
            loss = loss - self.codes.log_likelihood(logits, after[..., self.vector_size :])
        return loss
