"""Cell suppression, checked by other solvers.

python -m benchmarks.table_suppression ranges [--shared DIR] [--only NAME]
python -m benchmarks.table_suppression optimum
python -m benchmarks.table_suppression blocks [--shared DIR]
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.table_cases import generated, least_hidden, sums_of, utilities

SEEDS = 20


def attack(published, table, heading, at_least, report, compared=0):
    """With GLOP and the published file alone: the cells that are pinned, or short of a range.

    It stops if any of `compared` whole ranges differs from the one in our report.
    """
    # Only in a process of its own, since OR-Tools and highspy each bring a copy of HiGHS.
    from ortools.linear_solver import linear_solver_pb2, pywraplp

    frame = pl.read_parquet(published)
    values, sums = frame[heading].to_numpy().astype(float), sums_of(frame, table)
    hidden = np.flatnonzero(np.isnan(values))
    solver = pywraplp.Solver.CreateSolver("GLOP")
    solver.SetSolverSpecificParametersAsString("use_preprocessing: false use_scaling: false")
    # A finite ceiling can only narrow a range, and lets every program have a solution.
    ceiling = 10 * max(np.nanmax(values), report["needed_high"].max())
    cells = [solver.NumVar(at_least, ceiling, "") for _ in hidden]
    terms = sums[:, hidden].tolil()
    for target, columns, signs in zip(
        -(sums @ np.nan_to_num(values)), terms.rows, terms.data, strict=True
    ):
        constraint = solver.Constraint(target, target)
        for column, sign in zip(columns, signs, strict=True):
            constraint.SetCoefficient(cells[column], sign)

    seen = np.array([[np.inf], [-np.inf]]).repeat(len(hidden), axis=1)

    def extreme(index, sign):
        solver.Objective().Clear()
        solver.Objective().SetCoefficient(cells[index], -sign)
        if solver.Solve() != solver.OPTIMAL:
            raise RuntimeError("GLOP found no table that fits")
        response = linear_solver_pb2.MPSolutionResponse()
        solver.FillSolutionResponseProto(response)
        found = np.array(response.variable_value)
        seen[:] = np.minimum(seen[0], found), np.maximum(seen[1], found)
        return found[index]

    def is_short(index, low, high):
        least, most = seen[:, index]
        too_narrow = low is not None and (least > low + 1e-4 or most < high - 1e-4)
        return too_narrow or most - least < 1e-4

    # Any table that fits is evidence for all cells, so most need no program of their own.
    report, short = report[hidden], 0
    for index, needed in enumerate(report["needed_low", "needed_high"].rows()):
        for sign in (1, -1):
            if is_short(index, *needed):
                extreme(index, sign)
        short += is_short(index, *needed)
    for index in np.linspace(0, len(hidden) - 1, compared, dtype=int).tolist():
        ours, theirs = report["low", "high"].row(index), (extreme(index, -1), extreme(index, 1))
        if ours[1] < ceiling / 10 and not np.allclose(ours, theirs, 1e-7, 1e-4):
            raise RuntimeError(f"our range is {ours}, and GLOP's is {theirs}")
    return int(short)


def ranges(shared, only):
    from noisewall.protect import suppress_table

    cases = {
        "counts": (*generated([[4, 5, 6], [7, 9]], 60_000), {"threshold": 3}),
        "amounts": (*generated([[4, 5, 6], [7, 9]], 60_000), {"value": "value", "p_percent": 15}),
    }
    if shared.exists():
        roles = {"value": "value", "contributor": "UTILITYID"}
        cases["utilities"] = (*utilities(shared), {**roles, "p_percent": 15})
    print("| table | cells | primary | secondary | narrowed | without secondary | CPU s | GLOP s |")
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as other:
        for name, (records, table, options) in cases.items():
            if only not in (None, name):
                continue
            out, bare = Path(folder, f"{name}.parquet"), Path(folder, f"{name}-bare.parquet")
            started = time.process_time()
            report = suppress_table(records, table, out=out, **options).report
            ours = time.process_time() - started
            heading = options.get("value", "count")
            known = table, heading, int(heading == "count")
            narrowed, theirs = other.submit(timed, attack, out, *known, report, 50).result()
            shown = pl.when(pl.col("status") != "primary").then(heading)
            report.with_columns(shown).write_parquet(bare)
            control = other.submit(attack, bare, *known, report).result()
            counts = [(report["status"] == status).sum() for status in ("primary", "secondary")]
            figures = (len(report), *counts, narrowed, control, round(ours), round(theirs))
            print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def optimum():
    from noisewall.protect import suppress_table

    print("| least of | tables | optimal | all, over the optimum | worst | CPU s | exact s |")
    for cost in ("value", "cells"):
        found = []
        for seed in range(SEEDS):
            records, table = generated([[2, 4], [6]], 500, seed)
            started = time.process_time()
            report = suppress_table(records, table, threshold=3, cost=cost).report
            ours = time.process_time() - started
            each = report["count"].to_numpy() if cost == "value" else np.ones(len(report))
            least, theirs = timed(least_hidden, report, table, "count", each, 1)
            found.append((each @ (report["status"] == "secondary").to_numpy(), least, ours, theirs))
        hidden, least, ours, theirs = np.array(found).T
        ratios = np.divide(hidden, least, out=np.ones(SEEDS), where=least > 0)
        print(
            f"| {cost} | {SEEDS} | {(ratios < 1.0001).sum()} | {hidden.sum() / least.sum():.3f} "
            f"| {ratios.max():.2f} | {ours.sum():.1f} | {theirs.sum():.1f} |"
        )


def blocks(shared):
    """One county's blocks: four dimensions, and too many cells to search all at once."""
    from noisewall.protect import suppress_table

    people = pl.read_parquet(shared / "data" / "rhode-island-2010" / "persons.parquet")
    table = "tract/block_group/block,voting_age,hispanic,race"
    started = time.process_time()
    report = suppress_table(people.filter(county="001"), table, threshold=3, ranges=False).report
    print(
        dict(report["status"].value_counts().rows()), f"{time.process_time() - started:.0f} CPU s"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["ranges", "optimum", "blocks"])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only")
    options = parser.parse_args()
    if options.part == "ranges":
        ranges(options.shared, options.only)
    elif options.part == "blocks":
        blocks(options.shared)
    else:
        optimum()


if __name__ == "__main__":
    main()
