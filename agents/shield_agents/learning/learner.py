"""One update of the world model, or of the backup and its critics."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shield_agents.learning import PESSIMISM, team
from shield_agents.learning.backup import BackupLearner
from shield_agents.learning.imagination import Starts
from shield_agents.learning.optimiser import Losses, Optimiser
from shield_agents.learning.windows import Windows
from shield_agents.learning.world import filter_batch, world_losses
from shield_agents.replay import Replay
from shield_server.check import drift
from shield_server.check.automata import Automata
from shield_server.model.neural import NeuralModel
from shield_server.model.sizes import SIZES, Size
from shield_server.runtime import has_bfloat16

_UPDATES_PER_POOL = 100
_CACHED_ROWS = 2**12
CRITIC_HEAD_START = 60
WARM_UP = 0.03
_CALIBRATION_BATCHES, _SPARE_NATS = 16, 1.0


@dataclass(frozen=True)
class BatchShape:
    windows: int
    length: int
    starts: int
    """Imagined traces in one update of the backup."""

    @classmethod
    def of(cls, size: Size, wide: bool) -> "BatchShape":
        """Short windows are quick on a CPU. The larger presets get DreamerV3's batch."""
        tiny = cls(48, 10, 128) if wide else cls(64, 8, 128)
        return {SIZES["tiny"]: tiny, SIZES["small"]: cls(12, 12, 128)}.get(size, cls(16, 64, 1024))


def pace(progress: float) -> float:
    """A short warm-up, then a decay almost to zero. The last, small steps make the predictions sharp."""
    return min(0.1 + progress / WARM_UP, 1) * (0.02 + 0.98 * min(1, (1 - progress) / 0.7))


class Learner:
    """`progress` runs from 0 to 1 through each spell of learning, and sets the learning rate.

    `imitated` names the policies that copy recorded actions. If `clone` is not among them, it is an agent
    being trained, and its trainer also trains the safety critics.
    """

    def __init__(
        self,
        model: NeuralModel,
        imitated: Collection[str],
        device: torch.device,
        seed: int,
        pessimism: float = PESSIMISM,
    ) -> None:
        self.model, self.device, self._imitated = model, device, imitated
        size = model.blueprint.size
        self.shape, self._rng = BatchShape.of(size, model.rssm.readings.wide), np.random.default_rng(seed)
        self.automata = Automata(model.blueprint.rules)
        self.backup = BackupLearner(model, self.automata, "clone" in imitated, pessimism).to(device)
        self.backup_updates = 0
        world = [model.rssm, model.event_head, model.outcome_head, *map(model.get_submodule, imitated)]
        imagined = [*([self.backup.critics.fast] if self.backup.critics else []), self.backup.value]
        if "backup" not in imitated:
            imagined.append(model.backup)
        self.rate, bfloat16 = 0.48 / size.hidden, has_bfloat16(device)
        # The smallest model is bound by operator calls, which the casts to bfloat16 would only add to.
        self._world_optimiser = Optimiser(world, self.rate, bfloat16 and size != SIZES["tiny"])
        self._backup_optimiser = Optimiser(imagined, self.rate / 2, bfloat16)

    def state(self) -> dict[str, Any]:
        """All that the next `study` does not replace. The model's weights are among the networks'."""
        return {
            "networks": self.backup.state_dict(),
            "optimisers": [self._world_optimiser.state(), self._backup_optimiser.state()],
            "generator": self._rng.bit_generator.state,
            "backup_updates": self.backup_updates,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.backup.load_state_dict(state["networks"])
        self._world_optimiser.restore(state["optimisers"][0])
        self._backup_optimiser.restore(state["optimisers"][1])
        self._rng.bit_generator.state, self.backup_updates = state["generator"], state["backup_updates"]

    def study(self, replay: Replay) -> None:
        """Learn from the replay as it stands now."""
        vectors = torch.from_numpy(replay["vector"]).split(_CACHED_ROWS)
        scaled = torch.cat([self.model.rssm.readings.scaled(part.to(self.device)) for part in vectors])
        self._windows = Windows(replay, scaled, self.model.blueprint, self.automata, self.shape.length)
        self._long_windows = self._windows.of_length(2 * self.shape.length)
        self._pool_age = _UPDATES_PER_POOL
        self._count(replay, scaled)
        team.copy_from_leader(self.model.buffers())

    def _count(self, replay: Replay, scaled: Tensor) -> None:
        """The parts of the model that are read off the data, with no gradient."""
        arrivals, readings = np.flatnonzero(~replay["first"]), self.model.rssm.readings

        def column(array: np.ndarray, back: int = 0) -> Tensor:
            return torch.from_numpy(array[arrivals - back]).to(self.device)

        if self.model.fenced:
            self.model.fence.place(scaled[arrivals], column(replay.letters(self.model.blueprint.rules)))
        codes = torch.from_numpy(replay["codes"]).to(self.device)
        self.model.coverage.place(scaled, codes + readings.codes.starts if readings.codes else codes)
        if readings.support:
            before, after = (column(replay["codes"], back) for back in (1, 0))
            readings.support.count(before, column(replay["executed"], 1), after)

    @torch.no_grad()
    def calibrate(self) -> None:
        """Tell the drift monitor how surprising the data is to the model as it stands."""
        medians = []
        for _ in range(_CALIBRATION_BATCHES):
            batch = self._long_windows.sample(4 * self.shape.windows, self._rng)
            states = filter_batch(self.model.rssm, batch).states
            surprise = self.model.rssm.surprise(states[:-1], batch.executed[:-1], states[1:])
            surprise = surprise.masked_fill(batch.first[1:] > 0, torch.nan)
            stretches = surprise.unfold(0, min(drift.WINDOW, len(surprise)), drift.WINDOW)
            medians.append(stretches.nanmedian(-1).values.nan_to_num(-1e9).max())
        self.model.usual_surprise.copy_(torch.stack(medians).max() + _SPARE_NATS)
        team.copy_from_leader([self.model.usual_surprise])

    def update_world(self, progress: float) -> Losses:
        batch = self._windows.sample(self.shape.windows, self._rng)
        return self._world_optimiser.step(
            lambda: world_losses(self.model, batch, self._imitated), pace(progress)
        )

    def update_backup(self, progress: float) -> Losses:
        if self.backup_updates == 0 and "backup" not in self._imitated:
            self.model.backup.load_state_dict(self.model.clone.state_dict())
        if self._pool_age >= _UPDATES_PER_POOL:
            self._pool, self._pool_age = self.backup.wander(self.beliefs(), self._rng), 0
        self._pool_age += 1
        self.backup_updates += 1
        starts = self._pool.sample(self.shape.starts)
        improve = "backup" not in self._imitated and self.backup_updates > CRITIC_HEAD_START
        losses = self._backup_optimiser.step(
            lambda: self.backup.losses(starts, self._rng, improve), pace(progress)
        )
        if self.backup.critics:
            self.backup.critics.follow()
        return losses

    @torch.no_grad()
    def beliefs(self) -> Starts:
        """A few thousand, at recorded steps."""
        batch = self._long_windows.sample(4 * self.shape.windows, self._rng)
        alive = batch.terminated == 0
        return Starts(filter_batch(self.model.rssm, batch).states[alive], batch.monitor[alive])
