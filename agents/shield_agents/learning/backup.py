"""Learning the backup policy and its critics in imagination.

The critics judge the backup as the check runs it, always taking its most likely action. The backup improves
by trying several actions from one state on the same noise, which shows even a small effect of one action.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shield_agents.learning.critics import SafetyCritics, chance_loss
from shield_agents.learning.imagination import Dream, Imagination, Starts
from shield_agents.learning.optimiser import Losses
from shield_agents.learning.returns import extent, lambda_returns, reached
from shield_agents.learning.world import random_draws
from shield_server.check.automata import Automata
from shield_server.check.rollout import imagine
from shield_server.model.layers import SHARP, UNLIKELY, TwoHot, mlp
from shield_server.model.neural import NeuralModel

_MIX = 0.95
_HORIZON, _SHORT_TRIAL, _WANDER_HORIZON = 12, 3, 8
_CANDIDATES = 4
_NEGLIGIBLE_SPREAD = 3e-4
_MAX_SPREADS = 20
_ENTROPY = 0.3


class _Outlook(NamedTuple):
    discount: float
    critic_discount: float
    negligible_harm: float
    """Below this, reward counts for more than a further gain in safety."""


_FAR = _Outlook(0.97, 0.97, 0.003)
"""Against a working limit of 0.01, a certain violation is still seen 150 steps ahead."""
_AMONG_OBSTACLES = _Outlook(0.9, 0.7, 0.13)
"""There all motion has some risk in the long run, so a backup that looked far would park."""


class Value(NamedTuple):
    """Logits of what the backup expects from a state."""

    reward: Tensor
    harm: Tensor
    """(..., 2). First the chance of a violation, which the check measures. Then the share of future steps
    that violate, which leads out of a hazard. A violation that ends the episode counts for all the rest, or
    the backup would learn to crash its way out."""
    spread: Tensor
    """How much the choice of action usually matters here."""


class BackupLearner(nn.Module):
    reward_scale: Tensor

    def __init__(self, model: NeuralModel, automata: Automata, with_critics: bool, pessimism: float) -> None:
        super().__init__()
        self.model, self.automata = model, automata
        self._imagine = Imagination(model, automata, 0, pessimism)
        # One action moves a vector too little for the critics to tell, until its effect has grown. Discrete
        # states part at once, and there further steps only add noise.
        self._long_trials = model.observations.vector_size > 0
        self._outlook = _AMONG_OBSTACLES if model.blueprint.normalisation.scans else _FAR
        self.critics = SafetyCritics(model, self._outlook.critic_discount) if with_critics else None
        self.value = mlp(model.view_size, TwoHot.BINS + 3, model.blueprint.size, gain=SHARP, start=UNLIKELY)
        self.register_buffer("reward_scale", torch.ones(()))

    @torch.no_grad()
    def wander(self, starts: Starts, rng: np.random.Generator) -> Starts:
        """Add the states that a check reaches before the backup acts: any action, then the agent's own."""
        steps = min(_WANDER_HORIZON, self.model.foresight)
        draws = random_draws((2 * steps, len(starts.states)), starts.states.device)
        options = self._variants(self.model.propose(*starts.seen(self.model), draws[0]), rng).clamp(-1, 1)
        chosen = options[torch.arange(len(options)), torch.randint(options.shape[1], (len(options),))]
        traces = imagine(self.model, self.automata, *starts, chosen, draws, steps)
        alive = traces.odds.continuation[..., 0].cumprod(0) > 0.05
        kept = alive & (torch.rand_like(alive, dtype=torch.float32) < 2 / steps)
        pairs = zip(starts, (torch.stack(traces.states), traces.monitors), strict=True)
        return Starts(*(torch.cat([real, dreamt[kept]]) for real, dreamt in pairs))

    def losses(self, starts: Starts, rng: np.random.Generator, improve: bool) -> Losses:
        model = self.model
        with torch.no_grad():
            draws = random_draws(
                (2 * min(_HORIZON, model.foresight), len(starts.states)), starts.states.device
            )
            dream = self._imagine(starts, model.rescue(*starts.seen(model), draws[0]), draws)
            views = torch.cat([model.view(*starts.seen(model))[None], dream.views])
        value = self._value(views)
        with torch.no_grad():
            reward, harm = self._returns(dream, Value(*(part[1:] for part in value)))
            self.reward_scale.lerp_(extent(reward[0]).clamp(min=1), 0.05)
        by_state = {
            "reward value": model.two_hot.loss(value.reward[:-1], reward),
            "harm value": chance_loss(value.harm[:-1], harm).sum(-1),
        }
        if self.critics:
            by_state["critics"] = self.critics.loss(views, dream.odds)
        alive = reached(dream.odds.continuation[..., 0])
        losses = {name: (alive * loss).mean() for name, loss in by_state.items()}
        if improve:
            choices = min(model.actions.choices, _CANDIDATES) if model.actions.choices > 1 else _CANDIDATES
            tried = len(starts.states) // (choices if self._long_trials else 1)
            few = Starts(*(part[:tried] for part in starts)), Value(*(part[0, :tried] for part in value))
            losses |= self._improvement(*few, rng)
        return losses

    def risk(self, view: Tensor) -> Tensor:
        """The discounted chance of a violation if the backup acted from here on."""
        return self._value(view).harm[..., 0].sigmoid()

    def _value(self, view: Tensor) -> Value:
        reward, harm, spread = self.value(view).float().split([TwoHot.BINS, 2, 1], -1)
        return Value(reward, harm, spread[..., 0])

    def _variants(self, actions: Tensor, rng: np.random.Generator) -> Tensor:
        variants = self.model.actions.variants(actions.float().cpu().numpy(), _CANDIDATES, rng)
        return torch.from_numpy(variants).to(actions.device)

    def _returns(self, dream: Dream, value: Value) -> tuple[Tensor, Tensor]:
        """The λ-returns of reward (H, N) and harm (H, N, 2) before each step, from the values after it."""
        mean, odds, discount = self.model.two_hot.mean, dream.odds, self._outlook.discount
        costs = ((1 - discount) * odds.violation + discount * odds.fatality).mean(-1)
        gains = [mean(self.model.outcome_logits(dream.features)[0]), odds.violation.amax(-1), costs]
        stays = torch.cat([odds.continuation, odds.survival.amin(-1, keepdim=True), odds.continuation], -1)
        values = torch.cat([mean(value.reward)[..., None], value.harm.sigmoid()], -1)
        returns = lambda_returns(torch.stack(gains, -1), discount * stays, values, _MIX)
        return returns[..., 0], returns[..., 1:]

    def _improvement(self, starts: Starts, value: Value, rng: np.random.Generator) -> Losses:
        """The policy gradient over each state's candidate actions."""
        model = self.model
        outputs = model.backup(model.view(*starts.seen(model))).float()
        candidates = self._variants(model.actions.mode(outputs.detach()), rng)  # (N, K, A)
        log_choice = (-model.actions.mismatch(outputs[:, None], candidates)).log_softmax(1)
        choice = log_choice.exp()
        with torch.no_grad():
            reward, harm = self._try_out(starts, candidates.clamp(-1, 1))
            # Reward is priced against the state's own harm, so halving a small risk matters too.
            price = (value.harm.sigmoid().mean(-1) + self._outlook.negligible_harm) / self.reward_scale
            score = price[:, None] * reward - harm
            advantage = score - (choice * score).sum(1, keepdim=True)
            spread = (choice * advantage.abs()).sum(1)
            # Scaling by the expected spread, not the sampled one, keeps a rare disaster at its full weight.
            scale = torch.maximum(value.spread.sigmoid() + _NEGLIGIBLE_SPREAD, spread / _MAX_SPREADS)
        return {
            "backup": (choice * (_ENTROPY * log_choice - advantage / scale[:, None])).sum(1).mean(),
            "spread": chance_loss(value.spread, spread, focus=0.002).mean(),
        }

    def _try_out(self, starts: Starts, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The reward and the harm (N, K) to expect from each candidate."""
        rows, count, _ = candidates.shape
        steps = self.model.foresight if self._long_trials else _SHORT_TRIAL
        draws = random_draws((2 * steps, rows), candidates.device).repeat_interleave(count, 1)
        repeated = Starts(*(part.repeat_interleave(count, 0) for part in starts))
        dream = self._imagine(repeated, candidates.flatten(0, 1), draws)
        reward, harm = self._returns(dream, self._value(dream.views))
        return reward[0].reshape(rows, count), harm[0].mean(-1).reshape(rows, count)
