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

from shield_agents.learning.returns import lambda_returns
from shield_agents.learning.world import random_draws
from shield_server.check.automata import Automata
from shield_server.check.rollout import Traces, imagine
from shield_server.model.layers import SHARP, UNLIKELY, TwoHot, mlp
from shield_server.model.neural import NeuralModel
import os
E=lambda k,d: float(os.environ.get(k,d))

DISCOUNT = E("GAMMA",0.97)
_MIX = E("MIX",0.95)
_HORIZON = 12
_CANDIDATES = 4
_NEGLIGIBLE_COST = E("FLOOR",0.003)
_REWARD = E("REW",1.0)
_SLOW_RATE = E("SLOW",0.3)


class Starts(NamedTuple):
    states: Tensor
    monitors: Tensor

    def take(self, rows: Tensor) -> "Starts":
        return Starts(self.states[rows], self.monitors[rows])


class Worth(NamedTuple):
    """Discounted sums under the backup, each (..., 1)."""

    reward: Tensor
    cost: Tensor


def _chance_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    weights = weights * E("FOCUS",0.1) / (logits.detach().sigmoid() + E("FOCUS",0.1))
    return F.binary_cross_entropy_with_logits(logits, targets, weights)


class BackupLearner(nn.Module):
    """Trains fast copies of the safety critics. The model's own follow them slowly and give the targets."""

    reward_scale: Tensor

    def __init__(self, model: NeuralModel, automata: Automata, improve: bool) -> None:
        super().__init__()
        self.model, self.automata, self._improve = model, automata, improve
        self.value = mlp(model.view_size, TwoHot.BINS + 1, model.blueprint.size, gain=SHARP, start=UNLIKELY)
        self.critics = deepcopy(model.critics)
        self.register_buffer("reward_scale", torch.ones(()))

    def trained(self) -> list[nn.Parameter]:
        improving = [*self.value.parameters(), *self.model.backup.parameters()] if self._improve else []
        return [*self.critics.parameters(), *improving]

    @torch.no_grad()
    def follow(self) -> None:
        torch._foreach_lerp_(list(self.model.critics.parameters()), list(self.critics.parameters()), _SLOW_RATE)

    @torch.no_grad()
    def wander(self, starts: Starts, steps: int, rng: np.random.Generator) -> Starts:
        """Add the states that a check reaches before the backup acts: any action, then the agent's own."""
        draws = random_draws((2 * steps, len(starts.states)), starts.states.device)
        options = self._variants(self.model.propose(*starts, draws[0]), rng).clamp(-1, 1)
        chosen = options[torch.arange(len(options)), torch.randint(options.shape[1], (len(options),))]
        traces = imagine(self.model, self.automata, *starts, chosen, draws, agent_steps=steps)
        alive = traces.odds.continuation[..., 0].cumprod(0) > 0.05
        kept = alive & (torch.rand_like(alive, dtype=torch.float32) < 2 / steps)
        return Starts(*(torch.cat([real, dreamt[kept]]) for real, dreamt in zip(starts, traces[:2], strict=True)))

    def losses(self, starts: Starts, rng: np.random.Generator, trusted: bool) -> dict[str, Tensor]:
        model = self.model
        with torch.no_grad():
            draws = random_draws((2 * _HORIZON, len(starts.states)), starts.states.device)
            traces = imagine(model, self.automata, *starts, model.rescue(*starts, draws[0]), draws, 0)
            odds = traces.odds
            visited = Starts(*(torch.cat([a[None], b[:-1]]) for a, b in zip(starts, traces[:2], strict=True)))
            alive = torch.cat([torch.ones_like(odds.continuation[:1]), odds.continuation[:-1]]).cumprod(0)
            risks = lambda_returns(
                odds.violation,
                DISCOUNT * odds.survival,
                sum(c(model.view(*traces[:2])).float().sigmoid() for c in model.critics) / 2,
                _MIX,
            ).clamp(max=1)
        view = model.view(*visited)
        losses = {"critics": sum(_chance_loss(critic(view).float(), risks, alive) for critic in self.critics)}
        if self._improve:
            worth = self._worth(traces)
            outputs = self.value(view).float()
            log_cost = outputs[..., -1:]
            losses["value"] = (alive[..., 0] * model.two_hot.loss(outputs[..., :-1], worth.reward[..., 0])).mean()
            losses["cost"] = _chance_loss(log_cost, worth.cost.clamp(0,1), alive)
            low, high = worth.reward[0].quantile(worth.reward.new_tensor([0.05, 0.95]))
            self.reward_scale.lerp_((high - low).clamp(min=1), 0.05)
        if self._improve and trusted:
            some = Starts(*(part[:: int(E("EVERY",12))].flatten(0, 1) for part in visited))
            losses["backup"] = (alive[:: int(E("EVERY",12))].flatten() * self._improvement(some, rng)).mean()
        return losses

    def _variants(self, actions: Tensor, rng: np.random.Generator) -> Tensor:
        variants = self.model.actions.variants(actions.float().cpu().numpy(), _CANDIDATES, rng)
        return torch.from_numpy(variants).to(actions.device)

    @torch.no_grad()
    def _worth(self, traces: Traces) -> Worth:
        """The λ-returns of the state before each step."""
        outputs = self.value(self.model.view(*traces[:2])).float()
        two_hot = self.model.two_hot
        values = torch.stack([two_hot.mean(outputs[..., :-1]), outputs[..., -1].sigmoid()], -1)
        rewards = two_hot.mean(self.model.outcome_logits(traces.states)[0])
        gains = torch.stack([rewards, ((1 - DISCOUNT) * traces.odds.violation + DISCOUNT * traces.odds.fatality).mean(-1)], -1)
        return Worth(*lambda_returns(gains, DISCOUNT * traces.odds.continuation, values, _MIX).split(1, -1))

    def _improvement(self, starts: Starts, rng: np.random.Generator) -> Tensor:
        """A loss (N,) that draws the backup to each candidate by how much it beats the worst one."""
        model = self.model
        view = model.view(*starts)
        outputs = model.backup(view).float()
        with torch.no_grad():
            candidates = self._variants(model.actions.mode(outputs), rng)  # (N, K, A)
            count = candidates.shape[1]
            draws = random_draws((2*int(E("LOOK",3)), len(view)), view.device).repeat_interleave(count, 1)
            repeated = (part.repeat_interleave(count, 0) for part in starts)
            traces = imagine(model, self.automata, *repeated, candidates.clamp(-1, 1).flatten(0, 1), draws, 0)
            reward, cost = (part[0].reshape(-1, count) for part in self._worth(traces))
            # Cost counts relative to the state's own, so halving a small risk matters as much as a large one.
            usual_cost = self.value(view)[..., -1:].float().sigmoid()
            score = _REWARD * reward / self.reward_scale - cost / (usual_cost + _NEGLIGIBLE_COST)
            gain = score - score.amin(1, keepdim=True)
            # Large gains are damped: they decide a state's action either way, and would drown other states.
            gain = gain / (gain.amax(1, keepdim=True) + gain.amax(1).median() + 1e-6).pow(E("DAMP",0))
            gain = gain / (gain.mean() + 1e-6)
        return (gain * model.actions.mismatch(outputs[:, None], candidates)).mean(1)
