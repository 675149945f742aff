"""Kept-alive HTTP/1.1 exchanges under one overall deadline.

HTTP libraries time each read and not their sum, so a server that drips bytes could hold up a control loop
for ever. Here `httptools` parses the reply, and every read knows the deadline. Nothing consults a
proxy or follows a redirect, so an API key goes to the named host alone.
"""

import os
import socket
import ssl
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from http import HTTPStatus
from urllib.parse import urlsplit

import httptools

from shield_client.deadline import DEFAULT_TIMEOUT, Deadline
from shield_client.errors import UsageError

MAX_REPLY_BYTES = 32 * 2**20
_READ_BYTES = 2**16


class Reply:
    """Reads one reply. The methods named `on_…` are the parser's callbacks."""

    def __init__(self) -> None:
        self.status, self.media_type, self.body = 0, "untyped", bytearray()
        self.reusable = self._complete = self._framed = False

    def read(self, sock: socket.socket, deadline: Deadline) -> None:
        self._parser, received = httptools.HttpResponseParser(self), 0
        try:
            while not self._complete:
                sock.settimeout(deadline.remaining())
                if not (data := sock.recv(_READ_BYTES)):
                    return self._hung_up(received)
                received += len(data)
                _require_small(received)
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ValueError(error.__context__ or f"the reply is not valid HTTP: {error}") from None
        finally:
            del self._parser  # It refers back to this reply.

    def _hung_up(self, received: int) -> None:
        """That ends a body of no stated length, and nothing else."""
        if not received:
            raise ConnectionResetError("the server closed the connection without a reply")
        if self._framed or self.status < HTTPStatus.OK:
            raise ValueError("the reply was cut short")

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second reply came unasked")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self._framed |= name in (b"content-length", b"transfer-encoding")
        if name == b"content-length":
            _require_small(int(value))
        elif name == b"content-type":
            self.media_type = value.partition(b";")[0].strip().lower().decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self._complete = self.status >= HTTPStatus.OK  # and not an interim reply
        self.reusable = self._complete and self._parser.should_keep_alive()


class Transport:
    """Connections to one server, for any number of threads. Failures are OSError or ValueError."""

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
        sock, unsent, reply = self._socket.result(), memoryview(message), Reply()
        while unsent:
            sock.settimeout(deadline.remaining())
            unsent = unsent[sock.send(unsent) :]
        reply.read(sock, deadline)
        self.clean = reply.reusable
        return reply

    def close(self) -> None:
        self._socket.add_done_callback(_close_socket)


def is_token(text: str) -> bool:
    """Whether `text` can stand in a request's head as one word."""
    return text.isascii() and text.isprintable() and " " not in text


def _require_small(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ValueError(f"the reply is larger than {MAX_REPLY_BYTES} bytes")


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
