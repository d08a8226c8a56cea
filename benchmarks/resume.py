"""Kills a release of a generated country in each phase, and shows that it goes on from there.

python -m benchmarks.resume FOLDER MILLIONS
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import noisewall
from benchmarks.scale import country, fresh_release, watch
from benchmarks.verify import require


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("millions", type=float)
    arguments = parser.parse_args()
    folder, spec = arguments.folder, country(arguments.folder, arguments.millions)
    command = fresh_release(folder, spec, ["--method", "topdown"])
    out, halfway = folder / "run" / "out", arguments.millions * 1e6 / 41 / 2

    def past_halfway(place, pattern):
        """Files of the block level are named by their first block."""
        return lambda: any(
            int(path.stem.removeprefix("level-").replace("from-", "").split("-")[1]) > halfway
            for path in (out / place).glob(pattern)
        )

    def written():
        done = [*out.glob("measurements/level-*.npy"), *out.glob(".estimating/**/*.arrow")]
        return {path: path.stat().st_mtime_ns for path in done}

    before, whole = {}, 0
    for step, kill_when in {
        "killed halfway through measuring": past_halfway("measurements", "level-*.npy"),
        "killed halfway through estimating": past_halfway(
            ".estimating/1/topdown/estimating", "*.arrow"
        ),
        "finished": None,
    }.items():
        seconds, peak = watch(command, os.cpu_count(), kill_when)
        after = written()
        kept = [path for path in before if kill_when or path.suffix == ".npy"]
        require(all(after.get(path) == before[path] for path in kept), "nothing is done twice")
        charges = len(noisewall.ledger(folder / "run" / "ledger")["accounts"][0]["charges"])
        require(charges == 1, "there is one charge")
        print(
            f"{step}: {seconds:.0f} s, {peak:.0f} MB, {len(kept):,} files kept, {charges} charge",
            flush=True,
        )
        before, whole = after, whole + seconds
    print(f"in all: {whole:.0f} s", flush=True)
    subprocess.run([sys.executable, "-m", "benchmarks.verify", spec, out], check=True)


if __name__ == "__main__":
    main()
