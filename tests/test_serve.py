"""The server, on a free port of the loopback address."""

import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import polars as pl
import pytest

import noisewall
from noisewall.privacy.noise import NoiseSource
from noisewall.sql.server.tokens import Tokens, grant_token
from query_world import spec, spent, visits
from serve_world import COUNT, Steward, bearing, httpx
from support import accounts
from test_docs import blocks


@pytest.fixture
def steward(tmp_path):
    return Steward(tmp_path)


def test_a_missing_wrong_or_withdrawn_token_gets_nothing(steward, command):
    give = ("token", steward.spec, "ann", "--ledger", steward.ledger)
    assert "no allowance yet" in command(*give)[2]
    old, new = command(*give, "--allow", 1)[1].strip(), command(*give)[1].strip()
    stored = Tokens(steward.ledger, "shops")
    assert new not in stored.path.read_text() and stored.path.stat().st_mode & 0o77 == 0
    elsewhere = grant_token(spec() | {"name": "other"}, "ann", 1, steward.ledger)
    with steward.serving() as client:
        assert client.get("/api/account", headers=bearing(new)).json()["left"] == 1
        for token in ("", old, new[:-1], stored.hashes["ann"], elsewhere):
            replies = [
                client.get("/api/account", headers=bearing(token)),
                client.post("/api/query", json={"sql": COUNT, "rho": 1}, headers=bearing(token)),
                client.post("/api/check", content=b"{", headers=bearing(token)),
            ]
            assert {(reply.status_code, *reply.json()) for reply in replies} == {(401, "error")}
        assert not any("shop" in client.get(p).text for p in ("/", "/ask.js", "/openapi.json"))
        assert client.get("/docs").status_code == 404
        assert command(*give, "--revoke")[0] == 0 and command(*give, "--revoke")[0] == 2
        assert client.get("/api/account", headers=bearing(new)).status_code == 401
    assert spent(steward.ledger) == {"other": 0, "shops": 0}


def test_fifty_clients_never_overspend_and_a_restart_forgets_nothing(steward, command):
    tokens = {"ann": steward.token("ann", 1), "bob": steward.token("bob", 9)}
    # Bob's own delta is ample, so it is the account's limit that stops him.
    allow = ("ledger", "allow", "shops", "bob", 1e-4, "--unit", "delta")
    assert command(*allow, "--ledger", steward.ledger)[0] == 0
    by_town = "SELECT town, COUNT(*) AS n FROM data GROUP BY town"
    asked = [("ann", f"{COUNT} LIMIT {n + 1}") for n in range(50)]
    asked += [("bob", f"{by_town} LIMIT {n}") for n in range(8)] + [("bob", COUNT)] * 4

    def ask(client, analyst, sql):
        return client.post(
            "/api/query", json={"sql": sql, "rho": 0.1}, headers=bearing(tokens[analyst])
        )

    # Two servers share the ledger, as two processes would.
    with steward.serving() as one, steward.serving() as other, ThreadPoolExecutor(62) as pool:
        replies = list(pool.map(ask, [one, other] * 31, *zip(*asked, strict=True)))
    codes = [reply.status_code for reply in replies]
    assert sorted(codes[:50]) == [200] * 10 + [403] * 40
    assert sorted(codes[50:58]) == [200] * 5 + [403] * 3
    assert (
        sorted(reply.json()["privacy"]["repeat"] for reply in replies[58:]) == [False] + [True] * 3
    )
    charged = accounts(steward.ledger)
    assert spent(steward.ledger) == {"shops": Fraction(16, 10)}
    assert charged["shops"]["selection"]["spent"] == 5e-6

    with steward.serving(tokens["ann"]) as client:
        assert client.get("/api/account").json()["left"] == 0
        assert ask(client, "ann", COUNT).status_code == 403  # Bob's answer is not hers
        assert ask(client, "bob", f"{by_town} LIMIT 99").status_code == 403
        paid = codes.index(200)
        assert ask(client, *asked[paid]).json()["rows"] == replies[paid].json()["rows"]
    assert accounts(steward.ledger) == charged


def test_checking_a_synthetic_result(steward, monkeypatch):
    # An interval may miss, so about 1 draw in 100 gives a verdict even at the smallest budget.
    monkeypatch.setattr(NoiseSource, "fresh", lambda: NoiseSource.from_seed(0))
    sql = "SELECT shop, AVG(items) AS mean FROM data GROUP BY shop ORDER BY shop DESC"
    with steward.serving(steward.token("ann", 1000)) as client:

        def check(sql=sql, **terms):
            return client.post("/api/check", json={"sql": sql, "rho": 100} | terms).json()

        checks = check()["checks"]
        assert [entry["verdict"] for entry in checks] == ["holds", "fails", "holds"]
        assert checks[1] == {"row": 1, "column": "mean", "synthetic": 9, "verdict": "fails"}
        assert {entry["verdict"] for entry in check(absolute=9)["checks"]} == {"holds"}
        assert {entry["verdict"] for entry in check(rho=1e-9)["checks"]} == {"unclear"}
        assert "lacks a column" in check("SELECT AVG(paid) FROM data")["error"]
        assert "Add it to SELECT" in check(f"{COUNT} GROUP BY shop")["error"]
    assert spent(steward.ledger) == {"shops": 100 + Fraction(1, 10**9)}


def test_bad_requests_are_explained_and_the_stewards_errors_are_not(steward):
    with steward.serving(steward.token("ann", 1)) as client:
        for body, status, message in (
            (b"[", 400, "Invalid JSON"),
            (json.dumps({"sql": COUNT}), 400, "what to spend"),
            (json.dumps({"sql": COUNT, "rho": float("nan")}), 400, "rho"),
            (json.dumps({"sql": COUNT, "rho": -1}), 400, "rho"),
            (json.dumps({"sql": COUNT, "rho": 1, "seed": 1}), 400, "seed"),
            (json.dumps({"sql": COUNT, "rho": 1, "analyst": "bob"}), 400, "analyst"),
            (json.dumps({"sql": "SELECT age FROM data", "rho": 1}), 400, "single record"),
            (b" " * 100_001, 413, "Shorten"),
        ):
            reply = client.post("/api/query", content=body)
            assert reply.status_code == status and message in reply.json()["error"]
        assert spent(steward.ledger) == {"shops": 0}
        steward.ledger.write_text("damaged" * 100)
        reply = client.post("/api/query", json={"sql": COUNT, "rho": 1})
        assert reply.status_code == 500 and "ledger" not in reply.text

        with pytest.raises(noisewall.InputError, match="cannot listen"):
            noisewall.serve(steward.spec, port=client.base_url.port)


def test_the_server_does_not_start_on_bad_files(steward, command):
    records, start = steward.spec.with_name("visits.csv"), ("serve", steward.spec, "--port", 0)
    assert "holds the records" in command(*start, "--synthetic", records)[2]
    visits().with_columns(items=99).write_csv(records)
    error = command(*start)[2]
    assert 'column "items"' in error and 'line 2: "99"' in error


def test_the_examples_in_the_docs(steward, command, monkeypatch, capsys):
    monkeypatch.chdir(steward.spec.parent)
    steward.spec = steward.spec.rename("visits.toml")
    pl.read_csv(steward.synthetic).write_parquet("microdata.parquet")
    starting, calling = blocks("docs/serve.md", "sh")
    granting, serving = (shlex.split(line)[1:] for line in starting.splitlines())
    code, token, _ = command(*granting, "--ledger", steward.ledger)
    assert code == 0
    with monkeypatch.context() as patch:
        patch.setattr("uvicorn.Server.run", lambda *_: None)
        assert command(*serving, "--port", 0, "--ledger", steward.ledger)[0] == 0
    replies = []
    with steward.serving() as client:
        for line in calling.replace("$TOKEN", token.strip()).replace("\\\n", "").splitlines():
            _, _, header, url, *rest = shlex.split(line)
            body = rest[1] if rest[:1] == ["-d"] else None
            options = {"content": body, "headers": [header.split(": ")]}
            path = httpx.URL(url).raw_path.decode()
            replies.append(client.request("POST" if body else "GET", path, **options))
    answer, download = replies
    assert answer.json()["columns"] == ["shop", "n", "n_low", "n_high"]
    assert pl.read_csv(download.content).to_dicts() == answer.json()["rows"]
    (reading,) = blocks("docs/serve.md", "python")
    steward.log.rename("ledger.sqlite.requests.jsonl")
    exec(reading, {})
    assert "ann 200" in capsys.readouterr().out


def test_stored_tokens_of_format_1(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/tokens-1", tmp_path / "stored")
    tokens = Tokens(tmp_path / "stored/ledger.sqlite", "Shops")
    assert (tokens.holder("nw_sample"), tokens.holder("nw_other")) == ("ann", None)
    tokens.path.write_text('{"format": 2}')
    with pytest.raises(noisewall.InputError, match="later noisewall"):
        tokens.holder("nw_sample")
