"""The optimisers, and one update of the world model or of the backup."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from shield_agents.learning.backup import BackupLearner, Starts
from shield_agents.learning.windows import Windows
from shield_agents.learning.world import filter_batch, world_losses
from shield_agents.replay import Replay
from shield_server.check.automata import Automata
from shield_server.model.neural import NeuralModel
from shield_server.runtime import has_bfloat16
import os
E=lambda k,d: float(os.environ.get(k,d))

_WANDER_STEPS = 8
_UPDATES_PER_POOL = 100


@dataclass(frozen=True)
class BatchShape:
    windows: int = int(E("B",64))
    length: int = int(E("T",8))
    starts: int = 128
    """Imagined traces in one update of the backup."""


class _Optimiser:
    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, bfloat16: bool) -> None:
        self._parameters, self._rate, self._bfloat16 = list(parameters), rate, bfloat16
        self._muon=None
        if E("MUON",1):
            mats=[p for p in self._parameters if p.ndim==2 and min(p.shape)>=32 and p.shape[0]!=50 and p.shape[0]!=51]
            self._muon=torch.optim.Muon(mats,lr=rate,weight_decay=0.02,momentum=0.9,adjust_lr_fn="match_rms_adamw")
            self._adam=torch.optim.AdamW([p for p in self._parameters if not any(p is q for q in mats)], rate, (0.9, 0.99), 1e-10, 0.02, fused=True)
            return
        self._adam = torch.optim.AdamW(self._parameters, rate, (0.9, 0.99), 1e-10, E("WD",0.02), fused=True)

    def step(self, compute: Callable[[], dict[str, Tensor]], pace: float) -> dict[str, Tensor]:
        with torch.autocast(self._parameters[0].device.type, torch.bfloat16, enabled=self._bfloat16):
            losses = compute()
        self._adam.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self._parameters, E("CLIP",10.0), foreach=True)
        self._adam.param_groups[0]["lr"] = self._rate * pace
        self._adam.step()
        if self._muon:
            self._muon.param_groups[0]["lr"]=self._rate*pace*E("MUON",1); self._muon.step(); self._muon.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}


def _pace(progress: float) -> float:
    """A short warm-up, then a decay almost to zero. The last, small steps make the predictions sharp."""
    return min(0.1 + progress / 0.03, 1) * (0.02 + 0.98 * min(1, (1 - progress) / 0.7))


class Learner:
    """`progress` runs from 0 to 1 through each spell of learning, and sets the learning rate."""

    def __init__(
        self, model: NeuralModel, backup_given: bool, device: torch.device, seed: int, shape: BatchShape=BatchShape()
    ) -> None:
        self.model, self._device, self._shape, self._backup_given = model, device, shape, backup_given
        self.device = device
        self._automata = Automata(model.blueprint.rules)
        self._backup = BackupLearner(model, self._automata, improve=not backup_given).to(device)
        self._rng = np.random.default_rng(seed)
        rate = E("LR",5e-3) * 96 / model.blueprint.size.hidden / math.sqrt(max(model.blueprint.size.recurrent / 256, 1))
        imagined = {*self._backup.trained(), *model.critics.parameters()}
        world = (weight for weight in model.parameters() if weight not in imagined)
        # Small products are bound by operator calls, which the casts to bfloat16 would only add to.
        large = model.blueprint.size.hidden >= 256 or model.observations.channels > 0
        self._world_optimiser = _Optimiser(world, rate, has_bfloat16(device) and large)
        self._backup_optimiser = _Optimiser(self._backup.trained(), rate * E("BLR",0.5), has_bfloat16(device) and E("BF",1)>0)
        self._backup_updates = 0

    def study(self, replay: Replay) -> None:
        """Learn from the replay as it stands now."""
        self._windows, self._long_windows = (
            Windows(replay, self.model.blueprint, self._automata, length, self._device)
            for length in (self._shape.length, 2 * self._shape.length)
        )
        self._pool_age = _UPDATES_PER_POOL

    def update_world(self, progress: float) -> dict[str, Tensor]:
        batch = self._windows.sample(self._shape.windows, self._rng)
        return self._world_optimiser.step(
            lambda: world_losses(self.model, batch, self._backup_given), _pace(progress)
        )

    def update_backup(self, progress: float) -> dict[str, Tensor]:
        if self._backup_updates == 0 and not self._backup_given:
            self.model.backup.load_state_dict(self.model.clone.state_dict())
        if self._pool_age >= _UPDATES_PER_POOL:
            self._pool, self._pool_age = self._start_states(), 0
        self._pool_age += 1
        self._backup_updates += 1
        starts = self._pool.take(torch.randint(len(self._pool.states), (self._shape.starts,)))
        losses = self._backup_optimiser.step(lambda: self._backup.losses(starts, self._rng, self._backup_updates > E("WARM",60)), _pace(progress))
        self._backup.follow()
        return losses

    @torch.no_grad()
    def _start_states(self) -> Starts:
        """Beliefs at recorded steps, and imagined states near them."""
        batch = self._long_windows.sample(2 * self._shape.windows, self._rng)
        alive = batch.terminated == 0
        real = Starts(filter_batch(self.model.rssm, batch).states[alive], batch.monitor[alive])
        return self._backup.wander(real, _WANDER_STEPS, self._rng)
