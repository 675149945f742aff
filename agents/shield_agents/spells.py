"""Spells of learning from a replay, which every way of fitting is made of."""

import math
from collections.abc import Collection

from shield_agents.budget import Budget
from shield_agents.learning.learner import Learner
from shield_agents.replay import Replay
from shield_client.errors import UsageError

DEFAULT_STEPS = 80_000
DEFAULT_MINUTES = 5
MIN_STEPS = 500
ROUNDS = 4
_WORLD_UPDATES, _BACKUP_UPDATES = 700, 350  # in each spell, at the default steps


def allowance(steps: int | None, minutes: float | None) -> tuple[int, float]:
    """Giving only one of the two scales the other with it."""
    if steps is not None and not (isinstance(steps, int) and steps >= MIN_STEPS):
        raise UsageError(f"steps must be a whole number, at least {MIN_STEPS}, got {steps!r}")
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise UsageError(f"minutes must be a number above 0, got {minutes!r}")
    if steps is None:
        steps = max(round(DEFAULT_STEPS * (minutes or DEFAULT_MINUTES) / DEFAULT_MINUTES), MIN_STEPS)
    return steps, minutes or DEFAULT_MINUTES * max(steps / DEFAULT_STEPS, 1)


def imitated(backup_given: object) -> Collection[str]:
    return ("clone", "backup") if backup_given else ("clone",)


def learn(learner: Learner, replay: Replay, budget: Budget, steps: int, time: float, name: str) -> None:
    """One spell, as long as a fit of `steps` deserves, within the share `time` of the budget."""
    learner.study(replay)
    effort = max(
        steps / DEFAULT_STEPS, math.sqrt(steps / DEFAULT_STEPS)
    )  # Little data still needs many updates.
    parts = {
        "model": (learner.update_world, _WORLD_UPDATES * effort),
        # However little data there is, the critics need this long to forget the untrained backup's risk.
        "backup": (learner.update_backup, _BACKUP_UPDATES * max(effort, 0.6)),
    }
    for part, (update, count) in parts.items():
        with budget.phase(f"{name}: learning the {part}", count, time / 2, "update") as phase:
            while phase.open:
                update(phase.progress)
                phase.advance()
    learner.calibrate()
