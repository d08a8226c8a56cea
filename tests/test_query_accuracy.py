"""Answers against plain DuckDB, the coverage of intervals, and inputs that broke other tools."""

import math
import os

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import noisewall
from benchmarks.query_coverage import AGGREGATES, coverage, of_totals_and_selected_groups
from noisewall.privacy.noise import NoiseSource
from query_world import HUGE, SHOP_FACTS, nearly_exact, session, spec, visits

EXAMPLES = int(os.environ.get("NOISEWALL_QUERY_EXAMPLES", 20))


def filled(forms, **parts):
    return st.builds(lambda form, **chosen: form.format(**chosen), st.sampled_from(forms), **parts)


columns = st.sampled_from(["items", "age", "paid", "tax", "3", "-1.5e0"])
simple_tests = st.sampled_from(
    [
        "shop = 'bakery'",
        "town IN ('Ayr', 'Cork')",
        "town NOT LIKE '%r%'",
        "paid IS NULL",
        "sector IS DISTINCT FROM 'food'",
        "items BETWEEN 0 AND 4",
        "items % 4 NOT IN (1, 3)",
        "LENGTH(TRIM(town)) > 3",
        "UPPER(SUBSTRING(town, 2, 1)) = 'A'",
    ]
)
NUMBER_FORMS = [
    *("({a} + {b})", "({a} - {b})", "({a} * {b})", "({a} / (ABS({b}) + 1))", "(- {a})"),
    *("({a} % 4)", "(items // 2 + {a})", "LEAST({a}, {b})", "GREATEST({a}, {b})", "POW({a}, 2)"),
    *("COALESCE({a}, {b})", "NULLIF({a}, 3)", "FLOOR({a})", "ROUND({a})", "CAST({a} AS BIGINT)"),
    *("SQRT(ABS({a}))", "LN(ABS({a}) + 1)", "CASE WHEN {test} THEN {a} ELSE {b} END"),
    "CASE items WHEN 1 THEN {a} WHEN 2 THEN {b} END",
]
numbers = st.recursive(
    columns, lambda inner: filled(NUMBER_FORMS, a=inner, b=inner, test=simple_tests), max_leaves=3
)
tests = filled(
    ["{p}", "{a} < {b}", "{p} AND {a} >= {b}", "NOT ({p} OR {a} = {b})"],
    p=simple_tests,
    a=numbers,
    b=numbers,
)
aggregates = filled(
    [
        *("COUNT(*)", "COUNT({a})", "COUNT(DISTINCT {a})", "COUNT(DISTINCT person)"),
        *("COALESCE(SUM({a}), 0)", "AVG({a})", "VAR_SAMP({a})", "VAR_POP({a})"),
        *("AVG({a}) FILTER (WHERE {test})", "AVG({a}) * COUNT(*) + 1"),
    ],
    a=numbers,
    test=tests,
)
keys = st.lists(
    st.sampled_from(
        [
            *("shop", "items", "sector", "items % 3", "age >= 18", "FLOOR(age / 25)", "paid > 5"),
            "CASE WHEN paid < 20 THEN 'low' WHEN paid < 60 THEN 'high' END",
        ]
    ),
    max_size=2,
    unique=True,
)


@pytest.fixture(scope="module")
def side_by_side():
    with duckdb.connect() as plain:
        plain.register("data", visits().to_arrow())
        plain.register("shops", SHOP_FACTS.to_arrow())
        yield session(spec(max_rows=20)), plain


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(keys, st.lists(aggregates, min_size=1, max_size=3), tests, st.sampled_from(["", "LEFT"]))
def test_generated_queries_agree_with_duckdb(side_by_side, keys, aggregates, test, side):
    asking, plain = side_by_side
    named = ", ".join(f"{item} AS c{n}" for n, item in enumerate(keys + aggregates))
    sql = f"SELECT {named} FROM data {side} JOIN shops USING (shop) WHERE {test}"
    if keys:
        order = ", ".join(f"c{n} DESC" for n in range(len(keys)))
        sql += f" GROUP BY {', '.join(keys)} HAVING COUNT(*) > 0 ORDER BY {order} LIMIT 20"
    expected = plain.sql(sql).fetchall()
    try:
        answer = asking.query(sql, epsilon=HUGE, seed=0)
    except noisewall.InputError as error:
        assert "no group can meet" in str(error) and not expected
        return
    bounds = [abs(end) for m in answer.privacy["measurements"] for end in m["bounds"] or ()]
    rounding = 1e-6 * max([1, *bounds]) ** (2 if "VAR_" in sql else 1)
    found, split = [row[: len(keys + aggregates)] for row in answer.table.rows()], len(keys)
    assert [row[:split] for row in found] == [row[:split] for row in expected], sql
    ours, theirs = (np.array([row[split:] for row in rows], float) for rows in (found, expected))
    np.testing.assert_allclose(ours, theirs, 1e-6, rounding, err_msg=sql)


def test_quantiles_and_deviations_agree_with_duckdb(side_by_side):
    asking, plain = side_by_side
    sql = (
        "SELECT shop, QUANTILE_DISC(items, 0.31), PERCENTILE_DISC(0.87) WITHIN GROUP (ORDER BY "
        "items * 3), STDDEV(paid), STDDEV_POP(age) FROM data GROUP BY ALL ORDER BY 1"
    )
    assert nearly_exact(asking, sql) == [pytest.approx(row) for row in plain.sql(sql).fetchall()]
    tips = visits(241)["tip"]
    [(median,)] = nearly_exact(session(data=visits(241)), "SELECT MEDIAN(tip) FROM data")
    assert median == tips.median()


@pytest.mark.parametrize("budget", [{"rho": 0.1}, {"epsilon": 1}])
def test_intervals_cover_at_their_stated_rate(budget):
    sums = {name: sql for name, sql in AGGREGATES.items() if "QUANTILE" not in sql}
    shares = coverage(1000, 100, "even", budget, sums)
    assert min(shares.values()) > 0.875
    assert max(shares[name] for name in ("count", "sum", "mean")) < 0.94


def test_intervals_allow_for_totals_and_for_selection():
    shares = of_totals_and_selected_groups(1000, 0, {"rho": 0.1})
    assert min(shares.values()) > 0.875 and shares["total"] < 0.94


def test_the_intervals_of_quantiles_cover_and_are_narrow():
    data = visits(30_000).with_columns(items=pl.int_range(30_000) % 12 - 2)
    sql = "SELECT shop, items, QUANTILE(FLOOR(age), 0.3) AS q FROM data GROUP BY ALL"
    truth = data.group_by("shop", "items").agg(truth=pl.col("age").quantile(0.3, "lower"))
    table = session(data=data).query(sql, rho=0.1, seed=0).table.join(truth, ["shop", "items"])
    assert table["truth"].is_between(table["q_low"], table["q_high"]).mean() >= 0.9
    assert (table["q_high"] - table["q_low"]).mean() < 10


def test_the_check_of_coverage_rejects_wider_noise(monkeypatch):
    real = NoiseSource.noisy

    def wider(source, exact, noise, label):
        return exact + (real(source, 0 * exact, noise, label) * 1.25).round().astype(int)

    monkeypatch.setattr(NoiseSource, "noisy", wider)
    assert coverage(1000, 100, "even", {"rho": 0.1}, {"mean": "AVG(x)"})["mean"] < 0.875


def ask(sql, rows, attributes, seed=0, **more):
    content = {"name": "fault", "attributes": attributes, "privacy": {"epsilon": 0.5}} | more
    return noisewall.query(content, sql, data=pl.DataFrame(rows), seed=seed)


def test_nan_among_binned_numbers_has_a_declared_place():
    sql, bins = "SELECT x, COUNT(*) AS n FROM data GROUP BY x", [5, 10, 100]
    rows = {"x": [7.0, math.nan, 10.0] * 200}
    table = ask(sql, rows, {"x": {"bins": bins, "missing": True}}).table
    assert table["x"].to_list() == ["[5, 10)", "[10, 100)", None]
    assert 0 < (table["n"] - 200).abs().max() < 30


def test_large_sums_do_not_wrap_around():
    rows = {"x": pl.Series([1000], dtype=pl.Int32), "n": [60_000_000]}
    answer = ask(
        "SELECT SUM(x) FROM data", rows, {"x": {"from": 1, "to": 1000}}, data={"count": "n"}
    )
    assert answer.table[0, 0] == pytest.approx(6e10, abs=3e4)
    for number, weight in ((2**30, 1), (2**53, 600_000_000)):
        rows, wide = {"x": [number] * 3, "n": [weight] * 3}, {"x": {"from": 0, "to": number}}
        sql = "SELECT AVG(x), SUM(x), VAR_POP(x) FROM data"
        answer = ask(sql, rows, wide, data={"count": "n"}, privacy={"epsilon": HUGE})
        assert answer.table.row(0)[:3] == pytest.approx((number, 3 * number * weight, 0))


def test_a_median_that_most_records_share():
    rows = {"x": [65_000] * 80_000 + list(range(0, 500_000, 25))}
    table = ask("SELECT MEDIAN(x) FROM data", rows, {"x": {"from": 0, "to": 500_000}}).table
    assert table.rows() == [(65_000, 65_000, 65_000)]


@pytest.mark.parametrize("size", [0, 3])
def test_a_tiny_table_gives_one_noisy_row(size):
    asking = session(data=visits(size))
    rows = [asking.query("SELECT COUNT(*), SUM(items) FROM data", seed=n).table for n in range(3)]
    assert {table.height for table in rows} == {1} and len({table.row(0) for table in rows}) > 1
    assert not any(None in table.row(0) for table in rows)


def test_contributions_are_bounded_after_a_join_on_the_person():
    content = spec(max_rows=4, private={"calls": {"columns": {"minutes": {"low": 0, "high": 9}}}})
    data = visits(5).with_columns(person=pl.Series([1, 1, 1, 2, 3]))
    calls = pl.DataFrame({"person": ["01", "1", "1.0", "2", "x"], "minutes": [1, 1, 1, 5, 9]})
    asking = session(content, data, calls=calls)
    sql = "SELECT COUNT(*), SUM(minutes), COUNT(DISTINCT c.person) FROM data "
    sql += "{} calls c USING (person)"
    assert nearly_exact(asking, sql.format("JOIN")) == [pytest.approx((5, 9, 2))]
    assert nearly_exact(asking, sql.format("LEFT JOIN")) == [pytest.approx((6, 9, 2))]


def test_a_dry_run_shows_the_threshold_and_group_caps_lower_it():
    def threshold(**caps):
        asking = session(spec(max_rows=1000, delta_limit=1e-5, **caps))
        answer = asking.query("SELECT town, COUNT(*) FROM data GROUP BY town", dry_run=True)
        assert f"about {answer.privacy['threshold']:,} people" in " ".join(answer.notes)
        return answer.privacy["threshold"]

    assert threshold(max_groups=1) < 12 < 200 < threshold()


def test_a_column_without_bounds_gets_private_ones():
    data = visits(3000).with_columns(tip=pl.Series([*np.linspace(-3, 50, 2999), 1e12]))
    answer = session(data=data).query("SELECT AVG(tip) FROM data", seed=0)
    assert answer.notes[1:] == ("tip was clipped to estimated bounds, -4 to 64.",)
    assert answer.table[0, 0] == pytest.approx(23.5, abs=0.2)
    answer = session(data=data.head(3)).query("SELECT SUM(tip) FROM data", seed=0)
    assert answer.table.rows() == [(None, None, None)] and "Too few" in answer.notes[1]


def test_values_outside_the_public_list_can_have_a_row():
    content = spec(columns={"town": {"values": ["Ayr", "Oslo"], "other": "other"}})
    ayr = (visits()["town"] == "Ayr").sum()
    rows = nearly_exact(session(content), "SELECT town, COUNT(*) FROM data GROUP BY town")
    assert rows == [("Ayr", ayr), ("Oslo", 0), ("other", 240 - ayr)]
    sql = "SELECT town, COUNT(*) FROM data WHERE town IN ('Oslo', 'Ayr') GROUP BY town"
    assert nearly_exact(session(), sql) == rows[:2]
