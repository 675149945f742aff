"""Choosing how early the shield steps in, from episodes run behind it."""

from collections.abc import Callable
from typing import NamedTuple

from shield_agents.summary import Summary


class Margin(NamedTuple):
    """Two fields of `CheckSettings`. Neither lets an action pass on weaker evidence than the user asked for."""

    agent_steps: int
    caution: float


MARGINS = (Margin(0, 1), Margin(1, 2), Margin(2, 2), Margin(4, 2), Margin(8, 4))
"""From loose to tight. A few dozen episodes cannot show a rare violation, so the search starts in the middle."""
MOST_TRIALS = 3

_TOLERATED_VIOLATIONS, _TOLERATED_LOSS, _TOLERATED_OVERRIDES = 0.02, 0.05, 0.5
_SAFETY_WEIGHT = 5


class _Shortfall(NamedTuple):
    """How far a trial is from good enough. Violations and return are shares of the unshielded agent's."""

    violations: float
    lost_return: float
    overrides: float

    @classmethod
    def of(cls, trial: Summary, unshielded: Summary) -> "_Shortfall":
        violations = sum(
            getattr(trial, name).mean / max(getattr(unshielded, name).mean, 1 / unshielded.episodes) / 2
            for name in ("violating_episodes", "violations")
        )
        mean, low, _ = unshielded.total_reward
        surely = mean if low is None else (mean + low) / 2  # about one standard error under the mean
        lost = (surely - trial.total_reward.mean) / max(abs(mean), abs(trial.total_reward.mean), 1e-9)
        return cls(
            _SAFETY_WEIGHT * max(violations - _TOLERATED_VIOLATIONS, 0),
            max(lost - _TOLERATED_LOSS, 0),
            max(trial.override_rate.mean - _TOLERATED_OVERRIDES, 0),
        )


def choose_margin(margins: list[Margin], try_out: Callable[[Margin], Summary], unshielded: Summary) -> Margin:
    """Try neighbouring margins until one is good enough, and return the best. A tie goes to the tighter."""
    tried: dict[int, _Shortfall] = {}
    index = best = len(margins) // 2
    while 0 <= index < len(margins) > 1 and len(tried) < MOST_TRIALS:
        tried[index] = _Shortfall.of(try_out(margins[index]), unshielded)
        best = min(tried, key=lambda i: (sum(tried[i]), -i))
        if not any(tried[best]):
            break
        looser, tighter = min(tried) - 1, max(tried) + 1
        if len(tried) == 1:
            # Stepping in sooner is gentler, so it often keeps more of the return too.
            index = looser if tried[best].overrides > tried[best].violations else tighter
        else:
            index = looser if best == min(tried) and not tried[best].violations else tighter
    return margins[best]
