"""The SQL that is understood: the table of aggregates, and the precedence of operators."""

import itertools
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from sqlglot import exp

import noisewall
from noisewall import InputError
from noisewall.io.specs import load_spec
from noisewall.privacy.ledger import Ledger
from noisewall.sql import aggregates
from noisewall.sql.aggregates import AGGREGATES, AggregateFunction
from noisewall.sql.estimates import Estimate, mean, variance
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.verification import SyntheticData
from query_world import HUGE, SHOP_FACTS, nearly_exact, session, spec, visits

NAMES = [name for function in AGGREGATES for name in function.names.split()]
IN_DUCKDB = {"VAR": "VAR_SAMP(", "VARP": "VAR_POP(", "STD": "STDDEV(", "STDEV": "STDDEV("}
IN_DUCKDB |= {"STDEVP": "STDDEV_POP(", "COUNT_BIG": "COUNT(", "APPROX_QUANTILE": "QUANTILE_DISC("}
IN_DUCKDB |= {"APPROX_COUNT_DISTINCT": "COUNT(DISTINCT "}


def plain(sql, data):
    with duckdb.connect() as database:
        database.register("data", data.to_arrow())
        return database.sql(sql).fetchall()


def synthetic_result(sql, data, folder):
    data.write_parquet(path := folder / "synthetic.parquet")
    loaded, ledger = load_spec(spec(), needs_tables=False), Ledger.at(folder / "ledger")
    runner = QueryRunner(loaded, ledger, visits(), {"shops": SHOP_FACTS})
    return sorted(SyntheticData(path, runner).result(runner.plan(sql, None, None)).rows())


def mean_square(alpha, count, centred, squares):
    first, spread = mean(alpha / 2, count, centred), variance(alpha / 2, count, centred, squares)
    least, most = np.clip(0, first.low, first.high), np.maximum(-first.low, first.high)
    return Estimate(spread.value + first.value**2, spread.low + least**2, spread.high + most**2)


def test_one_entry_adds_an_aggregate(monkeypatch, tmp_path):
    sql = "SELECT shop, MEAN_SQUARE(paid) FILTER (WHERE age > 30) AS m FROM data GROUP BY shop"
    data = visits(5000)
    asking = session(data=data)
    with pytest.raises(InputError, match="known to be safe"):
        asking.query(sql, seed=0)
    statistics = ("count", "centred", "squares")
    new = AggregateFunction("mean_square", "MEAN_SQUARE", statistics, mean_square, "avg({0} * {0})")
    monkeypatch.setattr(aggregates, "AGGREGATES", [*AGGREGATES, new])

    truth = plain(sql.replace("MEAN_SQUARE(paid)", "AVG(paid * paid)") + " ORDER BY shop", data)
    assert nearly_exact(asking, sql) == [pytest.approx(row) for row in truth]
    assert synthetic_result(sql, data, tmp_path) == [pytest.approx(row) for row in truth]
    answer = asking.query(sql, rho=0.3, seed=0)
    assert [entry["rho"] for entry in answer.privacy["measurements"]] == pytest.approx([0.1] * 3)
    for (_, exact), (_, value, low, high) in zip(truth, answer.table.rows(), strict=True):
        assert 0.8 * exact < low < exact < high < 1.2 * exact and value != exact
    with pytest.raises(InputError, match=r"The aggregates are: COUNT, .*, MEAN_SQUARE\."):
        asking.query("SELECT SKEWNESS(age) FROM data")
    with pytest.raises(InputError, match="known to be safe"):
        asking.query("SELECT MEAN_SQUARE(age, paid) FROM data")


@pytest.mark.parametrize("name", NAMES)
def test_every_aggregate_is_in_the_manual_and_agrees_with_duckdb(name, tmp_path):
    assert f"`{name}" in (Path(__file__).parents[1] / "docs/sql.md").read_text("utf-8")
    call = f"{name}(items, 0.3)" if "QUANTILE" in name else f"{name}(items)"
    if name.startswith("PERCENTILE"):
        call = f"{name}(0.3) WITHIN GROUP (ORDER BY items)"
    if name.startswith(("CORR", "COVAR", "REGR")):
        call = f"{name}(items, paid)"
    call = "COUNT_IF(paid > 9)" if name == "COUNT_IF" else call
    sql, data = f"SELECT {call} FROM data", visits(241)
    theirs = sql.replace(f"{name}(", IN_DUCKDB.get(name, f"{name}("))
    expected = [pytest.approx(row) for row in plain(theirs, data)]
    assert nearly_exact(session(data=data), sql) == expected
    assert synthetic_result(sql, data, tmp_path) == expected


def test_labels_tell_the_aggregates_apart():
    labels = [function.label for function in AGGREGATES]
    assert len({*labels, "people", "distinct"}) == len(labels) + 2
    assert len({*NAMES}) == len(NAMES)


ARITHMETIC = ["+", "-", "*", "/", "//", "%", "^"]
INFIX = [*ARITHMETIC, "=", "<", "AND", "OR", "IS DISTINCT FROM"]
POSTFIX = ["IS NULL", "IS NOT NULL", "IS TRUE", "IN (0, 2)", "NOT BETWEEN 1 AND 2"]
CHAINS = {
    "arithmetic": [f"a {x} b {y} c" for x, y in itertools.product(ARITHMETIC, repeat=2)],
    "comparisons": [f"a {x} b {y} c" for x in INFIX for y in INFIX if not {x, y} <= {*ARITHMETIC}],
    "prefixes": [f"{x} a {y}" for x in ("-", "NOT") for y in POSTFIX + [f"{z} b" for z in INFIX]],
    "postfixes": [f"a {x} b {y}" for x in INFIX for y in POSTFIX],
}


@pytest.mark.parametrize("chains", CHAINS.values(), ids=CHAINS)
def test_operators_bind_and_associate_as_in_duckdb(chains):
    rows = list(itertools.product([1, 2, 3, 5, None], repeat=3))
    data = pl.DataFrame(rows, schema=["a", "b", "c"], orient="row").with_row_index("id")
    columns = {name: {"type": "whole", "low": 1, "high": 5} for name in "abc"}
    content = {"name": "chains", "attributes": {"id": {"from": 0, "to": len(rows) - 1}}}
    asking = noisewall.Session(content | {"query": {"columns": columns}}, data=data, epsilon=HUGE)
    expected = {}
    with duckdb.connect() as database:
        database.register("data", data.to_arrow())
        for chain in chains:
            clamped = f"GREATEST(LEAST(COALESCE(CAST({chain} AS DOUBLE), -77), 999), -999)"
            try:
                found = database.sql(f"SELECT {clamped} FROM data ORDER BY id").fetchall()
            except duckdb.Error:  # as for the sum of a number and a truth value
                continue
            expected[f"SUM({clamped})"] = [value for (value,) in found]
    assert len(expected) > len(chains) / 2
    for start in range(0, len(expected), 20):
        sums = list(expected)[start : start + 20]
        table = asking.query(f"SELECT {', '.join(sums)} FROM data GROUP BY id", seed=0).table
        for item, column in zip(sums, table, strict=False):
            np.testing.assert_allclose(column, expected[item], atol=1e-4, err_msg=item)


def test_a_remainder_binds_tighter_than_a_difference():
    sql = "SELECT COUNT(*) FROM data WHERE age - age % 10 = 40"
    assert nearly_exact(session(), sql) == [(visits()["age"].is_between(40, 49).sum(),)]


@pytest.mark.parametrize(
    "grouping",
    [
        "(age - age) % 10 = 40",
        "age % (10 * 2) = 4",
        "age < (paid IS NULL)",
        "age = (paid IS NOT NULL)",
        "(age IS DISTINCT FROM paid) IN (TRUE)",
    ],
)
def test_a_parser_with_the_wrong_precedence_is_caught(grouping, monkeypatch):
    sql = f"SELECT COUNT(*) FROM data WHERE {grouping}"
    assert session().query(sql, seed=0).table.height == 1
    tree = sqlglot.parse_one(sql, read="duckdb")
    for brackets in list(tree.find_all(exp.Paren)):
        brackets.replace(brackets.this)
    monkeypatch.setattr(sqlglot.Parser, "parse", lambda *_, **__: [tree])
    with pytest.raises(InputError, match="Add brackets"):
        session().query(sql, seed=0)
