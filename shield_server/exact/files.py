"""The JSON form of an explicit model."""

import json
from os import PathLike
from typing import Annotated, Any

from pydantic import BaseModel, FailFast, StrictFloat, ValidationError

from shield_client.errors import UsageError
from shield_server.exact.mdp import MDP

MAX_BYTES = 2**28
RULE = "!unsafe"


class _ModelFile(BaseModel):
    """Other keys are ignored, and `MDP` checks the two tables.

    The lists of states are strict, or a mask of booleans would pass for states 0 and 1.
    """

    n_states: int
    n_actions: int
    transitions: list[Any]
    policy: list[Any]
    unsafe_states: Annotated[list[StrictFloat], FailFast()]
    terminal_states: Annotated[list[StrictFloat], FailFast()] = []


def load_mdp(path: str | PathLike[str]) -> MDP:
    """The file's unsafe states get the atom `unsafe`."""
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES} bytes")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise UsageError(
            f"{path} must hold one JSON object with the keys {', '.join(_ModelFile.model_fields)}"
        )
    try:
        model = _ModelFile.model_validate(data)
        labels = {"unsafe": model.unsafe_states}
        return MDP.given(
            model.n_states, model.n_actions, model.transitions, model.policy, labels, model.terminal_states
        )
    except ValidationError as error:
        first = error.errors()[0]
        key, *indices = first["loc"]
        raise UsageError(
            f"{path}: {key}{''.join(f'[{i}]' for i in indices)}: {first['msg'].lower()}"
        ) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
