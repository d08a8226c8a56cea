"""A steward of made-up visits, whose server takes a free port of the loopback address."""

import threading
from contextlib import contextmanager

import polars as pl
import pytest
import tomlkit

import noisewall
from noisewall.sql.server.starting import prepared
from noisewall.sql.server.tokens import grant_token
from query_world import SHOP_FACTS, spec, spent, visits

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

COUNT = "SELECT COUNT(*) AS n FROM data"
BY_SHOP = "SELECT shop, COUNT(*) AS n, AVG(paid) AS mean FROM data GROUP BY shop"
MARKUP = "<img src=x onerror=document.title=1>"


class Steward:
    def __init__(self, folder, max_rows=None, **privacy):
        self.spec, self.ledger, self.synthetic = (folder / n for n in ("s.toml", "ledger", "s.csv"))
        self.log = folder / "ledger.requests.jsonl"
        content = spec(
            "replace", max_rows, public={"shops": "shops.csv"}, delta_limit=5e-6, delta=1e-6
        )
        content["data"]["path"], content["privacy"] = "visits.csv", privacy or content["privacy"]
        self.spec.write_text(tomlkit.dumps(content))
        visits().write_csv(folder / "visits.csv")
        SHOP_FACTS.with_columns(sector=pl.Series([MARKUP, "cars"])).write_csv(folder / "shops.csv")
        garages = pl.col("shop") == "garage"
        unlike = visits().with_columns(items=pl.when(garages).then(9).otherwise("items"))
        unlike.select("shop", "items").write_csv(self.synthetic)

    def token(self, analyst, allow):
        return grant_token(self.spec, analyst, allow, self.ledger)

    def query(self, sql, analyst, **options):
        """Ask without the server."""
        return noisewall.query(self.spec, sql, analyst=analyst, ledger=self.ledger, **options)

    @property
    def spent(self):
        return float(spent(self.ledger)["shops"])

    @contextmanager
    def serving(self, token=""):
        with prepared(self.spec, self.synthetic, "127.0.0.1", 0, self.ledger) as (server, socket):
            url = f"http://127.0.0.1:{socket.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([socket],))
            thread.start()
            options = {"trust_env": False, "verify": False, "timeout": 100}
            try:
                with httpx.Client(base_url=url, headers=bearing(token), **options) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()


def bearing(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def ask(client, sql=COUNT, token="", **options):
    body = {"sql": sql} | ({} if "epsilon" in options else {"rho": 0.1}) | options
    return client.post("/api/query", json=body, headers=bearing(token))


def history(client, token=""):
    return client.get("/api/history", headers=bearing(token)).json()["entries"]


def quick_steward(folder, monkeypatch, **options):
    """Return a steward whose server does not make its replies wait."""
    monkeypatch.setattr("noisewall.sql.server.routes._TICK", 0.001)
    return Steward(folder, **options)
