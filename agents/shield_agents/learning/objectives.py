"""How each algorithm weighs safety against reward. Each maps `Signals` to an advantage."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shield_agents.learning.task import COST, Signals

LOOK_AHEAD = 30
"""T"""


class Reward(nn.Module):
    def forward(self, signals: Signals) -> Tensor:
        return signals.reward


class Penl(nn.Module):
    """A penalty critic."""

    def forward(self, signals: Signals) -> Tensor:
        return signals.reward + signals.safety


class Plpg(nn.Module):
    """Reward counts less on a step after which the backup's chances are worse."""

    def __init__(self, backup_risk: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._backup_risk = backup_risk

    def forward(self, signals: Signals) -> Tensor:
        value = -COST * self._backup_risk(signals.views)
        error = -COST * signals.violation + value[1:] - value[:-1]
        return error.clamp(max=0).exp().clamp(min=1e-6) * signals.reward + 0.8 * signals.safety


class Copt(nn.Module):
    """Reward does not count on a trace that is unsafe within the look-ahead."""

    def __init__(self, discount: float) -> None:
        super().__init__()
        self._threshold = COST * discount**LOOK_AHEAD

    def forward(self, signals: Signals) -> Tensor:
        return torch.sigmoid(10 * (self._threshold - signals.cost)) * signals.reward + signals.safety


class Lagrangian(nn.Module):
    """The augmented Lagrangian of the constraint that the expected discounted cost is at most `budget`."""

    multiplier: Tensor
    stiffness: Tensor

    def __init__(self, budget: float, stiffness: float = 1e-3, growth: float = 1e-5) -> None:
        super().__init__()
        self._budget, self._growth = budget, growth
        self.register_buffer("multiplier", torch.tensor(0.01))
        self.register_buffer("stiffness", torch.tensor(stiffness))

    def forward(self, signals: Signals) -> Tensor:
        # The next multiplier is also the slope of the augmented penalty in the cost.
        self.multiplier.add_(self.stiffness * (signals.cost[0].mean() - self._budget)).clamp_(min=0)
        self.stiffness.mul_(1 + self._growth)
        return (signals.reward + self.multiplier * signals.safety) / (1 + self.multiplier)
