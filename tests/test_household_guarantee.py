"""The guarantee for a person in a household, a whole household, and a person with many rows."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import neighbours
import noisewall
from households import link, protect_households
from neighbours import NORTH, SOUTH, with_household
from noisewall.assessment.evaluation.households import earth_movers_distance
from noisewall.compute.arrays import Histogram
from noisewall.privacy.records.bounding import kept_of_each
from noisewall.privacy.records.households import size_counts
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.geography import Geography
from support import LEVELS, files, tally


@pytest.mark.parametrize("unit", ["rho", "epsilon"])
@pytest.mark.parametrize(("form", "least"), [("household", 1), ("linked", 0.7), ("unlinked", 0.5)])
def test_households_far_over_the_cap_lose_most_of_what_is_charged(study, unit, form, least):
    study.spec["budget"] = {"levels": {"region": 1, "block": 2}}
    used = neighbours.households(study, {unit: 0.7, "neighbors": "add-remove"}, form)
    assert min(used["add-remove"], used["replace"]) >= least


def test_max_rows_keeps_so_many_of_each_person(study, monkeypatch, caplog):
    monkeypatch.setattr("noisewall.privacy.records.histograms.PEOPLE_IN_A_BUCKET", 5)
    study.spec["data"] |= {"id": "person", "max_rows": 2, "count": "n"}
    study.records = study.records.with_columns(
        person=pl.int_range(pl.len()) // 2, n=1 + pl.col("adult")
    )
    assert "reveals how many rows a person has" in study.refusal()
    study.spec["invariants"], study.spec["bounds"] = [], []
    release = study.release(seed=1, rho=1e9)
    assert (release.privacy["protected_unit"], release.privacy["max_rows"]) == ("person", 2)
    kept = study.records.group_by("person").agg(pl.sum("n").clip(0, 2))["n"].sum()
    assert len(release.microdata()) == kept
    assert f"{study.records['n'].sum() - kept} records left out" in caplog.text
    columns = [*LEVELS, "adult"]
    assert tally(release.microdata(), columns) <= tally(study.records, columns, "n")
    assert noisewall.evaluate(study.write(), release.path)["records"] == study.records["n"].sum()


@given(
    st.lists(st.tuples(*[st.integers(0, n) for n in (3, 4, 9)]), min_size=1),
    st.integers(1, 6),
    st.randoms(),
)
def test_truncation_depends_on_an_owners_own_records_in_any_order(entries, most, random):
    def kept(entries):
        owners, places, counts = np.array(entries).T
        found = kept_of_each(np.array([5, 2**62, -3, 5])[owners], owners, [places], counts, most)
        assert (found >= 0).all() and (found <= counts).all()
        return Counter(zip(np.repeat(owners, found), np.repeat(places, found), strict=True))

    together = kept(random.sample(entries, len(entries)))
    by_owner = [[entry for entry in entries if entry[0] == owner] for owner in range(4)]
    assert together == sum((kept(own) for own in by_owner if own), Counter())
    assert together.total() == sum(min(sum(entry[2] for entry in own), most) for own in by_owner)


def test_truncation_favours_no_record():
    owners, counts = np.repeat(np.arange(70), 3), np.tile([1, 2, 4], 70)
    kept = kept_of_each(owners, owners, [np.tile(np.arange(3), 70)], counts, 3)
    assert kept.reshape(70, 3).sum(axis=0).tolist() == [30, 60, 120]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(0, 59))
def test_a_person_is_in_one_count_of_sizes(sizes, chosen):
    def table(sizes):
        homes = Histogram.tally(np.zeros(len(sizes), int), np.array(sizes), np.ones(len(sizes)))
        return size_counts(Geography.of(pl.DataFrame(), []), 0, homes, 4, 64)[0]

    beyond = sorted((size - 4 for size in sizes if size > 4), reverse=True)
    expected = [sum(size >= least for size in sizes) for least in range(1, 5)] + beyond
    assert table(sizes)[: len(expected)].tolist() == expected and table(sizes).sum() == sum(sizes)
    grown = [size + (index == chosen % len(sizes)) for index, size in enumerate(sizes)]
    assert np.abs(table(grown) - table(sizes)).sum() == 1


@given(*[st.lists(st.integers(1, 50), max_size=6)] * 2)
def test_the_distance_of_sizes_is_the_cheapest_matching(one, other):
    costs = np.abs(np.subtract.outer(one + [0] * len(other), other + [0] * len(one)))
    lists = ((np.zeros(len(sizes), int), np.array(sizes, int)) for sizes in (one, other))
    assert earth_movers_distance(*lists) == costs[optimize.linear_sum_assignment(costs)].sum()


def test_sizes_in_the_thousands_are_found_far_beyond_the_cap(study):
    link(study).spec["households"] |= {"joined": {}, "rules": []}
    for key, place, size in (("a", NORTH, 5000), ("b", NORTH, 700), ("c", SOUTH, 2000)):
        study.records, study.homes = with_household(
            (study.records, study.homes), [key], place, size
        )
    largest = study.release(seed=1, rho=4, intervals=False).households().top_k(4, by="size")
    largest = largest.sort("size", descending=True)
    assert largest["size"].to_list() == pytest.approx([5000, 2000, 700, 6], abs=15)
    assert largest["region"][:3].to_list() == ["North", "South", "North"]


def test_an_account_is_for_households_or_for_people(study):
    protect_households(link(study)).measure()
    study.spec["households"]["protect"] = "person"
    assert "counts the loss of households" in study.refusal(noisewall.BudgetError)
    study.spec["name"] = "people"
    study.measure()
    study.spec["households"]["protect"] = "household"
    assert "counts the loss of people" in study.refusal(noisewall.BudgetError)


def test_a_resumed_run_draws_the_same_noise_and_refuses_changed_households(study, monkeypatch):
    write, out = Measurements.write_part, link(study).new_out()

    def until_the_people(measurements, part, values):
        if not measurements.prefix:
            raise KeyboardInterrupt
        write(measurements, part, values)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Measurements, "write_part", until_the_people)
        study.measure(out)
    drawn = {name: content for name, content in files(out).items() if name.endswith(".npy")}
    homes, swap = study.homes, {"owned": "rented", "rented": "owned"}
    study.homes = homes.with_columns(pl.col("tenure").replace(swap))
    with pytest.raises(noisewall.InputError, match="have changed"):
        study.measure(out)
    study.homes = homes
    study.measure(out)
    assert drawn.items() < files(out).items() and len(study.charges()) == 1


def test_no_key_or_path_is_published(study):
    link(study).spec["households"]["path"] = "canary.csv"
    study.records, homes = (
        table.with_columns(key="canary" + pl.col("key")) for table in (study.records, study.homes)
    )
    homes.write_csv(study.folder / "canary.csv")
    release = study.release(csv=True)
    for name, content in files(release.path).items():
        text = (
            pl.read_parquet(content).write_csv().encode() if name.endswith("parquet") else content
        )
        assert b"canary" not in text, name


def test_questions_protect_the_unit_that_a_release_does(study):
    protect_households(link(study))
    study.records = study.records.filter(home="house")
    sql, options = "SELECT COUNT(*) AS n FROM data", {"ledger": study.ledger, "rho": 1e9}
    with pytest.raises(noisewall.InputError, match="remove residents"):
        noisewall.query(study.write(), sql, **options)
    del study.spec["households"]["residents"]
    study.spec["households"]["max_size"] = 2
    kept = study.records.group_by("key").len()["len"].clip(0, 2).sum()
    assert noisewall.query(study.write(), sql, **options).table["n"][0] == kept
    made = noisewall.synth(study.write(), study.new_out(), method="mst", **options)
    assert (len(made.microdata()), made.privacy["protected_unit"]) == (kept, "household")
    study.spec["households"]["protect"] = "person"
    study.spec["query"] = {"columns": {"tenure": "text"}}
    with pytest.raises(noisewall.InputError, match="for a whole household"):
        noisewall.query(study.write(), sql, **options)
