"""Reconstruction of one small group from its counts, means and medians."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.audit.report import Findings, Listing, Report
from noisewall.audit.solver import list_solutions, new_solver
from noisewall.audit.statement_file import Case, read_case
from noisewall.audit.statement_model import StatementModel
from noisewall.compute.arrays import Ints
from noisewall.compute.solver import cp_sat
from noisewall.errors import InputError, counted

_EFFORT, _EFFORT_FOR_A_SOLUTION, _EFFORT_FOR_A_PROOF = 5.0, 1e-4, 0.3
_MAX_SOLUTIONS = 1_000_000
_RECORDS_SHOWN, _SOLUTIONS_SHOWN = 200, 10

_Record = tuple[int, ...]
_Copy = tuple[_Record, int]  # a record, and which one of its kind it is


def solve_statements(
    statements: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    most: int = 100_000,
) -> Findings:
    """Find every set of records that fits a file of statements, or the first `most` sets.

    Sets that differ only in order are one solution. A record is `common` only if it is proved
    to be in all solutions, found or not.
    """
    if not 1 <= most <= _MAX_SOLUTIONS:
        raise InputError(f"--most must lie from 1 to {_MAX_SOLUTIONS:,}, not {most:,}.")
    report, case = Report.planned("statements", out), read_case(statements)
    built, width = StatementModel(case), len(case.attributes)
    variables = [value for record in built.values for value in record]
    effort = _EFFORT + most * _EFFORT_FOR_A_SOLUTION
    found = list_solutions(built.model, variables + built.counts, most, effort)
    values, counts = np.split(found.values, [len(variables)], axis=1)
    solutions = values.reshape(len(values), case.records, width)
    occurrences, orderings = _tally(solutions)
    common = [copy for copy, times in occurrences.items() if times == len(solutions)]
    if not found.complete:
        common = [copy for copy in common if _is_unavoidable(built, copy)]

    def shown(record: _Record | list[int]) -> dict[str, Any]:
        return {a.name: a.shown(value) for a, value in zip(case.attributes, record, strict=True)}

    ranked = sorted(occurrences, key=lambda copy: (copy not in common, -occurrences[copy], copy))
    is_whole = found.complete and len(solutions) > 0
    findings: Findings = {
        "solutions": len(solutions),
        "complete": found.complete,
        "ordered_solutions": orderings,
        "common": [shown(record) for record, _ in sorted(common)],
        "records": [
            {"record": shown(copy[0]), "confidence": occurrences[copy] / len(solutions)}
            for copy in ranked[:_RECORDS_SHOWN]
        ],
        "examples": [[*map(shown, sorted(s))] for s in solutions[:_SOLUTIONS_SHOWN].tolist()],
        "ranges": _ranges(case, solutions) if is_whole else {},
        "hidden_counts": [
            {"statement": statement.name, "low": int(own.min()), "high": int(own.max())}
            for statement, own in zip(case.statements, counts.T, strict=True)
            if is_whole and statement.is_suppressed
        ],
    }
    summary = _summary(case, findings)
    return report.deliver("Reconstruction from statements", summary, findings, _listings(findings))


def _tally(solutions: Ints) -> tuple[Counter[_Copy], int]:
    """How many solutions hold each copy, and in how many orders their records can stand."""
    occurrences: Counter[_Copy] = Counter()
    orderings, orders = 0, math.factorial(solutions.shape[1])
    for solution in solutions:
        kinds = Counter(map(tuple, solution.tolist()))
        occurrences.update((kind, n + 1) for kind, times in kinds.items() for n in range(times))
        orderings += orders // math.prod(map(math.factorial, kinds.values()))
    return occurrences, orderings


def _is_unavoidable(built: StatementModel, copy: _Copy) -> bool:
    record, number = copy
    alike = built.members({index: [(value, value)] for index, value in enumerate(record)})
    is_avoided = built.model.new_bool_var("")
    built.model.add(sum(alike) < number).only_enforce_if(is_avoided)
    built.model.clear_assumptions()
    built.model.add_assumption(is_avoided)
    return new_solver(_EFFORT_FOR_A_PROOF).solve(built.model) == cp_sat().INFEASIBLE


def _ranges(case: Case, solutions: Ints) -> dict[str, list[list[int]]]:
    """For each attribute of numbers: the range of its smallest value, of its next, and so on."""
    ordered = np.sort(solutions, axis=1)
    ends = np.stack([ordered.min(axis=0).T, ordered.max(axis=0).T], axis=2)
    pairs = zip(case.attributes, ends, strict=True)
    return {attribute.name: own.tolist() for attribute, own in pairs if not attribute.labels}


def _summary(case: Case, found: Findings) -> list[str]:
    number, common = counted(found["solutions"], "solution"), len(found["common"])
    if not found["solutions"]:
        if found["complete"]:
            return ["No set of records fits: the statements contradict each other."]
        return ["The search gave up before it found a solution. That does not mean it is safe."]
    return [
        f"The statements have exactly {number}."
        if found["complete"]
        else f"The search stopped at {number}, so the confidences are rough. --most raises that.",
        f"Every solution holds the same {common} of the {counted(case.records, 'record')}."
        if common
        else "No record was found that every solution holds.",
    ]


def _listings(found: Findings) -> list[Listing]:
    records = [
        {name: str(value) for name, value in row["record"].items()}
        | {"share of solutions": row["confidence"]}
        for row in found["records"]
    ]
    ranges = [
        {"attribute": name, "rank": rank, "low": low, "high": high}
        for name, ends in found["ranges"].items()
        for rank, (low, high) in enumerate(ends, 1)
    ]
    return [
        Listing("Records", "The likeliest come first.", records, ["share of solutions"]),
        Listing("Hidden counts", "What the rest leaves open.", found["hidden_counts"]),
        Listing("Ranges", "The values in rising order, and what each can be.", ranges),
    ]
