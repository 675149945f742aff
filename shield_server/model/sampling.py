"""Turning integer draws into samples, in forms that export to one static graph."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_BANK_ROWS = 2**14
_EXCLUDED = -1e9
_SHARPNESS = 2.0**60


class NoiseBank(nn.Module):
    """Rows of Gumbel and normal noise, looked up by draw.

    A look-up costs far less than fresh noise and is the same on every device. The rows are scrambled Sobol
    points, which follow the distributions much more closely than as many independent samples.
    """

    rows: Tensor

    def __init__(self, gumbel: int = 0, normal: int = 0) -> None:
        super().__init__()
        with torch.device("cpu"):
            points = torch.quasirandom.SobolEngine(gumbel + normal, scramble=True, seed=gumbel + 2 * normal)
            uniform = points.draw(_BANK_ROWS).clamp_(1e-6, 1 - 1e-6)
        rows = torch.cat([-(-uniform[:, :gumbel].log()).log(), torch.special.ndtri(uniform[:, gumbel:])], 1)
        self.register_buffer("rows", rows, persistent=False)

    def forward(self, draw: Tensor) -> Tensor:
        return F.embedding(torch.fmod(draw, _BANK_ROWS), self.rows)


class Categoricals(nn.Module):
    """Several categorical variables, padded to the widest and laid side by side as one-hot rows."""

    offsets: Tensor
    starts: Tensor
    """Where each variable begins in a row."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.count, self.width = len(sizes), max(sizes)
        self.size = self.count * self.width
        index = torch.arange(self.width)
        # The slope breaks exact ties, which bfloat16 logits often have.
        offsets = torch.where(index < torch.tensor(sizes)[:, None], -1e-5 * index, _EXCLUDED)
        self.register_buffer("offsets", offsets.flatten(), persistent=False)
        self.register_buffer("starts", torch.arange(self.count) * self.width, persistent=False)

    def one_hot(self, codes: Tensor) -> Tensor:
        return (codes[..., None] == torch.arange(self.width, device=codes.device)).flatten(-2).float()

    def log_probs(self, logits: Tensor) -> Tensor:
        """Shape (..., count, width)."""
        return (logits + self.offsets).unflatten(-1, (self.count, self.width)).log_softmax(-1)

    def log_likelihood(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        return (self.log_probs(logits).flatten(-2) * one_hot).sum(-1)

    def pick(self, scores: Tensor) -> Tensor:
        """One-hot of each variable's best score: the mode of logits, or with Gumbel noise a sample."""
        # A softmax this sharp is exact, quicker than comparing, and keeps a NaN that a comparison would hide.
        sharpened = (scores.detach() + self.offsets) * _SHARPNESS
        return sharpened.reshape(-1, self.width).softmax(-1).reshape(-1, self.size)
