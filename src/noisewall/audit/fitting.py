"""The linear program that decodes noisy sums (Dinur and Nissim 2003)."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from noisewall.compute.arrays import Array, Floats


def least_absolute_errors(matrix: Any, answers: Array, most: float = np.inf) -> Floats:
    """Values from 0 to `most` whose sums, by the rows of `matrix`, are nearest to the answers."""
    sums, unknowns = matrix.shape
    errors = sparse.identity(sums)
    upper = np.repeat([most, np.inf], [unknowns, 2 * sums])
    equations = sparse.hstack([sparse.csr_array(matrix), errors, -errors], "csr")
    result = milp(
        np.repeat([0, 1], [unknowns, 2 * sums]),
        constraints=LinearConstraint(equations, answers, answers),
        bounds=Bounds(0, upper),
    )
    if result.x is None:  # every such program has a solution
        raise RuntimeError(result.message)
    return result.x[:unknowns]
