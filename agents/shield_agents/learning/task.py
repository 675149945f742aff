"""DreamerV3's actor and critic, learned in imagination. The model's `clone` is the actor."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shield_agents.learning.critics import SafetyCritics, chance_loss
from shield_agents.learning.imagination import Imagination, Starts
from shield_agents.learning.optimiser import Losses
from shield_agents.learning.returns import extent, lambda_returns, reached
from shield_agents.learning.world import random_draws
from shield_server.check.automata import Automata
from shield_server.model.layers import SHARP, UNLIKELY, TwoHot, mlp
from shield_server.model.neural import NeuralModel

COST = 10.0
"""C, the cost of a violation."""
_MIX = 0.95
_CRITIC_DISCOUNT = 0.87
"""A violation 30 steps past a trace's end, the paper's T, just reaches the working limit of 0.01."""


class Signals(NamedTuple):
    """What imagined steps (H, N) say about the actions taken in them."""

    reward: Tensor
    """The normalised advantage of reward."""
    safety: Tensor
    """The normalised advantage of negative cost."""
    cost: Tensor
    """The bootstrapped discounted cost."""
    violation: Tensor
    views: Tensor
    """(H + 1, N, ·)"""


Objective = Callable[[Signals], Tensor]
"""Turns the signals into the advantage that the policy gradient follows."""


class TaskLearner(nn.Module):
    ranges: Tensor
    """The running spread between the 5th and 95th percentile of returns, of reward and of cost."""

    def __init__(
        self,
        model: NeuralModel,
        automata: Automata,
        discount: float,
        entropy: float,
        with_critics: bool,
        pessimism: float,
    ) -> None:
        super().__init__()
        self.model, self._discount, self._entropy = model, discount, entropy
        self._imagine = Imagination(model, automata, model.foresight, pessimism)
        self.value = mlp(model.view_size, TwoHot.BINS + 1, model.blueprint.size, gain=SHARP, start=UNLIKELY)
        self.critics = SafetyCritics(model, _CRITIC_DISCOUNT) if with_critics else None
        self.register_buffer("ranges", torch.zeros(2))

    @property
    def networks(self) -> list[nn.Module]:
        return [self.model.clone, self.value, *([self.critics.fast] if self.critics else [])]

    def losses(self, starts: Starts, objective: Objective) -> Losses:
        model = self.model
        with torch.no_grad():
            draws = random_draws((2 * model.foresight, len(starts.states)), starts.states.device)
            seen = starts.seen(model)
            features, later, odds = self._imagine(starts, model.propose(*seen, draws[0]), draws)
            views = torch.cat([model.view(*seen)[None], later])
        reward_logits, risk_logit = self.value(views).float().split([TwoHot.BINS, 1], -1)
        with torch.no_grad():
            # As in the paper, a trace's cost is cut off at its first violation.
            violation = odds.violation.amax(-1)
            gains = torch.stack([model.two_hot.mean(model.outcome_logits(features)[0]), COST * violation], -1)
            stays = torch.cat([odds.continuation, odds.survival.amin(-1, keepdim=True)], -1)
            values = torch.cat(
                [model.two_hot.mean(reward_logits)[..., None], COST * risk_logit.sigmoid()], -1
            )
            returns = lambda_returns(gains, self._discount * stays, values[1:], _MIX)
            self.ranges.lerp_(extent(returns.flatten(0, 1)), 0.01)
            reward, cost = ((returns - values[:-1]) / self.ranges.clamp(min=1)).unbind(-1)
            advantage = objective(Signals(reward, -cost, returns[..., 1], violation, views))
        outputs = model.clone(views[:-1]).float()
        by_state = {
            "actor": -advantage
            * model.actions.score(outputs.flatten(0, 1), draws[::2].flatten()).view_as(reward),
            "entropy": -self._entropy * model.actions.entropy(outputs),
            "value": model.two_hot.loss(reward_logits[:-1], returns[..., 0]),
            "cost value": chance_loss(risk_logit[:-1, :, 0], returns[..., 1] / COST, focus=1),
        }
        if self.critics:
            by_state["critics"] = self.critics.loss(views, odds)
        alive = reached(self._discount * odds.continuation[..., 0])
        return {name: (alive * loss).mean() for name, loss in by_state.items()}
