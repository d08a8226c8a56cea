"""What an analyst first looks at in synthetic data, beside independent columns.

python -m benchmarks.synthesis_fidelity SHARED [--runs N] [--only NAME ...] [--before SOURCE]

SOURCE is the `src` folder of an earlier version, which is then run too. Each figure is a mean over
the runs, with its range. Independent columns get the whole budget.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import pearsonr, spearmanr

from benchmarks import synthesis_data

PROGRAM = """
import json, sys, time, noisewall
synth, start = noisewall.synth, time.process_time()
synth(json.loads(sys.argv[1]), sys.argv[2] + "/out", data=sys.argv[3], seed=int(sys.argv[4]))
print(time.process_time() - start)
"""
PERCENTILE_BINS = 20
DENSITY_EDGES = [150, *np.geomspace(10, 60_500, 21)[8:]]


def synthesised(spec, records, seed, source=None):
    """Return the rows and the CPU seconds of one run, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        records.write_parquet(path := f"{folder}/records.parquet")
        command = [sys.executable, "-c", PROGRAM, json.dumps(spec), folder, path, str(seed)]
        environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
        return pl.read_parquet(f"{folder}/out/microdata.parquet"), float(done.stdout)


def independent(spec):
    tables = {f"t{number}": [name] for number, name in enumerate(spec["attributes"])}
    return spec | {"tables": tables, "synth": {"workload": "tables"}}


def ranges(spec):
    return [name for name, own in spec["attributes"].items() if "from" in own]


def numbers(column):
    return column.to_physical().cast(float, strict=False).to_numpy()


def binned(real, made, is_range):
    """Return the codes of both columns. Numbers are cut at the records' percentiles."""
    if real.name == "DENSITY":
        return [np.searchsorted(DENSITY_EDGES, numbers(own)) for own in (real, made)]
    if not is_range:
        both = pl.concat([own.cast(str).fill_null("") for own in (real, made)])
        return np.split(both.rank("dense").to_numpy().astype(int), [len(real)])
    values = pl.Series(numbers(real)).drop_nans()
    top_code = [501] if real.name == "POVPIP" else []
    values = values.filter(~values.is_in([*map(float, top_code)]))
    bins = (values.rank() / len(values) * PERCENTILE_BINS).floor().clip(0, PERCENTILE_BINS - 1)
    tops = pl.DataFrame({"bin": bins, "value": values}).group_by("bin").max()["value"].sort()
    edges = [*tops[: None if top_code else -1], np.inf]
    return [np.searchsorted(edges, numbers(own)) for own in (real, made)]


def k_marginal(spec, real, made):
    """Return NIST's score, as SDNist 2.4 defines it: 1,000 less 1,000 times the mean total
    variation distance of all pairs of columns but INDP, each pair by PUMA if there is one."""
    codes = {name: binned(real[name], made[name], name in ranges(spec)) for name in real.columns}
    by, distances = ["PUMA"] * ("PUMA" in codes), []
    for pair in combinations([name for name in codes if name not in ("PUMA", "INDP")], 2):
        columns = [codes[name] for name in (*by, *pair)]
        shape = [max(map(np.max, own)) + 1 for own in columns]
        true, found = (
            np.bincount(np.ravel_multi_index(own, shape), minlength=np.prod(shape)) / len(own[0])
            for own in zip(*columns, strict=True)
        )
        distances.append(np.abs(true - found).sum() / 2)
    return 1000 * (1 - np.mean(distances))


def general(spec, real, made):
    scores = {"k-marginal": k_marginal(spec, real, made)}
    if len(names := ranges(spec)) > 1:
        true, found = (
            pl.DataFrame({name: numbers(rows[name]) for name in names}).to_pandas()
            for rows in (real, made)
        )
        gaps = (true.corr("spearman") - found.corr("spearman")).abs().to_numpy()
        scores["error of rank correlations"] = gaps[np.triu_indices(len(names), 1)].mean()
        scores["error of means in SDs"] = ((true.mean() - found.mean()) / true.std()).abs().mean()
    return scores


def of_people(real, made):
    pairs = ["INDP", "INDP_CAT"]
    true, found = (np.nanmean(numbers(rows["PINCP"])) for rows in (real, made))
    return {
        "% unseen industry pairs": 100 * made.join(real, pairs, "anti").height / made.height,
        "% error of mean income": 100 * (found / true - 1),
    }


def of_trips(real, made):
    """Trips of over 50 km are left out of Pearson's figure: in the records they are misplaced."""
    hours = [
        np.bincount(rows["pickup_datetime"].dt.hour(), minlength=24) / rows.height
        for rows in (real, made)
    ]
    trips = made if "distance" in made else made.with_columns(synthesis_data.DISTANCE)
    near = trips.filter(pl.col("distance") < 50)
    return {
        "% in the wrong hour": 50 * np.abs(hours[0] - hours[1]).sum(),
        "rank correlation": spearmanr(trips["distance"], trips["total_amount"])[0],
        "Pearson": pearsonr(near["distance"], near["total_amount"])[0],
    }


def scores_of(spec, real, made):
    scores = general(spec, real, made)
    if "INDP" in real:
        scores |= of_people(real, made)
    return scores | (of_trips(real, made) if "total_amount" in real else {})


def show(label, runs):
    figures = {name: [run[name] for run in runs] for name in runs[0]}
    parts = (f"{n} {np.mean(v):.3g} ({min(v):.3g} to {max(v):.3g})" for n, v in figures.items())
    print(f"  {label}: {', '.join(parts)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=synthesis_data.CASES)
    parser.add_argument("--before", type=Path)
    options = parser.parse_args()
    for name in options.only or synthesis_data.CASES:
        spec, real = synthesis_data.case(name, options.shared)
        print(name)
        show("records", [scores_of(spec, real, real)])
        ways = {"now": (spec, None), "independent": (independent(spec), None)}
        ways |= {"before": (spec, options.before)} if options.before else {}
        for label, (own, source) in ways.items():
            runs = (synthesised(own, real, seed, source) for seed in range(options.runs))
            show(label, [scores_of(spec, real, rows) | {"CPU s": cpu} for rows, cpu in runs])


if __name__ == "__main__":
    main()
