"""The HTTP routes."""

import time
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from shield_client import wire
from shield_client.errors import ShieldError, ShieldUnavailable, UploadRefused
from shield_client.interface import Query
from shield_server.service import logs, schemas
from shield_server.service.auth import LIVE_PAGE, RequireKey
from shield_server.service.batching import Batcher
from shield_server.service.bodies import Budget, reply
from shield_server.service.live import live_page
from shield_server.service.metrics import Metrics
from shield_server.service.openapi import document, operation
from shield_server.service.refusals import MethodNotAllowed, NotFound, status_of
from shield_server.service.reloading import Served
from shield_server.service.uploads import Inbox


class _Routes:
    def __init__(self, served: Served, batcher: Batcher, metrics: Metrics, inbox: Inbox | None) -> None:
        self._served = served
        self._inbox = inbox
        self._batcher = batcher
        self._metrics = metrics
        self._budget = Budget()

    async def check(self, request: Request) -> Response:
        """Judge one proposed action."""
        start = time.perf_counter()
        self._batcher.require_room()
        with self._budget.reader() as read:
            query = wire.query_from_wire(await read(request))
            (outcome,) = await self._batcher.decide([query], request.receive)
        if isinstance(outcome, ShieldError):
            return self.refuse(request, outcome)
        self._metrics.latency.observe(time.perf_counter() - start)
        return reply(request, wire.decision_to_wire(outcome))

    async def check_batch(self, request: Request) -> Response:
        """Judge several actions. A bad request gets an error in its place and does not affect the others."""
        start = time.perf_counter()
        self._batcher.require_room()
        with self._budget.reader() as read:
            entries = wire.batch_from_wire(await read(request))
            queries = [entry for entry in entries if isinstance(entry, Query)]
            decided = iter(await self._batcher.decide(queries, request.receive) if queries else ())
        outcomes = [next(decided) if isinstance(entry, Query) else entry for entry in entries]
        for outcome in outcomes:
            if isinstance(outcome, ShieldError):
                self._metrics.errors.labels(outcome.code).inc()
        self._metrics.latency.observe(time.perf_counter() - start)
        return reply(request, {"results": [wire.outcome_to_wire(outcome) for outcome in outcomes]})

    async def episodes(self, request: Request) -> Response:
        """Store an episode for the learner. The server must have been started with `--uploads`."""
        if self._inbox is None:
            raise UploadRefused("this server takes no episodes; start it with --uploads")
        with self._budget.reader() as read:
            await self._inbox.take(await read(request))
        return await self.healthz(request)

    async def live(self, request: Request) -> Response:
        """A page that shows what the server is doing. A browser gives the API key as the password."""
        return live_page(self._served.description, self._metrics)

    async def model(self, request: Request) -> Response:
        """The spaces, rules, settings and hash of the bundle being served."""
        return reply(request, wire.description_to_wire(self._served.description))

    async def healthz(self, request: Request) -> Response:
        """Passes while the process answers."""
        return reply(request, schemas.Status().model_dump())

    async def readyz(self, request: Request) -> Response:
        """Passes after warm-up, unless a check is stuck."""
        self._batcher.require_alive()
        return await self.healthz(request)

    async def metrics(self, request: Request) -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def refuse(self, request: Request, error: ShieldError) -> Response:
        self._metrics.errors.labels(error.code).inc()
        return reply(request, wire.error_to_wire(error), status_of(error))

    async def on_error(self, request: Request, error: Exception) -> Response:
        """Every failure leaves in the one error format, and never with a traceback."""
        match error:
            case ShieldError():
                return self.refuse(request, error)
            case ClientDisconnect():
                return Response()  # Nobody is there to read it.
            case HTTPException(status_code=405):
                response = self.refuse(request, MethodNotAllowed("method: not allowed on this path"))
                response.headers.update(error.headers or {})
                return response
            case HTTPException():
                return self.refuse(request, NotFound("path: no such endpoint; /docs lists them"))
        logs.error("request_failed", "a request raised an exception", trace=error)
        return self.refuse(request, ShieldUnavailable("the request failed; the server's log has the cause"))


def create_app(
    served: Served, batcher: Batcher, metrics: Metrics, api_key: bytes | None, inbox: Inbox | None
) -> ASGIApp:
    routes = _Routes(served, batcher, metrics, inbox)
    app = FastAPI(
        title="Dreamshield",
        summary="Checks each proposed action against a safety rule.",
        version=version("dreamshield"),
        redoc_url=None,
        redirect_slashes=False,
    )
    refusals = (400, 401, 408, 413, 415, 503)
    check = operation(schemas.Query, schemas.Decision, 409, *refusals)
    check_batch = operation(schemas.Batch, schemas.Results, *refusals)
    app.post("/v1/check", openapi_extra=check)(routes.check)
    app.post("/v1/check/batch", openapi_extra=check_batch)(routes.check_batch)
    upload = operation(schemas.Episode, schemas.Status, 403, *refusals)
    app.post("/v1/episodes", openapi_extra=upload)(routes.episodes)
    app.get(LIVE_PAGE, response_class=HTMLResponse)(routes.live)
    app.get("/v1/model", openapi_extra=operation(None, schemas.Description, 401))(routes.model)
    app.get("/healthz", openapi_extra=operation(None, schemas.Status))(routes.healthz)
    app.get("/readyz", openapi_extra=operation(None, schemas.Status, 503))(routes.readyz)
    app.get("/metrics", response_class=PlainTextResponse)(routes.metrics)

    for kind in (ShieldError, HTTPException, Exception):
        app.add_exception_handler(kind, routes.on_error)
    spec = document(app, keyed=api_key is not None)
    app.openapi = lambda: spec  # type: ignore[method-assign]
    shortcut = _shortcut(app, routes)
    return shortcut if api_key is None else RequireKey(shortcut, api_key, routes.refuse)


def _shortcut(app: FastAPI, routes: _Routes) -> ASGIApp:
    """Takes a check straight to its route, because FastAPI's layers are a large part of the cost of HTTP."""
    checks = {("POST", "/v1/check"): routes.check, ("POST", "/v1/check/batch"): routes.check_batch}

    async def shortcut(scope: Scope, receive: Receive, send: Send) -> None:
        route = checks.get((scope["method"], scope["path"]))
        if route is None:
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await route(request)
        except Exception as error:
            response = await routes.on_error(request, error)
        await response(scope, receive, send)

    return shortcut
