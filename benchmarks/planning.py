"""How well plans for Rhode Island hold, against real releases.

    python -m benchmarks.planning SHARED predictions|targets|frontier|invariants

The stand-in is a copy of the records. Real releases use other seeds than the plan's simulations,
and are scored from their published tables.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import noisewall
from benchmarks.datasets import shared_spec

TARGETS = {
    "tracts": {"level": "tract", "within": 10},
    "districts": {
        "level": "house_district",
        "table": ["hispanic", "race"],
        "measure": "largest share",
        "within": 5,
        "over": 500,
    },
}
EPSILONS = [0.25, 0.5, 0.75, 1, 2, 3, 4, 6]


def table(header, rows):
    print(f"| {' | '.join(map(str, header))} |\n|{'---|' * len(header)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{x:.4g}' if isinstance(x, float) else str(x) for x in row)} |",
            flush=True,
        )


def releases(spec, runs, **options):
    for seed in range(100, 100 + runs):
        with tempfile.TemporaryDirectory() as out:
            yield noisewall.release(spec, out, seed=seed, intervals=False, **options)


def located(spec, records):
    blocks = pl.read_csv(spec["geography"]["path"], infer_schema=False)
    levels, areas = spec["geography"]["levels"], spec["geography"]["areas"]
    counts = records.group_by(pl.all()).len("count").cast({pl.selectors.integer(): pl.Int64})
    keys = {level: levels[: depth + 1] for depth, level in enumerate(levels)} | {
        a: [a] for a in areas
    }
    return counts.join(blocks.select(levels + areas), levels), keys


def true_table(truth, keys):
    return truth.drop_nulls(keys).group_by(keys).agg(true=pl.sum("count"))


def beside(true, release, place, name):
    return true.join(
        release.table(place, name), true.columns[:-1], "full", coalesce=True
    ).fill_null(0)


def predictions(spec, records, arguments):
    """The predicted over the measured error: of totals, and of the other tables together."""
    truth, places = located(spec, records)
    true_tables = {
        (place, name): true_table(truth, keys + attributes)
        for place, keys in places.items()
        for name, attributes in spec["tables"].items()
    }
    columns = {}
    for rho in arguments.rho:
        plan = noisewall.plan(spec, records, rho=rho)["mae"]
        sums = {place: np.zeros((arguments.runs, len(spec["tables"]))) for place in places}
        for run, release in enumerate(releases(spec, arguments.runs, rho=rho)):
            for place in places:
                for index, name in enumerate(spec["tables"]):
                    both = beside(true_tables[place, name], release, place, name)
                    sums[place][run, index] = (both["count"] - both["true"]).abs().sum()
        blocks = pl.read_csv(spec["geography"]["path"], infer_schema=False)
        rows = np.array([1, 63, 126, 126, 252, 2])
        for place, keys in places.items():
            measured = sums[place].mean(axis=0)
            predicted = (
                np.array([*plan[place].values()]) * rows * blocks[keys].drop_nulls().n_unique()
            )
            total = f"{predicted[0] / measured[0]:.2f}" if measured[0] else "exact"
            columns.setdefault(place, []).append(
                f"{total} / {predicted[1:].sum() / measured[1:].sum():.2f}"
            )
            if arguments.verbose:
                scatter = sums[place].std(axis=0) / np.maximum(measured, 1) / arguments.runs**0.5
                print(
                    rho, place, (predicted / np.maximum(measured, 1e-9)).round(2), scatter.round(2)
                )
    table(["ρ", *arguments.rho], ([place, *row] for place, row in columns.items()))  # noqa: RUF001


def share_within(truth, release, keys, target):
    place = target["level"]
    if "table" not in target:
        both = beside(true_table(truth, keys), release, place, "total")
        return ((both["count"] - both["true"]).abs() <= target["within"]).mean()
    both = beside(true_table(truth, keys + target["table"]), release, place, "P2").sort("true")
    units = both.group_by(keys).agg(
        size=pl.sum("true"),
        gap=pl.last("count") / pl.sum("count") - pl.last("true") / pl.sum("true"),
    )
    return (
        100 * units.filter(pl.col("size") > target["over"])["gap"].abs() <= target["within"]
    ).mean()


def targets(spec, records, arguments):
    truth, places = located(spec, records)

    def row(name):
        target = TARGETS[name]
        found = noisewall.plan(spec | {"targets": [target]}, records)
        met = [
            sum(
                share_within(truth, release, places[target["level"]], target) >= 0.95
                for release in releases(spec | found["spec"], 10, rho=found["budget"] * part)
            )
            for part in (1, 0.7)
        ]
        return [
            found["targets"][0]["target"],
            found["budget"],
            *(f"{count} of 10" for count in met),
        ]

    table(["95% of", "rho", "met", "met with 30% less"], map(row, arguments.target or TARGETS))


def frontier(spec, records, arguments):
    started = time.perf_counter()
    found = noisewall.plan(spec, records, epsilon=1, frontier=EPSILONS, willingness=0.01)
    seconds, (points,) = time.perf_counter() - started, found["frontier"].values()
    rows = (
        [place, *(p["accuracy"][place] for p in points), best["budget"]]
        for place, best in found["optimum"].items()
    )
    table(["ε", *EPSILONS, "optimum"], rows)
    started = time.perf_counter()
    next(releases(spec, 1, epsilon=1))
    print(f"{seconds:.0f} s, or {seconds / (time.perf_counter() - started):.1f} releases")


def invariants(spec, records, arguments):
    found = noisewall.plan(
        spec, records, epsilon=1, frontier=[1], compare=["invariants", "methods"]
    )
    places = ["tract", "block_group", "block"]
    rows = (
        [name, *(f"{point['mae'][p]['total']:.3g} / {point['accuracy'][p]:.4f}" for p in places)]
        for name, (point,) in found["frontier"].items()
    )
    table(["", *places], rows)


def main():
    jobs = {job.__name__: job for job in (predictions, targets, frontier, invariants)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with specs/ and data/")
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--rho", type=float, nargs="+", default=[0.1, 1, 10])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument(
        "--verbose", action="store_true", help="each table, with its standard error"
    )
    arguments = parser.parse_args()
    spec = shared_spec(arguments.shared, "rhode-island")
    jobs[arguments.job](spec, pl.read_parquet(spec["data"]["path"]), arguments)


if __name__ == "__main__":
    main()
