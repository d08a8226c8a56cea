"""Time and memory of releases of generated countries, on Linux.

    python -m benchmarks.scale FOLDER --people 1 10 100 [--cores 1 2] [-- RELEASE OPTIONS]

People are in millions. Countries stay in FOLDER for the next run. Ratios are to the first row.
Memory is the peak of the summed resident sets of all the release's processes.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

NOISEWALL = [sys.executable, "-m", "noisewall"]


def resident_megabytes(process):
    """Of a process and all that it started."""
    with suppress(OSError):
        own = (
            int(Path(f"/proc/{process}/statm").read_text().split()[1])
            * os.sysconf("SC_PAGE_SIZE")
            / 1e6
        )
        lists = Path(f"/proc/{process}/task").glob("*/children")
        return own + sum(
            resident_megabytes(child) for path in lists for child in path.read_text().split()
        )
    return 0


def watch(command, cores, kill_when=None):
    """Wall seconds and peak megabytes of a command, which is killed once `kill_when` holds."""
    started, peak = time.perf_counter(), 0
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    process = subprocess.Popen(
        command, stdout=sys.stderr, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    while process.poll() is None:
        peak = max(peak, resident_megabytes(process.pid))
        if kill_when and kill_when():
            process.kill()
        time.sleep(0.1)
    if process.returncode != (-9 if kill_when else 0):
        sys.exit(f"exit code {process.returncode}: {' '.join(map(str, command))}")
    return time.perf_counter() - started, peak


def country(folder, millions, schema="redistricting"):
    inputs = folder / f"{schema}-{millions:g}"
    if not (inputs / "spec.toml").exists():
        options = ["--people", str(round(millions * 1e6)), "--schema", schema, "--out", inputs]
        subprocess.run([*NOISEWALL, "generate", *options], check=True, stdout=sys.stderr)
    return inputs / "spec.toml"


def fresh_release(folder, spec, options):
    """The command for a private release into FOLDER/run, with a new ledger."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    places = ["--out", folder / "run" / "out", "--ledger", folder / "run" / "ledger"]
    return [*NOISEWALL, "release", spec, *places, *options]


def main():
    own, _, options = " ".join(sys.argv[1:]).partition(" -- ")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=float, nargs="+", default=[1, 10, 100])
    parser.add_argument("--cores", type=int, nargs="+", default=[2])
    parser.add_argument("--schema", default="redistricting")
    parser.add_argument("--verify", action="store_true")
    arguments, first = parser.parse_args(own.split()), None
    folder = arguments.folder
    print(
        "| million people | cores | seconds | ratio | peak MB | ratio |\n|---|---|---|---|---|---|"
    )
    for millions, cores in itertools.product(arguments.people, arguments.cores):
        spec = country(folder, millions, arguments.schema)
        seconds, peak = watch(fresh_release(folder, spec, options.split()), cores)
        first = first or (seconds, peak)
        figures = f"{seconds:.1f} | {seconds / first[0]:.2f} | {peak:.0f} | {peak / first[1]:.2f}"
        print(f"| {millions:g} | {cores} | {figures} |", flush=True)
        if arguments.verify:
            check = [sys.executable, "-m", "benchmarks.verify", spec, folder / "run" / "out"]
            subprocess.run(check, check=True)


if __name__ == "__main__":
    main()
