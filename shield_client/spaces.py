"""The Gymnasium spaces that a shield supports: their JSON form, their parts and their values."""

import math
import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from shield_client.errors import InvalidRequest, UsageError

MAX_NESTING = 8
MAX_ELEMENTS = 2**24
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def space_to_json(space: Space[Any], depth: int = 0) -> dict[str, Any]:
    """Describe `space` in strict JSON. Infinite bounds are written as "inf" and "-inf"."""
    _require_depth(depth)
    if isinstance(space, Box):
        low, high = _bound_to_json(space.low), _bound_to_json(space.high)
        shape = [int(size) for size in space.shape]
        return {"type": "Box", "shape": shape, "dtype": space.low.dtype.name, "low": low, "high": high}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        nvec, start = space.nvec.tolist(), _starts(space).tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": space.nvec.dtype.name}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part, depth + 1) for part in space.spaces]}
    if isinstance(space, Dict) and all(isinstance(key, str) for key in space.spaces):
        parts = {key: space_to_json(space[key], depth + 1) for key in sorted(space.spaces)}
        return {"type": "Dict", "spaces": parts}
    raise UsageError(
        f"unsupported space {space}: use Box, Discrete, MultiDiscrete, MultiBinary, "
        "or a Tuple or a Dict (with text keys) of them"
    )


def space_from_json(form: Mapping[str, Any]) -> Space[Any]:
    """The inverse of `space_to_json`."""
    try:
        return _build(form, 0)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"not a valid space, {reprlib.repr(form)}: {error}") from error


def leaves(space: Space[Any]) -> list[Space[Any]]:
    """The spaces inside nested Dicts and Tuples, with Dict keys in sorted order."""
    if isinstance(space, Dict):
        return [leaf for key in sorted(space.spaces) for leaf in leaves(space[key])]
    if isinstance(space, Tuple):
        return [leaf for part in space.spaces for leaf in leaves(part)]
    return [space]


def leaf_values(space: Space[Any], value: Any) -> list[Any]:
    """The parts of `value`, in the order of `leaves(space)`."""
    if isinstance(space, Dict):
        return [leaf for key in sorted(space.spaces) for leaf in leaf_values(space[key], value[key])]
    if isinstance(space, Tuple):
        return [leaf for i, part in enumerate(space.spaces) for leaf in leaf_values(part, value[i])]
    return [value]


def conform(space: Space[Any], value: Any, field: str) -> Any:
    """A fresh copy of `value` in the space's own types, or InvalidRequest naming `field`.

    A Box value may lie outside its bounds, as sensors and unclipped policies often do.
    """
    if isinstance(space, Box):
        if space.low.dtype.kind == "f":
            return _floats(value, space.shape, space.low.dtype, field)
        return _integers(value, space.shape, space.low.dtype, *_dtype_range(space.low.dtype), field)
    if isinstance(space, Discrete):
        first = int(space.start)
        last = first + int(space.n) - 1
        if (type(value) is int or isinstance(value, np.integer)) and first <= value <= last:
            return int(value)
        return int(_integers(value, (), np.dtype(np.int64), first, last, field))
    if isinstance(space, MultiDiscrete):
        starts = _starts(space)
        return _integers(value, space.shape, space.nvec.dtype, starts, starts + (space.nvec - 1), field)
    if isinstance(space, MultiBinary):
        return _integers(value, space.shape, np.dtype(np.int8), False, True, field)
    if isinstance(space, Dict):
        keys = sorted(space.spaces)
        if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
            raise _refusal(field, f"a map with the keys {keys}", value)
        return {key: conform(space[key], value[key], f"{field}.{key}") for key in keys}
    if isinstance(space, Tuple):
        parts = list(value) if isinstance(value, np.ndarray) and value.ndim else value
        if not isinstance(parts, list | tuple) or len(parts) != len(space.spaces):
            raise _refusal(field, f"a list of {len(space.spaces)} values", value)
        return tuple(conform(part, parts[i], f"{field}[{i}]") for i, part in enumerate(space.spaces))
    raise UsageError(f"unsupported space {space}")


def require_action_space(space: Space[Any]) -> None:
    """Refuse an action space from which a shield cannot choose an override."""
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise UsageError(f"unsupported action space {space}: use Discrete, MultiDiscrete, MultiBinary or Box")
    if isinstance(space, Box) and not space.is_bounded("both"):
        raise UsageError(f"the action space has infinite bounds, and a shield needs finite ones: {space}")


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> Space[Any]: ...

    @property
    def action_space(self) -> Space[Any]: ...


def require_same_spaces(
    made: HasSpaces, observation_space: Space[Any], action_space: Space[Any], what: str = "the shield"
) -> None:
    """Refuse an environment whose spaces are not those that a shield or a recording was made for."""
    for name, expected, found in [
        ("observation", made.observation_space, observation_space),
        ("action", made.action_space, action_space),
    ]:
        if not _same(expected, found):
            shown = f"{what} was made for the {name} space {expected}, but the environment has {found}"
            raise UsageError(" ".join(shown.split()))


def _same(one: Space[Any], other: Space[Any]) -> bool:
    """Equality up to precision: Gymnasium versions write "unbounded" as infinity or as the largest float."""
    if isinstance(one, Box) and isinstance(other, Box):
        dtypes = (one.low.dtype, other.low.dtype)
        if one.shape != other.shape or not (dtypes[0] == dtypes[1] or all(d.kind == "f" for d in dtypes)):
            return False
        bounds = [np.array([box.low, box.high], np.float64) for box in (one, other)]
        ours, theirs = np.clip(bounds, -_FLOAT32_MAX, _FLOAT32_MAX)
        return np.allclose(ours, theirs, rtol=1e-6)
    if isinstance(one, Dict) and isinstance(other, Dict):
        return set(one.spaces) == set(other.spaces) and all(_same(one[key], other[key]) for key in one.spaces)
    if isinstance(one, Tuple) and isinstance(other, Tuple):
        return len(one) == len(other) and all(map(_same, one.spaces, other.spaces))
    return space_to_json(one) | {"dtype": None} == space_to_json(other) | {"dtype": None}


def _build(form: Mapping[str, Any], depth: int) -> Space[Any]:
    _require_depth(depth)
    match form["type"]:
        case "Box":
            shape, dtype = _shape(form), np.dtype(form["dtype"])
            low, high = (_bound_from_json(form[side], shape, dtype) for side in ("low", "high"))
            if dtype.kind not in "biuf" or not (low <= high).all():
                raise ValueError("a Box has a numeric dtype, and no low bound above its high one")
            return Box(low, high, shape, dtype.type)
        case "Discrete":
            return Discrete(form["n"], start=form["start"])
        case "MultiDiscrete":
            # Gymnasium 0.28 has no `start` here.
            start = {"start": form["start"]} if np.any(form["start"]) else {}
            return MultiDiscrete(form["nvec"], form["dtype"], **start)
        case "MultiBinary":
            shape = _shape(form)
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "Tuple":
            return Tuple([_build(part, depth + 1) for part in form["spaces"]])
        case "Dict":
            return Dict({key: _build(part, depth + 1) for key, part in form["spaces"].items()})
    raise ValueError("unknown type")


def _require_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UsageError(f"spaces may be nested at most {MAX_NESTING} deep")


def _shape(form: Mapping[str, Any]) -> tuple[int, ...]:
    shape = tuple(form["shape"])
    if not all(type(size) is int and size >= 0 for size in shape) or math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a shape is a list of sizes, with at most {MAX_ELEMENTS} elements in all")
    return shape


def _bound_to_json(bound: np.ndarray) -> Any:
    """One number if all are equal, else a flat list in row-major order."""
    uniform = np.unique(bound).size == 1
    numbers = [x if math.isfinite(x) else str(x) for x in bound.ravel()[: 1 if uniform else None].tolist()]
    return numbers[0] if uniform else numbers


def _bound_from_json(form: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    numbers = [float(x) if x in ("inf", "-inf") else x for x in (form if isinstance(form, list) else [form])]
    if not all(isinstance(x, Real) for x in numbers):
        raise ValueError('a bound is a number, "inf" or "-inf"')
    flat = np.array(numbers, dtype)
    return flat.reshape(shape) if isinstance(form, list) else np.full(shape, flat[0])


def _starts(space: MultiDiscrete) -> np.ndarray:
    return space.start if hasattr(space, "start") else np.zeros_like(space.nvec)


def _dtype_range(dtype: np.dtype) -> tuple[int, int]:
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _floats(value: Any, shape: tuple[int, ...], dtype: np.dtype, field: str) -> np.ndarray:
    array = _numbers(value, shape, field, booleans=False)
    limit = _FLOAT16_MAX if dtype.itemsize == 2 else _FLOAT32_MAX
    if not float(np.abs(array).max(initial=0)) <= limit:  # NaN fails this too
        raise _refusal(field, f"finite numbers no larger than {limit:.3g}", value)
    return array.astype(dtype, order="C")


def _integers(
    value: Any, shape: tuple[int, ...], dtype: np.dtype, low: Any, high: Any, field: str
) -> np.ndarray:
    """Whole numbers from `low` to `high`. Booleans count as such where the limits are booleans."""
    array = _numbers(value, shape, field, booleans=high is True)
    with np.errstate(invalid="ignore"):
        whole = array.astype(dtype, order="C")
    if not ((whole == array) & (whole >= low) & (whole <= high)).all():
        raise _refusal(field, f"whole numbers from {low + 0} to {high + 0}", value)
    return whole


def _numbers(value: Any, shape: tuple[int, ...], field: str, *, booleans: bool) -> np.ndarray:
    """`value` as a numeric array of exactly `shape`."""
    try:
        # Lists become object arrays first: left to guess, numpy would pad every cell to the longest string.
        array = np.array(value, dtype=object) if isinstance(value, list | tuple) else np.asarray(value)
        if array.dtype == object:
            kinds = set(map(type, array.ravel()))
            if all(booleans if kind in (bool, np.bool_) else issubclass(kind, Real) for kind in kinds):
                array = np.array(value)
                array = array.astype(np.float64) if array.dtype == object else array  # beyond 64 bits
    except (OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(field, f"numbers of shape {shape}", value) from error
    if array.dtype.kind not in ("biuf" if booleans else "iuf"):
        raise _refusal(field, f"numbers of shape {shape}" if shape else "a number", value)
    if array.shape != shape:
        raise InvalidRequest(f"{field}: expected shape {shape}, got {array.shape}")
    return array


def _refusal(field: str, expected: str, value: Any) -> InvalidRequest:
    shown = reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)
    return InvalidRequest(" ".join(f"{field}: expected {expected}, got {shown[:200]}".split()))
