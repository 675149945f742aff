"""Reading request bodies within a memory budget, and writing replies in the caller's format."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from shield_client.wire import JSON, MAX_BODY_BYTES, MAX_VALUES, MSGPACK, Codec
from shield_server.service.refusals import Overloaded, TooLarge, UnsupportedMediaType

_CODECS = {codec.media_type.encode(): codec for codec in (JSON, MSGPACK)} | {
    b"application/vnd.msgpack": MSGPACK,
    b"application/x-msgpack": MSGPACK,
}
_BYTES_PER_VALUE = 72


class Budget:
    """The memory that unanswered requests share. Each is charged the most that its body could decode to."""

    def __init__(self) -> None:
        self.free = 128 * 2**20

    def reader(self) -> "_Reader":
        """A block with a function that reads one body, which is charged for until the block ends."""
        return _Reader(self)


class _Reader:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._charge = 0

    def __enter__(self) -> Callable[[Request], Awaitable[Any]]:
        return self._read

    def __exit__(self, *_: object) -> None:
        self._budget.free += self._charge

    async def _read(self, request: Request) -> Any:
        headers = dict(request.scope["headers"])
        codec = _codec(headers.get(b"content-type", b""))
        if codec is None:
            raise UnsupportedMediaType(f"Content-Type: expected {JSON.media_type} or {MSGPACK.media_type}")
        _require_size(int(headers.get(b"content-length", 0)))
        body, more = bytearray(), True
        while more:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message["body"]
            more = message["more_body"]
            _require_size(len(body))
            self._raise_charge(2 * len(body) + _BYTES_PER_VALUE * min(len(body), MAX_VALUES))
        return codec.loads(bytes(body))

    def _raise_charge(self, charge: int) -> None:
        """A request must leave as much as it takes, so that large ones cannot crowd out small ones."""
        free = self._budget.free + self._charge - charge
        if charge > free:
            raise Overloaded("too many large requests are in progress")
        self._budget.free, self._charge = free, charge


def reply(request: Request, message: Any, status: int = 200) -> Response:
    """In the format of the request's body; without one, as `Accept` asks; else JSON."""
    headers = dict(request.scope["headers"])
    codec = _codec(headers.get(b"content-type", b"")) or _codec(headers.get(b"accept", b"")) or JSON
    return Response(codec.dumps(message), status, media_type=codec.media_type)


def _codec(header: bytes) -> Codec | None:
    return _CODECS.get(header.partition(b";")[0].strip().lower())


def _require_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"body: more than {MAX_BODY_BYTES} bytes")
