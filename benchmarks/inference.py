"""Bias and coverage of `infer`, beside the same statistics of the published microdata.

    python -m benchmarks.inference SHARED

The statistics are the dissimilarity index of non-Hispanic white people by block, the minority share
of each district, and the slope of a block's share of children on its minority share, weighted by
its people. Each rural release is of another generated county.
"""

import argparse
import logging
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import noisewall
from benchmarks import datasets
from noisewall.releases.drawing import interval

MINORITY = (pl.col("race") != 1) | (pl.col("hispanic") != 0)
BUDGETS = {"rho = 2.56": {"rho": 2.56}, "ε = 2": {"epsilon": 2}}


def by_block(people, spec):
    return people.group_by(spec["geography"]["levels"]).agg(
        people=pl.len(), minority=MINORITY.sum(), children=(pl.col("voting_age") == 0).sum()
    )


def segregation(people, spec):
    blocks = by_block(people, spec)
    minority, others = blocks["minority"], blocks["people"] - blocks["minority"]
    return (minority / minority.sum() - others / others.sum()).abs().sum() / 2


def slope(people, spec):
    size, minority, children = by_block(people, spec)[:, -3:].to_numpy().T
    return np.polyfit(minority / size, children / size, 1, w=np.sqrt(size))[0]


def shares(people, districts):
    levels = districts.columns[:-1]
    own = people.group_by(levels).agg(people=pl.len(), minority=MINORITY.sum())
    own = own.cast(dict.fromkeys(levels, pl.String)).join(districts, levels)
    own = own.group_by("district").agg(pl.sum("minority") / pl.sum("people"))
    return own.sort("district")["minority"].to_numpy()


def one_release(spec, district, seed, budget, scratch):
    """Yield each statistic's name, truth, published value, estimate and interval."""
    geography, path = spec["geography"], spec["geography"]["path"]
    blocks = (
        pl.read_csv(path, infer_schema=False) if path.endswith("csv") else pl.read_parquet(path)
    )
    districts = blocks.select(*geography["levels"], district=district).cast(pl.String)
    records = pl.read_parquet(spec["data"]["path"])
    done = noisewall.release(spec, scratch / "release", seed=seed, intervals=False, **budget)
    paths, published = noisewall.draw(done, scratch / "draws"), done.microdata()
    for name, statistic in {"index": segregation, "slope": slope}.items():
        found = noisewall.infer(scratch / "draws", own := partial(statistic, spec=spec))
        yield name, own(records), own(published), found.estimate, found.low, found.high
    # One pass gives all districts, and `interval` is what `infer` makes of each one's values.
    drawn = np.array([shares(pl.read_parquet(path), districts) for path in paths])
    columns = shares(records, districts), shares(published, districts), drawn.mean(axis=0)
    yield from (("share", *row) for row in zip(*columns, *interval(drawn), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with specs/ and data/")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", default="", help="a part of a row's name")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    island = datasets.shared_spec(options.shared, "rhode-island")
    cases = {
        "Rhode Island": lambda *_: (island, "senate_district"),
        "rural, size hint": lambda to, seed: (datasets.rural(to, True, seed), "district"),
        "rural, no hint": lambda to, seed: (datasets.rural(to, False, seed), "district"),
    }
    print("| data | statistic | bias, microdata | bias, `infer` | error, `infer` | coverage |")
    print(f"|{'---|' * 6}")
    for (name, case), (cost, budget) in product(cases.items(), BUDGETS.items()):
        if options.only not in (title := f"{name}, {cost}"):
            continue
        rows = []
        for seed in range(options.runs):
            with tempfile.TemporaryDirectory() as scratch:
                rows += one_release(*case(Path(scratch), seed), seed, budget, Path(scratch))
        for statistic in ("index", "share", "slope"):
            own = np.array([row[1:] for row in rows if row[0] == statistic])
            truth, published, estimate, low, high = own.T
            covered = (low <= truth) & (truth <= high)
            figures = (
                f"{(published - truth).mean():+.4f} | {(estimate - truth).mean():+.4f} | "
                f"{np.abs(estimate - truth).mean():.4f} | {covered.mean():.0%}"
            )
            print(f"| {title} | {statistic} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
