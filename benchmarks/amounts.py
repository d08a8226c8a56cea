"""Amounts in a release, beside a plain noisy count and sum for each table and level.

    python -m benchmarks.amounts accuracy SHARED [--runs 5] [--only NAME]
    python -m benchmarks.amounts targets SHARED [--runs 5]
    python -m benchmarks.amounts speed FOLDER [--runs 3]

An error is the median relative error over the cells of at least 30 records. Coverage is over all
published cells that truly have a value.
"""

import argparse
import logging
import statistics
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

import noisewall
from benchmarks import speed
from benchmarks.amount_cases import SHOW, made_up, real
from benchmarks.datasets import shared_spec

FEWEST = 30
RECORDS = 10_000_000


def true_table(case, keys):
    """The figures of the clamped values, worked out with Polars alone."""
    weight = pl.col("w").clip(0, case.cap) if case.cap else pl.lit(1)
    x, w = pl.col("x"), pl.col("w")
    rows = case.records.with_columns(x.clip(case.amount["low"], case.amount["high"]), w=weight)
    rows = rows.cast(dict.fromkeys(case.levels, pl.String)).drop_nulls("x").sort("x")

    def quantile(share):
        if case.cap:
            return x.filter(w.cum_sum() >= share * w.sum()).first()
        return x.quantile(share, "linear")

    return (
        rows.with_columns(one=0)
        .group_by("one", *keys)
        .agg(
            n=pl.len(),
            size=w.sum(),
            sum=(w * x).sum(),
            mean=(w * x).sum() / w.sum(),
            median=quantile(0.5),
            p90=quantile(0.9),
        )
    )


def plain_means(case, true, random):
    """The relative errors of 50 plain releases, in which all queries have equal shares."""
    queries, replaces = (
        2 * len(case.tables) * (len(case.levels) + 1),
        "neighbors" not in case.privacy,
    )
    low, high, shape = case.amount["low"], case.amount["high"], (2, 50, len(true))
    if "rho" in case.privacy:
        noise = random.normal(0, (queries * (1 + replaces) / 2 / case.privacy["rho"]) ** 0.5, shape)
    else:
        noise = random.laplace(0, queries * (1 + replaces) / case.privacy["epsilon"], shape)
    noise *= case.cap or 1
    sums = true["sum"].to_numpy() + noise[0] * max(-low, high)
    means = (sums / np.maximum(true["size"].to_numpy() + noise[1], 1)).clip(low, high)
    truth = true["mean"].to_numpy()
    return (np.abs(means - truth) / np.maximum(np.abs(truth), 1e-9)).ravel()


def scores(case, runs, spec=None):
    """By level and table: the errors, that of plain means, and the coverage of each figure."""
    found, random = {}, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        spec, options = spec or case.spec(Path(scratch)), {} if spec else {"data": case.records}
        done = [
            noisewall.release(spec, Path(scratch, f"{n}"), seed=n, **options) for n in range(runs)
        ]
        for depth, level in enumerate(["all", *case.levels]):
            for name, by in case.tables.items():
                true = true_table(case, keys := [*case.levels[:depth], *by])
                tables = pl.concat(own.table(level, name) for own in done).with_columns(one=0)
                both = tables.join(true, ["one", *keys], nulls_equal=True, suffix="_true")
                large, own = both.filter(pl.col("n") >= FEWEST), {}
                for figure in (figure for figure in SHOW if figure in tables):
                    truth, ends = pl.col(f"{figure}_true"), (f"{figure}_low", f"{figure}_high")
                    error = ((pl.col(figure) - truth) / truth).abs().fill_nan(0)
                    own[figure] = large.select(error.median()).item()
                    own[f"{figure} covered"] = both.select(truth.is_between(*ends).mean()).item()
                plain = plain_means(case, true.filter(pl.col("n") >= FEWEST), random)
                found[level, name] = own | {"plain": np.median(plain), "cells": len(both)}
    return found


def accuracy(shared, runs, only):
    """A row for each case. One that `only` names also gets a row for each of its tables."""
    print("| case | mean in the smallest cells | plain | worst ratio to plain | least coverage |")
    print("|---" * 5 + "|")
    for title, case in (real(shared) | made_up()).items():
        if only not in title:
            continue
        found = scores(case, runs)
        rows = {title: [*found.values()]} | ({k: [v] for k, v in found.items()} if only else {})
        for name, own in rows.items():
            ratio = max(row["mean"] / row["plain"] for row in own)
            covered = min(row[f"{figure} covered"] for row in own for figure in SHOW)
            figures = (
                f"{own[-1]['mean']:.1%} | {own[-1]['plain']:.1%} | {ratio:.2f} | {covered:.0%}"
            )
            print(f"| {name} | {figures} |", flush=True)


def targets(shared, runs):
    case = real(shared)["Chile, income"]
    case.tables = {"income": [], "income_by_activity": ["zone", "activity"]}
    print("| level | mean | plain | median | covered: mean | median |\n|---|---|---|---|---|---|")
    for (level, name), own in scores(case, runs, shared_spec(shared, "chile-incomes")).items():
        if name == "income_by_activity":
            errors = (f"{own[key]:.2%}" for key in ("mean", "plain", "median"))
            covered = (f"{own[f'{figure} covered']:.0%}" for figure in ("mean", "median"))
            print("|", " | ".join([level, *errors, *covered]), "|")


def _towns(towns, ages, folder):
    random = np.random.default_rng(0)
    town = random.choice(towns, RECORDS, p=random.dirichlet(np.full(towns, 1.0)))
    places = pl.DataFrame({"region": np.arange(towns) // 50, "town": np.arange(towns)})
    places.write_csv(folder / "places.csv")
    groups = {"sex": random.integers(2, size=RECORDS), "age": random.integers(ages, size=RECORDS)}
    places[town].with_columns(**groups).write_parquet(folder / "records.parquet")
    return {
        "name": "towns",
        "data": {"path": "records.parquet"},
        "geography": {"path": "places.csv", "levels": ["region", "town"]},
        "attributes": {"sex": [0, 1], "age": {"from": 0, "to": ages - 1}},
        "tables": {"total": [], "sex": ["sex"], "age_sex": ["age", "sex"]},
        "privacy": {"rho": 0.5},
    }, ["sex"]


def _blocks(folder):
    spec = tomllib.loads(noisewall.generate(RECORDS, folder).read_text())
    return spec, ["hispanic"]


def timing(above, runs):
    print("| 10 million records | counts, s | with two amounts, s | ratio | in CPU time | MB |")
    print("|---" * 6 + "|")
    cases = {
        "in census blocks": _blocks,
        "in 2,000 towns, by age and sex": partial(_towns, 2000, 18),
        "in 100 towns, by sex": partial(_towns, 100, 1),
    }
    for number, (name, make) in enumerate(cases.items()):
        if not (folder := above / f"{number}").exists():
            folder.mkdir(parents=True)
            spec, by = make(folder)
            records, random = (
                pl.read_parquet(folder / spec["data"]["path"]),
                np.random.default_rng(1),
            )
            records.with_columns(
                income=np.exp(random.normal(10, 1, len(records))).round().clip(max=1e7).astype(int),
                profit=(random.standard_t(3, len(records)) * 1000).round().clip(-1e6, 1e6),
            ).write_parquet(folder / "valued.parquet")
            spec["data"]["path"] = "valued.parquet"
            spec["tables"] |= {"income": by, "profit": []}
            (folder / "counts.toml").write_text(tomlkit.dumps(spec))
            spec["amounts"] = {
                "income": {"low": 0, "high": 10**7},
                "profit": {"low": -(10**6), "high": 10**6},
            }
            for own in spec["amounts"]:
                spec["tables"][own] = {"by": spec["tables"][own], "of": own, "show": SHOW[:3]}
            (folder / "amounts.toml").write_text(tomlkit.dumps(spec))
        specs = [folder / "counts.toml", folder / "amounts.toml"]
        rounds = [[speed.release("noisewall", own) for own in specs] for _ in range(runs + 1)][1:]
        counts, both = (
            [*map(statistics.median, zip(*own, strict=True))] for own in zip(*rounds, strict=True)
        )
        ratios = f"{both[1] / counts[1]:.2f} | {both[0] / counts[0]:.2f}"
        print(f"| {name} | {counts[1]:.1f} | {both[1]:.1f} | {ratios} | {both[2]:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "targets", "speed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    if arguments.what == "accuracy":
        accuracy(arguments.folder, arguments.runs, arguments.only)
    else:
        {"targets": targets, "speed": timing}[arguments.what](arguments.folder, arguments.runs)


if __name__ == "__main__":
    main()
