"""Releases that measure tables: the planner, the posterior and the records."""

import itertools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import noisewall
from benchmarks.table_data import commuters, generated
from benchmarks.tables import evaluations, summary
from noisewall.io.places import read_facts
from noisewall.io.specs import load_spec
from noisewall.releases.estimation.marginals import levels, records, schedule
from noisewall.releases.estimation.marginals.summing import Measured
from noisewall.releases.estimation.posterior import component
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.lattice import TOTAL, Lattice
from noisewall.releases.strategy.marginals import LinearErrors
from noisewall.releases.strategy.plan import make_plan


@pytest.fixture(autouse=True)
def few_sweeps(monkeypatch):
    monkeypatch.setattr(schedule, "WORK", 2e7)


def plain_spec(attributes, tables, rho=0.5, **sections):
    privacy = {"rho": rho, "neighbors": "add-remove"}
    return {"name": "t", "attributes": attributes, "tables": tables, "privacy": privacy} | sections


def with_towns(folder, spec, regions=2, towns=3):
    units = pl.DataFrame(
        itertools.product(range(regions), range(towns)), ["region", "town"], orient="row"
    )
    units.write_csv(folder / "towns.csv")
    geography = {"path": str(folder / "towns.csv"), "levels": units.columns}
    return spec | {"geography": geography}, units


def error(done, level, table, true):
    """Return the summed absolute error of a published table."""
    published = done.table(level, table).drop("low", "high")
    keys = published.columns[:-1]
    exact = true.group_by(keys).agg(count=-pl.len().cast(int))
    both = pl.concat([own.with_columns(pl.col(keys).cast(str)) for own in (published, exact)])
    return both.group_by(keys).sum()["count"].abs().sum()


@settings(max_examples=200)
@given(
    st.floats(0.01, 300),
    st.sampled_from([1.001, 1.5, 4, 40]),
    st.floats(0.3, 2),
    st.floats(-3, 3),
    st.floats(0.01, 0.99),
)
def test_a_components_posterior_is_the_sum_over_all_counts(mean, ratio, deviation, noise, quantile):
    prior, counts = stats.nbinom(mean / (ratio - 1), 1 / ratio), np.arange(3000)
    value = round(prior.ppf(quantile) + noise * deviation)
    joint = prior.pmf(counts) * np.exp(-0.5 * ((value - counts) / deviation) ** 2)
    centre = joint @ counts / joint.sum()
    variance = joint @ (counts - centre) ** 2 / joint.sum()
    log, found, spread = component(float(value), deviation**2, mean, float(ratio))
    is_summed = mean <= 30 * ratio and value <= 30  # Far from zero, counts are taken as real.
    wide = max(deviation**2, 1)  # That ignores the prior's skew, which wider noise shows more.
    assert found == pytest.approx(centre, abs=0.02 if is_summed else 0.17 * wide)
    assert spread == pytest.approx(variance, rel=0.05, abs=0.02 if is_summed else 0.1 * wide)
    assert log == pytest.approx(np.log(joint.sum()), abs=0.02 if is_summed else 0.8)


def test_the_planners_variances_are_those_of_least_squares(tmp_path):
    attributes = {"a": {"from": 0, "to": 3}, "b": [0, 1, 2], "c": [0, 1]}
    tables = {"ab": ["a", "b"], "hc": ["half", "c"], "bc": {"by": ["b", "c"], "down_to": "region"}}
    spec = plain_spec(attributes, tables, groupings={"half": {"of": "a", "width": 2}})
    facts = read_facts(load_spec(with_towns(tmp_path, spec)[0]))
    errors = LinearErrors(facts, 1)
    shares = np.random.default_rng(0).random(errors.wanted.shape) * errors.candidates

    def matrix(node, depth):
        rows = facts.schema.marginal(errors.lattice.names(node)).row_of_cell
        units = facts.geography.ancestors(depth, 2)
        return np.kron(np.eye(units.max() + 1)[units].T, np.eye(rows.max() + 1)[rows].T)

    matrices = [matrix(node, depth) for node in errors.lattice.nodes for depth in range(3)]
    gram = sum(share * own.T @ own for share, own in zip(shares.ravel(), matrices, strict=True))
    covariance, wanted = np.linalg.pinv(gram, hermitian=True), errors.wanted.ravel() > 0
    exact = np.array([np.trace(own @ covariance @ own.T) / len(own) for own in matrices])
    assert errors.variances(shares).ravel()[wanted] == pytest.approx(exact[wanted])


@pytest.mark.parametrize("privacy", [{"rho": 0.5}, {"epsilon": 1.0}])
@pytest.mark.parametrize("seed", range(4))
def test_no_table_is_planned_worse_than_plain_noise(tmp_path, seed, privacy):
    spec = generated(tmp_path, seed, 10, 3 + 3 * seed, 4 + 4 * seed, [3, 12][: seed % 3], 1)
    loaded = load_spec(spec | {"privacy": privacy})
    facts, power = read_facts(loaded), 1 + ("epsilon" in privacy)
    plan, errors = make_plan(facts, loaded.request.budget), LinearErrors(facts, power)
    shares, wanted = np.zeros_like(errors.wanted), errors.wanted > 0
    for depth, queries in enumerate(plan.queries):
        for query in queries:
            shares[errors.lattice.nodes.index(errors.lattice.node(query.attributes)), depth] = (
                query.share
            )
    assert sum(query.share for queries in plan.queries for query in queries) == 1
    assert errors.variances(shares)[wanted].max() <= 1.05 * wanted.sum() ** power


@pytest.mark.parametrize(
    "case", [(2000, 5, 6, [6], 0.1, 1), (20_000, 4, 4, [3, 15], 10, 1), (3000, 25, 25, [], 2, 2)]
)
def test_a_release_beats_plain_noise_and_its_intervals_cover(tmp_path, case):
    found = [scores for _, scores in evaluations(generated(tmp_path, 50, *case), 3)]
    for own, plain, worst, covered, _ in summary(found).values():
        assert own < plain and worst < 1.25 and covered > 0.87


def test_short_runs_give_tables_as_good_and_all_add_up(tmp_path, monkeypatch):
    spec = generated(tmp_path, 51, 6000, 14, 12, [3, 24], 5)
    last = [*spec["tables"]][-1]
    spec["tables"][last] = {"by": spec["tables"][last], "down_to": "level0"}
    true, errors = pl.read_parquet(spec["data"]["path"]), []
    for name in ("whole", "runs"):
        done = noisewall.release(spec, tmp_path / name, seed=1)
        files = [(path.parent.name, path.stem) for path in done.path.glob("tables/*/*")]
        files = [(level, table) for level, table in files if (level, table) != ("all", "total")]
        assert ("level0", last) in files and ("level1", last) not in files
        assert not any(error(done, *file, done.microdata()) for file in files)
        by_level = itertools.groupby(sorted(files), lambda file: file[0])
        errors.append([sum(error(done, *file, true) for file in own) for _, own in by_level])
        monkeypatch.setattr(levels, "COUNTS_IN_A_RUN", 8000)
        monkeypatch.setattr(records, "_LARGEST_RUN", 12_000)
    assert errors[1] == pytest.approx(errors[0], rel=0.15)


def test_a_wide_release_is_exact_at_a_huge_budget_and_keeps_its_rules(tmp_path):
    attributes = {"age": {"from": 0, "to": 39}, "job": ["none", "farm", "shop"]}
    attributes |= {f"x{n}": {"from": 0, "to": 99} for n in range(10)}
    tables = {"age": ["band"], "job": {"by": ["band", "job"], "down_to": "region"}, "x": ["x9"]}
    rules = [{"age": {"to": 14}, "job": ["farm", "shop"]}, {"job": "none", "age": {"from": 15}}]
    rules += [{"x0": {"from": 50}, "x1": {"from": 1}}, {"x0": {"to": 49}, "x1": 0}]
    spec = plain_spec(attributes, tables, 1e6, groupings={"band": {"of": "age", "width": 10}})
    spec, units = with_towns(tmp_path, spec | {"impossible": rules})
    random = np.random.default_rng(0)
    true = units[random.integers(6, size=500)].with_columns(
        age=random.integers(40, size=500),
        **{f"x{n}": random.integers(1, 9, 500) for n in range(10)},
    )
    job = pl.when(pl.col("age") < 15).then(pl.lit("none")).otherwise(pl.lit("farm"))
    done = noisewall.release(
        spec, tmp_path / "out", data=(true := true.with_columns(job=job)), seed=1
    )
    band = pl.format("{}-{}", pl.col("age") // 10 * 10, pl.col("age") // 10 * 10 + 9)
    for level, table in (("town", "age"), ("region", "job"), ("town", "x")):
        assert error(done, level, table, true.with_columns(band=band)) == 0
    made = done.microdata()
    assert ((made["age"] < 15) == (made["job"] == "none")).all()
    assert ((made["x0"] >= 50) == (made["x1"] == 0)).all()
    with pytest.raises(noisewall.InputError, match="rules out"):
        noisewall.release(spec, tmp_path / "bad", data=true.with_columns(age=3), seed=1)


def test_the_order_of_categories_changes_no_expected_count(tmp_path):
    """Few records lie evenly over many codes, so nearly every choice of a code is a tie."""
    codes, random = [f"c{n}" for n in range(300)], np.random.default_rng(0)
    spec, units = with_towns(
        tmp_path, plain_spec({"code": codes}, {"total": [], "code": ["code"]}, 0.005)
    )
    true = units[random.integers(6, size=300)].with_columns(code=pl.Series(codes))
    places = []
    for seed in range(12):
        made = noisewall.release(spec, tmp_path / f"{seed}", data=true, seed=seed).microdata()
        places.append(made["code"].cast(str).str.slice(1).cast(int).mean())

    def is_even(means):
        return stats.ttest_1samp(means, 149.5).pvalue > 0.001

    assert is_even(places)
    assert not is_even(np.array(places) * 0.8)  # as if the first codes got a fifth more


def test_an_empty_block_of_codes_stays_nearly_empty_and_zero_is_in_its_intervals(tmp_path):
    groups = {f"b{n}": {"from": 20 * n, "to": 20 * n + 19} for n in range(20)}
    spec = plain_spec({"code": {"values": [*range(400)]}}, {"code": ["code"]}, 0.02)
    true = pl.DataFrame({"code": np.random.default_rng(0).integers(60, size=1200)})
    blocks = {"groupings": {"block": {"of": "code", "groups": groups}}}
    errors = []
    for name, own in (("flat", spec), ("blocks", spec | blocks)):
        done = noisewall.release(own, tmp_path / name, data=true, seed=1)
        errors.append(error(done, "all", "code", true))
        assert (done.table("all", "code").filter(pl.col("code") >= 60)["low"] > 0).sum() < 34
    assert errors[1] < 0.9 * errors[0]


def test_a_range_borrows_from_its_neighbours_and_a_list_does_not(tmp_path):
    true = pl.DataFrame(
        {"age": np.random.default_rng(0).normal(100, 30, 6000).clip(0, 199).astype(int)}
    )
    errors = []
    for name, domain in (("list", [*range(200)]), ("range", {"from": 0, "to": 199})):
        spec = plain_spec({"age": domain}, {"age": ["age"]}, 0.002)
        errors.append(
            error(noisewall.release(spec, tmp_path / name, data=true, seed=1), "all", "age", true)
        )
    assert errors[1] < 0.75 * errors[0]


def test_flows_are_better_where_the_geography_has_coordinates(tmp_path):
    spec = commuters(tmp_path, 0, 8000, 80, 0.02) | {"tables": {"total": [], "flows": ["work"]}}
    spec["geography"]["levels"] = ["zone"]
    true, errors = pl.read_parquet(spec["data"]["path"]), []
    for name in ("with", "without"):
        folder = noisewall.measure(spec, tmp_path / name, seed=1)
        errors.append(error(noisewall.estimate(folder), "zone", "flows", true))
        pl.read_parquet(path := spec["geography"]["path"]).select("region", "zone").write_parquet(
            path
        )
    assert errors[0] < 0.85 * errors[1]


@pytest.mark.parametrize("protect", ["person", "household"])
def test_households_house_the_people_of_a_wide_schema(tmp_path, protect):
    random = np.random.default_rng(0)
    attributes = {"head": [0, 1], "age": {"from": 0, "to": 9}}
    attributes |= {f"x{n}": {"from": 0, "to": 7} for n in range(22)}
    households = {
        "key": "household",
        "protect": protect,
        "max_size": 4,
        "attributes": {"tenure": [0, 1]},
        "tables": {"sizes": ["size"]},
        "joined": {"ages": ["age", "tenure"]},
        "rules": [{"where": {"head": 1}, "exactly": 1}],
    }
    spec = plain_spec(
        attributes, {"x": ["x21", "age"], "head": ["head"]}, 30, households=households
    )
    spec, units = with_towns(tmp_path, spec | {"impossible": [{"head": 1, "age": {"to": 1}}]})
    home = np.sort(random.integers(200, size=600))
    head = (np.diff(home, prepend=-1) > 0).astype(int)
    true = units[home % 6].with_columns(household=home, tenure=home // 6 % 2, head=head)
    true = true.with_columns(age=(age := random.integers(8, size=600)) + 2 * head)
    true = true.with_columns(**{f"x{n}": age for n in range(22)})
    done = noisewall.release(spec, tmp_path / "out", data=true, seed=1)
    people, homes = done.microdata(), done.households()
    members = people.group_by("household").agg(pl.sum("head"), size=pl.len()).sort("household")
    assert (members["head"] == 1).all() and members["size"].to_list() == homes["size"].to_list()
    assert people.filter(head=1)["age"].min() >= 2
    assert error(done, "town", "x", people) == 0 and error(done, "town", "x", true) < 300
    assert error(done, "town", "ages", people.join(homes["household", "tenure"], "household")) == 0
    assert noisewall.evaluate(spec, done.path, data=true)["households"]


@pytest.mark.parametrize(
    ("sections", "by_tables"),
    [
        ({}, True),
        ({"workload": {}}, True),
        ({"budget": {"measure": "histogram"}}, False),
        ({"estimate": {"method": "topdown"}}, False),
        ({"bounds": [{"at_most": 99}]}, False),
        ({"bounds": [{"at_most": 99}], "workload": {}}, True),
        ({"privacy": {"rho": 1e4}}, False),
    ],
)
def test_the_planner_chooses_what_to_measure(tmp_path, sections, by_tables):
    spec = plain_spec({"a": [0, 1], "b": [0, 1, 2]}, {"a": ["a"], "b": ["b"]}) | sections
    folder = noisewall.measure(
        spec, tmp_path / "out", data=pl.DataFrame({"a": [0], "b": [2]}), seed=1
    )
    manifest = json.loads((folder / "measurements" / "manifest.json").read_text())
    assert manifest.get("by_tables", False) == by_tables


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"budget": {"measure": "histogram"}}, "the histogram is too large"),
        ({"estimate": {"method": "topdown"}}, "needs the histogram of all attributes"),
        ({"budget": {"queries": {"all": {"x0": 1}}}}, "needs the histogram of all attributes"),
        ({"tables": {"big": ["x0", "x1", "x2"]}}, "a table is too large"),
    ],
)
def test_what_a_wide_schema_cannot_have_is_refused_before_the_charge(tmp_path, sections, message):
    attributes = {f"x{n}": {"from": 0, "to": 199} for n in range(4)}
    spec, true = (
        plain_spec(attributes, {"x": ["x0"]}) | sections,
        pl.DataFrame(dict.fromkeys(attributes, 0)),
    )
    with pytest.raises(noisewall.InputError, match=message):
        noisewall.release(spec, tmp_path / "out", data=true, ledger=tmp_path / "ledger")
    assert not (tmp_path / "out").exists()


def test_records_that_stand_for_many_leave_the_tables_nearly_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "ENOUGH_RECORDS", 3000)
    spec = generated(tmp_path, 52, 300, 4, 4, [4], 100, 2) | {"budget": {"measure": "tables"}}
    true = pl.read_parquet(spec["data"]["path"])
    true = true.with_columns(n=np.random.default_rng(0).lognormal(5, 2, 300).astype(int))
    spec["data"]["count"] = "n"
    done = noisewall.release(spec, tmp_path / "out", data=true, seed=1)
    true = true[np.repeat(np.arange(300), true["n"])]
    assert len(true) > 200_000
    assert sum(error(done, "level0", table, true) for table in spec["tables"]) < 200


def test_the_stored_sample_of_a_plan_of_tables_opens(tmp_path):
    """Its noise is all zeros, so its tables must be those of its records."""
    sample = Path(__file__).parent / "stored" / "format-4-tables"
    done = noisewall.estimate(sample / "measured", tmp_path / "out")
    true = pl.read_csv(sample / "records.csv")
    low = pl.col("age") // 20 * 20
    assert error(done, "zone", "flows", true) == 0
    assert (
        error(done, "all", "ages", true.with_columns(band=pl.format("{}-{}", low, low + 19))) == 0
    )
    coordinates = Measurements.completed(done.path).read_coordinates()
    assert coordinates[:, 2] == pytest.approx([50.3, -1.1], abs=2e-6)
    assert np.isnan(coordinates[:, 3]).all()


def test_a_sharpened_sum_leaves_out_the_noise_of_empty_counts_but_not_a_surprise():
    facts = read_facts(load_spec(plain_spec({"a": [*range(50)]}, {"a": ["a"]})))
    lattice, random = Lattice(facts.schema, [["a"]]), np.random.default_rng(0)
    node, expected = lattice.node(["a"]), np.tile([100.0, 100.0] + [0.001] * 48, (2000, 1))
    true = random.poisson(expected)
    true[0, 9] = 500
    measured = Measured(
        lattice, {node: true + random.normal(0, 5, true.shape)}, np.full((2000, 1), 25.0)
    )
    (plain, _), (sharp, variance) = (
        measured.summed(TOTAL, own) for own in (None, {node: expected})
    )
    errors = [own[:, 0] - true.sum(axis=1) for own in (plain, sharp)]
    assert errors[1].std() < 0.3 * errors[0].std() and abs(errors[1].mean()) < 1
    assert errors[1].var() == pytest.approx(variance.mean(), rel=0.25)
    assert abs(errors[1][0]) < 40
