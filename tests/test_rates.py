"""Rates from public denominators, and shares within a table, beside Polars."""

import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noisewall
from amount_world import PLACES, covered, weighted, with_incomes
from support import KINDS, LEVELS, Study, files

STANDARD = [4, 3, 2, 1]


def with_rates(study, copies=1):
    random, rows = np.random.default_rng(0), [*itertools.product([0, 1], [1, 2, 3, 4])]
    kinds = pl.DataFrame(rows, ["adult", "group"], orient="row")
    people = study.blocks[LEVELS].join(kinds, how="cross")
    study.people = people.with_columns(people=random.uniform(50, 900, len(people)).round(1))
    per = {"path": "people.csv", "column": "people", "scale": 1000}
    with_incomes(study, copies).spec |= {"amounts": {}}
    study.spec["tables"] = {
        "own": {"by": ["adult"], "per": per | {"standardise": "group", "standard": STANDARD}},
        "shares": {"by": ["group", "adult"], "share_within": ["adult"]},
    }
    study.write()
    study.people.write_csv(study.folder / "people.csv")
    return study


@pytest.fixture
def study(study):
    return with_rates(study)


def beside(release, study, rows, place, weight=None):
    """The table of rates and that of shares, with what `rows` give as `NAME_right`."""
    keys, wards = [*PLACES[place], "adult"], study.blocks.select(*LEVELS, "ward")
    counts = (
        rows.join(wards, LEVELS)
        .group_by(*keys, "group")
        .agg(n=pl.sum(weight) if weight else pl.len())
    )
    strata = study.people.join(wards, LEVELS).group_by(*keys, "group").agg(pl.sum("people"))
    strata = strata.join(counts, [*keys, "group"], "left").with_columns(pl.col("n").fill_null(0))
    standard = pl.col("group").replace_strict([1, 2, 3, 4], STANDARD) / sum(STANDARD)
    rates = strata.group_by(keys).agg(
        rate=1000 * pl.sum("n") / pl.sum("people"),
        standardised_rate=(1000 * standard * pl.col("n") / pl.col("people")).sum(),
    )
    shares = strata.with_columns(share=pl.col("n") / pl.sum("n").over(keys))
    own = release.table(place, "own").join(rates, keys)
    return own, release.table(place, "shares").join(shares, [*keys, "group"])


def assert_right(rates, shares):
    for rows, figure in ((rates, "rate"), (rates, "standardised_rate"), (shares, "share")):
        assert len(rows)
        assert rows[figure].to_list() == pytest.approx(rows[f"{figure}_right"].to_list())
        assert rows[figure].is_between(rows[f"{figure}_low"], rows[f"{figure}_high"]).all()


@pytest.mark.parametrize("kind", [*KINDS, "weighted"])
def test_rates_and_shares_are_those_of_the_microdata(study, kind):
    weight = "weight" if kind == "weighted" else None
    release = (weighted(study) if weight else study.of_kind(kind)).release(seed=1)
    for place in PLACES:
        assert_right(*beside(release, study, release.microdata(), place, weight))


def test_at_a_huge_budget_they_are_true(study):
    release = study.release(rho=1e9, seed=1)
    assert_right(*beside(release, study, study.records, "block"))
    rows = noisewall.evaluate(study.write(), release)["figures"]
    assert {row["figure"] for row in rows} == {"rate", "standardised_rate", "share"}
    assert max(row["error"] for row in rows) < 1e-12


@pytest.mark.parametrize("kind", KINDS[:2])
def test_their_intervals_cover_and_are_not_idle(tmp_path, kind):
    study = with_rates(Study(tmp_path), copies=8).of_kind(kind)
    found = [
        beside(study.release(rho=0.1, seed=n), study, study.records, "block") for n in range(5)
    ]
    rates, shares = map(pl.concat, zip(*found, strict=True))
    for rows, figure in ((rates, "rate"), (rates, "standardised_rate"), (shares, "share")):
        assert covered(rows, figure) >= 0.87 > covered(rows, figure, scale=0.4), figure


def test_the_default_standard_is_the_whole_population_and_the_strata_are_published(study):
    study.spec["tables"] = {
        "own": {"per": {"path": "people.csv", "column": "people", "standardise": "group"}}
    }
    release = study.release(seed=1)
    whole = release.table("all", "own")
    assert whole["standardised_rate"].item() == pytest.approx(whole["rate"].item())
    assert release.table("block", "own_strata").columns[3] == "group"


def test_the_folder_alone_gives_the_rates_again_and_names_no_path(study):
    release = study.release()
    (study.folder / "people.csv").unlink()
    assert files(noisewall.estimate(release.path, study.new_out()).path) == files(release.path)
    assert b"people.csv" not in b"".join(files(release.path).values())
    own = noisewall.tabulate(release, study.blocks, column="ward", tables="own")
    assert_frame_equal(own.filter(pl.col("count") > 0).drop("table"), release.table("ward", "own"))


def test_denominators_may_be_by_an_attribute_that_the_table_groups_and_stop_higher(study):
    study.people.group_by("region", "group").agg(pl.sum("people")).write_csv(
        study.folder / "people.csv"
    )
    study.spec["groupings"] = {"band": {"of": "group", "groups": {"a": [1, 2], "b": [3, 4]}}}
    study.spec["tables"] = {
        "own": {"by": ["band"], "per": {"path": "people.csv", "column": "people"}}
    }
    assert 'give the table down_to = "region"' in study.refusal()
    study.spec["tables"]["own"]["down_to"] = "region"
    first = study.release(seed=1).table("region", "own").row(0, named=True)
    people = study.people.filter(pl.col("group") < 3, region="North")["people"].sum()
    assert first["rate"] == pytest.approx(first["count"] / people)


def test_a_place_with_nobody_has_no_rate(study):
    empty = pl.when(block="001").then(0).otherwise("people")
    study.people.with_columns(people=empty).write_csv(study.folder / "people.csv")
    rows = study.release(seed=1).table("block", "own")
    for figure in ("rate", "rate_high", "standardised_rate"):
        assert rows[figure].is_null().equals(rows["block"] == "001")


FILES = [
    (lambda rows: rows.filter(pl.col("town") != "02"), 'has no row for region "North", town "02"'),
    (lambda rows: rows.with_columns(pl.col("town").replace("01", "09")), "line 2: region"),
    (lambda rows: rows.with_columns(pl.col("group") + 1), "lies outside 1..4"),
    (lambda rows: rows.with_columns(people=-1), "is not a number from 0"),
    (lambda rows: pl.concat([rows, rows.tail(1)]), "is listed again"),
    (
        lambda rows: pl.concat(rows.with_columns(sex=pl.lit(s)) for s in ("f", "m", "Total")),
        "looks like a total",
    ),
    (lambda rows: rows.drop("people"), 'has no column "people"'),
    (lambda rows: rows.rename({"group": "band"}), 'no column "group" to standardise by'),
    (lambda rows: rows.filter(pl.col("group") < 4), "has nobody with group = 4"),
]


@pytest.mark.parametrize(("change", "message"), FILES)
def test_a_mistake_in_the_denominators_is_named(study, change, message):
    change(study.people).write_csv(study.folder / "people.csv")
    assert message in study.refusal()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"standard": [1, 2]}, "standard has 2 numbers"),
        ({"standardise": "age"}, '"age" is not in [attributes]'),
        ({"standardise": "adult"}, 'by "adult" already'),
        ({"path": "records.csv", "column": "factor"}, "holds the confidential records"),
        ({"path": "nowhere.csv"}, "nowhere.csv"),
    ],
)
def test_a_mistake_in_the_spec_is_named(study, change, message):
    study.spec["tables"]["own"]["per"] |= change
    assert message in study.refusal()
