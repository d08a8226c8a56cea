"""How often the 90% intervals of private SQL hold the exact answer.

python -m benchmarks.query_coverage

Each group of one query is a trial, with its own values and its own noise.
"""

import itertools
import zlib

import duckdb
import numpy as np
import polars as pl

import noisewall

AGGREGATES = {
    "count": "COUNT(*)",
    "distinct": "COUNT(DISTINCT ROUND(x))",
    "sum": "SUM(x)",
    "mean": "AVG(x)",
    "variance": "VAR_SAMP(x)",
    "median": "QUANTILE_DISC(x, 0.5)",
    "ninth decile": "QUANTILE_DISC(x, 0.9)",
    "ratio": "SUM(x) / COUNT(*)",
    "sum with a mean": "SUM(x) + 0 * AVG(x)",
    "covariance": "COVAR_POP(x, z)",
    "correlation": "CORR(x, z)",
    "slope": "REGR_SLOPE(x, z)",
    "moving sum": "SUM(COUNT(*)) OVER (ORDER BY trial ROWS 9 PRECEDING)",
}
SHAPES = {
    "even": lambda random, size: random.uniform(0, 100, size),
    "skewed": lambda random, size: np.minimum(random.exponential(15, size), 100),
    "two values": lambda random, size: 100.0 * (random.random(size) < 0.3),
}


def coverage(groups, rows, shape, budget, aggregates=AGGREGATES):
    values = SHAPES[shape](np.random.default_rng(0), groups * rows)
    data = pl.DataFrame({"trial": np.arange(groups * rows) % groups, "x": values})
    data = data.with_columns(z=values / 2 + np.random.default_rng(1).uniform(0, 50, len(values)))
    spec = {
        "name": "coverage",
        "attributes": {"trial": {"from": 0, "to": groups - 1}},
        "query": {"columns": {name: {"low": 0, "high": 100} for name in "xz"}},
    }
    session, shares = noisewall.Session(spec, data=data, **budget), {}
    with duckdb.connect() as plain:
        plain.register("data", data.to_arrow())
        for name, aggregate in aggregates.items():
            seed = zlib.crc32(f"{name} {rows} {shape} {budget}".encode())
            sql = f"SELECT trial, {aggregate} AS y FROM data GROUP BY trial ORDER BY trial"
            answer, truth = session.query(sql, seed=seed).table, plain.sql(sql).pl()["y"]
            misses = (truth < answer["y_low"]) | (truth > answer["y_high"])
            shares[name] = 1 - misses.sum() / groups
    return shares


def of_totals_and_selected_groups(groups, seed, budget):
    """Each total adds up ten groups. Selected groups are mostly a little below the threshold."""
    spec = {"name": "coverage", "attributes": {"part": {"from": 0, "to": 9}}}
    spec["query"] = {"delta_limit": 1e-5, "columns": {"name": "text"}}
    spec["query"]["columns"]["trial"] = {
        "type": "whole",
        "low": 0,
        "high": groups - 1,
        "missing": False,
    }
    named = "SELECT name, COUNT(*) AS y FROM data GROUP BY name"
    threshold = noisewall.query(spec, named, dry_run=True, **budget).privacy["threshold"]
    sizes = np.linspace(0.5 * threshold, 1.1 * threshold, groups).astype(int)
    trials = np.repeat(np.arange(groups), sizes)
    data = pl.DataFrame(
        {"trial": trials, "name": trials.astype(str), "part": np.arange(len(trials)) % 10}
    )
    summed = "SELECT trial AS name, COUNT(*) AS y FROM data GROUP BY trial, ROLLUP (part)"
    summed += " HAVING part IS NULL"
    session, shares = noisewall.Session(spec, data=data, **budget), {}
    for name, sql in {"total": summed, "selected count": named}.items():
        answer = session.query(sql, seed=seed).table
        truth = sizes[answer["name"].cast(int).to_numpy()]
        shares[name] = ((answer["y_low"] <= truth) & (answer["y_high"] >= truth)).mean()
    return shares


def main():
    settings = itertools.product(SHAPES, (30, 500), ({"rho": 0.1}, {"epsilon": 1}))
    found = pl.DataFrame(
        coverage(2000, rows, shape, budget) | of_totals_and_selected_groups(2000, seed, budget)
        for seed, (shape, rows, budget) in enumerate(settings)
    )
    for shares in found:
        print(f"| {shares.name} | {shares.min():.1%} to {shares.max():.1%} |")


if __name__ == "__main__":
    main()
