"""Microaggregation and optimal k-anonymity beside reference figures, and pycanon's checks.

    python -m benchmarks.microdata SHARED [--pycanon PYTHON]

PYTHON is that of an environment with pycanon. The exit code is 1 if a figure or a check is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.speed import run
from noisewall import protect
from noisewall.protect.microdata.anonymity import anonymity

LOSSES = {  # for k = 3, 5 and 10: MDAV, and MDAV with 3 s of annealing
    "casc_census": ((5.692, 9.088, 14.156), (4.89, 7.73, 11.88)),
    "tarragona": ((16.933, 22.462, 33.193), (14.69, 20.54, 30.50)),
    "eia": ((0.483, 1.667, 3.840), (0.43, 1.51, 3.18)),
}
ARX = {0: 33_627_534, 0.05: 7_220_555}  # the least discernibility, by the share left out

PYCANON = """
import json, sys
import pandas
from pycanon import anonymity
for path, quasi, sensitive in json.load(sys.stdin):
    data = pandas.read_csv(path, dtype=dict.fromkeys(quasi, str), keep_default_na=False)
    found = {"k": int(anonymity.k_anonymity(data, quasi))}
    if sensitive:
        found["l"] = int(anonymity.l_diversity(data, quasi, sensitive))
        found["t"] = float(anonymity.t_closeness(data, quasi, sensitive))
        found["entropy"] = int(anonymity.entropy_l_diversity(data, quasi, sensitive))
    print(json.dumps(found))
"""


def losses(folder):
    print("| data | k | MDAV | reference | default | annealed reference | ratio |")
    for name, references in LOSSES.items():
        frame = pl.read_csv(folder / f"{name}.csv")
        frame = frame.drop("UTILNAME", "STATE", "YEAR", "MONTH", strict=False)
        exact = frame.to_numpy()
        for k, plain, annealed in zip((3, 5, 10), *references, strict=True):
            results = [protect.microaggregate(frame, k=k, method=m) for m in ("mdav", "anneal")]
            errors = [(exact - result.records.to_numpy()) ** 2 for result in results]
            mdav, ours = (100 * (error / exact.var(axis=0)).mean() for error in errors)
            figures = (f"{figure:.3f}" for figure in (mdav, plain, ours, annealed, ours / annealed))
            print(f"| {name} | {k} | {' | '.join(figures)} |")
            smallest = results[1].records.group_by(frame.columns).len()["len"].min()
            yield abs(mdav - plain) < 0.0006 and ours <= 1.02 * annealed and smallest >= k


def optima(folder, scratch):
    path = folder / "adult.csv"
    frame = pl.read_csv(path)
    baseline = run("noisewall", "protect", "shuffle", path, "--out", scratch / "copy.csv")[0]
    print(
        "\n| may leave out | discernibility | ARX | CPU s | wall s | CPU, to reading and writing |"
    )
    for share, optimum in ARX.items():
        out = scratch / f"adult-{share}.csv"
        options = ["--quasi", ",".join(frame.columns), "--hierarchies", folder, "--suppress", share]
        cpu, wall, _ = run(
            "noisewall", "protect", "generalise", path, "--k", 5, "--out", out, *options
        )
        sizes = pl.read_csv(out, infer_schema=False).group_by(frame.columns).len()["len"].cast(int)
        loss = (sizes**2).sum() + (len(frame) - sizes.sum()) * len(frame)
        times = f"{cpu:.1f} | {wall:.1f} | {cpu / baseline:.1f}"
        print(f"| {share:.0%} | {loss:,} | {optimum:,} | {times} |")
        yield loss == optimum and sizes.min() >= 5


def results_to_check(data):
    """Each case's name, records, quasi-identifiers, sensitive columns and claims."""
    adult, census = pl.read_csv(data / "adult" / "adult.csv"), data / "casc" / "casc_census.csv"
    few = ["sex", "race", "marital-status", "education", "workclass"]
    for method, suppress in (("optimal", 0.05), ("mondrian", 0)):
        for quasi, sensitive, claims in (
            (adult.columns, [], {}),
            (few, ["occupation"], {"l": 4}),
            (few, ["occupation"], {"l": 3.5, "entropy": True}),
            (few, ["occupation"], {"t": 0.3}),
            (few, ["age"], {"t": 0.1}),
        ):
            options = {"method": method, "suppress": suppress, "hierarchies": data / "adult"}
            result = protect.generalise(
                adult, quasi=quasi, k=5, sensitive=sensitive, **claims, **options
            )
            yield method, result.records, quasi, sensitive, claims
    yield "blank", protect.blank(adult, quasi=adult.columns, k=5).records, adult.columns, [], {}
    means = protect.microaggregate(census, k=5).records
    yield "microaggregate", means, means.columns, [], {}


def checks(data, scratch, python):
    cases, asked = list(results_to_check(data)), []
    for number, (_, frame, quasi, sensitive, _) in enumerate(cases):
        frame.write_csv(scratch / f"{number}.csv")
        asked.append((str(scratch / f"{number}.csv"), quasi, sensitive))
    printed = subprocess.check_output([python, "-c", PYCANON], input=json.dumps(asked), text=True)
    print("\n| method | asked, with k = 5 | pycanon | passes | the audit agrees |")
    for (name, frame, quasi, sensitive, claims), line in zip(
        cases, printed.splitlines(), strict=True
    ):
        theirs, ours = json.loads(line), anonymity(frame, quasi=quasi, sensitive=sensitive)
        passes, agrees = theirs["k"] >= 5, theirs["k"] == ours["k"]
        for found in ours["sensitive"].values():
            # pycanon rounds the entropy l down.
            passes &= theirs["entropy" if "entropy" in claims else "l"] >= int(claims.get("l", 1))
            passes &= theirs["t"] <= claims.get("t", 1) + 1e-9
            agrees &= theirs["l"] == found["distinct_l"]
            agrees &= -1e-9 <= found["entropy_l"] - theirs["entropy"] <= 1 + 1e-9
            agrees &= abs(theirs["t"] - (found["t_ordered"] or found["t_equal"])) < 1e-9
        print(f"| {name} | {' '.join(sensitive)} {claims} | {theirs} | {passes} | {agrees} |")
        yield passes and agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/")
    parser.add_argument("--pycanon", metavar="PYTHON")
    arguments = parser.parse_args()
    data = arguments.shared / "data"
    with tempfile.TemporaryDirectory() as scratch:
        met = [*losses(data / "casc"), *optima(data / "adult", Path(scratch))]
        if arguments.pycanon:
            met += checks(data, Path(scratch), arguments.pycanon)
    print(f"\n{sum(met)} of {len(met)} met.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
