import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from shield_client import Description, InvalidRequest, UsageError, wire
from shield_client.spaces import (
    conform,
    leaf_values,
    leaves,
    require_action_space,
    require_same_spaces,
    space_from_json,
    space_to_json,
)

VECTOR, SHIFTED, IMAGE = Box(-1, 1, (2,)), Discrete(3, start=-1), Box(0, 255, (2,), np.uint8)
NESTED = Dict({"b": VECTOR, "a": Tuple([SHIFTED, Dict({"dtype": MultiBinary(2)})])})
SPACES = [
    VECTOR,
    SHIFTED,
    NESTED,
    Box(-np.inf, np.array([0.1, np.inf]), dtype=np.float64),
    Box(0, 255, (8, 8, 3), np.uint8),
    Box(0, 1, (5, 5, 5)),
    Box(0, 1, (), np.float16),
    Box(0, 1, (20,), bool),
    Box(-(2**62), 2**62, (20,), np.int64),
    MultiDiscrete([[2, 3], [4, 5]]),
    MultiBinary([5, 4]),
    Tuple([Discrete(2), Box(0, 1, (30,))]),
]


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_space_survives_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


@pytest.mark.parametrize("codec", [wire.JSON, wire.MSGPACK], ids=["json", "msgpack"])
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_value_survives_the_wire_exactly(space, pack, codec):
    space.seed(0)
    value = space.sample()
    form = codec.loads(codec.dumps(wire.value_to_wire(value, pack=pack)))
    back = conform(space, wire.value_from_wire(form, "x"), "x")
    assert space.contains(back)
    np.testing.assert_equal(leaf_values(space, back), leaf_values(space, value))


def test_multi_discrete_keeps_its_start():
    if not hasattr(MultiDiscrete([2]), "start"):
        pytest.skip("this Gymnasium has no start")
    space = space_from_json(space_to_json(MultiDiscrete([2, 3], start=[5, -1])))
    assert conform(space, [6, -1], "x").tolist() == [6, -1]
    with pytest.raises(InvalidRequest):
        conform(space, [0, 0], "x")


def test_order_of_dict_keys_does_not_matter():
    one, other = Dict([("y", SHIFTED), ("x", VECTOR)]), Dict([("x", VECTOR), ("y", SHIFTED)])
    assert leaves(one) == leaves(other) == [VECTOR, SHIFTED]
    assert leaf_values(one, {"y": 1, "x": "first"}) == ["first", 1]
    assert json.dumps(space_to_json(one)) == json.dumps(space_to_json(other))


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        *[(SHIFTED, value, -1) for value in (-1, np.int8(-1), np.array(-1), -1.0)],
        (VECTOR, np.array([0.5, 1.25]), [0.5, 1.25]),
        (VECTOR, (np.float32(0.5), 1), [0.5, 1]),
        (VECTOR, [2**70, 0], [2**70, 0]),
        (MultiBinary(2), [True, 0], [1, 0]),
        (IMAGE, [255.0, 0], [255, 0]),
    ],
)
def test_other_types_are_accepted(space, value, expected):
    result = conform(space, value, "x")
    np.testing.assert_equal(result, expected)
    assert type(result) is int if space is SHIFTED else result.dtype == space.dtype


@pytest.mark.parametrize(
    ("space", "value"),
    [
        *[(SHIFTED, v) for v in (2, -2, 0.5, True, "1", [1], None, np.nan, 2**64, 10**400)],
        *[(VECTOR, [0, v]) for v in (np.nan, -np.inf, 1e39, 10**400, "1", None, True, [0], 1j)],
        *[(VECTOR, v) for v in (0.0, [0.0], [[0, 0]], np.zeros((2, 1)), b"ab", {}, np.array(["1", "2"]))],
        (Box(-1, 1, (1,), np.float64), [1e39]),
        (Box(-1, 1, (1,), np.float16), [1e5]),
        *[(IMAGE, [0, v]) for v in (256, -1, 0.5, np.nan)],
        (MultiBinary(2), [0, 2]),
        (MultiDiscrete([2, 3]), [2, 2]),
        (Tuple([SHIFTED]), [0, 0]),
        (Dict({"a": SHIFTED}), {}),
        (Dict({"a": SHIFTED}), {"a": 0, "b": 0}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_value_is_refused_by_name(space, value):
    with pytest.raises(InvalidRequest, match=r"^observation: [^\n]+$"):
        conform(space, value, "observation")


def test_error_gives_the_path_into_a_nested_value():
    with pytest.raises(InvalidRequest, match=r"^obs\.a\[1\]\.dtype: "):
        conform(NESTED, {"b": [0, 0], "a": [0, {"dtype": [0, 7]}]}, "obs")


def test_result_is_a_copy():
    value = np.zeros(2, np.float32)
    assert not np.shares_memory(conform(VECTOR, value, "x"), value)


@pytest.mark.parametrize(
    "change",
    [{"type": "Graph"}, {"shape": [10**6] * 2}, {"shape": [-1]}, {"low": "nan"}, {"low": 2}, {"dtype": "O"}],
)
def test_damaged_space_is_refused(change):
    with pytest.raises(UsageError, match="not a valid space"):
        space_from_json(space_to_json(VECTOR) | change)


def test_unsupported_spaces_are_named():
    with pytest.raises(UsageError, match="Text"):
        space_to_json(Tuple([Text(3)]))
    with pytest.raises(UsageError, match="infinite bounds"):
        require_action_space(Box(0, np.inf, (1,)))
    with pytest.raises(UsageError, match="Dict"):
        require_action_space(NESTED)


def test_spaces_are_compared_up_to_precision_only():
    made_for = Description(Box(-np.inf, 0.1, (2,)), SHIFTED, {}, False, "m")
    require_same_spaces(made_for, Box(float(np.finfo(np.float32).min), 0.1, (2,), np.float64), SHIFTED)
    for other in Box(-np.inf, 0.2, (2,)), Box(-np.inf, 0.1, (3,)), Discrete(2):
        with pytest.raises(UsageError, match="observation space"):
            require_same_spaces(made_for, other, SHIFTED)
    with pytest.raises(UsageError, match=r"Discrete\(3, start=-1\).*Discrete\(3\)"):
        require_same_spaces(made_for, made_for.observation_space, Discrete(3))
