"""Requests that are certainly invalid, each made by spoiling one part of a valid one."""

import base64
import json
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack

JSON, MSGPACK = "application/json", "application/msgpack"
_NOT_NUMBERS = (math.nan, math.inf, -math.inf, 1e39, -1e300, "1", "", {}, [], [[0], 0])


class BadRequest(NamedTuple):
    field: str
    """What the refusal should name."""
    media_type: str
    body: bytes


def bad_requests(valid: dict[str, Any], seed: int) -> Iterator[BadRequest]:
    """An endless stream. `valid` holds plain lists, and a latent as bytes."""
    rng = random.Random(seed)
    while True:
        media_type = rng.choice([JSON, MSGPACK])
        field, change = rng.choice(_changes(valid, rng))
        if field == "body":
            yield BadRequest(field, media_type, _spoil_body(_encode(valid, media_type), media_type, rng))
        else:
            yield BadRequest(field, media_type, _encode(valid | change, media_type))


def _changes(valid: dict[str, Any], rng: random.Random) -> list[tuple[str, dict[str, Any]]]:
    step = {"observation": valid["observation"], "action": valid["action"], "labels": []}
    part = rng.choice(["observation", "action"])
    spoiled = {
        "observation": _spoil_value(valid["observation"], rng),
        "action": _spoil_value(valid["action"], rng),
        "previous_action": _spoil_value(valid["action"], rng),
        "latent": _spoil_bytes(valid["latent"], rng),
        "history": rng.choice([[step | {part: _spoil_value(step[part], rng)}], [{}], [1], step, "none"]),
        "labels": rng.choice(["crashed", [1], [["crashed"]], {"crashed": True}]),
        "seed": rng.choice([-1, 0.5, "1", 2**63, math.nan, [1]]),
        rng.choice(["risk_limit", "traces", "horizon", "path"]): rng.choice([1, 10**9, "bundle"]),
    }
    return [("body", {}), *((field, {field: value}) for field, value in spoiled.items())]


def _spoil_value(value: Any, rng: random.Random) -> Any:
    if isinstance(value, dict):
        key = rng.choice(sorted(value))
        return value | {key: _spoil_value(value[key], rng)}
    if isinstance(value, list):
        at = rng.randrange(len(value))
        deeper = [*value[:at], _spoil_value(value[at], rng), *value[at + 1 :]]
        return rng.choice([deeper, deeper, deeper, value[1:], value + value[:1], [value], value[0]])
    return rng.choice([*_NOT_NUMBERS, [value, value]])


def _spoil_bytes(data: bytes, rng: random.Random) -> bytes:
    at = rng.randrange(len(data))
    flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return rng.choice([flipped, flipped, data[:at], data + rng.randbytes(4), rng.randbytes(len(data))])


def _spoil_body(body: bytes, media_type: str, rng: random.Random) -> bytes:
    depth = rng.randrange(1000, 20_000)
    deep = b"[" * depth + b"]" * depth if media_type == JSON else b"\x91" * depth + b"\x00"
    huge_count = rng.choice([b"\xdd", b"\xdf", b"\xc6", b"\xdb"]) + b"\xff" + rng.randbytes(3)
    return rng.choice([body[: rng.randrange(len(body))], body + body, b"\xc1" + body, deep, huge_count])


def _encode(message: Any, media_type: str) -> bytes:
    """Unlike the client's codec, this writes NaN into JSON."""
    if media_type == MSGPACK:
        return msgpack.packb(message)
    return json.dumps(message, default=lambda data: base64.b64encode(data).decode()).encode()
