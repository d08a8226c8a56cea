"""The routes, and their description in OpenAPI 3.1. The server makes both from one table."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from noisewall.sql.server import schemas
from noisewall.sql.server.downloads import MEDIA_TYPES
from noisewall.sql.server.schemas import Record

LARGEST_BODY = 100_000  # bytes

_JSON = "application/json"
_ERRORS = {
    400: "The request is refused. Nothing was spent.",
    401: "The token is missing or wrong.",
    403: "The allowance or the account's limit is too small. Nothing was spent.",
    404: "Your history has no such answer.",
    413: f"The body is over {LARGEST_BODY:,} bytes. Nothing was spent.",
    500: "The server failed. If it charged you first, the history shows that.",
    503: "The server cannot write its log of requests. Nothing was spent.",
}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer", "minimum": 1}}
_FORMAT = {
    "name": "format",
    "in": "query",
    "schema": {"type": "string", "enum": list(MEDIA_TYPES), "default": "csv"},
}


@dataclass(frozen=True)
class Operation:
    """A route. `gives` has the media types of its reply, each with its model if it has one."""

    name: str
    path: str
    summary: str
    gives: Mapping[str, type[BaseModel] | None]
    takes: type[schemas.QueryRequest] | None = None
    refusals: tuple[int, ...] = ()
    parameters: list[Record] = field(default_factory=list)

    @property
    def method(self) -> str:
        return "POST" if self.takes else "GET"

    @property
    def needs_token(self) -> bool:
        return self.path.startswith("/api/")


OPERATIONS = (
    Operation("page", "/", "Get the page for analysts.", {"text/html": None}),
    Operation("script", "/ask.js", "Get the page's script.", {"text/javascript": None}),
    Operation("openapi", "/openapi.json", "Get this description.", {_JSON: None}),
    Operation(
        "account",
        "/api/account",
        "Get your allowance, and the tables that SQL may name.",
        {_JSON: schemas.Account},
    ),
    Operation(
        "query",
        "/api/query",
        "Pay for a private answer, or get the stored one for free.",
        {_JSON: schemas.Answer},
        takes=schemas.QueryRequest,
        refusals=(400, 403),
    ),
    Operation(
        "check",
        "/api/check",
        "Answer a query, and judge its result on the synthetic data.",
        {_JSON: schemas.CheckedAnswer},
        takes=schemas.CheckRequest,
        refusals=(400, 403),
    ),
    Operation(
        "history", "/api/history", "List the queries that you paid for.", {_JSON: schemas.History}
    ),
    Operation(
        "answer",
        "/api/history/{id}",
        "Get one of your answers again, for free.",
        {_JSON: schemas.Answer},
        refusals=(404,),
        parameters=[_ID],
    ),
    Operation(
        "download",
        "/api/history/{id}/download",
        "Download one of your answers, for free.",
        dict.fromkeys(MEDIA_TYPES.values()) | {_JSON: schemas.StoredAnswer},
        refusals=(400, 404),
        parameters=[_ID, _FORMAT],
    ),
)


def description() -> Record:
    """Return the OpenAPI document. It says nothing of the data set, so it needs no token."""
    used: list[type[BaseModel] | None] = [schemas.Error]
    used += [model for own in OPERATIONS for model in (own.takes, *own.gives.values())]
    _, found = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(used) if model],
        ref_template="#/components/schemas/{model}",
    )
    bearer = {"type": "http", "scheme": "bearer", "description": "The steward gives it out."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "noisewall",
            "summary": "SQL with differential privacy, paid for from an analyst's allowance.",
            "version": version("noisewall"),
        },
        "servers": [{"url": "."}],  # which also holds under a proxy's prefix
        "paths": {own.path: {own.method.lower(): _described(own)} for own in OPERATIONS},
        "components": {"schemas": found["$defs"], "securitySchemes": {"token": bearer}},
    }


def _described(operation: Operation) -> Record:
    statuses = sorted([*operation.refusals, *(401, 413, 500) * operation.needs_token, 503])
    error = _content({_JSON: schemas.Error})
    described: Record = {
        "operationId": operation.name,
        "summary": operation.summary,
        "security": [{"token": []}] if operation.needs_token else [],
        "parameters": operation.parameters,
        "responses": {"200": {"description": "Success.", "content": _content(operation.gives)}}
        | {str(status): {"description": _ERRORS[status], "content": error} for status in statuses},
    }
    if operation.takes:
        content = _content({_JSON: operation.takes})
        content[_JSON]["example"] = json.loads(schemas.EXAMPLE)
        described["requestBody"] = {"required": True, "content": content}
    return described


def _content(models: Mapping[str, type[BaseModel] | None]) -> Record:
    return {
        media: {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}} if model else {}
        for media, model in models.items()
    }
