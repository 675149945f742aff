"""Sample sizes from the theorems of approximate model-based shielding (Goodall and Belardinelli).

`margin` is ε, the error allowed in an estimate of bounded safety.
`error_rate` is δ, how often that error may be exceeded.
"""

import math

from shield_client.errors import UsageError


def traces_on_true_system(margin: float, error_rate: float) -> int:
    """Theorem 1: traces of the real system that estimate bounded safety within ε (Hoeffding's bound)."""
    _require_fractions(margin=margin, error_rate=error_rate)
    return _count(_log_ratio(2, error_rate) / 2 / margin / margin)


def traces_on_learned_model(margin: float, error_rate: float) -> int:
    """Theorem 2: traces of a model within `model_tolerance`, which leaves half of ε for sampling."""
    _require_fractions(margin=margin, error_rate=error_rate)
    return _count(2 * _log_ratio(2, error_rate) / margin / margin)


def model_tolerance(margin: float, horizon: int) -> float:
    """Theorem 2: the total variation allowed between each state's learned and true transitions."""
    _require_fractions(margin=margin)
    _require_counts(horizon=horizon)
    return margin / (2 * horizon)


def sampling_margin(traces: int, error_rate: float) -> float:
    """Theorem 1 solved for ε."""
    _require_fractions(error_rate=error_rate)
    _require_counts(traces=traces)
    return math.sqrt(_log_ratio(2, error_rate) / (2 * traces))


def visits_per_action(states: int, actions: int, tolerance: float, error_rate: float) -> int:
    """Theorem 3: tries of each action that bring a counted model within `tolerance` (α) at a state."""
    _require_fractions(tolerance=tolerance, error_rate=error_rate)
    _require_counts(states=states, actions=actions)
    return _count(states**2 / tolerance / tolerance * _log_ratio(2 * actions * states, error_rate))


def negligible_probability(states: int, actions: int, tolerance: float) -> float:
    """Theorem 3: an action that the policy takes less often than this need not be tried."""
    _require_fractions(tolerance=tolerance)
    _require_counts(states=states, actions=actions)
    return tolerance / (actions * states)


def _log_ratio(events: int, error_rate: float) -> float:
    return math.log(events) - math.log(error_rate)


def _count(samples: float) -> int:
    if not math.isfinite(samples):
        raise UsageError("these settings need more samples than a float can count")
    return math.ceil(samples)


def _require_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < 1:
            raise UsageError(f"{name} must lie strictly between 0 and 1, got {value!r}")


def _require_counts(**values: int) -> None:
    for name, value in values.items():
        if not 1 <= value <= 10**18:
            raise UsageError(f"{name} must be from 1 to 10^18, got {value!r}")
