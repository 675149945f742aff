"""Kept-alive HTTP/1.1 exchanges under one overall deadline.

HTTP libraries time each read and not their sum, so a server that drips bytes could hold up a control loop
for ever. Here `http.client` parses the reply, from a socket that knows the deadline. Nothing consults a
proxy or follows a redirect, so an API key goes to the named host alone.
"""

import io
import os
import socket
import ssl
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from shield_client.deadline import DEFAULT_TIMEOUT, Deadline
from shield_client.errors import UsageError

MAX_REPLY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Reply:
    status: int
    media_type: str
    body: bytes


class Transport:
    """Connections to one server, for any number of threads. Failures are OSError or HTTPException."""

    def __init__(self, url: str, headers: dict[str, str], timeout: float) -> None:
        # The URL is left out of these messages, since it may hold a secret.
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise UsageError("the shield's URL has a malformed host or port") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or not is_token(url):
            raise UsageError("the shield's URL must look like http://host:port or https://host:port")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise UsageError("the shield's URL must hold no password, query or fragment: pass api_key")
        secure = parts.scheme == "https"
        self._address = (parts.hostname, (443 if secure else 80) if port is None else port)
        self._tls = ssl.create_default_context() if secure else None
        self._prefix = parts.path.rstrip("/")
        self._headers = "".join(f"{k}: {v}\r\n" for k, v in {"Host": parts.netloc, **headers}.items())
        self._connect_timeout = max(timeout, DEFAULT_TIMEOUT)
        self._idle: list[_Connection] = []
        self._pid = os.getpid()
        weakref.finalize(self, _close_all, self._idle)

    def request(self, path: str, body: bytes | None, deadline: Deadline) -> Reply:
        """POST `body`, or GET without one. A kept connection that proves dead earns one retry."""
        start = "GET" if body is None else "POST"
        length = "" if body is None else f"Content-Length: {len(body)}\r\n"
        head = f"{start} {self._prefix}{path} HTTP/1.1\r\n{self._headers}{length}\r\n"
        message = head.encode() + (body or b"")
        if kept := self._kept():
            try:
                return self._exchange(kept, message, deadline)
            except (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
                pass
        return self._exchange(_Connection(self._open), message, deadline)

    def close(self) -> None:
        _close_all(self._idle)

    def _kept(self) -> "_Connection | None":
        if self._pid != os.getpid():  # a forked child must not read its parent's replies
            self.close()
            self._pid = os.getpid()
        while connection := _pop(self._idle):
            if connection.usable():
                return connection
            connection.close()
        return None

    def _exchange(self, connection: "_Connection", message: bytes, deadline: Deadline) -> Reply:
        try:
            return connection.exchange(message, deadline)
        finally:
            # A connection that still owes a reply is closed, so a late one can never answer a later request.
            if connection.clean:
                self._idle.append(connection)
            else:
                connection.close()

    def _open(self) -> socket.socket:
        plain = socket.create_connection(self._address, self._connect_timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(plain, server_hostname=self._address[0]) if self._tls else plain


class _Connection:
    """Opens in a thread: a name look-up has no timeout, and a handshake may outlast one short deadline."""

    def __init__(self, open_socket: Callable[[], socket.socket]) -> None:
        opener = ThreadPoolExecutor(1, "dreamshield-connect")
        self._socket: Future[socket.socket] = opener.submit(open_socket)
        opener.shutdown(wait=False)
        self.clean = True

    def usable(self) -> bool:
        """False if the server hung up, or sent something that was not asked for."""
        if not self._socket.done():
            return True
        try:
            self._socket.result().settimeout(0)
            self._socket.result().recv(1)
        except (OSError, UnicodeError) as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def exchange(self, message: bytes, deadline: Deadline) -> Reply:
        if not self._socket.done() and not wait([self._socket], deadline.remaining()).done:
            raise TimeoutError
        self.clean = False
        stream = _Stream(self._socket.result(), deadline)
        stream.send(message)
        with HTTPResponse(stream) as response:  # type: ignore[arg-type]
            response.begin()
            if (response.length or 0) > MAX_REPLY_BYTES:
                raise _oversized()
            body = response.read(MAX_REPLY_BYTES) if response.chunked else response.read()
        self.clean = not response.will_close
        return Reply(response.status, response.headers.get_content_type(), body)

    def close(self) -> None:
        self._socket.add_done_callback(_close_socket)


class _Stream(io.RawIOBase):
    """A socket for one exchange, limited in time and in bytes read."""

    def __init__(self, sock: socket.socket, deadline: Deadline) -> None:
        self._sock, self._deadline, self._received = sock, deadline, 0

    def send(self, message: bytes) -> None:
        unsent = memoryview(message)
        while unsent:
            self._sock.settimeout(self._deadline.remaining())
            unsent = unsent[self._sock.send(unsent) :]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._sock.settimeout(self._deadline.remaining())
        count = self._sock.recv_into(buffer)
        self._received += count
        if self._received > MAX_REPLY_BYTES:
            raise _oversized()
        return count


def is_token(text: str) -> bool:
    """Whether `text` can stand in a request's head as one word."""
    return text.isascii() and text.isprintable() and " " not in text


def _oversized() -> HTTPException:
    return HTTPException(f"the reply is larger than {MAX_REPLY_BYTES} bytes")


def _pop(idle: list[_Connection]) -> _Connection | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _close_socket(opened: Future[socket.socket]) -> None:
    if opened.exception() is None:
        opened.result().close()


def _close_all(idle: list[_Connection]) -> None:
    while connection := _pop(idle):
        connection.close()
