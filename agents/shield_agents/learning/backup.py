"""Learning the backup policy and its critics in imagination.

The critics judge the backup as the check runs it, always taking its most likely action. The backup improves by
trying several actions from one state on the same noise, which shows even a small effect of one action.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_agents.learning.optimiser import Losses
from shield_agents.learning.returns import lambda_returns
from shield_agents.learning.world import random_draws
from shield_server.check.automata import Automata
from shield_server.check.rollout import Traces, imagine
from shield_server.model.layers import SHARP, UNLIKELY, TwoHot, mlp
from shield_server.model.neural import NeuralModel

DISCOUNT = 0.97
"""Against a working limit of 0.01, a certain violation is still seen 150 steps ahead."""
_MIX = 0.95
_SLOW_RATE = 0.3
_HORIZON, _TRIAL_HORIZON, _WANDER_HORIZON = 12, 3, 8
_CANDIDATES = 4
_NEGLIGIBLE_COST = 0.003
_NEGLIGIBLE_SPREAD = 3e-4
_MAX_SPREADS = 20
_ENTROPY = 0.3


class Starts(NamedTuple):
    states: Tensor
    monitors: Tensor

    def take(self, rows: Tensor) -> "Starts":
        return Starts(self.states[rows], self.monitors[rows])


class Value(NamedTuple):
    """Logits of what the backup expects from a state."""

    reward: Tensor
    cost: Tensor
    """The discounted share of future steps that violate. One that ends the episode counts for all the rest,
    or the backup would learn to crash its way out of a hazard."""
    spread: Tensor
    """How much the choice of action usually matters here."""


def _chance_loss(logits: Tensor, targets: Tensor, focus: float = 0.1) -> Tensor:
    """Cross-entropy, weighted towards small chances. The weight ignores the target, so it adds no bias."""
    weights = focus / (logits.detach().sigmoid() + focus)
    return weights * F.binary_cross_entropy_with_logits(logits, targets.clamp(0, 1), reduction="none")


class BackupLearner(nn.Module):
    """Trains fast copies of the safety critics. The model's own follow them and give the targets."""

    reward_scale: Tensor

    def __init__(self, model: NeuralModel, automata: Automata) -> None:
        super().__init__()
        self.model, self.automata = model, automata
        self.critics = deepcopy(model.critics)
        self.value = mlp(model.view_size, TwoHot.BINS + 2, model.blueprint.size, gain=SHARP, start=UNLIKELY)
        self.register_buffer("reward_scale", torch.ones(()))

    @torch.no_grad()
    def follow(self) -> None:
        torch._foreach_lerp_(
            list(self.model.critics.parameters()), list(self.critics.parameters()), _SLOW_RATE
        )

    @torch.no_grad()
    def wander(self, starts: Starts, rng: np.random.Generator) -> Starts:
        """Add the states that a check reaches before the backup acts: any action, then the agent's own."""
        draws = random_draws((2 * _WANDER_HORIZON, len(starts.states)), starts.states.device)
        options = self._variants(self.model.propose(*starts, draws[0]), rng).clamp(-1, 1)
        chosen = options[torch.arange(len(options)), torch.randint(options.shape[1], (len(options),))]
        traces = imagine(self.model, self.automata, *starts, chosen, draws, _WANDER_HORIZON)
        alive = traces.odds.continuation[..., 0].cumprod(0) > 0.05
        kept = alive & (torch.rand_like(alive, dtype=torch.float32) < 2 / _WANDER_HORIZON)
        return Starts(
            *(torch.cat([real, dreamt[kept]]) for real, dreamt in zip(starts, traces[:2], strict=True))
        )

    def losses(self, starts: Starts, rng: np.random.Generator, improve: bool) -> Losses:
        model = self.model
        with torch.no_grad():
            draws = random_draws((2 * _HORIZON, len(starts.states)), starts.states.device)
            traces = imagine(model, self.automata, *starts, model.rescue(*starts, draws[0]), draws, 0)
            odds, reached = traces.odds, model.view(traces.states, traces.monitors)
            view = torch.cat([model.view(*starts)[None], reached[:-1]])
            alive = torch.cat([torch.ones_like(odds.continuation[:1]), odds.continuation[:-1]]).cumprod(0)[
                ..., 0
            ]
            # The mean, since the larger of the two would feed its own excess back at every update.
            remaining = torch.stack([critic(reached) for critic in model.critics]).float().sigmoid().mean(0)
            risks = lambda_returns(odds.violation, DISCOUNT * odds.survival, remaining, _MIX)
            reward, cost = self._returns(traces)
            low, high = reward[0].quantile(reward.new_tensor([0.05, 0.95]))
            self.reward_scale.lerp_((high - low).clamp(min=1), 0.05)
        value, critics = self._value(view), torch.stack([critic(view) for critic in self.critics]).float()
        by_state = {
            "critics": _chance_loss(critics, risks.expand_as(critics)).sum((0, -1)),
            "reward value": model.two_hot.loss(value.reward, reward),
            "cost value": _chance_loss(value.cost, cost),
        }
        losses = {name: (alive * loss).mean() for name, loss in by_state.items()}
        return (
            losses | self._improvement(starts, Value(*(part[0] for part in value)), rng)
            if improve
            else losses
        )

    def _value(self, view: Tensor) -> Value:
        outputs = self.value(view).float()
        return Value(outputs[..., :-2], outputs[..., -2], outputs[..., -1])

    def _variants(self, actions: Tensor, rng: np.random.Generator) -> Tensor:
        variants = self.model.actions.variants(actions.float().cpu().numpy(), _CANDIDATES, rng)
        return torch.from_numpy(variants).to(actions.device)

    def _returns(self, traces: Traces) -> tuple[Tensor, ...]:
        """The λ-returns (H, N) of reward and of cost, for the state before each step."""
        mean, odds = self.model.two_hot.mean, traces.odds
        value = self._value(self.model.view(traces.states, traces.monitors))
        costs = ((1 - DISCOUNT) * odds.violation + DISCOUNT * odds.fatality).mean(-1)
        gains = torch.stack([mean(self.model.outcome_logits(traces.states)[0]), costs], -1)
        values = torch.stack([mean(value.reward), value.cost.sigmoid()], -1)
        return lambda_returns(gains, DISCOUNT * odds.continuation, values, _MIX).unbind(-1)

    def _improvement(self, starts: Starts, value: Value, rng: np.random.Generator) -> Losses:
        """The policy gradient over each state's candidate actions."""
        model = self.model
        outputs = model.backup(model.view(*starts)).float()
        candidates = self._variants(model.actions.mode(outputs.detach()), rng)  # (N, K, A)
        count = candidates.shape[1]
        log_choice = (-model.actions.mismatch(outputs[:, None], candidates)).log_softmax(1)
        choice = log_choice.exp()
        with torch.no_grad():
            draws = random_draws((2 * _TRIAL_HORIZON, len(outputs)), outputs.device).repeat_interleave(
                count, 1
            )
            repeated = Starts(*(part.repeat_interleave(count, 0) for part in starts))
            traces = imagine(model, self.automata, *repeated, candidates.clamp(-1, 1).flatten(0, 1), draws, 0)
            reward, cost = (part[0].reshape(-1, count) for part in self._returns(traces))
            # Reward is priced against the state's own cost: halving a small risk matters as much as a large one.
            price = (value.cost.sigmoid() + _NEGLIGIBLE_COST) / self.reward_scale
            score = price[:, None] * reward - cost
            advantage = score - (choice * score).sum(1, keepdim=True)
            spread = (choice * advantage.abs()).sum(1)
            # Scaling by the expected spread, not the sampled one, keeps a rare disaster at its full weight.
            scale = torch.maximum(value.spread.sigmoid() + _NEGLIGIBLE_SPREAD, spread / _MAX_SPREADS)
        return {
            "backup": (choice * (_ENTROPY * log_choice - advantage / scale[:, None])).sum(1).mean(),
            "spread": _chance_loss(value.spread, spread, focus=0.002).mean(),
        }
