"""Groupings, sparse levels, and consistency with an earlier release."""

from copy import deepcopy
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from scipy import stats

import noisewall
from noisewall.privacy.budget import Budget
from noisewall.privacy.noise import NoiseSource, inversion
from noisewall.releases.measurements.store import Measurements
from support import LEVELS, check_release, files, tally

ADULT = {"of": "age", "groups": {"0": {"from": 0, "to": 17}, "1": {"from": 18, "to": 59}}}


def with_ages(study):
    """The same people by single years, with `adult` as a grouping."""
    years = np.random.default_rng(0).integers(0, 18, study.records.height)
    study.records = study.records.with_columns(
        age=pl.Series(years) * (1 + pl.col("adult")) + 18 * pl.col("adult")
    )
    del study.spec["attributes"]["adult"]
    study.spec["attributes"]["age"] = {"from": 0, "to": 59}
    study.spec["groupings"] = {"adult": ADULT}
    study.spec["tables"]["years"] = ["age"]


def check_grouped(release, study):
    class Grouped:
        privacy, table = release.privacy, release.table

        def microdata(self):
            return release.microdata().with_columns(adult=(pl.col("age") >= 18).cast(int))

    check_release(Grouped(), study.spec, study.records, study.blocks)


def test_a_grouping_serves_wherever_an_attribute_does(study):
    with_ages(study)
    study.spec["invariants"] = [{"table": ["adult"], "level": "town"}]
    study.spec["bounds"].append({"where": {"adult": 1, "home": "hostel"}, "at_least": "hostels"})
    study.spec["budget"] = {"queries": {"block": {"adult*group": 1, "age*adult": 1, "detailed": 1}}}
    release = study.release(seed=0)
    assert release.microdata().columns == [*LEVELS, "home", "group", "age"]
    check_grouped(release, study)
    wards = noisewall.tabulate(release.path, study.blocks, column="ward", tables=["age"])
    assert wards.drop("table", "NOT PRIVATE").equals(release.table("ward", "age"))
    exact = study.release(rho=1e7).table("block", "full")
    assert tally(exact, [*LEVELS, "adult"], "count") == tally(study.records, [*LEVELS, "adult"])


def test_groups_take_lists_text_labels_and_leave_missing_values_missing(tmp_path):
    spec = {
        "name": "sizes",
        "attributes": {"size": {"values": ["s", "m", "l", "xl"], "missing": True}},
        "groupings": {
            "kind": {
                "of": "size",
                "groups": {"odd": ["s", "l"], "m": "m", "top": {"from": "xl", "to": "xl"}},
            }
        },
        "tables": {"kind": ["kind"]},
        "privacy": {"rho": 1e7},
    }
    data = pl.DataFrame({"size": ["s", "l", "l", "m", "xl", None]})
    table = noisewall.release(spec, tmp_path / "out", data=data, seed=0).table("all", "kind")
    assert dict(table["kind", "count"].rows()) == {"odd": 3, "m": 1, "top": 1, None: 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"of": "agee"}, 'Did you mean "age"'),
        (
            {"groups": {"0": {"from": 0, "to": 17}, "1": {"from": 19, "to": 59}}},
            "no group holds 18",
        ),
        ({"groups": {"0": {"from": 0, "to": 18}, "1": {"from": 18, "to": 59}}}, "overlaps another"),
        ({"groups": {"0": {"from": 0, "to": 17}, "1": {"from": 18, "to": 60}}}, "is no category"),
        ({"groups": {"0": {"from": 0}}}, "both from and to"),
        ({"groups": {"0": {"form": 0, "to": 59}}}, 'Did you mean "from"'),
    ],
)
def test_a_bad_grouping(study, change, message):
    with_ages(study)
    study.spec["groupings"] = {"adult": ADULT | change}
    assert message in study.refusal()


@pytest.mark.parametrize("method", ["shrinkage", "topdown"])
def test_a_sparse_level_measures_the_cells_of_its_estimated_parents(study, tmp_path, method):
    with_ages(study)
    study.spec["budget"] = {"sparse_from": "town"}
    release = study.release(method=method, seed=0)
    check_grouped(release, study)
    assert release.privacy["sparse_from"] == "town"
    level = Measurements.find(release.path).sparse_levels[3]
    occupied = release.microdata().unique(["region", "town", "home", "group", "age"]).height
    assert sum(len(family.cells) for family in level.families(range(6))) == occupied
    again = noisewall.estimate(release.path, tmp_path / "again", method=method)
    assert files(again.path) == files(release.path)
    other = {"shrinkage": "topdown", "topdown": "shrinkage"}[method]
    check_grouped(noisewall.estimate(release.path, tmp_path / "other", method=other), study)
    exact = study.release(method=method, rho=1e7).microdata()
    assert tally(exact, exact.columns) == tally(study.records, exact.columns)


def test_sparse_levels_are_as_accurate_as_dense_ones(tmp_path):
    spec, errors = noisewall.generate(30_000, tmp_path), []
    text = spec.read_text()
    for wish in ("false", '"block_group"'):
        spec.write_text(f"{text}\n[budget]\nsparse_from = {wish}\n")
        release = noisewall.release(spec, tmp_path / f"out-{len(errors)}", seed=0)
        scores = noisewall.evaluate(spec, release.path)["levels"]["block"]
        errors.append(1 - scores["accuracy"])
        assert scores["coverage"]["covered"] > 0.88
    assert errors[1] < 1.05 * errors[0]


def test_levels_turn_sparse_where_dense_noise_is_too_large(study, monkeypatch):
    assert "sparse_from" not in study.release().privacy
    monkeypatch.setattr("noisewall.releases.strategy.plan._MAX_IN_A_FAMILY", 34)
    assert study.release().privacy["sparse_from"] == "town"
    study.spec["budget"] = {"sparse_from": False}
    assert "sparse_from" not in study.release().privacy
    study.spec["budget"] = {"sparse_from": "all"}
    assert "nothing could choose its cells" in study.refusal()


@pytest.mark.parametrize("widest", [inversion.WIDEST_VARIANCE, 0], ids=["table", "rejection"])
def test_the_noise_of_a_cell_does_not_depend_on_which_others_are_chosen(monkeypatch, widest):
    monkeypatch.setattr(inversion, "WIDEST_VARIANCE", widest)
    source, noise = NoiseSource(b"secret"), Budget("rho", Fraction(1, 100), "replace").noise
    places = np.arange(400) * 10**12
    everywhere = source.noisy_at(0 * places, places, noise, "cells")
    assert (
        source.noisy_at(0 * places[::-3], places[::-3], noise, "cells") == everywhere[::-3]
    ).all()
    assert (source.noisy_at(0 * places, places, noise, "other") != everywhere).mean() > 0.9
    assert everywhere.std() == pytest.approx(10, rel=0.12)


@pytest.mark.parametrize(("scale", "fits"), [(1, True), (1.05, False)])
def test_noise_by_cell_has_the_exact_distribution(scale, fits):
    places, noise = np.arange(200_000) * 7, Budget("rho", Fraction(1, 16), "replace").noise
    draws = NoiseSource(b"secret").noisy_at(0 * places, places, noise, "cells")
    values = np.arange(-60, 61)
    mass = np.bincount(values.clip(-13, 13) + 13, np.exp(-(values**2) / (32 * scale**2)))
    observed = np.bincount(draws.clip(-13, 13) + 13)
    assert (stats.chisquare(observed, mass / mass.sum() * len(draws)).pvalue > 0.001) == fits


@pytest.fixture
def earlier(study):
    study.spec["privacy"]["limit"] = 3
    first = study.release()
    with_ages(study)
    study.spec["consistent_with"] = {"release": first.path.name}
    return first


@pytest.mark.parametrize(("method", "sparse_from"), [("shrinkage", False), ("topdown", "block")])
def test_a_later_release_has_every_count_of_the_earlier_one(
    study, earlier, monkeypatch, method, sparse_from
):
    monkeypatch.setattr("noisewall.releases.measurements.store._LEAVES_IN_AN_EARLIER_PART", 5)
    monkeypatch.setattr("noisewall.compute.tiles.LARGEST_TILE", 1)
    study.spec["budget"] = {"sparse_from": sparse_from}
    later = study.release(rho=2, method=method)
    check_grouped(later, study)
    for place in ("all", "block", "ward"):
        assert (
            later.table(place, "full")
            .drop("low", "high")
            .equals(earlier.table(place, "full").drop("low", "high"))
        )
    assert [charge.cost for charge in study.charges()] == [1, 2]
    stated = later.privacy, later.privacy["charged"], later.privacy["consistent_with"]
    assert [own["rho"] for own in stated] == [3, 2, 1]
    assert "earlier" in (later.path / "report.html").read_text("utf-8")
    assert not any(earlier.path.name.encode() in content for content in files(later.path).values())
    scores = noisewall.evaluate(study.write(), later.path)
    assert scores["levels"]["block"]["coverage"]["covered"] > 0.85
    study.refusal(noisewall.BudgetError, rho=0.1)


@pytest.mark.parametrize("kind", ["tables", "wide"])
def test_an_earlier_release_may_have_measured_tables(study, caplog, kind):
    study.spec |= {"tables": {"age": ["adult"], "groups": ["home", "group"]}}
    later = deepcopy(study.spec)
    first = study.of_kind(kind).release(seed=0)
    study.spec = later | {"consistent_with": {"release": first.path.name}}
    with_ages(study)
    second = study.release(seed=0)
    check_grouped(second, study)
    for name in ("age", "groups"):
        tables = (own.table("block", name).drop("low", "high") for own in (first, second))
        assert next(tables).equals(next(tables))
    assert "did not measure home, adult, group together" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("missing", "holds no measurements"),
        ("seeded", "made with a seed"),
        ("geography", "has other levels or units"),
        ("categories", "has other categories"),
        ("finer invariant", "could contradict it"),
        ("other total", "does not have the counts of [[invariants]] number 1"),
        ("nothing new", "nothing is left to measure"),
    ],
)
def test_an_earlier_release_that_does_not_fit_is_refused(study, earlier, fault, message):
    if fault in ("missing", "seeded", "nothing new"):
        del study.spec["consistent_with"]
        folder = (
            "nowhere"
            if fault == "missing"
            else study.release(seed=1 if fault == "seeded" else None).path
        )
        study.spec["consistent_with"] = {"release": str(folder)}
    elif fault == "geography":
        study.blocks = pl.concat([study.blocks, study.blocks[1].with_columns(block=pl.lit("9"))])
    elif fault == "categories":
        study.spec["attributes"]["group"]["to"] = 5
    elif fault == "finer invariant":
        study.spec["invariants"] = [{"table": ["age"], "level": "all"}]
    else:
        study.records = study.records[1:]
    assert message in study.refusal()


def test_a_choice_of_cells_that_was_edited_draws_no_noise(study, monkeypatch):
    study.spec["budget"], out = {"sparse_from": "block"}, study.new_out()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(NoiseSource, "noisy_at", lambda *_: 1 / 0)
        study.release(out)
    path = out / "measurements" / "chosen-3-from-0.npy"
    Measurements.find(out).files.write(path.stem, np.load(path) + np.array([[0], [12]]))
    with pytest.raises(noisewall.InputError, match="does not match the manifest"):
        study.release(out)
    assert not list(out.rglob("cells-*"))
