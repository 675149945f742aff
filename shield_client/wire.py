"""The HTTP interface's messages: one schema, written as JSON or as msgpack.

The `*_to_wire` functions give plain data that may hold bytes, which a `Codec` writes as bin or as base64.
The `*_from_wire` functions check a message's form. Whether a value lies in its space is left to the shield.
"""

import base64
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NoReturn, get_args

import msgpack
import numpy as np

from shield_client.errors import (
    InvalidRequest,
    NoModelYet,
    ShieldError,
    ShieldUnavailable,
    StaleLatent,
    UploadRefused,
)
from shield_client.fields import binary, flag, listed, probability, refuse, require_fields, typed
from shield_client.interface import Decision, Description, Query, Reason, Step
from shield_client.spaces import space_from_json, space_to_json

MAX_BODY_BYTES = 4 * 2**20
MAX_VALUES = 2**17
"""Numbers, strings, keys, lists and maps in one request. A packed array's elements do not count."""
MAX_DEPTH = 32
MAX_BATCH = 256
MAX_HISTORY = 1024
MAX_LABELS = 1024
MAX_SEED = 2**63 - 1

DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in ["bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}
_LONGEST_LIST = 16
_QUERY_FIELDS = frozenset(Query.__dataclass_fields__)
_STEP_FIELDS = frozenset(Step.__dataclass_fields__)
_ARRAY_FIELDS = frozenset({"dtype", "shape", "data"})
_JSON_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")  # As int8: in, out, or a quote.
_JSON_FILLING = bytes(set(range(256)) - set(b'[{]}"'))
_MSGPACK_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MSGPACK_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


class Codec(ABC):
    """Turns plain data into a body and back."""

    media_type: str

    @abstractmethod
    def dumps(self, message: Any) -> bytes: ...

    @abstractmethod
    def require_bounded(self, body: bytes, max_values: int = MAX_VALUES) -> None:
        """Refuse a body with too many values or levels without building them: a byte can decode to 72."""

    @abstractmethod
    def _parse(self, body: bytes) -> Any: ...

    def loads(self, body: bytes, max_values: int = MAX_VALUES) -> Any:
        """Decode an untrusted body, or raise InvalidRequest."""
        try:
            self.require_bounded(body, max_values)
            return self._parse(body)
        except InvalidRequest:
            raise
        except (IndexError, ValueError, msgpack.UnpackException) as error:
            cause = str(error)[:200] or type(error).__name__
            raise InvalidRequest(f"body: not valid {self.media_type}: {cause}") from None


def _json_depth(body: bytes) -> int:
    """The deepest nesting. Python's parser would go on until its stack is full."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(_JSON_STEPS, _JSON_FILLING), np.int8)
    quoted = np.logical_xor.accumulate(marks == 0)
    return int(marks[~quoted].cumsum(dtype=np.int32).max(initial=0))


class _Json(Codec):
    media_type = "application/json"

    def dumps(self, message: Any) -> bytes:
        return json.dumps(message, allow_nan=False, separators=(",", ":"), default=_json_default).encode()

    def require_bounded(self, body: bytes, max_values: int = MAX_VALUES) -> None:
        # Every value but the first follows one of these marks.
        if len(body) > max_values and sum(map(body.count, b"[{,:")) >= max_values:
            raise _too_many(max_values)
        if sum(map(body.count, b"[{")) > MAX_DEPTH and _json_depth(body) > MAX_DEPTH:
            raise _too_deep("body")

    def _parse(self, body: bytes) -> Any:
        return json.loads(body.decode(), parse_constant=_refuse_constant)


class _Msgpack(Codec):
    media_type = "application/msgpack"

    def dumps(self, message: Any) -> bytes:
        return msgpack.packb(message, default=_plain)

    def require_bounded(self, body: bytes, max_values: int = MAX_VALUES) -> None:
        reader = msgpack.Unpacker(max_buffer_size=len(body), read_size=len(body))
        reader.feed(body)
        values, unread = 1, [1]  # unread: how many values each open container still holds
        while unread:
            unread[-1] -= 1
            marker = body[reader.tell()]
            if marker in _MSGPACK_ARRAYS or marker in _MSGPACK_MAPS:
                size = (
                    reader.read_array_header() if marker in _MSGPACK_ARRAYS else 2 * reader.read_map_header()
                )
                values += size
                unread.append(size)
                if values > max_values:
                    raise _too_many(max_values)
                if len(unread) > MAX_DEPTH + 1:
                    raise _too_deep("body")
            else:
                reader.skip()
            while unread and not unread[-1]:
                unread.pop()

    def _parse(self, body: bytes) -> Any:
        return msgpack.unpackb(body, max_ext_len=0)


JSON: Codec = _Json()
MSGPACK: Codec = _Msgpack()


def value_to_wire(value: Any, *, pack: bool = True) -> Any:
    """A value of any space: a number, nested lists, a map, or with `pack` a long array's own bytes."""
    if isinstance(value, np.ndarray):
        dtype = DTYPES.get(value.dtype.name) if pack and value.size > _LONGEST_LIST else None
        if dtype is None:
            return value.tolist()
        return {"dtype": dtype.name, "shape": list(value.shape), "data": np.asarray(value, dtype).tobytes()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [value_to_wire(part, pack=pack) for part in value]
    if isinstance(value, Mapping):
        return {key: value_to_wire(part, pack=pack) for key, part in value.items()}
    return value


def value_from_wire(form: Any, field: str, depth: int = 0) -> Any:
    """Unpack the arrays in a value. No space has text values, so a text `dtype` marks a packed array."""
    if depth > MAX_DEPTH:
        raise _too_deep(field)
    if type(form) is dict:
        if type(form.get("dtype")) is str:
            return _unpack_array(form, field)
        return {key: value_from_wire(part, field, depth + 1) for key, part in form.items()}
    if type(form) is list and not {list, dict}.isdisjoint(map(type, form)):
        return [value_from_wire(part, field, depth + 1) for part in form]
    return form


def query_to_wire(query: Query) -> dict[str, Any]:
    optional = {
        "observation": value_to_wire(query.observation),
        "previous_action": value_to_wire(query.previous_action),
        "labels": None if query.labels is None else sorted(query.labels),
        "history": None if query.history is None else [_step_to_wire(step) for step in query.history],
        "seed": query.seed,
        "force_backup": query.force_backup or None,
    }
    given = {name: value for name, value in optional.items() if value is not None}
    return {"latent": query.latent, "action": value_to_wire(query.action), **given}


def query_from_wire(form: Any) -> Query:
    """An optional field may be absent or null. An unknown one is refused, for it may be a misspelt one."""
    require_fields(form, _QUERY_FIELDS, "request")
    latent, history, seed = form.get("latent"), form.get("history"), form.get("seed")
    if type(seed) is float and seed.is_integer():  # some languages have no other kind of number
        seed = int(seed)
    if seed is not None and not (type(seed) is int and 0 <= seed <= MAX_SEED):
        refuse("seed", f"a whole number from 0 to {MAX_SEED}", seed)
    if history is not None:
        steps = listed(history, MAX_HISTORY, "history")
        history = [_step_from_wire(step, f"history[{i}]") for i, step in enumerate(steps)]
    return Query(
        latent=None if latent is None else binary(latent, "latent"),
        observation=value_from_wire(form.get("observation"), "observation"),
        action=required_value(form.get("action"), "action"),
        previous_action=value_from_wire(form.get("previous_action"), "previous_action"),
        labels=labels_from_wire(form.get("labels"), "labels"),
        history=history,
        seed=seed,
        force_backup=flag(form.get("force_backup"), "force_backup"),
    )


def batch_from_wire(form: Any) -> list[Query | ShieldError]:
    """The queries of `{"requests": [...]}`, with an error in the place of each malformed one."""
    require_fields(form, frozenset({"requests"}), "body")
    entries: list[Query | ShieldError] = []
    for request in listed(form.get("requests"), MAX_BATCH, "requests"):
        try:
            entries.append(query_from_wire(request))
        except InvalidRequest as error:
            entries.append(error)
    return entries


def decision_to_wire(decision: Decision) -> dict[str, Any]:
    """The action is never packed, so a controller need not read that form."""
    return {
        "action": value_to_wire(decision.action, pack=False),
        "overridden": bool(decision.overridden),
        "reason": decision.reason,
        "risk": float(decision.risk),
        "risk_bound": float(decision.risk_bound),
        "traces": int(decision.traces),
        "latent": decision.latent,
        "model": decision.model,
        "rule": decision.rule,
        "drift": bool(decision.drift),
    }


def decision_from_wire(form: Any) -> Decision:
    """Unknown fields are ignored, so that a server can be newer than its clients."""
    reason = typed(form, "reason", str)
    if reason not in get_args(Reason):
        refuse("reason", f"one of {get_args(Reason)}", reason)
    return Decision(
        action=required_value(form.get("action"), "action"),
        overridden=typed(form, "overridden", bool),
        reason=reason,
        risk=probability(form, "risk"),
        risk_bound=probability(form, "risk_bound"),
        traces=typed(form, "traces", int),
        latent=binary(form.get("latent"), "latent"),
        model=typed(form, "model", str),
        rule=typed(form, "rule", str, type(None)),
        drift=flag(form.get("drift"), "drift"),
    )


def error_to_wire(error: ShieldError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": str(error)}}


def error_from_wire(form: Any) -> ShieldError:
    """A code that says nothing about the query itself means that the shield is unavailable."""
    error = typed(form, "error", dict)
    kinds = {kind.code: kind for kind in (InvalidRequest, NoModelYet, StaleLatent, UploadRefused)}
    return kinds.get(typed(error, "code", str), ShieldUnavailable)(typed(error, "message", str))


def outcome_to_wire(outcome: Decision | ShieldError) -> dict[str, Any]:
    return error_to_wire(outcome) if isinstance(outcome, ShieldError) else decision_to_wire(outcome)


def outcome_from_wire(form: Any) -> Decision | ShieldError:
    return error_from_wire(form) if type(form) is dict and "error" in form else decision_from_wire(form)


def results_from_wire(form: Any) -> list[Decision | ShieldError]:
    """The outcomes of `{"results": [...]}`."""
    return [outcome_from_wire(result) for result in typed(form, "results", list)]


def description_to_wire(description: Description) -> dict[str, Any]:
    return {
        "observation_space": space_to_json(description.observation_space),
        "action_space": space_to_json(description.action_space),
        "rules": dict(description.rules),
        "needs_labels": description.needs_labels,
        "model": description.model,
        "settings": dict(description.settings),
        "has_backup": description.has_backup,
        "automata": description.automata,
    }


def description_from_wire(form: Any) -> Description:
    return Description(
        observation_space=space_from_json(typed(form, "observation_space", dict)),
        action_space=space_from_json(typed(form, "action_space", dict)),
        rules=typed(form, "rules", dict),
        needs_labels=typed(form, "needs_labels", bool),
        model=typed(form, "model", str),
        settings=typed(form, "settings", dict),
        has_backup=flag(form.get("has_backup"), "has_backup"),
        automata=form.get("automata"),
    )


def _step_to_wire(step: Step) -> dict[str, Any]:
    form = {"observation": value_to_wire(step.observation), "action": value_to_wire(step.action)}
    if step.labels is not None:
        form["labels"] = sorted(step.labels)
    return form | {"covered": True} if step.covered else form


def _step_from_wire(form: Any, field: str) -> Step:
    require_fields(form, _STEP_FIELDS, field)
    return Step(
        required_value(form.get("observation"), f"{field}.observation"),
        required_value(form.get("action"), f"{field}.action"),
        labels_from_wire(form.get("labels"), f"{field}.labels"),
        flag(form.get("covered"), f"{field}.covered"),
    )


def _unpack_array(form: dict[str, Any], field: str) -> np.ndarray:
    require_fields(form, _ARRAY_FIELDS, field)
    if form["dtype"] not in DTYPES:
        refuse(f"{field}.dtype", f"one of {', '.join(DTYPES)}", form["dtype"])
    dtype, data = DTYPES[form["dtype"]], binary(form.get("data"), f"{field}.data")
    shape = listed(form.get("shape"), MAX_DEPTH, f"{field}.shape")
    if not all(type(size) is int and 0 < size <= len(data) for size in shape):
        refuse(f"{field}.shape", f"positive sizes that fit {len(data)} bytes", shape)
    if math.prod(shape) * dtype.itemsize != len(data):
        raise InvalidRequest(f"{field}.data: {len(data)} bytes do not make {dtype.name} of shape {shape}")
    if dtype.kind == "b" and data.translate(None, b"\0\1"):
        raise InvalidRequest(f"{field}.data: a bool is the byte 0 or 1")
    return np.frombuffer(data, dtype).reshape(shape)


def required_value(form: Any, field: str) -> Any:
    if form is None:
        raise InvalidRequest(f"{field}: missing")
    return value_from_wire(form, field)


def labels_from_wire(form: Any, field: str) -> frozenset[str] | None:
    if form is None:
        return None
    if not all(type(name) is str for name in listed(form, MAX_LABELS, field)):
        refuse(field, "a list of atom names", form)
    return frozenset(form)


def _too_deep(field: str) -> InvalidRequest:
    return InvalidRequest(f"{field}: nested more than {MAX_DEPTH} deep")


def _too_many(limit: int) -> InvalidRequest:
    return InvalidRequest(f"body: more than {limit} values; send long arrays packed, or fewer requests")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"cannot write a {type(value).__name__}")


def _json_default(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else _plain(value)
