"""The messages, as the OpenAPI page shows them.

Requests are parsed by `shield_client.wire`, which clients share. Tests hold the two to the same answers.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from shield_client.interface import Reason
from shield_client.recording.segment import MAX_STEPS
from shield_client.wire import MAX_BATCH, MAX_HISTORY, MAX_LABELS, MAX_SEED

Value = Annotated[
    float | bool | list[Any] | dict[str, Any],
    Field(description="A value of the space that `/v1/model` gives: a number, nested lists or a map."),
]
Latent = Annotated[str, Field(description="Opaque bytes: base64 text in JSON, bin in msgpack.")]
Labels = Annotated[list[str], Field(max_length=MAX_LABELS, description="The atoms that hold.")]
Probability = Annotated[float, Field(ge=0, le=1)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Step(_Message):
    """An earlier step: what was seen, and the action executed next."""

    observation: Value
    action: Value
    labels: Labels | None = None
    covered: bool | None = None
    """The latent already holds this step, which is sent only in case the belief must be rebuilt."""


class Query(_Message):
    latent: Latent | None = None
    """Null at the start of an episode, then the one from the last reply."""
    observation: Value | None = None
    """Without it, the action is checked from the latent as it stands."""
    action: Value
    """The proposed action."""
    previous_action: Value | None = None
    """What was executed after the last reply, if not the action in that reply."""
    labels: Labels | None = None
    """Required with an observation under a temporal rule. Absent is not the same as empty."""
    history: Annotated[list[Step], Field(max_length=MAX_HISTORY)] | None = None
    """Steps since the latent, oldest first, to absorb without checking."""
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)] | None = None
    """Counts only with a null latent."""
    force_backup: bool | None = None
    """Refuse the proposal unchecked, and return the backup policy's action."""


class Batch(_Message):
    requests: Annotated[list[Query], Field(max_length=MAX_BATCH)]


class Moment(_Message):
    """A state, the labels and the reward that came with it, and what was done next."""

    observation: Value
    labels: Labels
    reward: float | None = None
    action: Value | None = None
    """What was executed. Required in all but the last."""
    proposal: Value | None = None
    """What the agent asked for, if it was something else."""


class Episode(_Message):
    steps: Annotated[list[Moment], Field(min_length=2, max_length=MAX_STEPS)]
    terminated: bool | None = None
    """The last state ends the task. A time limit or a cut does not."""


class Decision(_Message):
    action: Value
    """The action to execute."""
    overridden: bool
    reason: Reason
    risk: Probability
    """The estimated risk of the proposal."""
    risk_bound: Probability
    """An upper confidence bound on that risk."""
    traces: int
    latent: Latent
    model: str
    """The hash of the bundle that decided."""
    rule: str | None
    """The name of the rule that refused the proposal."""
    drift: bool
    """The environment has lately not behaved as the model predicts."""


class Error(_Message):
    code: str
    message: str


class Refusal(_Message):
    error: Error


class Results(_Message):
    results: list[Decision | Refusal]
    """One for each request, in order."""


class Description(_Message):
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    rules: dict[str, str]
    needs_labels: bool
    model: str
    settings: dict[str, Any]
    has_backup: bool
    """Whether the shield honours `force_backup`."""
    automata: dict[str, Any] | None
    """The compiled rules, when `needs_labels` is true."""


class Status(_Message):
    status: Literal["ok"] = "ok"
