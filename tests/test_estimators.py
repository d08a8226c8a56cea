"""Pooling, priors and areas, against dense linear algebra, brute force and the plain estimator."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import noisewall
from benchmarks.datasets import hostile
from noisewall.compute.job import Job
from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Resources, Workers
from noisewall.releases.estimation.posterior import log_evidence, posterior
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.unbiased import Unbiased
from noisewall.releases.measurements.store import Measurements
from support import LEVELS, check_release


def beta_negative_binomial(mean, excess):
    r = 2 * mean / excess
    alpha = 2 + (1 + 2 / excess) * (1 + r)
    return stats.betanbinom(r, alpha, excess / 2 * (alpha - 1))


def prior_mass(mean, excess, counts):
    """SciPy's distribution wants a whole r, but its formula does not."""
    frozen = beta_negative_binomial(mean, excess)
    return np.exp(frozen.dist._logpmf(counts, *frozen.args))


@settings(max_examples=200)
@given(st.floats(-3, 7), st.floats(-2, 4), st.floats(-0.5, 3.5), st.floats(-3, 3), st.booleans())
def test_posteriors_equal_sums_over_every_count(log_mean, log_excess, log_noise, surprise, heavy):
    mean, excess, deviation = np.exp([log_mean, log_excess, log_noise])
    measured = mean + surprise * np.sqrt(mean * (1 + excess) + deviation**2)
    counts = np.arange(20_000)
    noise = stats.laplace(0, deviation / 2**0.5) if heavy else stats.norm(0, deviation)
    mass = prior_mass(mean, excess, counts) * noise.pdf(measured - counts)
    centre = mass @ counts / mass.sum()
    spread = np.sqrt(mass @ (counts - centre) ** 2 / mass.sum())

    arguments = [np.array([value]) for value in (mean, excess, measured, deviation**-2)]
    found = posterior(*arguments, heavy)
    assert found.mean[0] == pytest.approx(centre, abs=0.1 * spread + 0.01)
    assert found.variance[0] ** 0.5 == pytest.approx(spread, rel=0.15, abs=0.15)
    evidence = np.log(mass.sum() / noise.pdf(0))
    assert log_evidence(*arguments, heavy)[0] == pytest.approx(evidence, abs=0.08)


@pytest.mark.parametrize("measured", [40, 700, 10**6])
def test_a_clear_measurement_wins_against_the_prior(measured):
    arguments = [np.array([value]) for value in (0.01, 1.0, float(measured), 1 / 9)]
    assert posterior(*arguments, False).best[0] == pytest.approx(measured, abs=1.5)


def test_a_prior_is_learned_from_noisy_counts():
    random = np.random.default_rng(0)
    base, features = np.exp(random.normal(1.5, 1, 8000)), random.normal(0, 0.5, (2, 8000))
    true = Prior(np.array([0.8, 0.0]), np.array([0.3, 0.4, 0]))
    mean = true.mean(base, features)
    r, alpha, beta = beta_negative_binomial(mean, true.excess(mean)).args
    measured = random.negative_binomial(r, random.beta(alpha, beta)) + random.normal(0, 2, 8000)
    counts = Counts(base, features, 0 * base, 1 + 0 * base, measured, 0.25 + 0 * base)
    learned = Prior.vague(2).learned_from([counts], heavy_tails=False)
    assert learned.weights == pytest.approx(true.weights, abs=0.05)
    assert learned.dispersion == pytest.approx(true.dispersion, abs=0.15)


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
