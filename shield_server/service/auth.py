"""The API key: where it comes from, when it is needed, and how it is compared."""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shield_client.errors import ShieldError, UsageError
from shield_client.remote import API_KEY_VARIABLE
from shield_server.service.refusals import Unauthorized

PROBES = ("/healthz", "/readyz")
LIVE_PAGE = "/live"


def read_api_key(file: Path | None) -> bytes | None:
    """The key in `file`, else in the environment. Never an argument: other users can read those."""
    if file is not None:
        key, source = file.read_bytes().strip(), str(file)
    elif API_KEY_VARIABLE in os.environ:
        key, source = os.fsencode(os.environ[API_KEY_VARIABLE]).strip(), API_KEY_VARIABLE
    else:
        return None
    if not re.fullmatch(rb"[!-~]{1,1024}", key):
        raise UsageError(f"the API key in {source} must be 1 to 1024 ASCII characters, with no spaces")
    return key


class RequireKey:
    """Refuses every request without the key, except the probes, before its body is read."""

    def __init__(self, app: ASGIApp, key: bytes, refuse: Callable[[Request, ShieldError], Response]) -> None:
        self._app = app
        self._digest = hashlib.sha256(key).digest()
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A browser can only be asked for a password. It then sends that unasked, so no other path takes it.
        in_browser = scope["path"] == LIVE_PAGE
        header = dict(scope["headers"]).get(b"authorization", b"")
        if scope["path"] in PROBES or self._accepts(_as_bearer(header) if in_browser else header):
            await self._app(scope, receive, send)
        else:
            error = Unauthorized("Authorization: expected 'Bearer' and the API key")
            response = self._refuse(Request(scope), error)
            response.headers["www-authenticate"] = 'Basic realm="Dreamshield"' if in_browser else "Bearer"
            await response(scope, receive, send)

    def _accepts(self, header: bytes) -> bool:
        scheme, _, key = header.partition(b" ")
        # Comparing digests hides the key's length as well as its content.
        matches = hmac.compare_digest(hashlib.sha256(key.strip()).digest(), self._digest)
        return matches and scheme.lower() == b"bearer"


def _as_bearer(header: bytes) -> bytes:
    scheme, _, credentials = header.partition(b" ")
    try:
        return (
            b"Bearer " + base64.b64decode(credentials).partition(b":")[2]
            if scheme.lower() == b"basic"
            else header
        )
    except ValueError:
        return b""
