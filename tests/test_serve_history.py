"""Analysts' histories, fresh answers and downloads."""

import csv
import io
import json
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from noisewall.errors import InputError, StorageError
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates
from noisewall.sql.answers import AnswerStore, as_record
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.history import AnalystHistory
from noisewall.sql.server.request_log import RequestLog
from query_world import SHOP_FACTS
from serve_world import BY_SHOP, COUNT, ask, bearing, history, quick_steward

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def steward(tmp_path, monkeypatch):
    return quick_steward(tmp_path, monkeypatch)


def rows(client, number, token=""):
    return client.get(f"/api/history/{number}", headers=bearing(token)).json()["rows"]


def all_rows(client, token):
    return [rows(client, entry["id"], token) for entry in reversed(history(client, token))]


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_history_has_ones_own_answers_and_outlasts_a_restart(steward):
    ann, bob = steward.token("ann", 1), steward.token("../ann", 1)
    with steward.serving(ann) as client:
        assert history(client) == []
        assert ask(client, BY_SHOP, dry_run=True).json()["share"] == pytest.approx(0.1)
        first, repeat = ask(client, BY_SHOP).json(), ask(client, BY_SHOP.lower()).json()
        fresh = ask(client, BY_SHOP, fresh=True).json()
        assert ask(client, BY_SHOP).json()["id"] == 2
        assert ask(client, rho=2).status_code == 403
        other = ask(client, BY_SHOP, bob).json()
    assert [reply["id"] for reply in (first, repeat, fresh, other)] == [1, 1, 2, 1]
    assert repeat["rows"] == first["rows"] != fresh["rows"] != other["rows"]
    said = [sum("stored answer" in note for note in r["notes"]) for r in (first, repeat, fresh)]
    assert said == [0, 1, 0]
    with steward.serving(steward.token("ann", None)) as client:
        assert [(own["id"], own["time"], own["rho"], own["share"]) for own in history(client)] == [
            (own["id"], own["privacy"]["answered"], 0.1, pytest.approx(0.1))
            for own in (fresh, first)
        ]
        assert history(client)[0]["request"] == {"sql": BY_SHOP, "rho": 0.1}
        assert all_rows(client, "") == [first["rows"], fresh["rows"]]
        assert all_rows(client, bob) == [other["rows"]]
        assert client.get("/api/history/1").json()["privacy"]["repeat"]
        for path in ("2", "2/download", "0", "-1", "index", "9" * 5000):
            assert client.get(f"/api/history/{path}", headers=bearing(bob)).status_code == 404
        assert client.get("/api/account").json()["additive"]["left"] == 0.8
    assert steward.spent == 0.3
    assert Path(f"{steward.ledger}.history").stat().st_mode & 0o77 == 0


def test_a_fresh_answer_that_names_the_one_it_replaces_is_bought_once(steward):
    # At this budget there is no noise, so all the answers are equal.
    with steward.serving(steward.token("ann", 1e7)) as one, steward.serving() as other:
        other.headers = one.headers
        assert ask(one, rho=1e6).json()["id"] == 1
        with ThreadPoolExecutor(4) as pool:
            again = {"rho": 1e6, "fresh": True, "replaces": 1}
            replies = list(pool.map(lambda client: ask(client, **again).json(), [one, other] * 2))
        replies.append(ask(one, **again).json())
        assert sorted(reply["privacy"]["repeat"] for reply in replies) == [False] + [True] * 4
        assert {reply["id"] for reply in replies} == {2} and steward.spent == 2e6
        assert ask(one, **again, dry_run=True).json()["share"] == 0
        assert ask(one, **again | {"replaces": 2}, dry_run=True).json()["share"] > 0.099
        assert "goes with fresh" in ask(one, replaces=2).json()["error"]
        assert [ask(one, rho=1e6, fresh=True).json()["id"] for _ in range(2)] == [3, 4]
    assert steward.spent == 4e6


def test_a_fresh_request_that_is_sent_twice_at_once_pays_once(steward, monkeypatch):
    add, both_arrived = RequestLog.add, threading.Barrier(2, timeout=60)

    def add_together(log, entry):
        add(log, entry)
        if entry.status is None and entry.asked.get("fresh"):
            both_arrived.wait()

    monkeypatch.setattr(RequestLog, "add", add_together)
    with steward.serving(steward.token("ann", 1)) as client, ThreadPoolExecutor(2) as pool:
        ask(client, BY_SHOP)
        monkeypatch.setattr("noisewall.sql.server.routes._TICK", 1)  # so the first surely waits
        replies = list(pool.map(lambda _: ask(client, BY_SHOP, fresh=True).json(), range(2)))
    assert sorted(reply["privacy"]["repeat"] for reply in replies) == [False, True]
    assert replies[0]["rows"] == replies[1]["rows"] and steward.spent == 0.2


def test_a_query_sets_its_own_contribution_bounds(tmp_path, monkeypatch):
    steward = quick_steward(tmp_path, monkeypatch, max_rows=2)
    with steward.serving(steward.token("ann", 1e7)) as client:
        per_person = pl.read_csv(tmp_path / "visits.csv")["person"].value_counts()["count"]
        for bounds, most in (({}, 2), ({"max_rows": 5}, 5)):
            (row,) = ask(client, rho=1e6, **bounds).json()["rows"]
            assert row["n"] == per_person.clip(upper_bound=most).sum()
        bounds = {"max_groups": 2, "max_rows_per_group": 3}
        assert ask(client, BY_SHOP, **bounds).json()["privacy"].items() >= bounds.items()
        assert history(client)[0]["request"] == {"sql": BY_SHOP, "rho": 0.1} | bounds
        for wrong in (0, 1.5, "2", True, 10**7):
            assert "max_groups" in ask(client, max_groups=wrong).json()["error"]
    assert steward.spent == 2e6 + 0.1


def test_answers_from_the_command_line_reach_only_their_own_analyst(tmp_path, monkeypatch):
    steward = quick_steward(tmp_path, monkeypatch, max_rows=2, epsilon=1, delta=1e-4, limit=50)
    tokens = {name: steward.token(name, 10) for name in ("ann", "bob", "cyd")}
    long = f"{BY_SHOP} HAVING {' AND '.join(f'mean > -{n}0' for n in range(2, 50))}"
    paid = {
        who: [
            as_record(steward.query(sql, who, **options))["rows"]
            for sql, options in ((BY_SHOP, {"epsilon": 0.7}), (long, {"rho": 0.02, "max_rows": 3}))
        ]
        for who in ("ann", None, "bob")
    }
    with steward.serving() as client:
        for who, token in tokens.items():
            found = all_rows(client, token)
            assert sorted(found, key=str) == sorted(paid.get(who, []), key=str)
        for entry in history(client, tokens["bob"]):
            assert ask(client, token=tokens["bob"], **entry["request"]).json()["id"] == entry["id"]
        spent = client.get("/api/account", headers=bearing(tokens["bob"])).json()["additive"]
        shares = sum(entry["share"] for entry in history(client, tokens["bob"]))
        assert shares == pytest.approx(1 - spent["left"] / spent["allowance"])


def test_an_answer_from_elsewhere_is_kept_before_it_is_replaced_or_else_listed_as_missing(steward):
    with steward.serving(steward.token("ann", 1)) as client:
        steward.query(BY_SHOP, "ann", rho=0.1)
        second = steward.query(BY_SHOP, "ann", rho=0.1, fresh=True)
        assert ask(client, BY_SHOP, fresh=True).json()["id"] == 2
        assert rows(client, 1) == as_record(second)["rows"]
        statuses = sorted(entry["status"] for entry in history(client))
        assert statuses == ["answered", "answered", "missing"]
    assert steward.spent == 0.3


def test_an_answer_that_the_last_release_stored_under_another_spec_is_found(steward, tmp_path):
    old = shutil.copytree(STORED / "busy-ledger-2", tmp_path / "old")
    steward.spec, steward.ledger, steward.synthetic = old / "spec.toml", old / "ledger.sqlite", None
    (old / "ledger.sqlite.answers" / "damaged.json").write_text("{")
    (own,) = (q for q in json.loads((old / "asked.json").read_text()) if q["analyst"] == "ann")
    with steward.serving(steward.token("ann", None)) as client:
        assert [entry["query"] for entry in history(client)] == [own["sql"]]
        assert rows(client, 1) == own["rows"]
        assert history(client, steward.token("new", 1)) == []


@pytest.mark.parametrize("fresh", [{}, {"fresh": True, "replaces": 1}], ids=["first", "fresh"])
@pytest.mark.parametrize(("step", "status"), [("guarantee", "unfinished"), ("finish", "answered")])
def test_a_stop_between_the_charge_and_the_reply_loses_nothing(
    steward, monkeypatch, fresh, step, status
):
    request = {"sql": BY_SHOP, "rho": 0.1} | fresh
    with steward.serving(token := steward.token("ann", 0.2 if fresh else 0.1)) as client:
        earlier = [ask(client, BY_SHOP).json()["rows"]] if fresh else []
        with monkeypatch.context() as patch:
            # Nothing cleans up after this error, so the files are as a kill would leave them.
            patch.setattr(PrivateAggregates, step, failing(RuntimeError()))
            assert ask(client, **request).status_code == 500
    with steward.serving(token) as client:
        (stopped,) = (own for own in history(client) if not (fresh and own["id"] == 1))
        assert stopped["status"] == status
        assert status == "answered" or stopped["request"] == request
        answer = ask(client, **request).json()
        assert all_rows(client, token) == [*earlier, answer["rows"]]
    assert steward.spent == (0.2 if fresh else 0.1)


def test_a_history_that_cannot_be_written_loses_nothing(steward, monkeypatch):
    full, run = failing(StorageError("the disk is full")), QueryRunner.run

    def run_and_fill_the_disk(*arguments):
        answer = run(*arguments)
        patch.setattr("noisewall.sql.server.history.write_text", full)
        patch.setattr(AnswerStore, "put", full)
        return answer

    with steward.serving(steward.token("ann", 1)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(QueryRunner, "run", run_and_fill_the_disk)
            answer = ask(client, BY_SHOP).json()
            assert answer["id"] is None and "history" in answer["notes"][-1]
            assert ask(client, BY_SHOP).json()["rows"] == answer["rows"]
            assert ask(client, COUNT).status_code == 500
            assert ask(client, BY_SHOP, fresh=True).status_code == 500
        assert all_rows(client, "") == [answer["rows"]]
    assert steward.spent == 0.1


def test_downloads_are_free_and_keep_text_as_text(steward, tmp_path):
    calamine = pytest.importorskip("python_calamine")
    labels = ["=1+1", "007", "{=2}", 'é, "\nb']
    facts = SHOP_FACTS.select("shop", sector=pl.Series(labels[:2]), note=pl.Series(labels[2:]))
    facts.write_csv(tmp_path / "shops.csv")
    sql = 'SELECT sector, note, AVG(paid) AS "@mean" FROM data JOIN shops USING (shop) GROUP BY ALL'
    with steward.serving(steward.token("ann", 9)) as client:
        answer = ask(client, sql, rho=9).json()
        files = {
            kind: client.get("/api/history/1/download", params={"format": kind})
            for kind in ("csv", "json", "parquet", "xlsx", "pdf")
        }
    assert "csv, json" in files["pdf"].json()["error"] and steward.spent == 9
    assert files["xlsx"].headers["Content-Disposition"] == 'attachment; filename="answer-1.xlsx"'
    values = [list(row.values()) for row in answer["rows"]]
    assert {text for row in values for text in row[:2]} == {*labels}
    assert files["json"].json()["rows"] == answer["rows"]
    assert pl.read_parquet(files["parquet"].content).to_dicts() == answer["rows"]

    header, *lines = csv.reader(io.StringIO(files["csv"].content.decode("utf-8-sig")))
    assert header == ["sector", "note", "'@mean", "'@mean_low", "'@mean_high"]
    assert [[*line[:2], *map(float, line[2:])] for line in lines] == [
        [row[0].replace("=1", "'=1"), *row[1:]] for row in values
    ]
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(files["xlsx"].content))
    header, *lines = book.get_sheet_by_name("Answer").to_python()
    assert header == answer["columns"] and lines == [pytest.approx(row) for row in values]
    assert ["rho", 9] in book.get_sheet_by_name("Notes").to_python()
    sheet = zipfile.ZipFile(io.BytesIO(files["xlsx"].content)).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet


def test_a_stored_history_of_format_1(tmp_path):
    ledger = shutil.copytree(STORED / "history-1", tmp_path / "stored") / "ledger.sqlite"
    stored = AnalystHistory(ledger, "Shops", "ann")
    index, request = stored.index(), {"sql": BY_SHOP, "rho": 0.1}
    assert [(kept.id, kept.cost["rho"], kept.request) for kept in index.answers] == [
        (1, 0.1, request),
        (2, 0.1, request),
    ]
    assert [begun.request for begun in index.begun] == [{"sql": COUNT, "epsilon": 0.5}]
    assert stored.answer(1).table["shop"].to_list() == ["bakery", "garage", "pharmacy"]
    assert [stored.keep(stored.answer(number), None) for number in (1, 2)] == [1, 2]
    (stored.folder / "index.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="later noisewall"):
        stored.index()
