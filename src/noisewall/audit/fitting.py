"""The linear program that decodes noisy sums (Dinur and Nissim 2003)."""

from typing import Any

import numpy as np
from scipy import sparse

from noisewall.compute.arrays import Array, Floats
from noisewall.compute.solver import LinearProgram, Status


def least_absolute_errors(matrix: Any, answers: Array, high: float = np.inf) -> Floats:
    """Return values from 0 to `high` whose sums, by the rows of `matrix`, best fit the answers."""
    sums, unknowns = matrix.shape
    errors = sparse.identity(sums)
    upper = np.repeat([high, np.inf], [unknowns, 2 * sums])
    equations = sparse.hstack([sparse.csr_array(matrix), errors, -errors], "csr")
    program = LinearProgram(equations, answers, answers)
    costs = np.repeat([0.0, 1.0], [unknowns, 2 * sums])
    if (status := program.solve(costs, np.zeros(len(costs)), upper)) != Status.OPTIMAL:
        raise RuntimeError(f"the solver stopped with {status}")  # every such program has a solution
    return program.solution()[:unknowns]
