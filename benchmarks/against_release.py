"""Releases and SQL beside an earlier version of noisewall, taking turns on the same files.

python -m benchmarks.against_release SHARED --earlier PYTHON

PYTHON has the earlier version installed. Commands are timed whole, and queries from a table in
memory inside their process. Times are medians, and so is the ratio within each pair of runs.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
import tomlkit

import noisewall
from benchmarks import datasets, query_speed

ROOT = Path(__file__).parents[1]


def command(arguments, python):
    with tempfile.TemporaryDirectory() as scratch:
        out = "out.csv" if arguments[0] == "query" else "out"
        places = ["--out", Path(scratch, out), "--ledger", Path(scratch, "ledger")]
        started = time.perf_counter()
        subprocess.run(
            [python, "-m", "noisewall", *arguments, *places], check=True, capture_output=True
        )
        return time.perf_counter() - started


def in_process(function, case, python):
    call = f"from benchmarks.against_release import {function}; {function}{case!r}"
    return float(subprocess.check_output([python, "-c", call], cwd=ROOT))


def time_query(rows, keys, is_open):
    data, times = query_speed.made_up(rows), []
    if keys == "text":
        data = data.with_columns(person=pl.format("P-{}", "person"))
    with tempfile.TemporaryDirectory() as scratch:
        query_speed.ours(ledger := Path(scratch, "ledger"), data.head(1000))
        ask = partial(query_speed.ours, ledger, data)
        if is_open:
            session = noisewall.Session(query_speed.SPEC, data=data, ledger=ledger)
            (ask := partial(session.query, query_speed.QUERY, fresh=True))()
        while sum(times) < 2:
            started = time.perf_counter()
            ask()
            times.append(time.perf_counter() - started)
    print(statistics.median(times))


def time_reading(path, columns):
    try:
        from noisewall.io.reading import read_batches
    except ImportError:  # where commit 96430e6 has it
        from noisewall.files.table import read_batches
    from noisewall.spec.base import Source

    started = time.perf_counter()
    for _ in read_batches(Path(path), columns, Source()):
        pass
    print(time.perf_counter() - started)


def csv_jobs(folder):
    noisewall.generate(10_000_000, folder)
    spec = tomlkit.parse((folder / "spec.toml").read_text())
    people, spec["data"]["path"] = pl.read_parquet(folder / "persons"), "persons.csv"
    (folder / "spec.toml").write_text(tomlkit.dumps(spec))
    people.write_csv(plain := str(folder / "persons.csv"))
    people.write_csv(quoted := str(folder / "quoted.csv"), quote_style="non_numeric")
    cases = {
        "all columns": (plain, people.columns),
        "3 columns of 9": (plain, people.columns[-3:]),
        "quoted text": (quoted, people.columns),
    }
    return {
        f"Reading 10,000,000 CSV rows, {name}": partial(in_process, "time_reading", case)
        for name, case in cases.items()
    } | {"`measure`, 10,000,000 CSV rows": partial(command, ["measure", folder / "spec.toml"])}


def jobs(shared, scratch):
    def written(name, spec):
        (path := scratch / f"{name}.toml").write_text(tomlkit.dumps(spec))
        return path

    franklin = datasets.franklin(shared)
    people = pl.read_parquet(franklin["data"]["path"])
    people = people.with_columns(person=pl.format("P-{}", pl.int_range(pl.len()) // 3))
    people.write_parquet(path := scratch / "people.parquet")
    data = {"path": str(path), "id": "person", "max_rows": 2}
    by_person = written("by-person", franklin | {"data": data, "invariants": []})
    noisewall.demo(scratch / "demo", inputs=scratch / "homes", households=True)
    homes = tomlkit.parse((scratch / "homes" / "spec.toml").read_text())
    homes["privacy"].pop("limit", None)
    (scratch / "homes" / "spec.toml").write_text(tomlkit.dumps(homes))
    rhode_island = shared / "specs" / "rhode-island.toml"
    sql = "SELECT tract, hispanic, COUNT(*) FROM data GROUP BY tract, hispanic"
    commands = {
        "`release`, Rhode Island": ["release", rhode_island],
        "`measure`, Rhode Island": ["measure", rhode_island],
        "`measure`, Franklin County with `max_rows`": ["measure", by_person],
        "`release`, the demo's households": ["release", scratch / "homes" / "spec.toml"],
        "`query`, Rhode Island": ["query", rhode_island, sql],
    }
    found = {name: partial(command, arguments) for name, arguments in commands.items()}
    for rows in (1000, 1_000_000, 10_000_000):
        for keys, is_open in (("whole", False), ("text", False), ("whole", True)):
            name = f"SQL on {rows:,} rows, " + ("an open `Session`" if is_open else f"{keys} keys")
            found[name] = partial(in_process, "time_query", (rows, keys, is_open))
    return found | csv_jobs(scratch / "country")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--earlier", required=True, metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of a job's name")
    options = parser.parse_args()
    pythons = [options.earlier, sys.executable]
    print("| job | earlier, s | now, s | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, job in jobs(options.shared.resolve(), Path(scratch)).items():
            if options.only in name:
                turns = (pythons[:: (-1) ** run] for run in range(options.runs + 1))
                _, *runs = ({own: job(own) for own in turn} for turn in turns)  # one warms up
                pairs = [[run[own] for own in pythons] for run in runs]
                earlier, now = map(statistics.median, zip(*pairs, strict=True))
                ratio = statistics.median(second / first for first, second in pairs)
                print(f"| {name} | {earlier:.3g} | {now:.3g} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
