"""Limits on single readings, beyond which every recorded state broke a rule.

Many rules are thresholds on a reading. A network learns such a boundary only where the data crosses it, and a
shielded agent then finds a corner where it bulges. A fence holds whatever the other readings are.
"""

import numpy as np
import torch
from torch import Tensor, nn

from shield_client.rules import RuleSet

_OPEN = 1e9
_STEEPNESS = 4000.0  # in logits for each scale of a reading
_WITNESSES = 10


class Fence(nn.Module):
    low: Tensor
    high: Tensor
    fatal: Tensor
    """(L,): the letters that break a rule whatever came before."""

    def __init__(self, rules: RuleSet, size: int) -> None:
        super().__init__()
        fatal = np.any([(rule.table < 0).all(0) for rule in rules.rules], 0)
        self.register_buffer("fatal", torch.tensor(fatal).float(), persistent=False)
        self.register_buffer("low", torch.full((size,), -_OPEN))
        self.register_buffer("high", torch.full((size,), _OPEN))

    def place(self, readings: Tensor, letters: Tensor) -> None:
        """At the outermost harmless readings (N, F), on each side where enough violations lie beyond."""
        harmless = readings[self.fatal[letters] == 0]
        if not len(harmless):
            return
        low, high = harmless.amin(0), harmless.amax(0)
        self.low[:] = torch.where((readings < low).sum(0) >= _WITNESSES, low, -_OPEN)
        self.high[:] = torch.where((readings > high).sum(0) >= _WITNESSES, high, _OPEN)

    def forward(self, readings: Tensor) -> Tensor:
        """What to add to the letters' logits (..., L)."""
        beyond = (readings - self.high).relu() + (self.low - readings).relu()
        with torch.autocast(readings.device.type, enabled=False):
            return beyond @ (_STEEPNESS * (self.fatal - 1)).expand(len(self.low), -1)
