"""Which changes of a discrete reading the data rules out.

A network leaves about 1% on impossible next values. Over a trace that adds up to more than the working limit,
and hides the small true risks. Counting has no such leak.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_server.model.sampling import Categoricals

_MOST_ENTRIES = 2**21
_EVIDENCE_PER_TRY = 0.15  # in logits: what each try without it says against an outcome of chance 1/7
_STRONGEST = 15.0


class Support(nn.Module):
    """For each code, its value and the action: a penalty on every next value that never followed."""

    penalties: Tensor
    starts: Tensor

    def __init__(self, codes: Categoricals, actions: int) -> None:
        """`actions` is the number of one-hot actions to tell apart, or 1 to pool them all."""
        super().__init__()
        self._count, self._width, self._actions = codes.count, codes.width, actions
        self.register_buffer("penalties", torch.zeros(codes.size * actions, codes.width))
        self.register_buffer("starts", codes.starts, persistent=False)

    @classmethod
    def of(cls, codes: Categoricals | None, actions: int) -> "Support | None":
        """None where there are no codes, or the table would be too large."""
        fits = codes is not None and codes.size * actions * codes.width <= _MOST_ENTRIES
        return cls(codes, actions) if codes is not None and fits else None

    def _rows(self, codes: Tensor, action: Tensor) -> Tensor:
        rows = (codes + self.starts) * self._actions
        return rows + action.argmax(-1, keepdim=True) if self._actions > 1 else rows

    def count(self, before: Tensor, action: Tensor, after: Tensor) -> None:
        """From codes (N, K) before and after each action (N, A)."""
        cells = (self._rows(before, action) * self._width + after).flatten()
        seen = torch.bincount(cells, minlength=self.penalties.numel()).reshape(self.penalties.shape)
        self.penalties[:] = (seen == 0) * (_EVIDENCE_PER_TRY * seen.sum(1, keepdim=True)).clamp(
            max=_STRONGEST
        )

    def forward(self, one_hot: Tensor, action: Tensor) -> Tensor:
        """What to take from the logits of the next codes."""
        codes = one_hot.reshape(-1, self._count, self._width).argmax(-1)
        return F.embedding(self._rows(codes, action), self.penalties).flatten(1)
