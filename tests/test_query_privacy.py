"""The guarantee of private SQL: sensitivities, caps, selected keys, and values that cannot fail."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neighbours
from noisewall import InputError
from noisewall.compute.database import Database
from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric, beyond
from noisewall.privacy.records import bounding
from noisewall.privacy.statistics import Grid, Statistic
from noisewall.spec.fields import ContributionBounds
from noisewall.sql.estimates import margin
from query_world import SHOP_FACTS, nearly_exact, session, spec, visits

EVERY_SUM = (
    "COUNT(*), COUNT(paid), COUNT(DISTINCT town), SUM(paid), SUM(items), AVG(paid), "
    "VAR_SAMP(paid), SUM(tip), COUNT(*) FILTER (WHERE items > 3)"
)
CAPPED = {"max_rows": 5, "max_groups": 2, "max_rows_per_group": 3}
NEIGHBORS = ["replace", "add-remove"]


@pytest.mark.parametrize(("unit", "caps"), [("rho", CAPPED), ("epsilon", None)])
def test_replay_of_every_aggregate(unit, caps):
    privacy, people = (
        {unit: 20.0, "neighbors": "add-remove"},
        ", COUNT(DISTINCT person)" * bool(caps),
    )
    grouped = f"SELECT shop, {EVERY_SUM}{people} FROM data WHERE items <> 0 GROUP BY shop"
    whole = f"SELECT {EVERY_SUM}{people}, MEDIAN(FLOOR(age)), QUANTILE(items, 0.9) FROM data"
    for sql in (grouped, whole):
        assert neighbours.query(sql, privacy, caps)["add-remove"] > 0.6


@pytest.mark.parametrize(
    "aggregates",
    [
        "SUM(items), AVG(CAST(items AS DOUBLE))",
        "AVG(CAST(items AS DOUBLE)), SUM(items)",
        "AVG(items + 1), SUM(CAST(items AS FLOAT) + 1)",
    ],
)
def test_one_column_in_two_types_gets_noise_that_fits_each(aggregates):
    sql = f"SELECT shop, {aggregates} FROM data GROUP BY shop"
    assert neighbours.query(sql, {"rho": 1e-6, "neighbors": "add-remove"})["add-remove"] > 0.99


@pytest.mark.parametrize("unit", ["rho", "epsilon"])
def test_the_quantiles_of_all_groups_lose_one_share_together(unit):
    sql = "SELECT shop, QUANTILE(items, 0.8) FROM data GROUP BY shop"
    used = neighbours.query(sql, {unit: 20.0, "neighbors": "add-remove"}, CAPPED, rows=99)
    assert min(used["add-remove"], used["replace"]) > 0.5


@pytest.mark.parametrize("neighbors", NEIGHBORS)
def test_sensitivities_against_every_contribution(neighbors):
    for (rows, groups, each, keys), (low, high) in itertools.product(
        [(1, 1, 1, 2), (3, 1, 3, 1), (3, 2, 2, 4), (3, 3, 3, 3)], [(0, 1), (2, 5), (-3, 3), (-1, 4)]
    ):
        spreads = [
            kept
            for kept in itertools.product(range(each + 1), repeat=keys)
            if sum(kept) <= rows and np.count_nonzero(kept) <= groups
        ]
        ends = list(itertools.product((low, high), repeat=keys))
        added = np.array([np.multiply(kept, end) for kept in spreads for end in ends])
        moves = abs(added[:, None] - (added if neighbors == "replace" else 0))
        statistic = Statistic("sum", 0, Grid(1.0, low, high))
        stated = statistic.sensitivities((rows, groups, each), keys == 1)[neighbors]
        assert moves.sum(axis=-1).max() == stated.l1
        assert 0.75 * stated.l2_squared <= (moves**2).sum(axis=-1).max() <= stated.l2_squared


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*(st.integers(0, n) for n in (2, 3, 4)), st.integers(1, 4)), max_size=60),
    st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(1, 5)),
    st.sampled_from([1, -(2**60)]),
    st.randoms(use_true_random=False),
)
def test_a_person_keeps_the_same_rows_alone_and_in_any_order(rows, limits, scale, random):
    def kept(rows):
        frame = pl.DataFrame(rows, dict.fromkeys("pgxw", pl.Int64), orient="row").with_columns(
            person=pl.col("p") * scale,
            w=pl.col("w").cast(pl.Int32),
            key=pl.col("g").cast(pl.String),
            luck=(pl.col("p") + pl.col("g")) % 2 * 13,  # so groups tie
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bounding, "_ROWS_AT_ONCE", 7)
            people, counts = frame["person"].to_numpy(), frame["w"].to_numpy()
            columns, bounds = [*frame["luck", "key", "x"]], ContributionBounds(*limits)
            weights = bounding.kept_counts(people, columns, 1, counts, bounds)
        return Counter(row[:3] for row, w in zip(rows, weights, strict=True) for _ in range(w))

    together = kept(rows)
    for person in range(3):
        own = [row for row in rows if row[0] == person]
        alone, left, expected = kept(random.sample(own, len(own))), limits[0], {}
        assert alone == Counter({row: n for row, n in together.items() if row[0] == person})
        for group in sorted({row[1] for row in own}, key=lambda g: ((person + g) % 2, g))[
            : limits[1]
        ]:
            expected[group] = min(sum(row[3] for row in own if row[1] == group), limits[2], left)
            left -= expected[group]
        assert Counter(row[1] for row in alone.elements()) == +Counter(expected)


def test_one_key_that_is_text_changes_no_other_persons_rows():
    sql = "SELECT shop, SUM(age) FROM data WHERE items < 9 GROUP BY shop"
    stranger = visits(1).with_columns(person=pl.lit("x1"), items=pl.lit(9, pl.Int64))
    padded = visits().with_columns(pl.col("person").cast(pl.String).str.zfill(4)).reverse()
    one, other = (
        nearly_exact(session(spec(max_rows=2), data), sql)
        for data in (visits(), pl.concat([padded, stranger]))
    )
    assert one == other


def test_kept_rows_are_a_fair_sample():
    data = visits(8000).with_columns(
        person=pl.int_range(8000) // 10, items=(pl.int_range(8000) % 10 == 0).cast(int)
    )
    [(rows, ones)] = nearly_exact(
        session(spec(max_rows=2), data), "SELECT COUNT(*), SUM(items) FROM data"
    )
    assert rows == 1600 and abs(ones - 160) < 35


@pytest.mark.parametrize("kind", [DiscreteGaussian, TwoSidedGeometric])
@pytest.mark.parametrize("width", ["1/50", "7/10", "9", "700", "50000"])
def test_tails_against_summed_masses(kind, width):
    noise = kind(Fraction(width) if kind is DiscreteGaussian else Fraction(width) / 20)
    (a, b), sizes = map(float, noise.decay), np.arange(200_000)
    masses = np.exp(-a * sizes - b * sizes * (sizes - 1) / 2)
    tail = np.cumsum(masses[::-1])[::-1] / (2 * masses.sum() - 1)
    for probability in (0.05, 1e-4, 1e-12):
        assert 0 <= beyond(noise, probability) - np.argmax(tail <= probability) <= 1
    assert margin(noise, 0.1) == np.argmax(2 * tail[1:] <= 0.1)


@pytest.mark.parametrize("unit", ["rho", "epsilon"])
def test_a_lone_person_shows_a_key_with_at_most_the_chance_delta(unit):
    data = visits(8000).with_columns(
        person=pl.int_range(8000) // 4, town=pl.format("town {}", pl.int_range(8000))
    )
    asking = session(spec(max_rows=2, delta_limit=0.5, delta=0.1), data)
    sql = "SELECT town, COUNT(*) FROM data GROUP BY town"
    answer = asking.query(sql, seed=0, **{unit: 0.5})
    assert 0.03 < answer.table.height / 2000 < 0.115
    assert answer.table["town"].is_sorted()


def test_no_value_makes_a_query_fail_or_changes_its_shape():
    odd = [math.nan, math.inf, -math.inf, 1.7e308, -1.7e308, 5e-324, 0.0, -0.0, None, 2.0**63]
    towns = ["nan", "1e999", "", "CANARY'); --", "\0", "9" * 400, "true", "İß", None, "-0"]
    strange = visits(10).with_columns(
        paid=pl.Series(odd), tip=pl.Series(odd), town=pl.Series(towns)
    )
    risky = (
        (
            "paid / tip, items // (items - items), tip % tip, tip * tip - tip * tip, LN(tip), "
            "SQRT(-tip), EXP(tip), POW(tip, -tip), CAST(tip AS INT), CAST(town AS BIGINT), "
            "ROUND(tip, 15), CAST(town AS DOUBLE), LENGTH(UPPER(CAST(tip AS TEXT)))"
        )
        .replace(", -", ",-")
        .replace(", 15", ",15")
    )
    sums = ", ".join(f"SUM({part})" for part in risky.split(", "))
    sql = f"SELECT {sums}, VAR_POP(tip) FROM data WHERE town <> 1 OR tip GROUP BY tip / tip > 0"
    answers = [
        session(spec(max_rows=3), data).query(sql, rho=1e-9, seed=0)
        for data in (visits(0), visits(), strange)
    ]
    assert all(answer.table.equals(answers[0].table) for answer in answers)
    assert all(answer.notes == answers[0].notes for answer in answers)


def test_a_key_does_not_show_whose_zero_came_first():
    data = visits(40).with_columns(tip=pl.Series([-0.0] + [0.0] * 39))
    [(key, rows)] = nearly_exact(
        session(spec(delta_limit=0.01), data), "SELECT tip, COUNT(*) FROM data GROUP BY tip"
    )
    assert (math.copysign(1, key), rows) == (1, 40)


@pytest.mark.parametrize("value", ["tip", "tax"])
def test_one_negative_zero_changes_no_other_rows_subquery(value):
    shops = SHOP_FACTS.with_columns(tax=pl.Series([-0.0, 0.0]), one=pl.lit(1.0))
    data = visits(40).with_columns(
        tip=pl.Series([-0.0] + [0.0] * 39), shop=pl.Series(["bakery"] + ["garage"] * 39)
    )
    sql = "SELECT COUNT(*) FROM data JOIN shops s USING (shop) WHERE EXISTS "
    sql += f"(SELECT 1 FROM (SELECT one FROM shops) WHERE ATAN2({value}, -1) > one)"
    assert nearly_exact(session(data=data, shops=shops), sql) == [(40,)]


def test_nested_subqueries_on_public_tables_are_limited():
    inner = (
        "EXISTS (SELECT 1 FROM shops a WHERE EXISTS (SELECT 1 FROM shops b WHERE a.n + b.n > age))"
    )
    with pytest.raises(InputError, match="too much memory"):
        session(shops=pl.DataFrame({"n": range(1001)})).query(
            f"SELECT COUNT(*) FROM data WHERE {inner}"
        )


def test_the_database_itself_reaches_no_file(tmp_path):
    (path := tmp_path / "own.csv").write_text("a\n1\n")
    assert duckdb.connect().sql(f"FROM '{path}'").fetchall() == [(1,)]
    database = Database()
    for sql in (f"FROM '{path}'", f"COPY (SELECT 1) TO '{tmp_path / 'new.csv'}'"):
        with pytest.raises(duckdb.PermissionException):
            database.run(sql, {})
    with pytest.raises(duckdb.Error, match="locked"):
        database.run("SET memory_limit = '1GB'", {})
