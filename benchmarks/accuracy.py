"""Errors of Rhode Island releases, as means over seeded runs.

    python -m benchmarks.accuracy SHARED

"Total" is the mean absolute error of a unit's population, and "P4" the mean over units of the
summed absolute error in the table of that name. Both divide by all units, empty ones too. Errors
are computed here from the published microdata, independently of `evaluate`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import noisewall
from benchmarks.datasets import shared_spec

COLUMNS = {
    "topdown, Bureau's split": ("rhode-island-2020-budget", "topdown"),
    "default, Bureau's split": ("rhode-island-2020-budget", None),
    "default": ("rhode-island", None),
    "default, ε = 0.25": ("rhode-island-epsilon-0.25", None),
}


def differences(truth, released, keys):
    both = pl.concat([truth.with_columns(true=1), released.with_columns(true=0)])
    return both.group_by(keys).agg(
        true=(pl.col("len") * pl.col("true")).sum(),
        error=(pl.col("len") * (1 - 2 * pl.col("true"))).sum(),
    )


def segregation(counts, levels):
    """The dissimilarity index of non-Hispanic white people against everyone else, by block."""
    white = (pl.col("race") == 1) & (pl.col("hispanic") == 0)
    blocks = counts.group_by(levels).agg(
        a=pl.col("len").filter(white).sum(), b=pl.col("len").filter(~white).sum()
    )
    return (blocks["a"] / blocks["a"].sum() - blocks["b"] / blocks["b"].sum()).abs().sum() / 2


def score(spec, blocks, records, microdata):
    levels, areas = spec["geography"]["levels"], spec["geography"].get("areas", [])
    truth, released = (
        frame.group_by(*levels, *spec["attributes"])
        .len()
        .cast({"len": pl.Int64} | dict.fromkeys(spec["attributes"], pl.Int64))
        .join(blocks.select(*levels, *areas), levels)
        for frame in (records, microdata)
    )
    figures = {}
    places = [levels[: depth + 1] for depth in range(len(levels))] + [[area] for area in areas]
    for keys in places:
        errors = {
            name: differences(truth, released, keys + table).drop_nulls()["error"].abs().sum()
            for name, table in spec["tables"].items()
        }
        units = blocks.select(keys).drop_nulls().n_unique()
        figures[f"{keys[-1]}, total"] = errors["total"] / units
        figures[f"{keys[-1]}, P4"] = errors["P4"] / units
        if keys[-1] in ("block", "tract"):
            figures[f"{keys[-1]}, accuracy"] = 1 - np.mean([*errors.values()]) / 2 / len(records)
    totals = differences(truth, released, levels)
    for name, low, high in (("1 to 9", 1, 9), ("250 or more", 250, np.inf)):
        sized = totals.filter(pl.col("true").is_between(low, high))
        figures[f"bias, blocks of {name}"] = sized["error"].mean()
    figures["segregation"] = segregation(released, levels) - segregation(truth, levels)
    oldest = released.group_by(levels).agg(pl.col("voting_age").max())
    figures["blocks with children and no adult"] = (oldest["voting_age"] == 0).sum()
    return figures


def coverage(spec, release):
    """Among published counts that are neither zero nor invariant."""
    figures = {}
    for place, scores in noisewall.evaluate(spec, release.path)["levels"].items():
        figures[f"coverage, {place}"] = scores["coverage"]["covered"]
        for size, found in scores["coverage"]["by_count"].items():
            figures[f"coverage, {place}, {size}"] = found["covered"]
    return figures


def runs(spec, method, count):
    blocks = pl.read_csv(spec["geography"]["path"], infer_schema=False)
    records = pl.read_parquet(spec["data"]["path"])
    for seed in range(count):
        with tempfile.TemporaryDirectory() as out:
            release = noisewall.release(spec, out, method=method, seed=seed, intervals=not method)
            figures = score(spec, blocks, records, release.microdata())
            yield figures if method else figures | coverage(spec, release)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with specs/ and data/")
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--only", choices=COLUMNS, action="append")
    arguments = parser.parse_args()
    means = {}
    for title in arguments.only or COLUMNS:
        name, method = COLUMNS[title]
        scores = pl.DataFrame(runs(shared_spec(arguments.shared, name), method, arguments.runs))
        means[title] = scores.mean().row(0, named=True)
    print(f"| | {' | '.join(means)} |\n|---|{'---|' * len(means)}")
    for figure in max(means.values(), key=len):
        cells = (f"{column[figure]:.4g}" if figure in column else "" for column in means.values())
        print(f"| {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
