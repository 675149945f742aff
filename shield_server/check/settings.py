"""The settings of the check. Trace counts are derived from them in `stopping`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from shield_client.errors import UsageError

MAX_HORIZON = 1000


@dataclass(frozen=True)
class CheckSettings:
    risk_limit: float | None = None
    """Δ. By default the limit that the rule states, or else 0.1."""
    margin: float | None = None
    """ε. The estimate must be at most Δ − ε. By default 0.9·Δ."""
    error_rate: float = 0.01
    """δ: how often sampling may let through an action whose risk is above Δ."""
    horizon: int | None = None
    """H. By default the longest that a rule states, or else the model's own, which is usually 15."""
    stopping: Literal["early", "fixed"] = "early"
    """`fixed` always draws every trace, as the paper does."""
    max_traces: int | None = None
    """Refuse an action that this many traces have not cleared. By default derived from the other settings."""
    agent_steps: int = 0
    """Steps for which the agent's clone acts after the proposal, before the backup takes over."""
    caution: float = 1.0
    """Divides the working limit Δ − ε. `fit` raises it when its own episodes show the need."""
    critics: bool = True
    """Whether the safety critics judge the end of each trace."""
    forecast: bool = True
    """Whether they also judge the point where the backup takes over, which can only refuse more."""
    correction: Literal["backup", "nearest", "planner"] = "backup"
    """What is tried first in place of a refused action."""

    def __post_init__(self) -> None:
        for name in ("risk_limit", "margin", "error_rate"):
            value = getattr(self, name)
            if (value is not None or name == "error_rate") and not (_is_number(value) and 0 < value < 1):
                raise UsageError(f"{name} must lie strictly between 0 and 1, got {value!r}")
        if self.horizon is not None and not (type(self.horizon) is int and 1 <= self.horizon <= MAX_HORIZON):
            raise UsageError(f"horizon must be a whole number from 1 to {MAX_HORIZON}, got {self.horizon!r}")
        if self.stopping not in ("early", "fixed"):
            raise UsageError(f"stopping must be 'early' or 'fixed', got {self.stopping!r}")
        if self.correction not in ("backup", "nearest", "planner"):
            raise UsageError(f"correction must be 'backup', 'nearest' or 'planner', got {self.correction!r}")
        if self.max_traces is not None and not (type(self.max_traces) is int and self.max_traces >= 1):
            raise UsageError(f"max_traces must be a whole number, at least 1, got {self.max_traces!r}")
        if not (type(self.agent_steps) is int and self.agent_steps >= 0):
            raise UsageError(f"agent_steps must be a whole number, at least 0, got {self.agent_steps!r}")
        if not (_is_number(self.caution) and 1 <= self.caution <= 1000):
            raise UsageError(f"caution must lie between 1 and 1000, got {self.caution!r}")

    def updated(self, **changes: Any) -> "CheckSettings":
        """With every change that is not None. A new risk limit brings its own default margin."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if unknown := sorted(changes.keys() - self.__dataclass_fields__.keys()):
            raise UsageError(
                f"unknown setting {unknown[0]}; there are {', '.join(self.__dataclass_fields__)}"
            )
        if "risk_limit" in changes:
            changes.setdefault("margin", None)
        return replace(self, **changes)

    def limits(self, stated: float | None) -> tuple[float, float]:
        """Δ and ε for a rule that states the limit `stated`."""
        limit = self.risk_limit or stated or 0.1
        margin = self.margin or 0.9 * limit
        if margin >= limit:
            raise UsageError(f"margin must be below risk_limit, got {margin} and {limit}")
        return limit, margin

    def steps(self, stated: list[int | None], foresight: int = 15) -> int:
        """H for rules that state the horizons `stated`."""
        horizon = self.horizon or max(own or foresight for own in stated)
        if horizon > MAX_HORIZON:
            raise UsageError(f"horizon must be at most {MAX_HORIZON}, got {horizon}")
        return horizon


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
