"""A record of every decision, with all that is needed to make it again."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from shield_client import wire
from shield_client.errors import InvalidRequest, UsageError
from shield_client.interface import Decision, Query
from shield_server.service import logs

# Base64 and lists in the place of short packed arrays make a line longer than its request was.
_MAX_LINE_VALUES = 8 * wire.MAX_VALUES


class Entry(NamedTuple):
    line: int
    settings: dict[str, Any]
    query: Query
    decision: Decision


class DecisionLog:
    """Appends one JSON line a decision. Each names the settings that overrode the bundle's."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self._path = path
        self._settings = dict(settings)
        self._failing = False
        self._open().close()

    def append(self, decided: Sequence[tuple[Query, Decision]]) -> int:
        """How many were written. A full disk is reported, but does not take the shield away."""
        head = {"time": logs.timestamp(), "settings": self._settings}
        try:
            records = (
                head | {"request": wire.query_to_wire(query), "decision": wire.decision_to_wire(decision)}
                for query, decision in decided
            )
            self._write(b"".join(wire.JSON.dumps(record) + b"\n" for record in records))
        except (OSError, TypeError, ValueError) as error:
            if not self._failing:
                logs.error("decision_log_failed", f"cannot write the decision log: {error}")
            self._failing = True
            return 0
        self._failing = False
        return len(decided)

    def _write(self, lines: bytes) -> None:
        """All of the lines or none: half a line would spoil the next one too."""
        with self._open() as file:
            end = file.tell()
            try:
                if file.write(lines) != len(lines):
                    raise OSError("the disk is full")
            except OSError:
                with suppress(OSError):
                    file.truncate(end)
                raise

    def _open(self) -> BinaryIO:
        """Opened for each batch, so that rotating the file needs no signal. Only its owner may read it."""
        return open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))


def read_entries(path: Path, only: int | None = None) -> Iterator[Entry]:
    """The decisions in a log, or `only` the one on that line."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if only in (None, number):
                yield _entry(path, number, line)


def _entry(path: Path, number: int, line: bytes) -> Entry:
    try:
        match wire.JSON.loads(line, _MAX_LINE_VALUES):
            case {"settings": dict(settings), "request": request, "decision": decision}:
                return Entry(
                    number, settings, wire.query_from_wire(request), wire.decision_from_wire(decision)
                )
        raise InvalidRequest("expected settings, request and decision")
    except InvalidRequest as error:
        raise UsageError(f"line {number} of {path} is not a logged decision: {error}") from None
