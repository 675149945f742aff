"""Putting the service together and running it."""

import gc
import ipaddress
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

import uvicorn

from shield_client.errors import UsageError
from shield_client.interface import Shield
from shield_client.remote import API_KEY_VARIABLE
from shield_server.service import logs
from shield_server.service.app import create_app
from shield_server.service.batching import Batcher
from shield_server.service.checker import Checker
from shield_server.service.decision_log import DecisionLog
from shield_server.service.metrics import Metrics
from shield_server.service.protocol import bounded_protocol
from shield_server.service.reloading import Served
from shield_server.service.settings import Endpoint, Limits
from shield_server.service.uploads import Inbox, Unfitted

_GRACE_SECONDS = 3
# A check takes the interpreter lock back many times. While a bundle loads, it waits this long each time.
_SWITCH_SECONDS = 0.0005


def serve(
    path: Path,
    load: Callable[[Path], Shield],
    endpoint: Endpoint,
    limits: Limits,
    *,
    seed: int = 0,
    decision_log: DecisionLog | None = None,
    uploads: Path | None = None,
) -> str:
    """Serve `load(path)` until SIGINT or SIGTERM, loading it anew when its files change. Returns the URL."""
    if uploads and endpoint.api_key is None:
        raise UsageError(f"uploads change the shield, so they need an API key: set {API_KEY_VARIABLE}")
    metrics = Metrics()
    with _bind(endpoint) as listener:
        served = Served(path, load, metrics, Unfitted.before(path, uploads))
        inbox = Inbox(uploads, served.description, limits.upload_megabytes) if uploads else None
        batcher = Batcher(Checker(served, metrics, seed, decision_log), limits)
        metrics.queue.set_function(lambda: batcher.waiting)
        config = uvicorn.Config(
            create_app(served, batcher, metrics, endpoint.api_key, inbox),
            http=bounded_protocol(limits, metrics),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=limits.idle_seconds,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            ssl_certfile=endpoint.certificate,
            ssl_keyfile=endpoint.private_key,
            ssl_ca_certs=str(endpoint.client_ca) if endpoint.client_ca else None,
            ssl_cert_reqs=ssl.CERT_REQUIRED if endpoint.client_ca else ssl.CERT_NONE,
        )
        try:
            config.load()
        except OSError as error:
            raise UsageError(f"cannot use the TLS certificate or key: {error}") from error
        host, port = listener.getsockname()[:2]
        url = f"{'https' if config.is_ssl else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        server = _interruptible(uvicorn.Server(config))
        sys.setswitchinterval(_SWITCH_SECONDS)
        _freeze_heap()
        listener.listen(config.backlog)
        logs.configure()
        logs.info("ready", f"serving on {url}", url=url, model=served.description.model)
        with served.watching():
            server.run([listener])
    batcher.close(_GRACE_SECONDS)
    return url


def _bind(endpoint: Endpoint) -> socket.socket:
    """Take the address before the slow load. The address that is checked is the one that gets bound."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            endpoint.host, endpoint.port, type=socket.SOCK_STREAM
        )[0]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot resolve the host {endpoint.host!r}: {error}") from error
    if endpoint.api_key is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise UsageError(
            f"{endpoint.host} is not a loopback address, so it needs an API key: "
            f"set {API_KEY_VARIABLE} or pass --api-key-file"
        )
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise UsageError(f"cannot listen on {endpoint.host}:{endpoint.port}: {error.strerror}") from error
    return listener


def _interruptible(server: uvicorn.Server) -> uvicorn.Server:
    """uvicorn raises a signal again once it has shut down. With these handlers that is a clean exit."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    return server


def _freeze_heap() -> None:
    """Keep torch's many objects out of later garbage collections, each of which would stall a decision."""
    gc.collect()
    gc.freeze()
