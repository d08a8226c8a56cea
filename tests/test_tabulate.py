import json

import numpy as np
import polars as pl
import pytest

import noisewall
from noisewall.releases.measurements.store import Measurements
from support import KINDS, LEVELS, tally


@pytest.fixture
def districts(study):
    return study.blocks[LEVELS].with_columns(district=pl.Series(["x", "y", "z", None] * 6))


@pytest.mark.parametrize("kind", KINDS)
def test_counts_are_sums_of_the_microdata_with_zeros_and_need_no_records(study, districts, kind):
    release = study.of_kind(kind).release(seed=0)
    (study.folder / "records.csv").unlink()
    result = noisewall.tabulate(release.path, districts)
    full, keys = result.filter(table="full"), ["district", "home", "adult", "group"]
    assert full.height == 3 * 12
    assert tally(full, keys, "count") == tally(
        release.microdata().join(districts.drop_nulls(), LEVELS), keys
    )
    assert ((result["low"] <= result["count"]) & (result["count"] <= result["high"])).all()
    assert (result.filter(count=0)["high"] > 0).all() and result.filter(count=0).height


@pytest.mark.parametrize("kind", KINDS)
def test_published_areas_and_levels_get_their_published_intervals(study, kind):
    release = study.of_kind(kind).release()
    wards = noisewall.tabulate(release.path, study.blocks, column="ward", tables=["age"])
    assert wards.drop("table").equals(release.table("ward", "age"))
    regions = pl.DataFrame({"Region": ["north", "south"], "half": ["a", "b"]})
    halves = noisewall.tabulate(release.path, regions, tables=["total"])
    assert halves[:, 2:].equals(release.table("region", "total")[:, 1:])


def test_unbiased_estimates_average_to_the_truth_and_their_intervals_cover(study, districts):
    study.spec["tables"] = {"full": ["home", "adult", "group"]}
    keys = ["district", "home", "adult", "group"]
    truth = tally(study.records.join(districts, LEVELS), keys)
    errors, held, plain = [], [], []
    for seed in range(40):
        release = study.release(seed=seed, rho=0.2, method="topdown", intervals=False)
        result = noisewall.tabulate(release.path, districts, unbiased=True).filter(home="house")
        true = np.array([truth[row] for row in result[keys].rows()])
        errors.append(result["count"].to_numpy() - true)
        held.append((result["low"].to_numpy() <= true) & (true <= result["high"].to_numpy()))
        clipped = tally(release.microdata().join(districts, LEVELS), keys)
        plain.append([clipped[row] - truth[row] for row in result[keys].rows()])

    def largest_bias(errors):
        return np.abs(np.mean(errors, axis=0) / np.std(errors, axis=0) * len(errors) ** 0.5).max()

    assert largest_bias(errors) < 3.5 < largest_bias(plain)
    assert 0.87 < np.mean(held) < 0.94
    assert (result["count"] < 0).any()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_unbiased_estimates_from_tables_are_those_of_least_squares(study, districts, kind):
    """With one table and no limits, the leaves' counts are a small linear model."""
    study.spec |= {"bounds": [], "invariants": [], "tables": {"group": ["group"]}}
    study.spec["geography"]["areas"] = []
    release = study.of_kind(kind).release(seed=0, rho=0.1)
    stored, design, values = Measurements.find(release.path), [], []
    geography, schema = stored.facts.geography, stored.facts.schema
    for depth, queries in enumerate(stored.plan.queries):
        units = np.eye(geography.size(depth))[geography.ancestors(depth, 3)].T
        offsets = stored.layouts[depth].offsets(range(len(units)))
        for query, own in zip(queries, offsets, strict=True):
            noisy = stored.read(depth, range(len(units)))[own[0] : own[-1]].reshape(len(units), -1)
            rows, deviation = np.eye(4), stored.plan.variance(query) ** 0.5
            if query.attributes != ("group",):
                rows, noisy = np.ones((1, 4)), noisy.sum(axis=1)
                deviation *= len(schema.marginal(query.attributes)) ** 0.5
            design.append(np.kron(units, rows) / deviation)
            values.append(noisy.ravel() / deviation)
    design, values = np.vstack(design), np.concatenate(values)
    wanted = np.kron(districts["district"].to_numpy() == np.array([["x"], ["y"], ["z"]]), np.eye(4))
    covariance = np.linalg.inv(design.T @ design)
    found = noisewall.tabulate(release.path, districts, unbiased=True)
    assert set(found["table"]) == {"group"}
    assert found["count"].to_numpy() == pytest.approx(wanted @ covariance @ design.T @ values)
    margins = 1.645 * np.diag(wanted @ covariance @ wanted.T) ** 0.5
    assert (found["high"] - found["count"]).to_numpy() == pytest.approx(margins, rel=0.05)


def test_a_table_that_stops_at_a_higher_level_is_not_tabulated(study, districts):
    release = study.of_kind("wide").release(seed=0)
    with pytest.raises(noisewall.InputError, match='"jobs" is published only down to "town"'):
        noisewall.tabulate(release.path, districts, tables=["jobs"])
    assert set(noisewall.tabulate(release.path, districts)["table"]) == {"total", "age", "full"}


def test_the_command_prints_and_writes(study, districts, command):
    areas, release = study.folder / "areas.csv", study.release(seed=1).path
    districts.cast({"block": int}).write_csv(areas, separator=";")
    printed = pl.read_csv(command("tabulate", release, "--areas", areas)[1].encode())
    assert "NOT PRIVATE" in printed.columns
    assert len(json.loads(command("tabulate", release, "--areas", areas, "--json")[1])) == len(
        printed
    )
    out = study.folder / "mine.parquet"
    assert command("tabulate", release, "--areas", areas, "--out", out)[0] == 0
    assert pl.read_parquet(out)["count"].equals(printed["count"])
    assert command("tabulate", release, "--areas", areas, "--out", out)[0] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.with_columns(town=pl.lit("09")), "is not in the release's geography"),
        (lambda d: pl.concat([d, d[:1].with_columns(district=pl.lit("y"))]), "a second time"),
        (lambda d: d.with_columns(other=1), "--column"),
        (lambda d: d.drop("town"), 'no column "town"'),
        (lambda d: d.rename({"district": "count"}), "Rename your column"),
    ],
)
def test_a_bad_file_of_areas(study, districts, change, message):
    with pytest.raises(noisewall.InputError, match=message):
        noisewall.tabulate(study.release().path, change(districts))


@pytest.mark.parametrize("name", ["table", "^x$", "^.+$", "index", "0"])
@pytest.mark.parametrize("unbiased", [False, True])
def test_an_attribute_may_have_any_name(study, name, unbiased):
    study.records = study.records.rename({"home": name})
    study.spec |= {"attributes": {name: ["house", "hostel"]}, "bounds": [], "impossible": []}
    study.spec["tables"] = {"total": [], "t": [name]}
    release, out = study.release(seed=1, rho=1e9, csv=True), study.folder / "regions.csv"
    areas = pl.DataFrame({"region": ["North", "South"], "land": "whole"})
    found = noisewall.tabulate(release.path, areas, out, unbiased=unbiased)
    assert found.columns[:3] == ["table_" if name == "table" else "table", "land", name]
    assert found[name].to_list() == [None, "house", "hostel"]
    assert found["count"].to_list() == pytest.approx([618, 600, 18], abs=0.01)
    assert out.read_text().startswith(",".join(found.columns))
