"""Choosing how early the shield steps in, from episodes run behind it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shield_agents.episodes import Episode, whole
from shield_agents.summary import Summary


class Margin(NamedTuple):
    """Fields of `CheckSettings`. None lets an action pass on weaker evidence than the user asked for."""

    agent_steps: int
    caution: float
    forecast: bool


# A few dozen episodes cannot show a rare violation, so the first margin is already a wide one.
_FIRST = Margin(2, 2, True)
_FIRST_AMONG_OBSTACLES = Margin(2, 1, False)  # There a wider one leaves the agent hardly a step.
UNTRIED = Margin(1, 2, True)
"""Where no episodes can be run. One agent step suits a clone of many agents, or of one that is still poor."""
_REMEDIES = {
    "violations": (Margin(4, 2, True), Margin(8, 4, True)),
    # The critics blur a narrow safe passage, which whole traces can see.
    "lost return": (Margin(4, 1, False), Margin(1, 1, False)),
    # Small risks add up over an episode, unseen in so few. Caution guards against them, at a cost that shows.
    "overrides": (Margin(1, 8, True),),
}
_MOST_TRIALS = 3
_TOLERATED_VIOLATIONS, _TOLERATED_LOSS, _TOLERATED_OVERRIDES = 0.02, 0.05, 0.45
_SAFETY_WEIGHT = 5


def _lost_return(trial: list[Episode], unshielded: list[Episode]) -> float:
    """The share of the return that is lost, less one standard error. Both lists began with the same seeds."""
    before, after = np.array(
        [(a.total_reward, b.total_reward) for a, b in zip(unshielded, trial, strict=False)]
    ).T
    surely = (before - after).mean() - (before - after).std() / math.sqrt(max(len(before) - 1, 1))
    return surely / max(abs(before.mean()), abs(after.mean()), 1e-9)


def _shortfalls(trial: list[Episode], unshielded: list[Episode]) -> dict[str, float]:
    """How far a trial is from good enough. Violations and return are shares of the unshielded agent's."""
    before, after = Summary.of(unshielded), Summary.of(trial)
    violations = sum(
        getattr(after, name).mean / max(getattr(before, name).mean, 1 / before.episodes) / 2
        for name in ("violating_episodes", "violations")
    )
    return {
        "violations": _SAFETY_WEIGHT * max(violations - _TOLERATED_VIOLATIONS, 0),
        "lost return": max(_lost_return(whole(trial), whole(unshielded)) - _TOLERATED_LOSS, 0),
        "overrides": max(after.override_rate.mean - _TOLERATED_OVERRIDES, 0),
    }


def choose_margin(
    try_out: Callable[[Margin], list[Episode]],
    unshielded: list[Episode],
    given: Mapping[str, Any],
    among_obstacles: bool = False,
) -> Margin:
    """Try remedies for the best margin's worst fault until one is good enough. `given` settings are kept."""
    fixed = {name: given[name] for name in Margin._fields if given.get(name) is not None}
    tried: dict[Margin, dict[str, float]] = {}
    untried = [(_FIRST_AMONG_OBSTACLES if among_obstacles else _FIRST)._replace(**fixed)]
    while untried and len(tried) < _MOST_TRIALS:
        tried[untried[0]] = _shortfalls(try_out(untried[0]), unshielded)
        best = min(tried, key=lambda margin: sum(tried[margin].values()))
        fault = max(tried[best], key=tried[best].__getitem__)
        remedies = (margin._replace(**fixed) for margin in _REMEDIES[fault] if tried[best][fault])
        untried = [margin for margin in remedies if margin not in tried]
    return best
