"""A release and a model from five holders, beside the central ones at the same budget.

python -m benchmarks.joint SHARED --runs 3

Every command of the release is a process of its own, and each holder has its own ledger. The
simplest alternative is that a holder fits a private model alone.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.model_data import adult
from noisewall import joint, models

HOLDERS = [*"abcde"]


def command(*words):
    """Run a command, and return its wall and its CPU seconds."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "noisewall", *map(str, words)], check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def errors(spec, records, microdata):
    """Return each level's absolute error, summed over all tables, for each record."""
    levels, found = spec["geography"]["levels"], {}
    both = pl.concat(
        [records.with_columns(n=1), microdata.select(records.columns).with_columns(n=-1)],
        how="vertical_relaxed",
    )
    for depth, level in enumerate(levels, 1):
        gaps = (
            both.group_by(*levels[:depth], *by).agg(pl.sum("n"))["n"]
            for by in spec["tables"].values()
        )
        found[level] = sum(own.abs().sum() for own in gaps) / records.height
    return found


def releases(path, folder, rho):
    spec, budget = tomllib.loads(path.read_text("utf-8")), ("--rho", rho) if rho else ()
    names = [*spec["geography"]["levels"], *spec["attributes"]]
    records = pl.read_parquet(path.parent / spec["data"]["path"], columns=names)
    shared, dealt = folder / "shared", np.random.default_rng(0).integers(5, size=records.height)
    central = command(
        "measure", path, *budget, "--out", folder / "central", "--ledger", folder / "ledger"
    )
    command("estimate", folder / "central", "--no-site")
    command("joint", "start", path, *budget, "--holders", ",".join(HOLDERS), "--out", shared)
    own = {
        name: (shared, "--holder", name, "--ledger", folder / name / "ledger") for name in HOLDERS
    }
    for number, name in enumerate(HOLDERS):
        records.filter(dealt == number).write_parquet(folder / f"{name}.parquet")
    joining = [command("joint", "join", *own[name]) for name in HOLDERS]
    sending = [
        command("joint", "measure", *own[n], "--data", folder / f"{n}.parquet") for n in HOLDERS
    ]
    command("joint", "release", shared, "--out", folder / "joint", "--no-site")
    found = [
        errors(spec, records, pl.read_parquet(folder / n / "microdata.parquet"))
        for n in ("central", "joint")
    ]
    times = [np.max(own, axis=0) / central for own in (sending, np.add(sending, joining))]
    return *found, times, (shared / "messages" / "a.message").stat().st_size


def accuracies(data, rho, folder):
    """Return the accuracy of the central model, of the joint one, and of one holder's own."""
    is_held_out = np.random.default_rng(0).random(len(data.labels)) < 0.2
    (rows, labels), test = (
        (data.features[own], data.labels[own]) for own in (~is_held_out, is_held_out)
    )
    terms = {"bounds": data.bounds, "classes": sorted({*labels.tolist()})}
    paid = {"rho": rho, "account": "adult", "ledger": folder / "ledger"}
    shared = joint.start({"name": "adult"}, folder / "shared", holders=HOLDERS, rho=rho)
    for name in HOLDERS:
        joint.join(shared, name, ledger=folder / name)

    def fit(number):
        name, model = HOLDERS[number], models.LogisticRegression(**terms)
        return joint.fit(
            shared, name, model, rows[number::5], labels[number::5], ledger=folder / name
        )

    with ThreadPoolExecutor(5) as pool:
        together = next(pool.map(fit, range(5)))
    central = models.LogisticRegression(**terms, **paid).fit(rows, labels)
    alone = models.LogisticRegression(**terms, **paid).fit(rows[::5], labels[::5])
    return [100 * own.score(*test) for own in (central, together, alone)]


def in_scratch(work, *given):
    with tempfile.TemporaryDirectory() as folder:
        return work(*given, Path(folder))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--spec", default="rhode-island.toml")
    parser.add_argument("--rho", type=float, help="for the release, in place of the spec's")
    options = parser.parse_args()
    path = options.shared / "specs" / options.spec
    if runs := [
        in_scratch(lambda own: releases(path, own, options.rho)) for _ in range(options.runs)
    ]:
        central, together = (pl.DataFrame([run[n] for run in runs]).mean() for n in (0, 1))
        print("| level | central | joint | ratio |")
        for one, other in zip(central, together, strict=True):
            print(f"| {one.name} | {one[0]:.5f} | {other[0]:.5f} | {other[0] / one[0]:.3f} |")
        sending, both = np.median([run[2] for run in runs], axis=0).round(2)
        print(f"The slowest holder over measure, wall and CPU: {sending}. With joining: {both}.")
        print(f"A message has {runs[0][3] / 1e6:.0f} MB.")
    data = adult(options.shared)
    for rho in (0.002, 0.02, 0.5) if options.fits else ():
        found = np.mean([in_scratch(accuracies, data, rho) for _ in range(options.fits)], axis=0)
        print(f"| {rho} | {' | '.join(f'{own:.2f}' for own in found)} |", flush=True)


if __name__ == "__main__":
    main()
