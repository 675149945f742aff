"""Bounds on a connection that uvicorn does not set."""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from shield_client.errors import ShieldError
from shield_client.wire import JSON, error_to_wire
from shield_server.service.metrics import Metrics
from shield_server.service.refusals import Overloaded, RequestTimeout, TooLarge, status_of
from shield_server.service.settings import Limits

MAX_HEAD_BYTES = 2**15
_MAX_PIPELINED = 16
_SLICE_BYTES = 2**14


def bounded_protocol(limits: Limits, metrics: Metrics) -> type[asyncio.Protocol]:
    """uvicorn's fast protocol, which by itself takes headers of any size and waits for ever for a body."""

    class Bounded(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _arriving = False
        _framing = 0
        """Bytes since the last piece of a body: the request line, headers and trailers."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._timer = self.loop.call_later(limits.idle_seconds, transport.close)
            if len(self.connections) > limits.connections:
                self._refuse(Overloaded(f"more than {limits.connections} connections are open"))

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            super().connection_lost(exc)

        def data_received(self, data: bytes | memoryview) -> None:
            # In slices, so that the counts below are checked before a large read has been parsed whole.
            for start in range(0, len(data), _SLICE_BYTES):
                if self.transport.is_closing():
                    return
                piece = data[start : start + _SLICE_BYTES]
                self._framing += len(piece)
                super().data_received(piece)
                if self._framing > MAX_HEAD_BYTES:
                    self._refuse(TooLarge(f"headers: more than {MAX_HEAD_BYTES} bytes"))
                elif len(self.pipeline) > _MAX_PIPELINED:
                    self.transport.abort()
            # Most requests arrive in one read, and never need a timer.
            if self._timer is None and (self._arriving or self._framing):
                self._timer = self.loop.call_later(limits.read_seconds, self._stalled)

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._arriving = True
            self._stop_timer()

        def on_body(self, body: bytes) -> None:
            self._framing = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            self._arriving, self._framing = False, 0
            self._stop_timer()
            super().on_message_complete()

        def _stop_timer(self) -> None:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

        def _stalled(self) -> None:
            self._refuse(RequestTimeout(f"body: the request took over {limits.read_seconds:g} s to arrive"))

        def _refuse(self, error: ShieldError) -> None:
            if self.transport.is_closing():
                return
            metrics.errors.labels(error.code).inc()
            status, body = HTTPStatus(status_of(error)), JSON.dumps(error_to_wire(error))
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: {JSON.media_type}\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
            self.transport.close()

    return Bounded
