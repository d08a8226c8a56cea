"""Marginal error of synthetic data at epsilon = 1, beside OpenDP's AIM.

python -m benchmarks.synthesis SHARED SCRATCH [--peer-python PYTHON] [--runs N] [--only NAME]

The peer takes minutes, so its rows are kept in SCRATCH, and made only where they are missing.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

import noisewall
from benchmarks import synthesis_data
from noisewall.io.categories import find_categories
from noisewall.io.reading import read_table
from noisewall.io.specs import load_spec
from noisewall.spec.column import Column

# The peer's default of 16 rounds for each column would take it too long on the ACS excerpt.
PEER_ROUNDS = {"adult": [], "acs": ["20"]}
QUICK_COMPILING = (
    "--xla_cpu_multi_thread_eigen=false --xla_backend_optimization_level=0 "
    "--xla_llvm_disable_expensive_passes=true"
)


def coded(path, spec):
    table = read_table(Path(path), list(spec.attributes), spec.data)
    attributes = (Column.declared(*entry) for entry in spec.attributes.items())
    return pl.DataFrame({own.name: find_categories(table, own) for own in attributes})


def errors(real, made, sizes):
    """The mean total variation distance over all tables of one, two and three columns."""
    real, made = ({name: rows[name].to_numpy() for name in sizes} for rows in (real, made))

    def shares(rows, names):
        shape = [sizes[name] for name in names]
        cells = np.ravel_multi_index([rows[name] for name in names], shape)
        return np.bincount(cells, minlength=np.prod(shape)) / len(cells)

    def distance(names):
        return np.abs(shares(real, names) - shares(made, names)).sum() / 2

    return [np.mean([*map(distance, combinations(sizes, ways))]) for ways in (1, 2, 3)]


def run_peer(python, scratch, name, real, sizes, rho):
    real.write_parquet(codes := scratch / f"{name}-codes.parquet")
    script = Path(__file__).with_name("synthesis_peer.py")
    arguments = [codes, json.dumps(sizes), str(rho), scratch / f"{name}-peer", *PEER_ROUNDS[name]]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"XLA_FLAGS": QUICK_COMPILING}
    subprocess.run([python, script, *arguments], check=True, env=environment)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    (scratch / f"{name}-peer.seconds").write_text(f"{seconds:.0f}")


def ours(source, spec, method):
    with tempfile.TemporaryDirectory() as folder:
        cpu, wall = time.process_time(), time.perf_counter()
        made = noisewall.synth(source, f"{folder}/out", method=method, ledger=f"{folder}/ledger")
        times = time.process_time() - cpu, time.perf_counter() - wall
        return coded(made.path / "microdata.parquet", spec), times


def show(label, runs, rest):
    one, two, three = np.mean(runs, axis=0)[:3]
    spread = f"{min(run[2] for run in runs):.4f} to {max(run[2] for run in runs):.4f}"
    print(f"  {label:16} {one:.4f} {two:.4f} {three:.4f} ({spread})  {rest}", flush=True)
    return three


def compare(name, options):
    source = getattr(synthesis_data, name)(options.shared)
    loaded, scratch = load_spec(source, needs_tables=False), options.scratch
    spec, rho = loaded.spec, float(loaded.request.budget.amount)
    sizes = {column: len(Column.declared(column, own)) for column, own in spec.attributes.items()}
    real = coded(spec.data.path, spec)
    print(f"{name}: one-, two- and three-way error")
    found = {}
    for method in ("aim", "mst"):
        made = (ours(source, spec, method) for _ in range(options.runs))
        runs = [[*errors(real, rows, sizes), *times] for rows, times in made]
        cpu, wall = np.mean(runs, axis=0)[3:]
        found[method] = show(method, runs, f"{cpu:.1f} CPU s, {wall:.1f} s")
    seconds = scratch / f"{name}-peer.seconds"
    if options.peer_python and not seconds.exists():
        run_peer(options.peer_python, scratch, name, real, sizes, rho)
    if seconds.exists():
        best = min(
            show(
                f"OpenDP, {way}",
                [errors(real, pl.read_parquet(scratch / f"{name}-peer-{way}.parquet"), sizes)],
                f"{seconds.read_text().strip()} CPU s",
            )
            for way in ("round", "sample")
        )
        print(f"  three-way error of aim over the better of the peer's: {found['aim'] / best:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--peer-python", help="of an environment with opendp[mbi] and pandas")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", choices=PEER_ROUNDS)
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    for name in [options.only] if options.only else PEER_ROUNDS:
        compare(name, options)


if __name__ == "__main__":
    main()
