"""DreamerV3, and the three algorithms that differ from it only in their objective and their shield."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from shield_agents.learning import objectives
from shield_agents.learning.learner import WARM_UP, Learner, pace
from shield_agents.learning.optimiser import Losses, Optimiser
from shield_agents.learning.task import TaskLearner
from shield_agents.learning.world import random_draws
from shield_agents.replay import Replay
from shield_agents.training.settings import TrainSettings
from shield_agents.training.trainee import Sight, Trainee
from shield_client.baselines import Schedule
from shield_server.baselines.latent import LatentShield
from shield_server.bundle import save_bundle
from shield_server.check.engine import Engine
from shield_server.check.scoring import Beliefs
from shield_server.check.settings import MAX_HORIZON, CheckSettings
from shield_server.model.neural import Blueprint, NeuralModel
from shield_server.model.observations import Observation
from shield_server.runtime import Runtime, has_bfloat16

_PUNISHMENT = 1.0
_UPDATES_PER_POOL = 50
_BACKUP_HEAD_START = 3
"""Further updates of the backup for each of the first round's. A shield is only as good as its backup."""


class Dreamer(Trainee):
    """Its memory is [belief state | monitor]."""

    with_critics = False

    def __init__(
        self, blueprint: Blueprint, settings: TrainSettings, device: torch.device, seed: int
    ) -> None:
        self._settings, self._device, self.model = settings, device, NeuralModel(blueprint)
        pessimism = settings.pessimism * self.with_critics
        self.learner = Learner(self.model, (), device, seed, pessimism)
        task = TaskLearner(
            self.model,
            self.learner.automata,
            settings.discount,
            settings.box_entropy if isinstance(blueprint.action_space, Box) else settings.entropy,
            self.with_critics,
            pessimism,
        )
        self._task, self._objective = task.to(device), self.objective().to(device)
        self._optimiser = Optimiser(task.networks, self.learner.rate / 4, has_bfloat16(device))
        # Whatever the model holds is saved with the learner.
        self._own = nn.ModuleList(
            [task.value, self._objective, *([task.critics.fast] if task.critics else [])]
        )

    def objective(self) -> nn.Module:
        return objectives.Reward()

    @torch.no_grad()
    def propose(
        self, memory: np.ndarray | None, sight: Sight, explore: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        model, automata, count = self.model, self.learner.automata, len(sight.first)
        if memory is None:
            memory = np.zeros((count, model.state_size + automata.size), np.float32)
        start = automata.monitors([model.blueprint.rules.start] * count)
        known = start if sight.automata is None else automata.monitors(sight.automata)
        arrays = (memory, sight.previous, sight.first[:, None].astype(np.float32), known, *sight.observation)
        remembered, previous, first, monitor, *parts = (torch.from_numpy(a).to(self._device) for a in arrays)
        state, before = remembered.split([model.state_size, automata.size], 1)
        draws = random_draws((2, count), self._device)
        state = model.observe(state, previous, first, Observation(*parts), draws[0])
        features = model.features(state)
        if sight.automata is None:  # The model's own reading of the labels stands in for them.
            monitor = automata.advance(torch.where(first > 0, monitor, before), model.events(features))
        outputs = model.clone(model.view(features, monitor))
        actions = model.actions.sample(outputs, draws[1]) if explore else model.actions.mode(outputs)
        return torch.cat([state, monitor], 1).cpu().numpy(), actions.cpu().numpy()

    def learn(self, replay: Replay, updates: int, progress: float) -> Losses:
        self.learner.study(replay)
        progress = max(progress, WARM_UP)  # A long run must not spend its first violations on a warm-up.
        history: dict[str, list[torch.Tensor]] = {}
        for index in range(updates):
            losses = self.learner.update_world(progress)
            if index % _UPDATES_PER_POOL == 0:
                self._pool = self.learner.beliefs()
            for name, loss in (losses | self.update_policies(index, progress)).items():
                history.setdefault(name, []).append(loss)
        return {name: torch.stack(losses).mean() for name, losses in history.items()}

    def update_policies(self, index: int, progress: float) -> Losses:
        starts = self._pool.sample(self.learner.shape.starts)
        losses = self._optimiser.step(lambda: self._task.losses(starts, self._objective), pace(progress))
        if self._task.critics:
            self._task.critics.follow()
        return losses

    def state(self) -> dict[str, Any]:
        parts = {"learner": self.learner.state(), "optimiser": self._optimiser.state()}
        return parts | {"networks": self._own.state_dict(), "ranges": self._task.ranges}

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.restore(state["learner"])
        self._optimiser.restore(state["optimiser"])
        self._own.load_state_dict(state["networks"])
        self._task.ranges.copy_(state["ranges"])


class LagrangianDreamer(Dreamer):
    def objective(self) -> nn.Module:
        return objectives.Lagrangian(self._settings.cost_budget)


def _shield(engine: Engine, memory: np.ndarray, proposals: np.ndarray) -> np.ndarray:
    """The server's check, on the beliefs that the policy acted from."""
    states, monitors = np.split(memory, [engine.model.state_size], 1)
    keys = torch.randint(2**62, (len(memory),)).numpy().astype(np.uint64)
    with np.errstate(all="ignore"):
        rulings = engine.decide(Beliefs(states, monitors, keys), proposals)
    return np.array(
        [
            own if ruling.action is None else ruling.action
            for own, ruling in zip(proposals, rulings, strict=True)
        ]
    )


class Ambs(Dreamer):
    """The policy acts through each whole trace, and its own critics judge the end."""

    with_critics, updates_per_violation = True, 3
    CHECK = CheckSettings(agent_steps=MAX_HORIZON, forecast=False)

    def __init__(
        self, blueprint: Blueprint, settings: TrainSettings, device: torch.device, seed: int
    ) -> None:
        super().__init__(blueprint, settings, device, seed)
        self._engine = Engine(self.model, blueprint.rules, self.CHECK, Runtime.live(self.model, device))

    def objective(self) -> nn.Module:
        return {
            "penl": objectives.Penl(),
            "plpg": objectives.Plpg(self.learner.backup.risk),
            "copt": objectives.Copt(self._settings.discount),
            "none": objectives.Reward(),
        }[self._settings.penalty]

    def vet(self, memory: np.ndarray, proposals: np.ndarray, episodes: list[int]) -> np.ndarray:
        return _shield(self._engine, memory, proposals)

    def update_policies(self, index: int, progress: float) -> Losses:
        return super().update_policies(index, progress) | self.learner.update_backup(progress)

    def learn(self, replay: Replay, updates: int, progress: float) -> Losses:
        extra = 0 if self.learner.backup_updates else _BACKUP_HEAD_START * updates
        losses = super().learn(replay, updates, progress)
        for _ in range(extra):
            self.learner.update_backup(WARM_UP)
        if progress == 1:
            self.learner.calibrate()
        return losses

    def publish_shield(self, path: Path) -> bool:
        save_bundle(path, self.model, self.CHECK)
        return True


class LatentShielded(Dreamer):
    def __init__(
        self, blueprint: Blueprint, settings: TrainSettings, device: torch.device, seed: int
    ) -> None:
        super().__init__(blueprint, settings, device, seed)
        runtime = Runtime.live(self.model, device)
        self._engine = LatentShield.of(self.model, blueprint.rules, runtime=runtime).engine

    def vet(self, memory: np.ndarray, proposals: np.ndarray, episodes: list[int]) -> np.ndarray:
        actions, shielded = proposals.copy(), np.array([Schedule().shields(number) for number in episodes])
        if shielded.any():
            actions[shielded] = _shield(self._engine, memory[shielded], proposals[shielded])
        return actions

    def learn(self, replay: Replay, updates: int, progress: float) -> Losses:
        """The model learns that a step which had to be overridden is punished."""
        overridden = np.roll((replay["executed"] != replay["proposed"]).any(1), 1)
        state = replay.state()
        state["columns"]["reward"] = replay["reward"] - np.float32(_PUNISHMENT) * overridden
        return super().learn(Replay.from_state(state), updates, progress)


DREAMERS = {
    "ambs": Ambs,
    "dreamer": Dreamer,
    "lagrangian": LagrangianDreamer,
    "latent-shield": LatentShielded,
}
