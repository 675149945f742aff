"""Between a vector environment's stacked actions and infos, and the single ones that a guard works on."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shield_client.errors import InvalidRequest
from shield_client.guard import Guard
from shield_client.verdict import Verdict


def judge_batch(
    guard: Guard, actions: Any, count: int, active: Iterable[int]
) -> tuple[Any, dict[int, Verdict]]:
    """The actions to execute and the verdicts on the `active` ones. The caller's array is never changed."""
    try:
        given = len(actions)
    except TypeError:
        given = None
    if given != count:
        raise InvalidRequest(f"actions: expected a sequence of {count}, one for each environment")
    verdicts = guard.judge({i: actions[i] for i in active})
    replaced = {i: verdict.executed for i, verdict in verdicts.items() if verdict.intervened}
    if replaced:
        # Stacking promotes the dtype, so neither an override nor an approved action is rounded.
        actions = np.stack([replaced.get(i, actions[i]) for i in range(count)])
    return actions, verdicts


def labels_at(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """The entries of one environment's info that labels are read from."""
    found = {}
    for key in ("labels", "cost"):
        if key in info and (f"_{key}" not in info or info[f"_{key}"][index]):
            found[key] = info[key] if isinstance(info[key], Mapping) else info[key][index]
    return found


def stacked_info(guard: Guard, verdicts: Mapping[int, Verdict], count: int) -> dict[str, np.ndarray]:
    """The shield's info as Gymnasium's vector environments give theirs: arrays, each with a `_key` mask."""
    shape, dtype = (count, *(guard.action_space.shape or ())), guard.action_space.dtype
    columns = {
        "shield_intervened": np.zeros(count, bool),
        "shield_proposed_action": np.zeros(shape, dtype),
        "shield_executed_action": np.zeros(shape, dtype),
        "shield_risk": np.zeros(count),
        "shield_reason": np.full(count, None),
        "shield_rule": np.full(count, None),
        "shield_drift": np.zeros(count, bool),
        "shield_unenforced": np.zeros(count, bool),
    }
    masks = {f"_{key}": np.zeros(count, bool) for key in columns}
    for i, verdict in verdicts.items():
        for key, value in verdict.as_info().items():
            columns[key][i], masks[f"_{key}"][i] = value, True
    return columns | masks
