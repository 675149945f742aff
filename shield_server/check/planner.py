"""The cross-entropy method in the world model: a backup that searches at each decision."""

from collections.abc import Callable

import numpy as np

from shield_server.model.actions import Actions

STEPS = 4
"""A plan holds this many actions. The learned backup and its critics judge what follows."""
_PLANS, _ELITE, _ROUNDS = 48, 6, 3
_SPREAD = 0.7


def plan(
    actions: Actions,
    danger: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    proposal: np.ndarray,
    price: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The first action of the best plan found, searching from the action `start`.

    `danger` scores plans (N, STEPS · A). The largest departure from the proposal counts as `price` of it.
    """
    best = mean = np.tile(start, (STEPS, 1))
    spread = np.full_like(mean, _SPREAD)
    for _ in range(_ROUNDS):
        drawn = mean + spread * rng.standard_normal((_PLANS - 1, *mean.shape), np.float32)
        plans = actions.nearest(np.concatenate([best[None], drawn]))
        departure = np.abs(plans[:, 0] - proposal).mean(1) / 2
        elite = plans[
            np.argsort(danger(plans.reshape(_PLANS, -1)) + price * departure, kind="stable")[:_ELITE]
        ]
        best, mean, spread = elite[0], elite.mean(0), elite.std(0) + _SPREAD / 4
    return best[0]
