import json
import struct
import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shield_client import Decision, Description, InvalidRequest, Query, StaleLatent, Step, wire
from shield_client.spaces import conform
from tests.client.helpers import ACTIONS, OBSERVATIONS

both = pytest.mark.parametrize("codec", [wire.JSON, wire.MSGPACK], ids=["json", "msgpack"])
REQUEST = {"latent": None, "observation": [0, 1], "action": 1}
PACKED = {"dtype": "float32", "shape": [2], "data": bytes(8)}


def test_documented_json():
    query = wire.query_from_wire(wire.JSON.loads(b'{"latent": "YWJj", "observation": [0.5], "action": 1}'))
    assert query == Query(b"abc", [0.5], 1)
    assert repr(wire.query_from_wire(REQUEST | {"seed": 361.0}).seed) == "361"
    decision = Decision(np.full(20, 0.5), True, "unsafe", np.float32(0.25), 0.5, 64, b"abc", "m")
    assert json.loads(wire.JSON.dumps(wire.decision_to_wire(decision))) == {
        "action": [0.5] * 20,
        "overridden": True,
        "reason": "unsafe",
        "risk": 0.25,
        "risk_bound": 0.5,
        "traces": 64,
        "latent": "YWJj",
        "model": "m",
        "rule": None,
        "drift": False,
    }


def test_packed_array_is_little_endian_and_row_major():
    array = np.arange(20, dtype=">i2").reshape(10, 2).T
    form = {
        "dtype": "int16",
        "shape": [2, 10],
        "data": struct.pack("<20h", *range(0, 20, 2), *range(1, 20, 2)),
    }
    assert wire.value_to_wire(array) == form
    assert wire.value_from_wire(form, "x").tolist() == array.tolist()


@both
@pytest.mark.parametrize(
    "query",
    [
        Query(None, None, 0),
        Query(b"", [1], 0, previous_action=0, labels=frozenset(), history=[], seed=0),
        Query(
            b"\xff", 1, 2, history=[Step(0, 0, covered=True), Step(1, 0, frozenset("aé"))], force_backup=True
        ),
    ],
)
def test_query_keeps_empty_apart_from_absent(codec, query):
    assert wire.query_from_wire(codec.loads(codec.dumps(wire.query_to_wire(query)))) == query


@both
def test_replies_round_trip(codec):
    description = Description(OBSERVATIONS, ACTIONS, {"r": "!a"}, True, "m", {"horizon": 3}, True, {"x": 1})
    form = codec.loads(codec.dumps(wire.description_to_wire(description)))
    assert wire.description_from_wire(form) == description
    outcomes = [Decision(1, True, "unsafe", 0.5, 1.0, 3, b"\0", "m", "r"), StaleLatent("old")]
    form = codec.loads(codec.dumps({"results": [wire.outcome_to_wire(item) for item in outcomes]}))
    decision, error = wire.results_from_wire(form)
    assert (decision, type(error), str(error)) == (outcomes[0], StaleLatent, "old")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"action": None}, "action"),
        ({"label": []}, "request: unknown field 'label'"),
        *[({"latent": bad}, "latent") for bad in ("!!!!", "é", 5, [1])],
        *[({"seed": bad}, "seed") for bad in (-1, 2**63, 1.5, True)],
        *[({"labels": bad}, "labels") for bad in ("hot", [1], ["a"] * (wire.MAX_LABELS + 1))],
        ({"force_backup": 1}, "force_backup"),
        ({"history": [{"observation": 0, "action": 0}] * (wire.MAX_HISTORY + 1)}, "history: at most"),
        ({"history": [{"action": 0}]}, r"history\[0\].observation"),
        ({"observation": PACKED | {"dtype": "object"}}, "observation.dtype"),
        ({"observation": PACKED | {"shape": [3]}}, "observation.data"),
        *[({"observation": PACKED | {"shape": bad}}, "observation.shape") for bad in ([-1], [0, 2**62], 2)],
        ({"observation": {"dtype": "bool", "shape": [1], "data": b"\2"}}, "observation.data"),
        ({"observation": json.loads("[" * 40 + "]" * 40)}, "observation: nested"),
    ],
)
def test_malformed_request_names_the_field(change, field):
    with pytest.raises(InvalidRequest, match=f"^{field}"):
        wire.query_from_wire(REQUEST | change)


def test_bad_request_spoils_only_its_own_place_in_a_batch():
    good, bad = wire.batch_from_wire({"requests": [REQUEST, 7]})
    assert good == Query(None, [0, 1], 1)
    assert isinstance(bad, InvalidRequest)
    with pytest.raises(InvalidRequest, match=r"^requests: at most"):
        wire.batch_from_wire({"requests": [REQUEST] * (wire.MAX_BATCH + 1)})


@pytest.mark.parametrize(
    "body", [b"", b"[NaN]", b"-Infinity", b"{} x", b"\xff", "[]".encode("utf-16"), b"9" * 9999]
)
def test_json_is_strict(body):
    with pytest.raises(InvalidRequest, match=r"^body: "):
        wire.JSON.loads(body)


@pytest.mark.parametrize("codec", [wire.JSON, wire.MSGPACK])
@pytest.mark.parametrize("text", ["", "[{" * 40, "]}" * 40, '"[' * 40, "\\", '\\"]'])
def test_the_nesting_limit_is_exact_whatever_the_strings_hold(codec, text):
    message = text
    for level in range(wire.MAX_DEPTH):
        message = {text: message} if level % 2 else [text, message]
    assert codec.loads(codec.dumps(message)) == message
    with pytest.raises(InvalidRequest, match="deep"):
        codec.loads(codec.dumps([message]))


def _array(count):
    return b"\xdd" + count.to_bytes(4, "big")


BOMBS = {
    "empty maps": (wire.MSGPACK, _array(10**6) + b"\x80" * 10**6),
    "empty maps in small lists": (wire.MSGPACK, _array(1000) + (_array(1000) + b"\x80" * 1000) * 1000),
    "counts without content": (wire.MSGPACK, _array(100_000) * 1000),
    "deep msgpack": (wire.MSGPACK, b"\x91" * 10**6 + b"\0"),
    "empty objects": (wire.JSON, b"[" + b"{}," * 333_333 + b"0]"),
    "deep json": (wire.JSON, b"[" * 100_000),
}


@pytest.mark.parametrize("name", BOMBS)
def test_small_body_cannot_claim_much_memory(name):
    codec, body = BOMBS[name]
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequest, match=r"more than \d+"):
            codec.loads(body)
        assert tracemalloc.get_traced_memory()[1] < 3 * 10**6
    finally:
        tracemalloc.stop()


@both
def test_value_limit_is_exact(codec):
    assert len(codec.loads(codec.dumps([0] * (wire.MAX_VALUES - 1)))) == wire.MAX_VALUES - 1
    with pytest.raises(InvalidRequest, match="values"):
        codec.loads(codec.dumps([0] * wire.MAX_VALUES))


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=3)), min_size=1, max_size=3))
def test_mutated_request_is_read_or_refused(edits):
    step = {"observation": PACKED, "action": 0, "labels": ["a"]}
    body = bytearray(msgpack.packb(REQUEST | {"history": [step], "seed": 1, "latent": b"abc"}))
    for place, insert in edits:
        body[place % len(body) : place % len(body) + 1] = insert
    with suppress(InvalidRequest):
        query = wire.query_from_wire(wire.MSGPACK.loads(bytes(body)))
        for earlier in query.history or ():
            assert np.isfinite(conform(OBSERVATIONS, earlier.observation, "observation")).all()
        assert ACTIONS.contains(conform(ACTIONS, query.action, "action"))
