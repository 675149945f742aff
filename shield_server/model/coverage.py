"""How far a state lies from all that the model learned from.

Landmarks are spread over the recorded readings, each of which then lies within `reach` of one. So no recorded
state is ever unfamiliar, and one that is twice that far from all landmarks has no recorded neighbour.
Unlike the spread of an ensemble, this cannot shrink to nothing far from the data, and it needs no training.
"""

import torch
from torch import Tensor, nn

_LANDMARKS = 256
_SHORTEST_REACH = 0.25  # in scales of a reading
_MOST_ENTRIES = 2**19
_UNPLACED = 1e9


class Coverage(nn.Module):
    landmarks: Tensor
    reach: Tensor
    unseen: Tensor
    """1 for each value of a discrete reading that never occurred."""

    def __init__(self, vector_size: int, code_size: int) -> None:
        super().__init__()
        self._widths = [vector_size, code_size]
        self.register_buffer("landmarks", torch.zeros(_LANDMARKS, vector_size))
        self.register_buffer("reach", torch.tensor(_UNPLACED))
        self.register_buffer("unseen", torch.zeros(code_size))

    def place(self, vectors: Tensor, codes: Tensor) -> None:
        """From scaled vectors (N, F), and the positions (N, K) of the codes' ones."""
        self.unseen[:] = torch.bincount(codes.flatten(), minlength=len(self.unseen)) == 0
        if not vectors.shape[1]:
            return
        candidates = vectors[:: 1 + vectors.numel() // _MOST_ENTRIES].T.contiguous()
        gaps = torch.full_like(candidates[0], torch.inf)
        for landmark in self.landmarks:
            landmark[:] = candidates[:, gaps.argmax()]
            torch.minimum(gaps, (candidates - landmark[:, None]).square_().sum(0), out=gaps)
        widest = torch.stack([self._gap(part).max() for part in vectors.split(2**12)]).max()
        self.reach.copy_(widest.clamp(min=_SHORTEST_REACH))

    def _gap(self, vectors: Tensor) -> Tensor:
        nearest = (self.landmarks.square().sum(1) - 2 * vectors @ self.landmarks.T).amin(-1)
        return (nearest + vectors.square().sum(-1)).abs().sqrt()

    def forward(self, readings: Tensor) -> Tensor:
        """The ignorance (...) of readings (..., F): 0 among the data, and 1 or more where there is none."""
        vectors, codes = readings.split(self._widths, -1)
        with torch.autocast(readings.device.type, enabled=False):
            ignorance = (codes * self.unseen).sum(-1) if self._widths[1] else readings.new_zeros(())
            return ignorance + (self._gap(vectors) / self.reach - 1).relu() if self._widths[0] else ignorance
