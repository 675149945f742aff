"""The learned model: an RSSM with its heads, the agent's clone, the backup and the twin safety critics."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional as F

from shield_client.rules import RuleSet
from shield_client.spaces import space_from_json, space_to_json
from shield_server.model.actions import Actions
from shield_server.model.coverage import Coverage
from shield_server.model.fence import Fence
from shield_server.model.interface import Events, Model
from shield_server.model.layers import SHARP, UNLIKELY, TwoHot, mlp
from shield_server.model.observations import Observation, Observations
from shield_server.model.readings import Normalisation
from shield_server.model.rssm import RSSM
from shield_server.model.sizes import Size

_LARGE_WIDTH = 256
_WIDE_FORESIGHT = 6  # Further out, a wide vector has blurred, and policies find rewards in the blur.
READABLE_RANGE = 30.0
"""A reading this many scales from the mean, three times the data's whole range or more, is not judged."""
DOUBT = 0.05
"""In scales of each reading. A shielded agent rides the learned boundary, and finds any error in it."""


@dataclass(frozen=True)
class Blueprint:
    """Everything about a learned model except its weights."""

    observation_space: Space[Any]
    action_space: Space[Any]
    rules: RuleSet
    atoms: tuple[str, ...]
    size: Size
    normalisation: Normalisation

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "rules": self.rules.to_json(),
            "atoms": self.atoms,
            "size": asdict(self.size),
            "normalisation": asdict(self.normalisation),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Blueprint":
        return cls(
            space_from_json(data["observation_space"]),
            space_from_json(data["action_space"]),
            RuleSet.from_json(data["rules"]),
            tuple(data["atoms"]),
            Size(**data["size"]),
            Normalisation.from_json(data["normalisation"]),
        )


class NeuralModel(Model):
    resolution = 2.0
    usual_surprise: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        rules, size = blueprint.rules, blueprint.size
        self.observations = Observations(blueprint.observation_space)
        self.actions = Actions.of(blueprint.action_space)
        self.rssm = RSSM(self.observations, self.actions, size, blueprint.normalisation)
        self.state_size = self.rssm.state_size
        self.large = size.hidden >= _LARGE_WIDTH
        if self.rssm.readings.wide:
            self.foresight = _WIDE_FORESIGHT
        self.two_hot = TwoHot()
        self.event_head = mlp(self.rssm.feature_size, 2 * rules.letters, size, gain=SHARP)
        self.fence = Fence(rules, self.rssm.readings.vector_size)
        # A wide vector's blur would cross a fence.
        self.fenced = self.observations.vector_size > 0 and not self.rssm.readings.wide
        self.coverage = Coverage(self.rssm.readings.vector_size, self.rssm.readings.code_size)
        self.register_buffer("usual_surprise", torch.tensor(1e9))
        self.outcome_head = mlp(self.rssm.feature_size, TwoHot.BINS + len(blueprint.atoms), size)
        self._temporal = rules.temporal
        self.view_size = self.rssm.feature_size + rules.temporal * sum(
            len(rule.table) for rule in rules.rules
        )
        self.clone = mlp(self.view_size, self.actions.outputs, size)
        self.backup = mlp(self.view_size, self.actions.outputs, size)
        self.critics = nn.ModuleList(
            mlp(self.view_size, len(rules.rules), size, gain=SHARP, start=UNLIKELY) for _ in range(2)
        )

    def features(self, state: Tensor) -> Tensor:
        return self.rssm.features(state)

    def view(self, features: Tensor, monitor: Tensor) -> Tensor:
        """What policies and critics see."""
        return torch.cat([features, monitor], -1) if self._temporal else features

    def event_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        letters, continues = self.event_head(features).float().split(self.blueprint.rules.letters, -1)
        return letters, continues

    def outcome_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the reward's bins, and of each atom."""
        outputs = self.outcome_head(features).float()
        return outputs[..., : TwoHot.BINS], outputs[..., TwoHot.BINS :]

    def observe(
        self, state: Tensor, action: Tensor, first: Tensor, observation: Observation[Tensor], draw: Tensor
    ) -> Tensor:
        return self.rssm.observe(state, action, first, observation, draw)

    def imagine(self, state: Tensor, action: Tensor, draw: Tensor) -> Tensor:
        return self.rssm.imagine(state, action, draw)

    def events(self, features: Tensor) -> Events:
        letters, continues = self.event_logits(features)
        if self.fenced:
            letters = letters + self.fence(self.rssm.vector(features))
        return Events(letters.softmax(-1), continues.sigmoid())

    def doubt(self, draw: Tensor) -> Tensor | float:
        readings = self.rssm.readings
        if readings.vector_noise is None:
            return 0.0
        return F.pad(
            DOUBT * readings.vector_noise(draw), (self.rssm.feature_size - readings.size, readings.code_size)
        )

    def propose(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return self.actions.sample(self.clone(self.view(features, monitor)), draw)

    def rescue(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return self.actions.mode(self.backup(self.view(features, monitor)))

    def tail(self, features: Tensor, monitor: Tensor) -> Tensor:
        """The more fearful of the two critics."""
        one, other = (critic(self.view(features, monitor)).float().sigmoid() for critic in self.critics)
        return (one + other + (one - other).abs()) / 2  # a maximum that keeps NaN in every runtime

    def ignorance(self, features: Tensor) -> Tensor:
        if not self.rssm.readings.size:
            return torch.zeros_like(features[..., 0])
        return self.coverage(features[..., -self.rssm.readings.size :])

    def anomaly(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        return self.rssm.surprise(before, action, after) - self.usual_surprise

    def readable(self, states: np.ndarray) -> np.ndarray:
        return np.abs(states).max(-1) <= READABLE_RANGE
