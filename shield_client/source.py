"""From a URL, a bundle's path or an object to a shield. Each kind's imports wait until it is asked for."""

from os import PathLike
from pathlib import Path
from typing import TypeAlias

from shield_client.deadline import TimedShield
from shield_client.errors import UsageError
from shield_client.interface import Shield

Source: TypeAlias = "str | PathLike[str] | Shield"


def connect(shield: Source, *, timeout: float | None = None, api_key: str | None = None) -> Shield:
    """The shield at a URL or in a bundle. A Shield object comes back as it is, unless given a timeout."""
    if isinstance(shield, Shield) and timeout is None:
        return shield
    return open_timed(shield, timeout, api_key)


def open_timed(shield: Source, timeout: float | None, api_key: str | None) -> TimedShield:
    if isinstance(shield, str) and "://" in shield:
        from shield_client.remote import RemoteShield

        return RemoteShield(shield, timeout=timeout, api_key=api_key)
    from shield_client.local import LocalShield

    if isinstance(shield, Shield):
        return LocalShield(shield, timeout)
    if isinstance(shield, str | PathLike):
        return LocalShield(Path(shield).absolute(), timeout)
    raise UsageError(f"shield must be a URL, a bundle's path or a Shield, got {type(shield).__name__}")
