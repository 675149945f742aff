"""What a fit leaves on disk."""

import warnings
from collections.abc import Mapping

from shield_agents.findings import FitResult, FitWarning
from shield_agents.replay import Replay, replay_path
from shield_server.bundle import save_bundle
from shield_server.model.neural import NeuralModel


def save(
    result: FitResult, model: NeuralModel, replay: Replay, held_out: Mapping[str, Replay] | None = None
) -> FitResult:
    save_bundle(result.path, model, result.settings, result.figures())
    replay.save(replay_path(result.path), held_out or {})
    for note in result.warnings:
        warnings.warn(note, FitWarning, stacklevel=3)
    return result
