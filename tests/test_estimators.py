"""Pooling and areas, against dense linear algebra and the plain estimator."""

import itertools

import numpy as np
import polars as pl
import pytest

import noisewall
from benchmarks.datasets import hostile
from noisewall.compute.job import Job
from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Resources, Workers
from noisewall.releases.estimation.unbiased import Unbiased
from noisewall.releases.measurements.store import Measurements
from support import LEVELS, check_release


def dense_least_squares(measurements):
    """The best linear unbiased estimate of [leaf, cell], and its covariance."""
    facts, plan = measurements.facts, measurements.plan
    geography, design, values = facts.geography, [], []

    def add(unit_of_leaf, query, noisy):
        units = unit_of_leaf == np.arange(unit_of_leaf.max() + 1)[:, None]
        table = facts.schema.marginal(query.attributes)
        weight = plan.budget_of(query).noise.nominal_variance ** -0.5
        design.append(weight * np.kron(units, np.eye(len(table))[table.row_of_cell].T))
        values.append(weight * noisy)

    for depth, queries in enumerate(plan.queries):
        size = geography.size(depth)
        ends = measurements.layouts[depth].offsets(range(size))[1:, 0]
        for query, noisy in zip(
            queries, np.split(measurements.read(depth, range(size)), ends), strict=True
        ):
            add(geography.ancestors(depth, geography.lowest), query, noisy)
    for area, query in plan.areas.items():
        add(geography.area(area)[1], query, measurements.read_area(area))
    design = np.vstack(design)
    covariance = np.linalg.inv(design.T @ design)
    return (covariance @ design.T @ np.concatenate(values)).reshape(
        -1, len(facts.schema)
    ), covariance


@pytest.mark.parametrize(("even", "ward"), [*itertools.product([True, False], [0, 2])])
def test_two_passes_give_the_best_linear_unbiased_estimate(study, even, ward):
    if not even:
        study.blocks = study.blocks.filter(pl.col("homes") > 2)
        study.records = study.records.join(study.blocks, LEVELS, "semi")
    shares = {"all": (1, 3), "region": (5, 1), "town": (1, 1), "block": (1, 4)}
    study.spec |= {"invariants": [], "bounds": [], "impossible": []}
    study.spec["budget"] = {
        "levels": {"all": 1, "region": 2, "town": 3, "block": 2, "ward": ward},
        "queries": {level: {"total": a, "detailed": b} for level, (a, b) in shares.items()},
    }
    measurements = Measurements.find(study.measure(seed=0))
    best, covariance = dense_least_squares(measurements)
    schema, leaves = measurements.facts.schema, np.arange(len(best))
    linear, detailed = (
        Unbiased(measurements, Job(Workers(Resources()), ArrayStore())),
        schema.marginal(schema.names),
    )
    ours, variance = linear.areas(detailed, leaves)
    # Pooling query by query is exact in an even tree, and off by a sliver of the error otherwise.
    assert np.abs(ours - best).max() < (1e-3 if even else 0.15 * np.sqrt(variance.mean()))
    if even and not ward:
        inside = np.kron(leaves % 3 == 0, np.ones(len(schema)))
        _, of_total = linear.areas(schema.marginal(()), np.where(leaves % 3 == 0, 0, -1))
        assert of_total[0, 0] == pytest.approx(inside @ covariance @ inside)
        assert variance.ravel() == pytest.approx(np.diag(covariance), rel=0.02)


def total_errors(scores, place):
    return scores["levels"][place]["tables"]["total"]["mae"]


@pytest.fixture(scope="module", params=["segregated", "misleading", "dense"])
def hostile_scores(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    spec = hostile(request.param, folder, counties=4)
    measured = noisewall.measure(spec, folder / "measured", seed=0)
    return {
        method: noisewall.evaluate(
            spec, noisewall.estimate(measured, folder / method, method=method).path
        )
        for method in ("shrinkage", "topdown")
    }


def test_data_that_defeats_the_priors_costs_no_accuracy(hostile_scores):
    for place in ("tract", "block", "district"):
        ours, plain = (scores["levels"][place] for scores in hostile_scores.values())
        assert 1 - ours["accuracy"] < 1.05 * (1 - plain["accuracy"])
    ours, plain = (total_errors(scores, "block") for scores in hostile_scores.values())
    assert ours < 1.05 * plain


def test_intervals_cover_at_about_their_rate(hostile_scores):
    for place in ("tract", "block", "district"):
        assert 0.86 < hostile_scores["shrinkage"]["levels"][place]["coverage"]["covered"] < 0.96
        assert hostile_scores["topdown"]["levels"][place]["coverage"]["covered"] > 0.86


def test_intervals_cover_sums_of_many_nearly_empty_cells(tmp_path):
    random = np.random.default_rng(0)
    hidden = random.normal(size=20_000)
    sizes = {"a": 60, "b": 16, "c": 8, "d": 5}
    records = pl.DataFrame(
        {
            name: (np.exp((hidden + random.normal(size=20_000)) / 2) * size / 6).astype(int) % size
            for name, size in sizes.items()
        }
    )
    spec = {
        "name": "sparse",
        "attributes": {name: list(range(size)) for name, size in sizes.items()},
        "tables": {"a": ["a"], "bc": ["b", "c"]},
        "privacy": {"rho": 0.2},
    }
    release = noisewall.release(spec, tmp_path / "out", data=records, seed=0)
    scores = noisewall.evaluate(spec, release.path, data=records)
    assert scores["levels"]["all"]["coverage"]["covered"] > 0.85


def test_the_coverage_check_rejects_intervals_that_are_too_narrow(tmp_path, monkeypatch):
    monkeypatch.setattr("noisewall.releases.estimation.uncertainty.NORMAL_90", 1.2)
    spec = hostile("dense", tmp_path, counties=1)
    scores = noisewall.evaluate(spec, noisewall.release(spec, tmp_path / "out", seed=0).path)
    assert scores["levels"]["block"]["coverage"]["covered"] < 0.86


def test_measuring_areas_makes_their_totals_accurate(tmp_path):
    spec, errors = hostile("misleading", tmp_path, counties=4), []
    for share in (0, 1):
        spec["budget"] = {"levels": {"county": 1, "tract": 1, "block": 1, "district": share}}
        release = noisewall.release(spec, tmp_path / str(share), seed=0, intervals=False)
        errors.append(total_errors(noisewall.evaluate(spec, release.path), "district"))
    assert errors[1] < min(
        errors[0] / 3, 1.5 * release.privacy["levels"]["district"]["variances"]["total"] ** 0.5
    )


@pytest.mark.parametrize("method", ["shrinkage", "topdown", "bottomup"])
def test_every_method_keeps_every_constraint_and_gives_intervals(study, method):
    study.spec["invariants"] = [{"table": ["adult"], "level": "region"}]
    release = study.release(method=method, rho=0.1, seed=0)
    check_release(release, study.spec, study.records, study.blocks)
    table = release.table("block", "full")
    assert (
        (table["low"] >= 0) & (table["low"] <= table["count"]) & (table["count"] <= table["high"])
    ).all()
    assert (table["low"] < table["high"]).any()
    exact = release.table("region", "age")
    assert (exact["low"] == exact["high"]).all()
    assert (list(release.privacy["levels"]) == ["block"]) == (method == "bottomup")


def test_intervals_can_be_left_out_and_close_at_a_huge_budget(study):
    assert study.release(intervals=False).table("ward", "age").columns == ["ward", "adult", "count"]
    table = study.release(rho=1e6).table("block", "full")
    assert table["low"].equals(table["high"])


def test_priorities_and_caps_steer_the_default_split(study):
    def shares(**budget):
        study.spec["budget"] = budget
        manifest = Measurements.find(study.measure(seed=0))
        return {
            place: sum(q.share for q in qs)
            for place, qs in manifest.plan.by_place(manifest.facts.geography.levels).items()
        }

    plain = shares()
    assert shares(priorities={"region": 5})["region"] > 2 * plain["region"]
    assert "ward" in shares(priorities={"ward": 20})
    assert "ward" not in shares(priorities={"ward": 0})
    capped = shares(caps={"block": 0.05, "town": 0.1})
    assert (float(capped["block"]), float(capped["town"]), sum(capped.values())) == (0.05, 0.1, 1)
    study.spec["budget"] = {"caps": dict.fromkeys(["all", *LEVELS, "ward"], 0.1)}
    assert "allow only 0.5" in study.refusal()
