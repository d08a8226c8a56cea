"""Accuracy from small to large pure budgets, beside block-by-block with the whole budget.

    python -m benchmarks.budgets SHARED

Accuracy is one less the share of records that a level's tables misplace, as a mean over the tables
and over seeded runs. It is computed here from the microdata, independently of `evaluate`.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import noisewall
from benchmarks import datasets
from benchmarks.accuracy import differences

EPSILONS = [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 10]
BLOCK_BY_BLOCK_UP_TO = 1


def cases(shared, scratch):
    return {
        "Rhode Island": datasets.shared_spec(shared, "rhode-island"),
        "Franklin County": datasets.franklin(shared),
        "rural, size hint": datasets.rural(scratch, hinted=True),
        "rural, no hint": datasets.rural(scratch, hinted=False),
    }


def accuracy(spec, epsilon, method, runs):
    """Return it by level, and at the top first."""
    levels, found = spec["geography"]["levels"], []

    def counts(frame):
        columns = [*levels, *spec["attributes"]]
        return frame.group_by(columns).len().cast(dict.fromkeys([*columns, "len"], pl.Int64))

    truth = counts(records := pl.read_parquet(spec["data"]["path"]))
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as out:
            options = {"epsilon": epsilon, "method": method, "seed": seed, "intervals": False}
            released = counts(noisewall.release(spec, out, **options).microdata())
        found.append(
            [
                [
                    differences(truth, released, levels[: depth + 1] + table)["error"].abs().sum()
                    for table in spec["tables"].values()
                ]
                for depth in range(len(levels))
            ]
        )
    return 1 - np.mean(found, axis=(0, 2)) / 2 / len(records)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with specs/ and data/")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of a data set's name")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"| ε | {' | '.join(map(str, EPSILONS))} | largest fall |")
    print(f"|---|{'---|' * (len(EPSILONS) + 1)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, spec in cases(options.shared, Path(scratch)).items():
            if options.only not in name:
                continue
            small = [own for own in EPSILONS if own <= BLOCK_BY_BLOCK_UP_TO]
            ours = np.array([accuracy(spec, own, None, options.runs) for own in EPSILONS])
            plain = [accuracy(spec, own, "bottomup", options.runs)[-1] for own in small]
            rows = dict(zip(spec["geography"]["levels"], ours.T, strict=True))
            for level, row in (rows | {"block by block": plain}).items():
                cells = [f"{own:.3f}" for own in row] + [""] * (len(EPSILONS) - len(row))
                fall = (np.maximum.accumulate(row) - row).max()
                print(f"| {name}, {level} | {' | '.join(cells)} | {fall:.3f} |", flush=True)


if __name__ == "__main__":
    main()
