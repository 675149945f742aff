"""The OpenAPI document of routes that read and write their own bodies."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from shield_client.wire import JSON, MSGPACK
from shield_server.service import schemas
from shield_server.service.auth import PROBES

_REFERENCE = "#/components/schemas/{model}"
_MESSAGES = (schemas.Batch, schemas.Episode, schemas.Results, schemas.Description, schemas.Status)
_REFUSALS = {
    400: "The request is malformed. The message names the field.",
    401: "The API key is missing or wrong.",
    403: "Uploads are off, or their folder is full.",
    408: "The request took too long to arrive.",
    409: "The latent is from another bundle. Send it again with `history`.",
    413: "The request is too large.",
    415: "The body is neither JSON nor msgpack.",
    503: "No decision can be made now.",
}


def operation(takes: type[BaseModel] | None, gives: type[BaseModel], *refusals: int) -> dict[str, Any]:
    """A route's bodies, for its `openapi_extra`."""
    responses = {
        str(s): {"description": _REFUSALS[s], "content": _content(schemas.Refusal)} for s in refusals
    }
    body = {"requestBody": {"required": True, "content": _content(takes)}} if takes else {}
    return {**body, "responses": {"200": {"content": _content(gives)}, **responses}}


def document(app: FastAPI, *, keyed: bool) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    _, messages = models_json_schema([(model, "validation") for model in _MESSAGES], ref_template=_REFERENCE)
    spec["components"] = {"schemas": messages["$defs"]}
    if keyed:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
        for path in PROBES:
            spec["paths"][path]["get"]["security"] = []
    return spec


def _content(model: type[BaseModel]) -> dict[str, Any]:
    reference = _REFERENCE.format(model=model.__name__)
    return {codec.media_type: {"schema": {"$ref": reference}} for codec in (JSON, MSGPACK)}
