"""The command and the session: files, refusals, charges and stored answers."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from datetime import date, datetime
from fractions import Fraction
from pathlib import Path

import polars as pl
import pytest

import noisewall
from noisewall import BudgetError, InputError
from noisewall.compute.database import Database
from noisewall.sql.answers import AnswerStore
from noisewall.sql.server.tokens import grant_token
from noisewall.sql.terms import Term
from query_world import HUGE, SHOP_FACTS, nearly_exact, session, spec, spent, visits
from support import SHARED, accounts, needs_shared
from test_docs import blocks

COUNT = "SELECT COUNT(*) AS n FROM data"
BY_TOWN = "SELECT town, COUNT(*) AS n FROM data GROUP BY town"


def test_a_release_spec_with_counts_globs_and_groupings(study, command):
    merged = study.records.group_by(study.records.columns).len("people").sort(pl.all())
    study.spec["data"] = {"path": "part-*", "count": "people"}
    study.spec["groupings"] = {"major": {"of": "group", "groups": {"yes": [1], "no": [2, 3, 4]}}}
    path, out = study.write(), study.folder / "answer.csv"
    merged[:50].write_csv(study.folder / "part-0", separator=";")
    merged[50:].cast({"town": int, "block": int}).write_parquet(study.folder / "part-1")
    sql = (
        'select Ward, major, count(*) people, sum("group") t from data where town = 2 and '
        "region = 'North' group by 1, 2"
    )
    options = ("--epsilon", HUGE, "--ledger", study.ledger, "--out", out)
    assert command("query", path, sql, *options)[0] == 0
    answer = pl.read_csv(out)
    assert answer.columns[:6] == ["Ward", "major", "people", "t", "people_low", "people_high"]
    rows = study.records.join(study.blocks, ["region", "town", "block"])
    rows = rows.filter(town="02", region="North")
    assert answer.height == 6  # those blocks are in A, B or no ward
    for ward, major, people, total, *_ in answer.rows():
        own = rows.filter(
            pl.col("ward").eq_missing(ward), (pl.col("group") == 1) == (major == "yes")
        )
        assert (people, total) == (own.height, own["group"].sum())
    code, _, error = command("query", path, sql, *options)
    assert code == 2 and "exists already" in error and len(study.charges()) == 1


@needs_shared
def test_a_dry_run_on_rhode_island(command):
    sql = "SELECT county, tract, AVG(voting_age) FROM data GROUP BY county, tract"
    code, out, _ = command(
        "query", SHARED / "specs/rhode-island.toml", sql, "--rho", 0.02, "--dry-run"
    )
    assert code == 0 and "rho = 0.02" in out and "244 groups" in out and "within 16 " in out


def test_a_seed_is_free_and_marks_every_output(study, command):
    ask = ("query", study.write(), COUNT, "--ledger", study.ledger, "--seed", 1)
    for name in ("a.csv", "a.json", "a.parquet"):
        assert "NOT PRIVATE" in command(*ask, "--out", study.folder / name)[2]
        assert b"NOT PRIVATE" in (study.folder / name).read_bytes()
    assert "NOT PRIVATE" in command(*ask)[1]
    assert json.loads(command(*ask, "--json")[1])["privacy"]["private"] is False
    assert not study.ledger.parent.exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_an_answer_that_is_printed_to_a_full_disk_is_kept(study, command):
    asked = ["query", str(study.write()), COUNT, "--ledger", str(study.ledger)]
    with Path("/dev/full").open("w") as full:
        line = [sys.executable, "-m", "noisewall", *asked, "--fresh"]
        ended = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert ended.returncode == 2 and "it costs nothing more.\n" in ended.stderr
    assert command(*asked)[0] == 0 and len(study.charges()) == 1


def test_a_dry_run_reads_and_writes_nothing_and_tells_the_noise(tmp_path):
    sql = "SELECT shop, SUM(items) AS s, COUNT(*) > 3 AS many FROM data GROUP BY shop"
    dry = session(data=tmp_path / "missing.csv").query(sql, rho=0.5, dry_run=True)
    assert dry.table.is_empty() and dry.table.schema == session().query(sql, seed=0).table.schema
    assert not (tmp_path / "user-data").exists()
    # Two groups change, by 9 and 1 at most, and each measurement has rho = 1/4.
    deviations = [entry["deviation"] for entry in dry.privacy["measurements"]]
    assert deviations == pytest.approx([(2 * 9 * 11 * 2) ** 0.5, 2])


def test_a_repeat_is_free_whatever_the_records_or_the_spelling(tmp_path):
    ledger, content = tmp_path / "ledger", spec()
    content["privacy"]["limit"] = 2.5
    sql = "SELECT shop, AVG(paid) AS m, COUNT(*) > 70 AS big FROM data GROUP BY shop"
    first = session(content, ledger=ledger).query(sql)
    respelt = "select shop, avg( d.PAID ) m, count(*)>70 big from DATA d group by 1; -- again"
    later = session(content, pl.DataFrame({"unusable": [1]}), ledger)
    again = later.query(respelt)
    assert again.table.equals(first.table) and again.table.schema == first.table.schema
    assert (first.privacy["repeat"], again.privacy["repeat"]) == (False, True)
    assert later.query(sql, dry_run=True).privacy["repeat"] and spent(ledger) == {"shops": 1}

    asking = session(content, ledger=ledger)
    assert not asking.query(sql, fresh=True).table.equals(first.table)
    assert not asking.query(sql, rho=0.5).privacy["repeat"]
    assert asking.query(sql).privacy["repeat"] and spent(ledger) == {"shops": Fraction(5, 2)}
    assert "would refuse" in later.query(COUNT, dry_run=True).notes[0]
    with pytest.raises(BudgetError):
        later.query(COUNT)
    with pytest.raises(BudgetError):
        session(content, ledger=ledger, shops=SHOP_FACTS[:1]).query(sql)


def test_a_stored_answer_of_format_1(tmp_path):
    store = AnswerStore(
        shutil.copytree(Path(__file__).parent / "stored/answers-1", tmp_path / "answers")
    )
    [path] = store.folder.glob("*.json")
    answer = store.get(path.stem)
    assert answer.table.dtypes[:4] == [pl.String, pl.Int64, pl.Float64, pl.Boolean]
    assert answer.table["shop"].to_list() == ["bakery", "garage", "pharmacy"]
    assert answer.privacy["rho"] == 1
    for text, message in (
        ('{"format": 3}', "later noisewall"),
        ('{"format": 1, "col', "remove"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            store.get(path.stem)


def test_a_stored_answer_of_format_2_has_dates():
    store = AnswerStore(Path(__file__).parent / "stored/answers-2")
    [path] = store.folder.glob("*.json")
    table = store.get(path.stem).table
    assert table.dtypes[:3] == [pl.Date, pl.Datetime("us"), pl.Int64]
    assert table.row(0)[:2] == (date(2019, 11, 30), datetime(2019, 11, 1))


def test_delta_adds_up_to_a_limit_that_the_spec_cannot_raise(tmp_path, command):
    ledger = tmp_path / "ledger"
    for rho in (1, 2):
        answer = session(spec(delta_limit=2e-6, delta=1e-6), ledger=ledger).query(BY_TOWN, rho=rho)
    assert answer.table["town"].to_list() == ["12", "Ayr", "Bath", "Cork"]
    generous = session(spec(delta_limit=0.1, delta=1e-6), ledger=ledger)
    with pytest.raises(BudgetError, match=r"delta = 0 left"):
        generous.query(BY_TOWN, rho=3)
    assert spent(ledger) == {"shops": 3}
    assert accounts(ledger)["shops"]["selection"] == {"spent": 2e-6, "limit": 2e-6}
    assert command("ledger", "set-limit", "shops (delta)", 3e-6, "--ledger", ledger)[0] == 0
    generous.query(BY_TOWN, rho=3)
    assert "took delta = 3e-06 of 3e-06" in command("ledger", "--ledger", ledger)[1]


def test_records_that_do_not_fit_are_for_the_steward_alone(study, command):
    study.records[3, "home"] = "CANARY"
    ask = ("query", study.write(), COUNT, "--ledger", study.ledger, "--epsilon", HUGE)
    code, _, error = command(*ask)
    assert code == 2 and 'column "home"' in error and 'line 5: "CANARY"' in error
    assert "No budget was spent" in error
    grant_token(study.write(), "ann", HUGE**2, study.ledger)
    code, _, error = command(*ask, "--analyst", "ann")
    assert code == 2 and "CANARY" not in error and not study.charges()
    assert command(*ask, "--analyst", "bob")[0] == 3

    study.spec["data"]["unknown"], study.spec["invariants"] = "drop", []
    study.write()
    _, out, error = command(*ask, "--analyst", "ann")
    assert out.splitlines()[1].startswith(f"{study.records.height - 1},") and "drop" not in error
    assert re.search("1 record has a value outside .* will be dropped", command(*ask)[2])


def test_values_are_read_as_the_spec_declares():
    content = {
        "name": "spellings",
        "attributes": {
            "size": {"from": 0, "to": 10**9, "missing": "unknown"},
            "age": {"bins": [0, 9, 10, float("inf")], "missing": -1},
            "ill": [False, True],
        },
        "query": {"columns": {"pay": {"type": "whole", "low": 0, "high": 5000}}},
    }
    rows = {
        "Size": ["1,000", "unknown", "true", None],
        "age": ["[10, inf)", "-1", "9.5", "3"],
        "ill": ["1", "FALSE", "true", "0"],
        "pay": ["9999", "NA", "12.0", None],
    }
    asking = noisewall.Session(content, data=pl.DataFrame(rows).to_pandas(), rho=1)
    sql = "SELECT age, SUM(size), SUM(LEAST(COALESCE(age, 0), 99)), SUM(ill), SUM(pay) FROM data"
    assert nearly_exact(asking, f"{sql} GROUP BY age ORDER BY age DESC") == [
        pytest.approx(row, abs=1e-4)
        for row in (
            ("-1", 0, 0, 0, 0),
            ("[10, inf)", 1000, 10, 1, 5000),
            ("[9, 10)", 1, 9.5, 1, 12),
            ("[0, 9)", 0, 3, 0, 0),
        )
    ]
    for column, value in (("Size", "1.5"), ("pay", "lots"), ("pay", "0.5"), ("age", "-3")):
        with pytest.raises(InputError, match=f'column "{column.lower()}": .* row 1: "{value}"'):
            noisewall.query(content, COUNT, data=pl.DataFrame(rows | {column: value}), rho=1)


def test_one_record_cannot_change_how_the_text_of_others_is_read(tmp_path):
    towns = pl.Series(["Li\u00e8ge", "Lie\u0300ge"])
    visits(2).with_columns(town=towns).write_csv(path := tmp_path / "visits.csv")
    sql = f"{COUNT} WHERE town = '{towns[0]}'"
    assert nearly_exact(session(data=path), sql) == [(2,)]
    path.write_bytes(path.read_bytes() + "1,garage,30,1,1,1,Besan\u00e7on\n".encode("cp1252"))
    with pytest.raises(InputError, match="set encoding"):
        nearly_exact(session(data=path), sql)


@pytest.mark.parametrize("frame", [visits(), visits().to_arrow()])
def test_a_table_in_place_of_the_spec_is_shown_the_right_call(frame):
    for call in (noisewall.Session, lambda given: noisewall.query(given, COUNT)):
        with pytest.raises(InputError, match=r'Session\("spec.toml", data=frame\)'):
            call(frame)


@pytest.mark.parametrize("name", ["^x$", "*", "^.*$"])
@pytest.mark.parametrize("ending", ["", "ORDER BY shop"])
def test_an_output_may_be_named_like_a_pattern(name, ending, tmp_path):
    asking = session(ledger=tmp_path / "ledger")
    sql = f'SELECT shop, COUNT(*) AS "{name}" FROM data GROUP BY shop {ending}'
    expected = [(shop, n, n, n) for shop, n in visits().group_by("shop").len().sort("shop").rows()]
    for dry_run, rows in ((True, []), (False, expected), (False, expected)):
        table = asking.query(sql, epsilon=HUGE, dry_run=dry_run).table
        assert table.columns == ["shop", name, f"{name}_low", f"{name}_high"]
        assert table.rows() == rows


def test_a_column_may_be_named_with_a_star():
    data = pl.DataFrame({"shop": ["garage"] * 2, "age": [1, 2], "items": [0, 0], "*": [3, 4]})
    asking = session(spec(columns={"*": {"type": "whole", "low": 3, "high": 4}}), data)
    sql = 'SELECT "*", SUM("*") AS total FROM data GROUP BY "*"'
    assert nearly_exact(asking, sql) == [(3, 3), (4, 4), (None, 0)]


def test_a_query_whose_groups_are_all_too_small_has_no_rows():
    sql = "SELECT town, MEDIAN(items), VARIANCE(paid) FROM data GROUP BY town"
    asking = session(spec(max_rows=2, delta_limit=1e-9), visits(3))
    assert asking.query(sql, rho=1e-9).table.equals(asking.query(sql, dry_run=True).table)


def test_without_a_cap_a_person_counts_once():
    content = spec() | {"data": {"id": "person"}}
    answer = session(content).query(COUNT, epsilon=HUGE, seed=0)
    assert answer.table["n"][0] == visits()["person"].n_unique()
    assert "at most 1 row" in answer.notes[1] and "default" in answer.notes[1]


def test_text_stays_text():
    name, towns = 'x"; DROP TABLE t0; --', ["=1+1", "it's \\' --"]
    data = visits(2).with_columns(town=pl.Series(towns))
    sql = (
        'SELECT town AS "x""; DROP TABLE t0; --", COUNT(*) AS n FROM data '
        "WHERE town IN ('=1+1', 'it''s \\'' --') GROUP BY town"
    )
    table = session(data=data).query(sql, epsilon=HUGE, seed=0).table
    assert table[name].to_list() == towns and table["n"].to_list() == [1, 1]


REFUSED = {
    "SELECT * FROM data": "would show records",
    "SELECT age, COUNT(*) FROM data": "single record's value",
    "SELECT COUNT(*) FROM data HAVING paid > 3": "single record's value",
    "SELECT COUNT(*) FROM data ORDER BY paid": "single record's value",
    "SELECT 1 FROM data": "no aggregate",
    "SELECT COUNT(*)": "reads no table",
    "SELECT MAX(age) FROM data": "one person's value",
    "SELECT LIST(age) FROM data": "known to be safe",
    "SELECT SKEWNESS(age) FROM data": "The aggregates are: COUNT, COUNT_BIG,",
    "SELECT CORR(age, tip) FROM data": 'needs bounds for "tip"',
    "SELECT SUM(DISTINCT age) FROM data": "known to be safe",
    "SELECT SUM(age) OVER () FROM data": "single record's value",
    "SELECT COUNT(data.*) FROM data": "known to be safe",
    "SELECT SUM(RANDOM()) FROM data": "known to be safe",
    "SELECT COUNT(*) FROM data WHERE age > 80 AND ERROR('x')": "known to be safe",
    "SELECT MEDIAN(age) FROM data GROUP BY ROLLUP (shop)": "do not add up",
    "SELECT COUNT(*) FROM data TABLESAMPLE 5 PERCENT": "known to be safe",
    "SELECT COUNT(*) FROM data LIMIT 5 PERCENT": "known to be safe",
    "SELECT DISTINCT ON (shop) COUNT(*) FROM data": "known to be safe",
    "SELECT SUM(COUNT(*)) FROM data": "only one row is known",
    "SELECT SUM(salary) FROM data": 'no column "salary"',
    "SELECT SUM(town) FROM data": "needs a number",
    "SELECT SUM(town + 1) FROM data": "Use CAST",
    "SELECT QUANTILE(age, 1) FROM data": "no quantile",
    "SELECT SUM(1e999) FROM data": "plain number",
    "SELECT COUNT(*) FROM data WHERE age = 'old'": "beside a number",
    "SELECT COUNT(*) FROM data WHERE shop > 18": "beside a number",
    "SELECT COUNT(*) FROM data WHERE town LIKE '%a%a%a%'": "very long",
    "SELECT COUNT(*) FROM data WHERE age > (SELECT AVG(age) FROM data)": "rows to another",
    "SELECT person, COUNT(*) FROM data GROUP BY person": "names a person",
    BY_TOWN: "delta_limit",
    "SELECT COUNT(*) FROM data GROUP BY FLOOR(paid * 999), FLOOR(age * 999)": "250,000 groups",
    "SELECT MEDIAN(age) FROM data GROUP BY FLOOR(paid * 99)": "10,000 quantiles",
    "SELECT COUNT(*) FROM data WHERE shop = 'zoo' GROUP BY shop": "no group",
    "SELECT COUNT(*) a, SUM(age) A FROM data": "two columns",
    "SELECT COUNT(*) n, SUM(age) n_low FROM data": "interval",
    "SELECT COUNT(*) FROM data JOIN data USING (person)": "twice",
    "SELECT COUNT(*) FROM data, shops": "several rows",
    "SELECT COUNT(*) FROM data JOIN shops ON tax > paid": "several rows",
    "SELECT COUNT(*) FROM data JOIN shops ON tax = paid": "several rows",
    "SELECT COUNT(*) FROM data JOIN shops ON shops.shop = shops.shop": "several rows",
    "SELECT COUNT(*) FROM data JOIN shops ON code = age": "CAST the side",
    "SELECT COUNT(*) FROM data FULL JOIN shops USING (shop)": "neither",
    "SELECT COUNT(*) FROM shops": "starts from the public table",
    "SELECT COUNT(*) FROM data JOIN calls ON minutes = age": "two people",
    "SELECT COUNT(*) FROM data d JOIN calls c ON d.person = c.person OR TRUE": "two people",
    "SELECT COUNT(*) FROM data JOIN calls c ON c.person = c.person": "two people",
    "SELECT COUNT(*) FROM 'OWN_FILE'": "no table",
    "SELECT COUNT(*) FROM read_csv('OWN_FILE')": "not a table",
    "COPY data TO 'OWN_FILE'": "begin with SELECT",
    f"{COUNT}; {COUNT}": "more than one",
    f"{COUNT} UNION {COUNT}": "more than one",
    "": "begin with SELECT",
    "SELECT COUNT( FROM data": "not valid SQL",
    "SELECT 'open": "not valid SQL",
    f"{COUNT} WHERE town = '\ud800'": "not text",
    f"{COUNT} WHERE town = '{'x' * 201}'": "200 characters",
    f"{COUNT} WHERE {'(' * 2000}TRUE{')' * 2000}": "not valid SQL",
    f"{COUNT} WHERE {' OR '.join(['age = 1'] * 200)}": "too deeply",
    f"{COUNT} WHERE {'LN(' * 15}age{')' * 15} > 0": "too intricate",
    f"{COUNT} WHERE {'NULLIF(' * 15}age{', 1)' * 15} > 0": "too intricate",
    f"{COUNT} WHERE {'ARRAY[' * 50}1{']' * 50}": "known to be safe",
    f"{COUNT} WHERE {'DATE(' * 50}1{')' * 50}": "known to be safe",
    COUNT + " " * 10_000: "10,000 characters",
}


def test_what_cannot_be_proved_safe_is_refused_with_the_reason(tmp_path):
    (own := tmp_path / "own.csv").write_text("a\n1\n")
    content = spec(max_rows=10**6, private={"calls": {"columns": {"minutes": "whole"}}})
    shops = SHOP_FACTS.with_columns(tax=pl.Series([0.0, -0.0]), code=pl.Series(["01", "1"]))
    asking = session(content, ledger=tmp_path / "ledger", shops=shops)
    for sql, reason in REFUSED.items():
        with pytest.raises(InputError) as refused:
            asking.query(sql.replace("OWN_FILE", str(own)))
        assert reason in str(refused.value) and "No budget was spent" in str(refused.value), sql
    with pytest.raises(InputError, match="too wide"):
        asking.query("SELECT SUM(paid) FROM data", epsilon=1e-9)
    assert not spent(tmp_path / "ledger") and own.read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"delta": 1e-6}, "needs a delta_limit"),
        ({"columns": {"x": {"low": 2, "high": 1}}}, "low must lie below"),
        ({"columns": {"x": {"type": "text", "low": 1}}}, "text has no low"),
        ({"columns": {"Shop": "text"}}, "already"),
        ({"private": {"calls": {}}}, "nothing ties"),
        ({"private": {"Data": {}}}, "name of its own"),
        ({"public": {}}, "neither"),
    ],
)
def test_a_wrong_section_is_explained(section, message):
    with pytest.raises(InputError, match=message):
        session(spec(**section))


def test_the_examples_in_the_docs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("visits.toml").write_text(blocks("docs/query.md", "toml")[0])
    visits().with_columns(day=date(2020, 1, 1)).write_csv("visits.csv")
    SHOP_FACTS.write_csv("shops.csv")
    pl.DataFrame({"caller": [1], "minutes": [3]}).write_csv("calls.csv")
    lines = "".join(blocks("docs/query.md", "sh") + blocks("docs/serve.md", "sh")[:1]).splitlines()
    for line in lines:
        if not line.startswith("noisewall serve"):
            assert command(*shlex.split(line)[1:])[0] == 0, line
    exec(blocks("docs/query.md", "python")[0])
    for sql in blocks("docs/sql.md", "sql"):
        assert noisewall.query("visits.toml", sql, rho=0.01).table.height > 2
    assert pl.read_csv("paid.csv").columns[:3] == ["shop", "visits", "mean"]


@pytest.mark.parametrize("keys", ["shop", "age, items", "shop, sector, tax", "items, town"])
def test_bare_columns_skip_duckdb_and_give_its_answer(keys, monkeypatch):
    asking, runs, run = session(spec(delta_limit=1e-3)), [], Database.run
    monkeypatch.setattr(Database, "run", lambda *given: runs.append(1) or run(*given))
    values = "COUNT(*) AS n, SUM(items) AS s, AVG(paid) AS m, MEDIAN(items) AS h"
    sql = f"SELECT {keys}, {values} FROM data LEFT JOIN shops USING (shop) GROUP BY {keys}"
    quick, quick_runs = asking.query(sql, rho=500, seed=1).table, len(runs)
    monkeypatch.setattr(Term, "finite_column", lambda _: None)
    slow = asking.query(sql, rho=500, seed=1).table
    assert quick.height > 2 and quick.schema == slow.schema and quick.equals(slow)
    assert quick_runs < len(runs) / 2


def test_the_docs_find_the_stored_answers_that_may_be_exact(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    asking = session(ledger="ledger.sqlite")
    suspect = "SELECT SUM(items), VAR_POP(cast(items as float)) FROM data"
    for sql in (suspect, "SELECT SUM(items), VAR_POP(items) FROM data"):
        asking.query(sql)
    exec(blocks("docs/query.md", "python")[1])
    (found,) = capsys.readouterr().out.splitlines()
    assert "CAST(items AS" in found
