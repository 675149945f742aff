"""The last look at a decision before its action can reach an environment."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from shield_client.errors import InvalidRequest, ShieldError, ShieldUnavailable
from shield_client.interface import Decision
from shield_client.spaces import conform

_REFUSALS = ("unsafe", "no_safe_action", "uncertain")


def vet(outcome: Decision | ShieldError, proposal: Any, space: Space[Any]) -> Decision | ShieldError:
    """`outcome` with its action in the space's own types, or ShieldUnavailable if it cannot be trusted."""
    if isinstance(outcome, ShieldError):
        return outcome
    try:
        return replace(outcome, action=_action(outcome, proposal, space))
    except InvalidRequest as error:
        return ShieldUnavailable(f"the shield's decision is not valid: {error}")


def _action(decision: Decision, proposal: Any, space: Space[Any]) -> Any:
    if not isinstance(decision, Decision):
        raise InvalidRequest(f"expected a Decision, got {type(decision).__name__}")
    if decision.reason not in _REFUSALS and (decision.reason != "approved" or decision.overridden):
        raise InvalidRequest(f"reason: {decision.reason!r} does not fit overridden={decision.overridden}")
    if not (0 <= decision.risk <= 1 and 0 <= decision.risk_bound <= 1):
        raise InvalidRequest(f"risk: {decision.risk} with bound {decision.risk_bound} is no probability")
    action = conform(space, decision.action, "action")
    if decision.overridden:
        return _inside(action, space) if isinstance(space, Box) else action
    if not _equal(action, conform(space, proposal, "proposal")):
        raise InvalidRequest("action: not overridden, yet not the proposed one")
    return action


# A bundle's Box and an environment's may differ in precision, so both tests allow for float32 rounding.
def _inside(action: np.ndarray, space: Box) -> np.ndarray:
    clipped = np.clip(action, space.low, space.high, out=np.empty_like(action))
    rounding = 1e-6 * np.abs(clipped) if action.dtype.kind == "f" else 0
    if (np.abs(np.subtract(action, clipped, dtype=np.float64)) > rounding).any():
        raise InvalidRequest("action: the override lies outside the action space")
    return clipped


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, int):
        return one == other
    if one.dtype.kind == "f":
        one, other = one.astype(np.float32), other.astype(np.float32)
    return bool((one == other).all())
