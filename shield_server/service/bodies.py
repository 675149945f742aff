"""Reading request bodies within a memory budget, and writing replies in the caller's format."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from shield_client.wire import JSON, MAX_BODY_BYTES, MAX_VALUES, MSGPACK, Codec
from shield_server.service.refusals import Overloaded, TooLarge, UnsupportedMediaType

_CODECS = {codec.media_type: codec for codec in (JSON, MSGPACK)} | {
    "application/vnd.msgpack": MSGPACK,
    "application/x-msgpack": MSGPACK,
}
_BUDGET_BYTES = 128 * 2**20
_BYTES_PER_VALUE = 72


class Bodies:
    """Charges every unanswered request the most that its body could take up once decoded."""

    def __init__(self) -> None:
        self._charged = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Any]:
        """The decoded body, which counts against the budget until the block ends."""
        codec = _codec(request, "content-type")
        if codec is None:
            raise UnsupportedMediaType(f"Content-Type: expected {JSON.media_type} or {MSGPACK.media_type}")
        _require_size(int(request.headers.get("content-length", 0)))
        chunks, size, charge = [], 0, 0
        try:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                _require_size(size)
                extra = 2 * size + _BYTES_PER_VALUE * min(size, MAX_VALUES) - charge
                # A request must leave as much as it takes, so large ones cannot crowd out small ones.
                if charge + extra > _BUDGET_BYTES - (self._charged + extra):
                    raise Overloaded("too many large requests are in progress")
                self._charged += extra
                charge += extra
            yield codec.loads(b"".join(chunks))
        finally:
            self._charged -= charge


def reply(request: Request, message: Any, status: int = 200) -> Response:
    """In the format of the request's body; without one, as `Accept` asks; else JSON."""
    codec = _codec(request, "content-type") or _codec(request, "accept") or JSON
    return Response(codec.dumps(message), status, media_type=codec.media_type)


def _codec(request: Request, header: str) -> Codec | None:
    return _CODECS.get(request.headers.get(header, "").partition(";")[0].strip().lower())


def _require_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"body: more than {MAX_BODY_BYTES} bytes")
