"""The default estimator against topdown on other data, and on data made to defeat its priors.

    python -m benchmarks.robustness SHARED

Each figure is the default's mean error over topdown's on the same measurements: for the totals,
and for the summed absolute error of all tables.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import noisewall
from benchmarks import datasets


def scores(spec, methods, seed):
    spec = spec | {"budget": spec.get("budget", {}) | {"measure": "histogram"}}
    with tempfile.TemporaryDirectory() as scratch:
        measured = noisewall.measure(spec, Path(scratch, "measured"), seed=seed)
        for method in methods:
            out, intervals = Path(scratch, method), method == "shrinkage"
            noisewall.estimate(measured, out, method=method, intervals=intervals)
            yield noisewall.evaluate(spec, out)["levels"]


def error(runs, place, tables=None):
    by_table = [run[place]["tables"] for run in runs]
    return sum(found[name]["l1_per_unit"] for found in by_table for name in tables or found)


def compare(spec, count):
    runs = [list(scores(spec, ("shrinkage", "topdown"), seed)) for seed in range(count)]
    ours, plain = zip(*runs, strict=True)
    for place in ours[0]:
        exact = error(plain, place, ["total"]) == 0
        totals = (
            "" if exact else f"{error(ours, place, ['total']) / error(plain, place, ['total']):.2f}"
        )
        covered = np.mean([run[place]["coverage"]["covered"] for run in ours])
        ratio = error(ours, place) / error(plain, place)
        print(f"| {spec['name']} | {place} | {totals} | {ratio:.2f} | {covered:.2f} |", flush=True)


def compare_with_the_bureau(shared, scratch, count):
    ours, plain = (
        [
            next(scores(datasets.franklin_redistricting(shared, scratch, split), [method], seed))
            for seed in range(count)
        ]
        for split, method in ((False, "shrinkage"), (True, "topdown"))
    )
    print("\nFranklin County's P4 error, over that of topdown on the Bureau's split:")
    for place in ("tract", "block_group", "block"):
        print(f"{place}: {error(ours, place, ['P4']) / error(plain, place, ['P4']):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with specs/ and data/")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    shared, count = arguments.shared.resolve(), arguments.runs
    print("| data | level | totals | all tables | coverage |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for kind in ("segregated", "misleading", "dense"):
            compare(datasets.hostile(kind, scratch), count)
        compare(datasets.chile(shared, scratch), count)
        compare(datasets.franklin(shared), count)
        compare_with_the_bureau(shared, scratch, count)


if __name__ == "__main__":
    main()
