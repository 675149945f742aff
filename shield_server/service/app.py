"""The HTTP routes."""

import asyncio
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shield_client import wire
from shield_client.errors import ShieldError, ShieldUnavailable
from shield_client.interface import Query
from shield_server.service import logs, schemas
from shield_server.service.auth import RequireKey
from shield_server.service.batching import Batcher, Outcomes
from shield_server.service.bodies import Bodies, reply
from shield_server.service.metrics import Metrics
from shield_server.service.openapi import document, operation
from shield_server.service.refusals import MethodNotAllowed, NotFound, status_of
from shield_server.service.reloading import Served


class _BareRoute(APIRoute):
    """Calls its endpoint with the request alone: FastAPI's solving of parameters is too slow for a check."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


class _Routes:
    def __init__(self, served: Served, batcher: Batcher, metrics: Metrics) -> None:
        self._served = served
        self._batcher = batcher
        self._metrics = metrics
        self._bodies = Bodies()

    async def check(self, request: Request) -> Response:
        """Judge one proposed action."""
        start = time.perf_counter()
        self._batcher.require_room()
        async with self._bodies.read(request) as form:
            (outcome,) = await self._decide(request, [wire.query_from_wire(form)])
        if isinstance(outcome, ShieldError):
            return self.refuse(request, outcome)
        self._metrics.latency.observe(time.perf_counter() - start)
        return reply(request, wire.decision_to_wire(outcome))

    async def check_batch(self, request: Request) -> Response:
        """Judge several actions. A bad request gets an error in its place and does not affect the others."""
        start = time.perf_counter()
        self._batcher.require_room()
        async with self._bodies.read(request) as form:
            entries = wire.batch_from_wire(form)
            queries = [entry for entry in entries if isinstance(entry, Query)]
            decided = iter(await self._decide(request, queries) if queries else ())
        outcomes = [next(decided) if isinstance(entry, Query) else entry for entry in entries]
        for outcome in outcomes:
            if isinstance(outcome, ShieldError):
                self._metrics.errors.labels(outcome.code).inc()
        self._metrics.latency.observe(time.perf_counter() - start)
        return reply(request, {"results": [wire.outcome_to_wire(outcome) for outcome in outcomes]})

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

    async def _decide(self, request: Request, queries: list[Query]) -> Outcomes:
        """A client that hangs up while it waits gives up its place in the queue."""
        behind_others = self._batcher.busy
        answer = self._batcher.submit(queries)
        if not behind_others:
            return await answer
        watch = asyncio.create_task(_fail_on_hang_up(request, answer))
        try:
            return await answer
        finally:
            watch.cancel()


async def _fail_on_hang_up(request: Request, answer: asyncio.Future[Outcomes]) -> None:
    if (await request.receive())["type"] == "http.disconnect" and not answer.done():
        answer.set_exception(ClientDisconnect())


def create_app(served: Served, batcher: Batcher, metrics: Metrics, api_key: bytes | None) -> FastAPI:
    routes = _Routes(served, batcher, metrics)
    app = FastAPI(
        title="Dreamshield",
        summary="Checks each proposed action against a safety rule.",
        version=version("dreamshield"),
        redoc_url=None,
        redirect_slashes=False,
    )
    app.router.route_class = _BareRoute
    refusals = (400, 401, 408, 413, 415, 503)
    check = operation(schemas.Query, schemas.Decision, 409, *refusals)
    check_batch = operation(schemas.Batch, schemas.Results, *refusals)
    app.post("/v1/check", openapi_extra=check)(routes.check)
    app.post("/v1/check/batch", openapi_extra=check_batch)(routes.check_batch)
    app.get("/v1/model", openapi_extra=operation(None, schemas.Description, 401))(routes.model)
    app.get("/healthz", openapi_extra=operation(None, schemas.Status))(routes.healthz)
    app.get("/readyz", openapi_extra=operation(None, schemas.Status, 503))(routes.readyz)
    app.get("/metrics", response_class=PlainTextResponse)(routes.metrics)

    for kind in (ShieldError, ClientDisconnect, HTTPException, Exception):
        app.add_exception_handler(kind, routes.on_error)
    if api_key is not None:
        app.add_middleware(RequireKey, api_key, routes.refuse)
    spec = document(app, keyed=api_key is not None)
    app.openapi = lambda: spec  # type: ignore[method-assign]
    return app
