"""Structured logs: one JSON object a line on standard error."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("dreamshield")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", record.name),
            "message": record.getMessage(),
            **getattr(record, "details", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def configure() -> None:
    """Send our events, and the warnings of uvicorn and other libraries, through one formatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def info(event: str, message: str, **details: Any) -> None:
    _logger.info(message, extra={"event": event, "details": details})


def error(event: str, message: str, *, trace: BaseException | None = None, **details: Any) -> None:
    _logger.error(message, exc_info=trace, extra={"event": event, "details": details})
