"""Learning the twin safety critics from imagined traces."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_agents.learning.returns import lambda_returns
from shield_server.check.automata import Odds
from shield_server.model.neural import NeuralModel

_MIX = 0.95
_SLOW_RATE = 0.3


def chance_loss(logits: Tensor, targets: Tensor, focus: float = 0.01) -> Tensor:
    """Cross-entropy, weighted towards small chances. The weight ignores the target, so it adds no bias."""
    weights = focus / (logits.detach().sigmoid() + focus)
    return weights * F.binary_cross_entropy_with_logits(logits, targets.clamp(0, 1), reduction="none")


def _logits(critics: nn.ModuleList, views: Tensor) -> Tensor:
    return torch.stack([critic(views) for critic in critics]).float()


class SafetyCritics(nn.Module):
    """Trains fast copies of a model's critics. The model's own follow them, and give the targets."""

    def __init__(self, model: NeuralModel, discount: float) -> None:
        super().__init__()
        self.slow, self.fast, self._discount = model.critics, deepcopy(model.critics), discount

    @torch.no_grad()
    def follow(self) -> None:
        torch._foreach_lerp_(list(self.slow.parameters()), list(self.fast.parameters()), _SLOW_RATE)

    @torch.no_grad()
    def risks(self, views: Tensor, odds: Odds) -> Tensor:
        """The λ-returns (H, N, R) of first violations. `views` (H + 1, N, ·) begins with the start."""
        # The mean, since the larger of the two would feed its own excess back at every update.
        remaining = _logits(self.slow, views[1:]).sigmoid().mean(0)
        return lambda_returns(odds.violation, self._discount * odds.survival, remaining, _MIX)

    def loss(self, views: Tensor, odds: Odds) -> Tensor:
        """(H, N)"""
        logits = _logits(self.fast, views[:-1])
        return chance_loss(logits, self.risks(views, odds).expand_as(logits)).sum((0, -1))
