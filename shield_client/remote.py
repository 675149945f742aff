"""A shield behind the HTTP interface."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gymnasium import Space

from shield_client import wire
from shield_client.deadline import DEFAULT_TIMEOUT, Deadline, TimedShield, checked_timeout
from shield_client.errors import InvalidRequest, ShieldError, ShieldUnavailable, UsageError
from shield_client.interface import Decision, Description, Query
from shield_client.transport import Reply, Transport, is_token
from shield_client.vetting import vet

API_KEY_VARIABLE = "DREAMSHIELD_API_KEY"
MAX_REPLY_VALUES = 2**21
_UPLOADS = "/v1/episodes"
_CODECS = {codec.media_type: codec for codec in (wire.MSGPACK, wire.JSON)}

T = TypeVar("T")


class RemoteShield(TimedShield):
    """Connects on first use. Threads may share it, and a forked or unpickled copy opens its own sockets."""

    timeout: float

    def __init__(self, url: str, *, timeout: float | None = None, api_key: str | None = None) -> None:
        self.url = url
        self.timeout = checked_timeout(timeout) or DEFAULT_TIMEOUT
        self.api_key = os.environ.get(API_KEY_VARIABLE, "").strip() if api_key is None else api_key
        if not (isinstance(self.api_key, str) and is_token(self.api_key)):
            raise UsageError("the API key must be printable ASCII text, without spaces or line breaks")
        headers = {"Content-Type": wire.MSGPACK.media_type, "Accept": wire.MSGPACK.media_type}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        self._transport = Transport(url, headers, self.timeout)
        self._action_space: Space[Any] | None = None

    def __repr__(self) -> str:
        return f"RemoteShield({self.url!r}, timeout={self.timeout:g})"

    def __getstate__(self) -> dict[str, Any]:
        return {"url": self.url, "timeout": self.timeout, "api_key": self.api_key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        RemoteShield.__init__(self, **state)

    def describe(self, deadline: Deadline | None = None) -> Description:
        deadline = deadline or Deadline(self.timeout)
        description = self._call("/v1/model", None, wire.description_from_wire, deadline)
        self._action_space = description.action_space
        return description

    def check_batch(
        self, queries: Sequence[Query], deadline: Deadline | None = None
    ) -> list[Decision | ShieldError]:
        """One request, or several if one would pass the server's limits."""
        if not queries:
            return []
        deadline = deadline or Deadline(self.timeout)
        try:
            space = self.describe(deadline).action_space if self._action_space is None else self._action_space
        except ShieldError as error:
            return [error] * len(queries)
        outcomes = self._send(queries, deadline)
        vetted = [vet(outcome, query.action, space) for query, outcome in zip(queries, outcomes, strict=True)]
        if list(map(type, vetted)) != list(map(type, outcomes)):
            self._action_space = None  # the bundle may have changed, so ask again next time
        return vetted

    def upload(self, episode: dict[str, Any]) -> None:
        """Send `Segment.to_wire()` to the server's learner."""
        self._call(_UPLOADS, wire.MSGPACK.dumps(episode), lambda _: None, Deadline(self.timeout))

    def close(self) -> None:
        self._transport.close()

    def _send(self, queries: Sequence[Query], deadline: Deadline) -> list[Decision | ShieldError]:
        try:
            body = _encode(queries)
        except InvalidRequest as error:
            if len(queries) == 1:
                return [error]
            half = len(queries) // 2
            return self._send(queries[:half], deadline) + self._send(queries[half:], deadline)
        try:
            if len(queries) == 1:
                return [self._call("/v1/check", body, wire.decision_from_wire, deadline)]
            outcomes = self._call("/v1/check/batch", body, wire.results_from_wire, deadline)
            if len(outcomes) != len(queries):
                raise self._unavailable(f"{len(outcomes)} results came for {len(queries)} requests")
        except ShieldError as error:
            return [error] * len(queries)
        return [self._relayed(item) if isinstance(item, ShieldError) else item for item in outcomes]

    def _call(self, path: str, body: bytes | None, read: Callable[[Any], T], deadline: Deadline) -> T:
        try:
            reply = self._transport.request(path, body, deadline)
        except TimeoutError:
            raise self._unavailable(deadline.missed) from None
        except (OSError, ValueError) as error:
            raise self._unavailable(str(error) or type(error).__name__) from None
        if reply.status == 401 or (reply.status == 403 and path != _UPLOADS):
            problem = "refused the API key" if self.api_key else "needs an API key"
            raise UsageError(f"the shield at {self.url} {problem}: pass api_key or set {API_KEY_VARIABLE}")
        try:
            if reply.status == 200:
                return read(_decode(reply))
            refusal = wire.error_from_wire(_decode(reply))
        except (InvalidRequest, UsageError) as error:
            raise self._unavailable(f"status {reply.status} with no valid answer: {error}") from None
        raise self._relayed(refusal)

    def _relayed(self, error: ShieldError) -> ShieldError:
        if type(error) is ShieldUnavailable:
            return self._unavailable(str(error))
        return type(error)(self._quoted(str(error)))

    def _unavailable(self, cause: str) -> ShieldUnavailable:
        return ShieldUnavailable(f"the shield at {self.url} is unavailable: {self._quoted(cause)}")

    def _quoted(self, text: str) -> str:
        """Text that came from the network, as one short line without the key."""
        text = text.replace(self.api_key, "<key>") if self.api_key else text
        return "".join(char if char.isprintable() else " " for char in text[:500])


def _encode(queries: Sequence[Query]) -> bytes:
    if len(queries) > wire.MAX_BATCH:
        raise InvalidRequest(f"requests: at most {wire.MAX_BATCH} fit in a batch")
    try:
        forms = [wire.query_to_wire(query) for query in queries]
        body = wire.MSGPACK.dumps(forms[0] if len(forms) == 1 else {"requests": forms})
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidRequest(f"request: {error}") from None
    if len(body) > wire.MAX_BODY_BYTES:
        raise InvalidRequest(f"request: {len(body)} bytes are more than the limit of {wire.MAX_BODY_BYTES}")
    if len(body) > wire.MAX_VALUES:  # a value takes at least a byte
        wire.MSGPACK.require_bounded(body)
    return body


def _decode(reply: Reply) -> Any:
    if reply.media_type not in _CODECS:
        raise InvalidRequest(f"the body is {reply.media_type}")
    return _CODECS[reply.media_type].loads(bytes(reply.body), MAX_REPLY_VALUES)
