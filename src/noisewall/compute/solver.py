"""Linear programs that are solved many times over, each time from the last solution."""

import highspy
import numpy as np
from scipy import sparse

from noisewall.compute.arrays import Array, Floats

Status = highspy.HighsModelStatus


class LinearProgram:
    """Minimise a cost of bounded variables, whose sums by `matrix` lie within limits."""

    def __init__(
        self,
        matrix: sparse.csr_array | sparse.csc_array,
        least: Floats | float = 0,
        most: Floats | float = 0,
    ) -> None:
        rows, (height, width) = matrix.tocsr(), matrix.shape
        self._cost, self._low, self._high = np.zeros((3, width))
        self.highs = highspy.Highs()
        self.set(output_flag=False, presolve="off")
        self.highs.addVars(width, self._low, self._high)
        limits = np.full(height, least, float), np.full(height, most, float)
        self.highs.addRows(height, *limits, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)

    def set(self, **options: object) -> None:
        for name, value in options.items():
            self.highs.setOptionValue(name, value)

    def solve(self, cost: Array, low: Array, high: Array) -> Status:
        """Only what has changed is passed on."""
        changed = np.flatnonzero(cost != self._cost)
        self.highs.changeColsCost(len(changed), changed, cost[changed])
        changed = np.flatnonzero((low != self._low) | (high != self._high))
        self.highs.changeColsBounds(len(changed), changed, low[changed], high[changed])
        self._cost, self._low, self._high = cost.copy(), low.copy(), high.copy()
        self.highs.run()
        if self.highs.getModelStatus() in (Status.kUnknown, Status.kSolveError, Status.kNotset):
            self.highs.clearSolver()  # the old basis has gone stale
            self.highs.run()
        return self.highs.getModelStatus()

    def solution(self) -> Floats:
        return np.array(self.highs.getSolution().col_value, float)
