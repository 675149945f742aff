"""Rainbow and IQN from Tianshou, learning from the same replay as the other algorithms."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from tianshou.algorithm import IQN, RainbowDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.iqn import IQNPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, PrioritizedReplayBuffer
from tianshou.utils.net.common import ModuleWithVectorOutput
from tianshou.utils.net.discrete import ImplicitQuantileNetwork, NoisyLinear
from tianshou.utils.torch_utils import policy_within_training_step
from torch import Tensor, nn

from shield_agents.learning import team
from shield_agents.learning.optimiser import Losses
from shield_agents.replay import Replay
from shield_agents.training.settings import TrainSettings
from shield_agents.training.trainee import Sight, Trainee
from shield_client.errors import UsageError
from shield_server.model.actions import Actions
from shield_server.model.layers import hidden_layers, image_encoder, image_features
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observation, Observations
from shield_server.model.readings import Readings
from shield_server.model.rssm import brightness

_FRAMES, _ATOMS, _BATCH, _RETURN_STEPS = 4, 51, 64, 3
_STEPS_PER_UPDATE = 4  # as in both papers


class _Torso(ModuleWithVectorOutput):
    """From readings and the last few frames to features."""

    def __init__(self, blueprint: Blueprint) -> None:
        layout, size = Observations(blueprint.observation_space), blueprint.size
        super().__init__(size.hidden)
        self.readings = Readings(layout, Actions.of(blueprint.action_space), blueprint.normalisation)
        self.frames = image_encoder(_FRAMES * layout.channels, size) if layout.channels else None
        inputs = self.readings.size + (image_features(size) if self.frames else 0)
        self.layers = nn.Sequential(*hidden_layers(inputs, size, 2))

    def forward(self, obs: Batch, state: Any = None, info: Any = None) -> tuple[Tensor, None]:
        device = self.readings.mean.device
        seen = Observation(*(torch.as_tensor(obs[name], device=device) for name in Observation._fields))
        parts = [self.readings.encode(seen), *([self.frames(brightness(seen.image))] if self.frames else [])]
        return self.layers(torch.cat(parts, -1)), None


class _Duelling(nn.Module):
    def __init__(self, torso: _Torso, actions: int) -> None:
        super().__init__()
        self.torso = torso
        self.value, self.advantage = (NoisyLinear(torso.output_dim, n * _ATOMS) for n in (1, actions))

    def forward(self, obs: Batch, state: Any = None, info: Any = None) -> tuple[Tensor, None]:
        features = self.torso(obs)[0]
        value, advantage = (
            head(features).unflatten(1, (-1, _ATOMS)) for head in (self.value, self.advantage)
        )
        return (value + advantage - advantage.mean(1, keepdim=True)).softmax(-1), None


class _Transitions(PrioritizedReplayBuffer):
    """A view of the replay. Its observations are row numbers, which become frames only when sampled."""

    def __init__(self, size: int) -> None:
        super().__init__(size, alpha=0.5, beta=0.5)

    @classmethod
    def of(cls, replay: Replay, reward_limit: float) -> "_Transitions":
        rows = np.flatnonzero(~replay["last"])
        reward, terminated, done = (replay[name][rows + 1] for name in ("reward", "terminated", "last"))
        action = replay["executed"][rows].argmax(1)
        reward = reward.astype(float).clip(-reward_limit, reward_limit)
        view: Any = cls.from_data(rows, action, reward, terminated, done & ~terminated, done, rows + 1)
        view.last_index[0] = len(rows) - 1
        view.replay, view.rows = replay, rows
        view.starts = np.maximum.accumulate(np.arange(len(replay)) * replay["first"])
        return view

    def _observations(self, rows: np.ndarray) -> Batch:
        recent = np.maximum(rows[:, None] + np.arange(1 - _FRAMES, 1), self.starts[rows, None])
        image = np.concatenate(self.replay["image"][recent.T], 1)
        return Batch(vector=self.replay["vector"][rows], codes=self.replay["codes"][rows], image=image)

    def __getitem__(self, index: Any) -> Any:
        batch: Any = super().__getitem__(index)
        batch.obs, batch.obs_next = self._observations(batch.obs), self._observations(batch.obs_next)
        return batch


class _ModelFree(Trainee):
    """Its memory is the last few frames."""

    prioritised: bool

    def __init__(
        self, blueprint: Blueprint, settings: TrainSettings, device: torch.device, seed: int
    ) -> None:
        self._settings, self._count = settings, Actions.of(blueprint.action_space).size
        optimiser = _SharedAdam(lr=0.1 / blueprint.size.hidden, eps=1.5e-4)
        refresh = min(max(settings.steps // 200, 10), 2000)
        common = {
            "gamma": settings.discount,
            "n_step_return_horizon": _RETURN_STEPS,
            "target_update_freq": refresh,
        }
        self._algorithm = self.build(_Torso(blueprint), optim=optimiser, **common).to(device)
        self._priorities, self._dropped, self._progress = np.zeros(0), 0, 0.0

    @staticmethod
    def require_suitable(action_space: Space[Any]) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise UsageError(f"rainbow and iqn need Discrete actions, got {action_space}")

    @abstractmethod
    def build(self, torso: _Torso, **common: Any) -> Any: ...

    @torch.no_grad()
    def propose(
        self, memory: np.ndarray | None, sight: Sight, explore: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        vector, codes, image = sight.observation
        frames = np.tile(image, (1, _FRAMES, 1, 1))
        if memory is not None:
            frames[~sight.first] = np.concatenate([memory[:, image.shape[1] :], image], 1)[~sight.first]
        policy = self._algorithm.policy.train(explore)
        actions = policy(Batch(obs=Batch(vector=vector, codes=codes, image=frames), info=None)).act
        if explore:
            whim = np.random.random(len(actions)) < max(1 - self._progress / 0.2, 0.01)
            actions = np.where(whim, np.random.randint(self._count, size=len(actions)), actions)
        return frames, np.eye(self._count, dtype=np.float32)[actions]

    def learn(self, replay: Replay, updates: int, progress: float) -> Losses:
        transitions, self._progress = _Transitions.of(replay, self._settings.reward_limit), progress
        known = self._priorities[replay.dropped - self._dropped :]
        priorities = np.concatenate([known, np.full(len(replay) - len(known), known.max(initial=1))])
        everything = np.arange(len(transitions))
        transitions.weight[everything] = priorities[transitions.rows]
        if not self.prioritised:
            transitions.update_weight = lambda *_: None  # type: ignore[method-assign]
        count = max(updates * self._settings.steps_per_update // _STEPS_PER_UPDATE, 1)
        with policy_within_training_step(self._algorithm.policy):
            losses = [self._algorithm.update(transitions, _BATCH).loss for _ in range(count)]
        priorities[transitions.rows] = transitions.weight[everything]
        self._priorities, self._dropped = priorities[: len(replay) - replay.borrowed], replay.dropped
        return {"value": torch.tensor(np.mean(losses))}

    def state(self) -> dict[str, Any]:
        counters = [self._priorities, self._dropped, self._progress, self._algorithm._iter]
        return {"networks": self._algorithm.state_dict(), "counters": counters}

    def restore(self, state: dict[str, Any]) -> None:
        self._algorithm.load_state_dict(state["networks"])
        self._priorities, self._dropped, self._progress, self._algorithm._iter = state["counters"]


class _SharedAdam(AdamOptimizerFactory):
    def create_instances(self, module: nn.Module) -> Any:
        optimiser, schedule = super().create_instances(module)
        optimiser.register_step_pre_hook(lambda *_: team.average_gradients(module.parameters()))
        return optimiser, schedule


class Rainbow(_ModelFree):
    prioritised = True

    def build(self, torso: _Torso, **common: Any) -> Any:
        network, limit = _Duelling(torso, self._count), self._settings.value_limit
        policy = C51Policy(network, spaces.Discrete(self._count), None, _ATOMS, -limit, limit)
        return RainbowDQN(policy=policy, **common)


class Iqn(_ModelFree):
    prioritised = False

    def build(self, torso: _Torso, **common: Any) -> Any:
        network = ImplicitQuantileNetwork(
            preprocess_net=torso, action_shape=self._count, hidden_sizes=[torso.output_dim]
        )
        return IQN(policy=IQNPolicy(model=network, action_space=spaces.Discrete(self._count)), **common)
