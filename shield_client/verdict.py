"""What was decided about one step, and how `info` tells it."""

import math
from copy import copy
from dataclasses import dataclass
from typing import Any

from shield_client.interface import Decision


@dataclass(frozen=True)
class Verdict:
    """`action` goes to the environment. `proposed` and `executed` are copies in the space's own types."""

    action: Any
    proposed: Any
    executed: Any
    decision: Decision | None
    """None if no valid answer came."""
    enforced: bool = True
    """False if the user asked for the proposal to run, whatever the shield says."""

    @property
    def intervened(self) -> bool:
        return self.enforced and (self.decision is None or bool(self.decision.overridden))

    def as_info(self) -> dict[str, Any]:
        decision = self.decision
        info = {
            "shield_intervened": self.intervened,
            "shield_proposed_action": copy(self.proposed),
            "shield_executed_action": copy(self.executed),
            "shield_risk": math.nan if decision is None else float(decision.risk),
            "shield_reason": "unavailable" if decision is None else decision.reason,
        }
        notes = {
            "shield_rule": decision and decision.rule,
            "shield_drift": decision and bool(decision.drift),
            "shield_unenforced": not self.enforced,
        }
        return info | {key: value for key, value in notes.items() if value}
