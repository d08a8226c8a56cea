"""Releases of overlapping tables, beside plain noise on each table at the same budget.

    python -m benchmarks.tables real SHARED [--runs 5]
    python -m benchmarks.tables prior SHARED [--runs 5]
    python -m benchmarks.tables generated [--runs 5] [--seed 100]
    python -m benchmarks.tables scale FOLDER [--only NAME]

A table's error at a level is half its summed absolute error, over the number of records.
"""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

import noisewall
from benchmarks.datasets import shared_spec
from benchmarks.scale import watch
from benchmarks.table_data import commuters, generated

REAL = ("deaths", "acs-tables", "chile-tables", "commuting")
# Records, attributes, tables, units at each level, rho, and how uneven the cells are.
GENERATED = [
    (1_000, 3, 3, [8], 0.01, 1),
    (1_000, 25, 30, [5], 10, 1),
    (5_000, 8, 10, [], 0.05, 2),
    (20_000, 6, 8, [3, 20, 150], 0.3, 1),
    (30_000, 4, 4, [4, 40], 10, 1),
    (30_000, 6, 7, [12], 10, 2.5),
    (50_000, 5, 6, [20], 2, 0),
    (100_000, 12, 15, [], 1, 1),
    (200_000, 8, 12, [6, 30], 0.01, 1),
    (1_000_000, 3, 3, [50], 10, 1),
    (1_000_000, 25, 30, [10, 100], 10, 1),
]
SCALE = {
    "2.5 million": lambda folder: generated(folder, 1, 2_500_000, 20, 30, [25, 2500], 1),
    "10 million": lambda folder: generated(folder, 1, 10_000_000, 20, 30, [100, 10_000], 1),
    "commuters": lambda folder: commuters(folder, 1, 20_000_000, 7000, 1),
}


def evaluations(spec, runs):
    """Yield the seconds and the scores by level of each seeded release."""
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            done = noisewall.release(spec, Path(scratch, "out"), seed=seed + 1)
            yield time.perf_counter() - started, noisewall.evaluate(spec, done.path)


def summary(found):
    """Return for each level its error, plain noise's, and its worst table's ratio to that.

    Its intervals' coverage and median width follow.
    """
    rows = {}
    for level in found[0]["levels"]:
        runs, errors = [scores["levels"][level] for scores in found], []
        for name, own in runs[0]["tables"].items():
            mean = np.mean([run["tables"][name]["mae"] for run in runs])
            sizes = (run["tables"][name] for run in runs)
            size = max(
                t["l1_per_unit"] / t["mae"] * runs[0]["units"] if t["mae"] else 0 for t in sizes
            )
            errors.append((mean, own["plain_mae"], round(size)))
        own, plain, sizes = np.array(errors).T
        scale = sizes / len(sizes) / 2 / found[0]["records"]
        intervals = [run["coverage"] for run in runs]
        rows[level] = (
            own @ scale,
            plain @ scale,
            (own / plain)[sizes >= 10].max(initial=0),
            np.mean([own["covered"] for own in intervals]),
            np.mean([own["median_width"] for own in intervals]),
        )
    return rows


def real(shared, runs):
    print("| spec | level | plain noise | noisewall | worst table | coverage | width | seconds |")
    print("|---" * 8 + "|")
    for name in REAL:
        seconds, found = zip(*evaluations(shared / "specs" / f"{name}.toml", runs), strict=True)
        for level, (own, plain, worst, held, width) in summary(found).items():
            figures = f"{plain:.4f} | {own:.4f} | {worst:.2f} | {held:.1%} | {width:.0f}"
            print(f"| {name} | {level} | {figures} | {np.median(seconds):.1f} |")


def with_a_prior(shared, runs):
    """Massachusetts in 2019 with the file of 2018, and with that file shuffled in two ways."""
    spec, random = shared_spec(shared, "massachusetts"), np.random.default_rng(0)
    last = pl.read_csv(shared / "data" / "acs-massachusetts" / "ma2018.csv", infer_schema=False)
    last = last.select("PUMA", *spec["attributes"])

    def relabelled(column):
        values = column.unique().sort()
        return column.replace(values, values[random.permutation(len(values))])

    priors = {
        "none": None,
        "2018": last,
        "2018, each column shuffled": pl.DataFrame(c[random.permutation(len(c))] for c in last),
        "2018, categories shuffled": pl.DataFrame(map(relabelled, last)),
    }
    print("| prior | level | plain noise | noisewall | coverage |\n|---|---|---|---|---|")
    for name, prior in priors.items():
        with tempfile.TemporaryDirectory() as scratch:
            if prior is not None:
                prior.write_csv(path := Path(scratch, "prior.csv"))
                spec = spec | {"estimate": {"prior": str(path)}}
            found = [scores for _, scores in evaluations(spec, runs)]
        for level, (own, plain, _, held, _) in summary(found).items():
            print(f"| {name} | {level} | {plain:.4f} | {own:.4f} | {held:.1%} |", flush=True)


def varied(runs, first_seed):
    print(
        "| records | attributes | units | rho | levels | worst table | coverage | widest coverage |"
    )
    print("|---" * 8 + "|")
    for seed, case in enumerate(GENERATED, first_seed):
        with tempfile.TemporaryDirectory() as scratch:
            spec = generated(Path(scratch), seed, *case)
            found = [
                scores for _, scores in evaluations(spec, 1 if case[0] * case[1] > 10**7 else runs)
            ]
        own, plain, worst, held, width = np.array([*summary(found).values()]).T
        wide = f"{held[width >= 4].max():.1%}" if (width >= 4).any() else ""
        ratios = ", ".join(f"{ratio:.2f}" for ratio in own / plain)
        named = f"{case[0]:,} | {case[1]} | {max(case[3], default=1)} | {case[4]}"
        print(f"| {named} | {ratios} | {worst.max():.2f} | {held.min():.1%} | {wide} |")


def scale(folder, only):
    print(
        "| job | reading and measuring, s | whole release, s | ratio | peak MB |\n"
        + "|---" * 5
        + "|"
    )
    for name in only or SCALE:
        (inputs := folder / name).mkdir(parents=True, exist_ok=True)
        if not (spec := inputs / "spec.toml").exists():
            spec.write_text(tomlkit.dumps(SCALE[name](inputs.resolve())))
        shutil.rmtree(out := inputs / "out", ignore_errors=True)
        command = [sys.executable, "-m", "noisewall"]
        first, peak = watch([*command, "measure", spec, "--out", out, "--seed", "1"], 2)
        second, later = watch([*command, "estimate", out], 2)
        whole = first + second
        seconds = f"{first:.0f} | {whole:.0f} | {whole / first:.1f}"
        print(f"| {name} | {seconds} | {max(peak, later):,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("real", "prior", "generated", "scale"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=100, help="of the first generated data set")
    parser.add_argument("--only", action="append", choices=SCALE)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.what == "generated":
        varied(options.runs, options.seed)
    elif options.what == "real":
        real(options.folder, options.runs)
    elif options.what == "prior":
        with_a_prior(options.folder, options.runs)
    else:
        scale(options.folder, options.only)


if __name__ == "__main__":
    main()
