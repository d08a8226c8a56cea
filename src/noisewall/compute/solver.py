"""The general solvers: HiGHS for linear and integer programs, and CP-SAT for the audits.

Each is loaded when it is first used, since most releases need neither.
"""

import re
from enum import Enum, auto
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.interruption import check_interrupted, is_interrupted, run_aside
from noisewall.errors import InputError


class Status(Enum):
    """How a solve ended."""

    OPTIMAL = auto()
    FEASIBLE = auto()  # it stopped at a limit, with a solution
    INFEASIBLE = auto()
    UNBOUNDED = auto()  # or infeasible, where HiGHS cannot tell which
    UNKNOWN = auto()


_PROVEN = {
    "kOptimal": Status.OPTIMAL,
    "kInfeasible": Status.INFEASIBLE,
    "kUnbounded": Status.UNBOUNDED,
    "kUnboundedOrInfeasible": Status.UNBOUNDED,
}
_FAILED = ("kUnknown", "kSolveError", "kNotset")
_STEPS_AT_ONCE = 1000
_FEASIBLE = 2  # kSolutionStatusFeasible in the C interface of HiGHS


class LinearProgram:
    """Minimise a linear cost of bounded variables x, subject to `low <= matrix @ x <= high`.

    It may be solved many times, and each solve starts from the last solution. `matrix` is a SciPy
    sparse array, and `options` are those of HiGHS.
    """

    def __init__(
        self, matrix: Any, low: Array | float = 0, high: Array | float = 0, **options: object
    ) -> None:
        rows, (height, width) = matrix.tocsr(), matrix.shape
        self._cost, self._low, self._high = np.zeros((3, width))
        self._highs = _load("highspy", "highspy").Highs()
        self._searches = self._pauses = False
        self.set(output_flag=False, **options)
        self._highs.addVars(width, self._low, self._high)
        limits = np.full(height, low, float), np.full(height, high, float)
        self._highs.addRows(height, *limits, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)

    def set(self, **options: object) -> None:
        """Set options of HiGHS."""
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def require_integers(self, columns: Ints) -> None:
        """Allow only whole numbers for these variables."""
        self._highs.changeColsIntegrality(len(columns), columns, np.ones(len(columns), np.uint8))
        self._searches = True
        self._highs.cbMipInterrupt.subscribe(
            lambda event: setattr(event.data_in, "user_interrupt", is_interrupted())
        )

    def pause_often(self) -> None:
        """Let Ctrl-C in after every so many simplex steps. Presolve must be off."""
        self._pauses = True
        self.set(simplex_iteration_limit=_STEPS_AT_ONCE)

    def set_constant_cost(self, cost: float) -> None:
        """Add a constant to the cost, which matters to a relative gap."""
        self._highs.changeObjectiveOffset(cost)

    def add_equation(self, columns: Ints, coefficients: Floats, total: float) -> None:
        """Add a row that fixes a weighted sum of some variables."""
        self._highs.addRow(total, total, len(columns), columns, coefficients)

    def remove_last_row(self) -> None:
        """Take back the row that was added last."""
        self._highs.deleteRows(1, np.array([self._highs.getNumRow() - 1]))

    def solve(self, cost: Array, low: Array, high: Array) -> Status:
        """Solve for these costs and bounds of the variables. HiGHS is told only what changed."""
        highs = self._highs
        changed = np.flatnonzero(cost != self._cost)
        highs.changeColsCost(len(changed), changed, cost[changed])
        changed = np.flatnonzero((low != self._low) | (high != self._high))
        highs.changeColsBounds(len(changed), changed, low[changed], high[changed])
        self._cost, self._low, self._high = cost.copy(), low.copy(), high.copy()
        self._run()
        if highs.getModelStatus().name in _FAILED:
            highs.clearSolver()  # the old basis has gone stale
            self._run()
        if status := _PROVEN.get(highs.getModelStatus().name):
            return status
        has_solution = highs.getInfo().primal_solution_status == _FEASIBLE
        return Status.FEASIBLE if has_solution else Status.UNKNOWN

    def _run(self) -> None:
        while True:
            if self._searches:  # HiGHS would swallow a KeyboardInterrupt raised in its callback
                run_aside(self._highs.run)
            else:
                self._highs.run()
            check_interrupted()
            if not self._pauses or self._highs.getModelStatus().name != "kIterationLimit":
                return

    def solution(self) -> Floats:
        """Return the variables' values after the last solve."""
        return np.array(self._highs.getSolution().col_value, float)

    def iterations(self) -> int:
        """Return the number of simplex steps that the last solve took."""
        return self._highs.getInfo().simplex_iteration_count


def cp_sat() -> ModuleType:
    """Return the module `cp_model` of OR-Tools, which comes with the extra `audit`."""
    return _load("ortools.sat.python.cp_model", "noisewall[audit]")


def _load(module: str, requirement: str) -> ModuleType:
    """Import a solver, or say how to get one that loads."""
    try:
        return import_module(module)
    except ImportError as error:
        if re.search("undefined symbol.*highs", str(error), re.IGNORECASE):
            raise InputError(
                "this highspy and OR-Tools cannot be loaded in one process, since each brings its "
                "own HiGHS.\nInstall one that keeps its copy apart: pip install 'highspy>=1.16'."
            ) from None
        raise InputError(
            f"this needs a solver that does not load ({error}).\n"
            f"Install it: pip install --upgrade '{requirement}'."
        ) from None
