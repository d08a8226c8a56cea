"""Releases a generated country again and again while other processes keep every core busy.

    python -m benchmarks.busy FOLDER [--people 5] [--runs 20]

People are in millions. Ratios are to a release on idle cores. Faults of timing between threads or
processes show up here first. It exits with an error if any release failed.
"""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import loky

from benchmarks.scale import country, fresh_release

# It spins until its input closes, so it cannot outlive the benchmark.
SPIN = """
import sys, threading
reader = threading.Thread(target=sys.stdin.read)
reader.start()
while reader.is_alive():
    pass
"""
PATIENCE = 20  # times the idle release, after which a run counts as hung


@contextmanager
def busy_cores():
    with ExitStack() as spinners:
        for _ in range(loky.cpu_count()):
            command = [sys.executable, "-c", SPIN]
            spinners.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        yield


def timed_release(folder, spec, timeout=None):
    """Return the wall seconds of a new release, and why it failed, if it did."""
    command, started = fresh_release(folder, spec, []), time.perf_counter()
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return timeout, "hung"
    if done.returncode:
        print(done.stderr, file=sys.stderr)
    return time.perf_counter() - started, done.returncode and f"exit code {done.returncode}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=float, default=5)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    folder, spec = arguments.folder, country(arguments.folder, arguments.people)
    for _ in range(2):  # the first may have to compile the kernels
        idle, failure = timed_release(folder, spec)
        if failure:
            sys.exit(f"the release failed on idle cores: {failure}")
    print("| run | seconds | ratio | result |\n|---|---|---|---|")
    print(f"| idle | {idle:.1f} | 1.00 | finished |", flush=True)
    ratios = []
    with busy_cores():
        for run in range(1, arguments.runs + 1):
            seconds, failure = timed_release(folder, spec, PATIENCE * idle)
            figures = f"{seconds:.1f} | {seconds / idle:.2f} | {failure or 'finished'}"
            print(f"| {run} | {figures} |", flush=True)
            if not failure:
                ratios.append(seconds / idle)
    failures = arguments.runs - len(ratios)
    print(f"\n{failures} of {arguments.runs} releases failed.")
    if ratios:
        print(f"Ratio to idle: median {statistics.median(ratios):.2f}, worst {max(ratios):.2f}.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
