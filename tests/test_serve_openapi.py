"""The description at /openapi.json, against what the server really takes and gives."""

import re
from unittest.mock import Mock

import pytest

from serve_world import BY_SHOP, COUNT, bearing, quick_steward

jsonschema = pytest.importorskip("jsonschema")

BODIES = [
    {"sql": BY_SHOP, "rho": 0.1, "dry_run": True},
    {"sql": BY_SHOP, "rho": 0.1},
    {"sql": BY_SHOP, "rho": 0.1, "epsilon": None, "fresh": True, "replaces": 1},
    {"sql": "SELECT town, MEDIAN(tip) FROM data GROUP BY town", "epsilon": 1, "max_rows": 2},
    {"sql": "SELECT paid > 9 AS much, COUNT(*) AS n FROM data GROUP BY 1", "rho": 1},
    {"sql": COUNT, "rho": 99},
    {"sql": COUNT, "rho": 0.1, "absolute": 3},
    {"sql": COUNT},
    {"rho": 1},
    {"sql": COUNT, "rho": 1, "epsilon": 1},
    {"sql": COUNT, "rho": 0},
    {"sql": COUNT, "rho": "1"},
    {"sql": COUNT, "rho": 1, "max_groups": 0},
    {"sql": COUNT, "rho": 1, "fresh": 1},
    {"sql": COUNT, "rho": 1, "seed": 1},
]


class Described:
    """A client that checks each reply against the description, and notes what it has seen."""

    def __init__(self, client):
        self.client, self.document, self.seen = client, client.get("/openapi.json").json(), set()
        self.operations = {
            (method, path): operation
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        # Clients must allow further keys, but this version should send none that it leaves out.
        schemas = self.document["components"]["schemas"]
        closed = {name: own | {"additionalProperties": False} for name, own in schemas.items()}
        self._closed = {"components": {"schemas": closed}}

    def takes(self, path, body):
        schema = self.operations["post", path]["requestBody"]["content"]["application/json"]
        return jsonschema.Draft202012Validator(schema["schema"] | self.document).is_valid(body)

    def call(self, method, path, number=1, **options):
        reply = self.client.request(method, path.format(id=number), **options)
        media = reply.headers["Content-Type"].partition(";")[0]
        content = self.operations[method, path]["responses"][str(reply.status_code)]["content"]
        if schema := content[media].get("schema"):
            jsonschema.Draft202012Validator(schema | self._closed).validate(reply.json())
        self.seen.add((method, path, reply.status_code, media))
        return reply

    def call_all(self, **options):
        for (method, path), operation in self.operations.items():
            body = {}
            if method == "post" and "content" not in options:
                body["json"] = operation["requestBody"]["content"]["application/json"]["example"]
            yield operation, self.call(method, path, **body, **options)


def test_every_described_reply_is_given_and_no_other(tmp_path, monkeypatch):
    steward = quick_steward(tmp_path, monkeypatch, max_rows=2)
    with steward.serving(steward.token("ann", 9)) as client:
        api = Described(client)
        for body in BODIES:
            for path in ("/api/query", "/api/check"):
                reply = api.call("post", path, json=body)
                is_taken = reply.status_code != 400 or "synthetic data lacks" in reply.text
                assert api.takes(path, body) == is_taken, (path, body)
        for options in ({}, {"fresh": True}):  # so that an answer is missing from the history
            steward.query(COUNT, "ann", epsilon=0.01, **options)
        assert {reply.status_code for _, reply in api.call_all()} == {200}
        download = "/api/history/{id}/download"
        for kind in [*api.operations["get", download]["parameters"][1]["schema"]["enum"], "pdf"]:
            api.call("get", download, params={"format": kind})
        for path in ("/api/history/{id}", download):
            api.call("get", path, 99)
        for operation, reply in api.call_all(headers=bearing("wrong")):
            assert (reply.status_code == 401) == (operation["security"] == [{"token": []}])
        list(api.call_all(content=b" " * 100_001))
        steward.ledger.with_name("ledger.tokens.json").write_text("damaged")
        list(api.call_all())
        steward.log.unlink()
        steward.log.mkdir()
        list(api.call_all())
    assert api.seen == {
        (*route, int(status), media)
        for route, operation in api.operations.items()
        for status, response in operation["responses"].items()
        for media in response["content"]
    }


def test_the_description_is_openapi_and_has_every_route():
    from fastapi.openapi.models import OpenAPI

    from noisewall.sql.server.openapi import description
    from noisewall.sql.server.routes import build_app

    document = description()
    OpenAPI.model_validate(document)
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert not re.search("https?:", str(document))
    routes = build_app(Mock(), Mock(), Mock()).routes
    assert {(method.lower(), route.path) for route in routes for method in route.methods} == {
        (method, path) for path, methods in document["paths"].items() for method in methods
    }
