"""Latent shielding (He et al. 2021): imagine the agent with noisy actions; no critics, no learned backup."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shield_client.errors import UsageError
from shield_client.interface import Description
from shield_client.rules import RuleSet
from shield_server.bundle import load_bundle
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.interface import DRAW_RANGE, Events, Model
from shield_server.model.observations import Observation
from shield_server.runtime import Runtime


class NoisyAgent(Model):
    """A model in which only the agent's clone ever acts, and a share `noise` of its actions is random."""

    def __init__(self, model: Model, noise: float) -> None:
        super().__init__()
        self.model, self._random_below = model, round(noise * DRAW_RANGE)
        self.observations, self.actions = model.observations, model.actions
        self.state_size, self.exportable, self.large = model.state_size, model.exportable, model.large

    def observe(
        self, state: Tensor, action: Tensor, first: Tensor, observation: Observation[Tensor], draw: Tensor
    ) -> Tensor:
        return self.model.observe(state, action, first, observation, draw)

    def imagine(self, state: Tensor, action: Tensor, draw: Tensor) -> Tensor:
        return self.model.imagine(state, action, draw)

    def features(self, state: Tensor) -> Tensor:
        return self.model.features(state)

    def events(self, features: Tensor) -> Events:
        return self.model.events(features)

    def propose(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        # Multiplying mixes all bits of the draw, so the coin says almost nothing about either action.
        coin = torch.fmod(draw * 40503, DRAW_RANGE)
        random = self.actions.sample(torch.zeros_like(features[:, :1]).expand(-1, self.actions.outputs), draw)
        return torch.where(
            (coin < self._random_below)[:, None], random, self.model.propose(features, monitor, draw)
        )

    def rescue(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return self.propose(features, monitor, draw)

    def tail(self, features: Tensor, monitor: Tensor) -> Tensor:
        raise UsageError("latent shielding has no critics")

    def readable(self, states: np.ndarray) -> np.ndarray:
        return self.model.readable(states)


class LatentShield(EmbeddedShield):
    """Refuses an action when over `threshold` of its imagined futures break a rule within `horizon`."""

    @classmethod
    def of(
        cls,
        model: Model,
        rules: RuleSet,
        model_hash: str = "unsaved",
        *,
        horizon: int = 15,
        noise: float = 0.1,
        threshold: float = 0.15,
        runtime: Runtime | None = None,
    ) -> "LatentShield":
        if not 0 <= noise <= 1:
            raise UsageError(f"noise must be from 0 to 1, got {noise!r}")
        if not 0 < threshold < 0.5:
            raise UsageError(f"threshold must lie strictly between 0 and 0.5, got {threshold!r}")
        settings = CheckSettings(risk_limit=2 * threshold, margin=threshold, horizon=horizon, critics=False)
        return cls(NoisyAgent(model, noise), rules, settings, f"latent-{model_hash}", runtime)

    @classmethod
    def load(cls, path: str | PathLike[str], **options: Any) -> "LatentShield":
        """On the world model and clone of a fitted bundle. `options` are those of `of`."""
        bundle = load_bundle(path)
        return cls.of(bundle.model, bundle.model.blueprint.rules, bundle.hash, **options)

    def describe(self) -> Description:
        return replace(super().describe(), has_backup=False)
