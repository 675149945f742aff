"""What a finished training run reports and leaves behind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shield_agents.training.journal import read_episodes
from shield_agents.training.trainee import Trainee
from shield_client.errors import UsageError

_FINAL_SHARE, _FEWEST_FINAL = 0.1, 5


@dataclass(frozen=True)
class TrainResult:
    """Return, length and override rate are those of the training episodes that ended in its last tenth."""

    path: Path
    algo: str
    steps: int
    violations: int
    """Violating steps in all of training."""
    seconds: float
    total_reward: float
    length: float
    override_rate: float
    has_shield: bool

    def to_json(self) -> dict[str, Any]:
        figures = vars(self) | {"path": str(self.path), "seconds": round(self.seconds, 1)}
        return {"return" if name == "total_reward" else name: value for name, value in figures.items()}

    def __str__(self) -> str:
        return (
            f"Trained {self.algo} for {self.steps:,} steps in {self.seconds:.0f} s, with {self.violations:,} "
            f"violations.\nAt the end: return {self.total_reward:.4g}, length {self.length:.0f}, "
            f"{self.override_rate:.1%} of steps overridden.\n"
            f"Saved the agent{' and its shield' * self.has_shield} in {self.path}."
        )


def publish(
    folder: Path, trainee: Trainee | None, algo: str, steps: int, violations: int, seconds: float
) -> TrainResult:
    episodes = read_episodes(folder)
    if trainee is None or not episodes:
        raise UsageError(
            f"{steps:,} steps ended before the random start or its first episode did; allow more"
        )
    late = sum(episode["step"] > (1 - _FINAL_SHARE) * steps for episode in episodes)
    final = [[e["return"], e["length"], e["overrides"]] for e in episodes[-max(late, _FEWEST_FINAL) :]]
    total_reward, length, overrides = np.mean(final, 0).tolist()
    has_shield = trainee.publish_shield(folder)
    return TrainResult(
        folder, algo, steps, violations, seconds, total_reward, length, overrides / length, has_shield
    )
