"""Checks of one field of an untrusted message. Each raises `InvalidRequest`, naming the field."""

import base64
import reprlib
from typing import Any, NoReturn

from shield_client.errors import InvalidRequest


def flag(form: Any, field: str) -> bool:
    if form is not None and type(form) is not bool:
        refuse(field, "true or false", form)
    return bool(form)


def binary(form: Any, field: str) -> bytes:
    if type(form) is bytes:
        return form
    try:
        return base64.b64decode(form, validate=True)
    except (TypeError, ValueError):
        refuse(field, "bytes, which JSON writes as base64 text", form)


def listed(form: Any, limit: int, field: str) -> list[Any]:
    if type(form) is not list:
        refuse(field, "a list", form)
    if len(form) > limit:
        raise InvalidRequest(f"{field}: at most {limit} entries are allowed, got {len(form)}")
    return form


def typed(form: Any, field: str, *kinds: type) -> Any:
    if type(form) is not dict:
        refuse(field, "a map that holds it", form)
    if type(form.get(field)) not in kinds:
        refuse(field, kinds[0].__name__, form.get(field))
    return form.get(field)


def probability(form: Any, field: str) -> float:
    number = typed(form, field, float, int)
    if not 0 <= number <= 1:
        refuse(field, "a number from 0 to 1", number)
    return float(number)


def require_fields(form: Any, known: frozenset[str], field: str) -> None:
    if type(form) is not dict:
        refuse(field, "a map", form)
    if not known.issuperset(form):
        unknown = reprlib.repr(next(key for key in form if key not in known))
        raise InvalidRequest(f"{field}: unknown field {unknown}; the fields are {', '.join(sorted(known))}")


def refuse(field: str, expected: str, form: Any) -> NoReturn:
    raise InvalidRequest(f"{field}: expected {expected}, got {reprlib.repr(form)[:200]}") from None
