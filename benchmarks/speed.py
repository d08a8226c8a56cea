"""CPU time and memory of a whole release, beside the same method on general solvers.

python -m benchmarks.speed SPEC [--earlier PYTHON]

With PYTHON, which has an earlier version of noisewall installed, that version is the baseline.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(module, *arguments, python=sys.executable):
    """CPU seconds, wall seconds and peak megabytes of one command, with its workers' CPU time."""
    started = time.perf_counter()
    command = [python, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024


def release(module, spec, *options, **where):
    with tempfile.TemporaryDirectory() as scratch:
        places = ["--out", Path(scratch, "out"), "--ledger", Path(scratch, "ledger")]
        return run(module, "release", spec, *places, *options, **where)


def draws(folder):
    with tempfile.TemporaryDirectory() as scratch:
        return run("noisewall", "draw", folder, "--n", 20, "--out", scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--earlier", metavar="PYTHON")
    arguments, scratch = parser.parse_args(), tempfile.TemporaryDirectory()
    spec, topdown = arguments.spec, ("--method", "topdown", "--no-intervals")
    jobs = {
        "general solvers, topdown": lambda: release("benchmarks.general_solvers", spec, *topdown),
        "noisewall, topdown": lambda: release("noisewall", spec, *topdown),
        "noisewall, default with intervals": lambda: release("noisewall", spec),
        "noisewall, 20 draws": lambda: draws(scratch.name),
        "noisewall --help": lambda: run("noisewall", "--help"),
    }
    if arguments.earlier:
        jobs = {
            "earlier": lambda: release("noisewall", spec, python=arguments.earlier),
            "now": lambda: release("noisewall", spec),
        }
    else:
        run("noisewall", "release", spec, "--out", scratch.name, "--seed", 0)
    for job in jobs.values():
        job()  # fills the kernel cache
    rounds = [[job() for job in jobs.values()] for _ in range(arguments.runs)]
    medians = [
        list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    ]
    print("| | CPU s | of the baseline | wall s | peak MB |\n|---|---|---|---|---|")
    for name, (cpu, wall, memory) in zip(jobs, medians, strict=True):
        print(f"| {name} | {cpu:.2f} | {cpu / medians[0][0]:.3f} | {wall:.2f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
