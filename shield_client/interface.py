"""What every shield, local or remote, learned or exact, takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gymnasium import Space

from shield_client.errors import ShieldError

Reason = Literal["approved", "unsafe", "no_safe_action", "uncertain", "unavailable"]


@dataclass(frozen=True)
class Step:
    """An earlier step: what was seen, the atoms that held then, and the action executed next."""

    observation: Any
    action: Any
    labels: frozenset[str] | None = None
    covered: bool = False
    """The latent already holds this step. It is sent only in case the belief must be rebuilt."""


@dataclass(frozen=True)
class Query:
    """One proposed action, with everything that happened since `latent` was issued.

    In time order: the latent's own observation; `previous_action` (by default the action returned with
    the latent); each step of `history`; `observation` with its `labels`; the proposed `action`.

    A latent from another bundle needs a `history`, which may be empty. The belief is rebuilt from it and
    the automaton state is kept, so `covered` steps come first, need no labels and do not advance it.

    `force_backup` refuses the proposal unchecked and returns the backup policy's own action.
    """

    latent: bytes | None
    observation: Any
    action: Any
    previous_action: Any = None
    labels: frozenset[str] | None = None
    history: Sequence[Step] | None = None
    seed: int | None = None
    force_backup: bool = False


@dataclass(frozen=True)
class Decision:
    """The action to execute. `risk` and `risk_bound` describe the proposal, also when it is overridden."""

    action: Any
    overridden: bool
    reason: Reason
    risk: float
    risk_bound: float
    traces: int
    latent: bytes
    model: str
    rule: str | None = None
    """The name of the rule that refused the proposal."""
    drift: bool = False
    """The environment has lately not behaved as the model predicts, so `risk` may be wrong."""


@dataclass(frozen=True)
class Description:
    """What a shield was made for. `rules` maps each rule's name to its text."""

    observation_space: Space[Any]
    action_space: Space[Any]
    rules: Mapping[str, str]
    needs_labels: bool
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    has_backup: bool = False
    """Whether the shield honours `Query.force_backup`."""
    automata: Any = None
    """`RuleSet.to_json()`. With it a client can count violations, and shorten a long outage's labels."""


class Shield(ABC):
    """Judges proposed actions. It keeps no state about its callers, who hold the latent."""

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def check_batch(self, queries: Sequence[Query]) -> list[Decision | ShieldError]:
        """One outcome for each query, in order. A bad query gets an error and does not affect the others."""

    def check(self, latent: bytes | None, observation: Any, action: Any, **optional: Any) -> Decision:
        """Judge one action. `optional` takes the other fields of `Query`."""
        (outcome,) = self.check_batch([Query(latent, observation, action, **optional)])
        if isinstance(outcome, ShieldError):
            raise outcome
        return outcome

    def close(self) -> None:  # noqa: B027
        """Release connections or threads, if there are any."""
