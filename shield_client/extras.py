"""Reaching the parts that need torch, through entry points, so that the client never imports them."""

from importlib.metadata import entry_points
from typing import Any

from shield_client.errors import UsageError


def through_extra(name: str, extra: str, *arguments: Any) -> Any:
    found = entry_points(group="dreamshield", name=name)
    try:
        if not found:
            raise ImportError("dreamshield is not installed")
        return found[name].load()(*arguments)
    except ImportError as error:
        raise UsageError(
            f'this needs the {extra} extra ({error}): pip install ".[{extra}]" in the checkout'
        ) from error
