"""How the audits search with CP-SAT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.compute.solver import cp_sat


@dataclass(frozen=True)
class Solutions:
    """The solutions that a search found."""

    values: Ints  # [solution, variable]
    complete: bool  # whether there are no others


def new_solver(effort: float) -> Any:
    """Return a solver that gives up after `effort` units of work, of a few seconds each.

    Counting work in place of time gives the same result on every machine.
    """
    solver = cp_sat().CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = effort
    solver.parameters.catch_sigint_signal = False
    # The models are small, and preparing one would take longer than solving it.
    solver.parameters.cp_model_presolve = False
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.symmetry_level = 0
    return solver


def list_solutions(model: Any, variables: Sequence[Any], limit: int, effort: float) -> Solutions:
    """Return up to `limit` solutions. The variables must determine all others of the model."""
    library, solver = cp_sat(), new_solver(effort)
    found: list[list[int]] = []

    def keep(callback: Any) -> None:
        found.append([*map(callback.value, variables)])
        if len(found) > limit:
            callback.stop_search()

    keeper = type("Keeper", (library.CpSolverSolutionCallback,), {"on_solution_callback": keep})
    solver.parameters.enumerate_all_solutions = True
    solver.parameters.linearization_level = 0
    ended = solver.solve(model, keeper()) in (library.OPTIMAL, library.INFEASIBLE)
    values = np.array(found[:limit], np.int64).reshape(-1, len(variables))
    return Solutions(values, ended and len(found) <= limit)
