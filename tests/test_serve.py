"""The server, on a free port of the loopback address."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import polars as pl
import pytest
import tomlkit

import noisewall
from browser import CHROMIUM
from noisewall.privacy.noise import NoiseSource
from noisewall.sql.server.starting import prepared
from noisewall.sql.server.tokens import Tokens, grant_token
from query_world import SHOP_FACTS, spec, spent, visits
from support import accounts
from test_docs import blocks

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

COUNT = "SELECT COUNT(*) AS n FROM data"
MARKUP = "<img src=x onerror=document.title=1>"


class Steward:
    def __init__(self, folder):
        self.spec, self.ledger, self.synthetic = (folder / n for n in ("s.toml", "ledger", "s.csv"))
        content = spec(public={"shops": "shops.csv"}, delta_limit=5e-6, delta=1e-6)
        self.spec.write_text(tomlkit.dumps(content | {"data": {"path": "visits.csv"}}))
        visits().write_csv(folder / "visits.csv")
        SHOP_FACTS.with_columns(sector=pl.Series([MARKUP, "cars"])).write_csv(folder / "shops.csv")
        garages = pl.col("shop") == "garage"
        unlike = visits().with_columns(items=pl.when(garages).then(9).otherwise("items"))
        unlike.select("shop", "items").write_csv(self.synthetic)

    def token(self, analyst, allow):
        return grant_token(self.spec, analyst, allow, self.ledger)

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
        assert "shop" not in client.get("/").text + client.get("/ask.js").text
        assert client.get("/openapi.json").status_code == 404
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


def test_the_examples_in_the_docs(steward, command, monkeypatch):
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
    _, _, header, url, *_, body = shlex.split(calling.replace("$TOKEN", token.strip()))
    with steward.serving() as client:
        reply = client.post(httpx.URL(url).path, content=body, headers=[header.split(": ")])
    assert reply.json()["columns"] == ["shop", "n", "n_low", "n_high"]


def test_stored_tokens_of_format_1(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/tokens-1", tmp_path / "stored")
    tokens = Tokens(tmp_path / "stored/ledger.sqlite", "Shops")
    assert (tokens.holder("nw_sample"), tokens.holder("nw_other")) == ("ann", None)
    tokens.path.write_text('{"format": 2}')
    with pytest.raises(noisewall.InputError, match="later noisewall"):
        tokens.holder("nw_sample")


def in_chromium(url, script, profile):
    """The result of a script in the loaded page, over the DevTools pipe. No other host resolves."""
    flags = "headless disable-gpu no-first-run disable-background-networking no-proxy-server"
    flags += " disable-component-update disable-sync remote-debugging-pipe window-size=500,800"
    flags += " no-sandbox" * (os.geteuid() == 0)
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={profile}"]
    options.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "-", CHROMIUM, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as browser:

        def call(method, until=None, sessionId=None, **params):  # noqa: N803
            message = {"id": 1, "method": method, "params": params, "sessionId": sessionId}
            browser.stdin.write(
                json.dumps({k: v for k, v in message.items() if v}).encode() + b"\0"
            )
            browser.stdin.flush()
            while True:
                reply = json.loads(b"".join(iter(lambda: browser.stdout.read(1) or b"\0", b"\0")))
                if reply.get("method") == until:
                    return reply.get("result")

        watchdog = threading.Timer(100, browser.kill)
        watchdog.start()
        try:
            target = call("Target.createTarget", url="about:blank")
            page = call("Target.attachToTarget", flatten=True, **target)
            call("Page.enable", **page)
            call("Page.navigate", "Page.loadEventFired", url=url, **page)
            found = call("Runtime.evaluate", expression=script, awaitPromise=True, **page)
            call("Browser.close")
            browser.wait()
            return json.loads(found["result"]["value"])
        finally:
            watchdog.cancel()
            browser.kill()


USING_THE_PAGE = """(async () => {
    const seen = [], get = (id) => document.getElementById(id);
    for (const [button, fields] of STEPS) {
        for (const id in fields) get(id).value = fields[id];
        document.querySelector(button).click();
        while (document.body.ariaBusy === "true") await new Promise(go => setTimeout(go, 20));
        seen.push({
            text: document.body.innerText,
            rows: [...get("answer").rows].map(row => [...row.cells].map(cell => cell.innerText)),
            images: document.images.length,
            overflow: document.documentElement.scrollWidth - innerWidth,
        });
    }
    return JSON.stringify(seen);
})()"""


@pytest.mark.skipif(not CHROMIUM or os.name != "posix", reason="needs Chromium")
def test_the_page_in_a_browser(steward, tmp_path):
    sql = f'SELECT sector, AVG(items) AS "{MARKUP}" FROM data JOIN shops USING (shop) GROUP BY 1'
    steps = [
        ("#sign-in button", {"token": "wrong"}),
        ("#sign-in button", {"token": steward.token(MARKUP, 150)}),
        ("#dry-run", {"sql": sql, "amount": "100"}),
        ("#run", {}),
        ("#check", {}),
        ("#run", {"sql": f'SELECT SUM("{MARKUP}") FROM data'}),
    ]
    with steward.serving() as client:
        script = USING_THE_PAGE.replace("STEPS", json.dumps(steps))
        seen = in_chromium(str(client.base_url), script, tmp_path / "profile")
    wrong, signed_in, dry, answered, checked, refused = seen
    assert "missing or wrong" in wrong["text"] and "Query" not in wrong["text"]
    assert f"{MARKUP}, you have rho = 150 left" in signed_in["text"]
    assert "would cost rho = 100" in dry["text"] and dry["rows"][2][0] == "centred sum of items"
    assert [row[0] for row in answered["rows"]] == ["sector", MARKUP, "cars"]
    assert answered["rows"][0][1] == MARKUP and "rho = 50 left" in answered["text"]
    assert [row[-1] for row in checked["rows"]] == ["verdict", "holds", "fails"]
    assert "it is a repeat" in checked["text"] and f'no column "{MARKUP}"' in refused["text"]
    assert all(step["images"] == 0 and step["overflow"] <= 0 for step in seen)
