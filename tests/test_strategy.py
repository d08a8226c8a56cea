"""Optimised strategies, against dense least squares and a general optimiser."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import optimize

import noisewall
from noisewall.releases.strategy.plan import workload_of
from noisewall.releases.strategy.workload import Strategy
from noisewall.spec.loading import parse_spec
from noisewall.spec.rules import query_attributes
from noisewall.spec.schema import Schema
from support import check_release

HALVES = {"of": "a", "groups": {"low": [0, 1], "high": [2, 3, 4]}}
WORKLOADS = {
    "margins": ({"a": 5, "b": 4}, {"A": ["a"], "B": ["b"]}, {"A": 3}),
    "total and cells": ({"a": 6, "b": 2}, {"T": [], "AB": ["a", "b"]}, {"T": 0.3}),
    "pairs": ({"a": 2, "b": 3, "c": 4}, {"AB": ["a", "b"], "BC": ["b", "c"], "C": ["c"]}, {"C": 2}),
    "even ranges": ({"a": 32}, {"A": ["a"]}, {"A": {"ranges": ["a"]}}),
    "uneven ranges": (
        {"a": 7, "b": 3},
        {"AB": ["a", "b"], "A": ["a"]},
        {"A": {"ranges": ["a"], "weight": 5}},
    ),
    "grouping": ({"a": 5, "b": 3}, {"H": ["half"], "AB": ["a", "b"], "B": ["b"]}, {"H": 4}),
}


def answers(schema, names, ranges=()):
    """[answer, cell], written out."""
    masks = []
    for name in names:
        codes = schema.codes(schema.index(name))
        runs = itertools.combinations_with_replacement(range(codes.max() + 1), 2)
        masks.append([(codes >= a) & (codes <= b) for a, b in runs if a == b or name in ranges])
    return np.array(
        [np.all([np.ones(len(schema), bool), *row], axis=0) for row in itertools.product(*masks)],
        float,
    )


@pytest.mark.parametrize("unit", ["rho", "epsilon"])
@pytest.mark.parametrize("case", WORKLOADS)
def test_the_strategy_is_the_brute_force_optimum(case, unit):
    sizes, tables, workload = WORKLOADS[case]
    attributes = {name: list(range(size)) for name, size in sizes.items()}
    groupings = {"half": HALVES} if case == "grouping" else {}
    spec = parse_spec(
        {
            "name": "w",
            "attributes": attributes,
            "groupings": groupings,
            "tables": tables,
            "workload": workload,
        }
    )
    schema, wanted = Schema.declared(spec), workload_of(spec)
    strategy = Strategy(schema, wanted, unit, total_is_known=False)
    grams = np.array(
        [(q := answers(schema, query_attributes(spec, name))).T @ q for name in strategy.names]
    )
    asked = sum(
        t.weight * (w := answers(schema, t.attributes, t.ranges)).T @ w / len(w) for t in wanted
    )

    def error(shares):
        precision = np.tensordot((shares / shares.sum()) ** (1 if unit == "rho" else 2), grams, 1)
        return np.trace(np.linalg.solve(precision + 1e-9 * np.eye(len(schema)), asked))

    random, count = np.random.default_rng(0), len(grams)
    starts = [*random.dirichlet(np.full(count, 0.5), 12), *(np.eye(count)[-1] + 1e-6,)]
    brute = min(
        optimize.minimize(lambda x: np.log(error(x)), s, bounds=[(1e-9, 2)] * count).fun
        for s in starts
    )
    best = strategy.best(wanted)
    shares = np.array([best.get(name, 0) for name in strategy.names])
    assert strategy.error(shares) == pytest.approx(error(shares), rel=1e-4)
    assert error(shares) == pytest.approx(np.exp(brute), rel=3e-3)
    themselves = strategy.shares_of([t.attributes for t in wanted], np.ones(len(wanted)))
    assert error(shares) <= 1.00001 * min(error(themselves), error(np.eye(count)[-1]))


def test_ranges_over_many_categories_gain_from_bands(tmp_path):
    spec = {
        "name": "ages",
        "attributes": {"age": {"from": 0, "to": 255}},
        "tables": {"age": ["age"]},
        "privacy": {"rho": 0.01},
    }
    ages = np.random.default_rng(0).integers(0, 256, 100_000)
    data, true = pl.DataFrame({"age": ages}), np.bincount(ages)

    def range_error(seed, **more):
        out = tmp_path / f"{seed}-{len(more)}"
        release = noisewall.release(
            spec | more, out, data=data, seed=seed, method="topdown", intervals=False
        )
        return np.cumsum(release.table("all", "age")["count"].to_numpy() - true).var()

    plain = np.mean([range_error(seed) for seed in range(6)])
    assert (
        np.mean([range_error(seed, workload={"age": {"ranges": ["age"]}}) for seed in range(6)])
        < plain / 2
    )


@pytest.mark.parametrize("privacy", [{"rho": 1.0}, {"epsilon": 2.0}])
def test_a_release_measures_the_strategy_where_the_spec_lists_no_queries(study, privacy):
    study.spec |= {"privacy": privacy, "workload": {"age": 50, "full": {"ranges": ["group"]}}}
    study.spec["budget"] = {"queries": {"town": {"detailed": 1}}}
    release = study.release()
    check_release(release, study.spec, study.records, study.blocks)
    levels = release.privacy["levels"]
    assert max(levels["block"]["queries"], key=levels["block"]["queries"].get) == "adult"
    assert levels["town"]["queries"] == {"detailed": 1}
    again = noisewall.estimate(release.path, study.new_out())
    assert again.microdata().equals(release.microdata())


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"agee": 1}, 'Did you mean "age"'),
        ({"age": 0}, "must be at least"),
        ({"age": {"ranges": ["group"]}}, "to take ranges of"),
        ({"age": {"wieght": 1}}, 'Did you mean "weight"'),
    ],
)
def test_a_bad_workload(study, workload, message):
    study.spec["workload"] = workload
    assert message in study.refusal()
