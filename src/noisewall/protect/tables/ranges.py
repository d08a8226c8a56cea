"""The least and the greatest value that each cell can have, given sums and bounds."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from noisewall.compute.arrays import Floats, Ints, Mask, add_by, split_runs
from noisewall.compute.solver import LinearProgram, Status

_PRIMAL_SIMPLEX = 4  # a new objective leaves the last solution feasible
_LARGEST_SCALED = 1e7
_CELLS_AT_ONCE = 200
_ROUNDS = 30


class ContradictionError(Exception):
    """No table has these sums and bounds. The one argument lists the sums that are involved."""


def feasible_ranges(
    equations: sparse.csr_array, low: Floats, high: Floats, wanted: Mask, error: float = 0
) -> tuple[Floats, Floats]:
    """Tighten the bounds of the wanted cells as far as `equations @ cells == 0` allows.

    Lower bounds are finite. Cells whose bounds are equal may be off by the share `error`.
    """
    is_open = low < high
    known = np.where(is_open, 0, low)
    target, slack = -(equations @ known), error * (abs(equations) @ np.abs(known))
    unknown = np.flatnonzero(is_open)
    matrix = equations[:, unknown]
    broken = (np.diff(matrix.indptr) == 0) & (np.abs(target) > slack)
    if broken.any():
        raise ContradictionError(np.flatnonzero(broken)[:1])
    low, high = low.copy(), high.copy()
    for group in _independent_groups(matrix):
        part, cells = matrix[:, group], unknown[group]
        sums = np.flatnonzero(np.diff(part.indptr))
        limits = target[sums] - slack[sums], target[sums] + slack[sums]
        found = _ranges(part[sums], *limits, low[cells], high[cells], wanted[cells])
        if found is None:
            raise ContradictionError(sums)
        low[cells], high[cells] = found
    return low, high


def _independent_groups(matrix: sparse.csr_array) -> list[Ints]:
    """Return sets of columns that share no row with the others. Small sets are taken together."""
    graph = sparse.block_array([[None, matrix.T], [matrix, None]])
    labels = connected_components(graph, directed=False)[1][: matrix.shape[1]]
    edges, order = split_runs(np.bincount(labels), _CELLS_AT_ONCE), labels.argsort(kind="stable")
    return np.split(order, np.searchsorted(labels[order], edges[1:]))[:-1]


def _ranges(
    matrix: sparse.csr_array, least: Floats, most: Floats, low: Floats, high: Floats, wanted: Mask
) -> Floats | None:
    """Return the lower and the upper bounds of the cells, or None if no values fit.

    No program is solved for a bound that an earlier solution has reached.
    """
    largest = np.abs(np.concatenate((most, low, [1e-300]))).max()
    scale = 2.0 ** math.ceil(math.log2(largest / _LARGEST_SCALED))
    scale = max(scale, 1) if largest >= 1 else scale
    least, most, low, high = least / scale, most / scale, low / scale, high / scale
    program, cost = LinearProgram(matrix, least, most, presolve="off"), np.zeros(len(low))
    if program.solve(cost, low, high) != Status.OPTIMAL:
        return None
    program.set(simplex_strategy=_PRIMAL_SIMPLEX)
    bounds = _propagated(matrix, least, most, low, high)
    settled = np.array([~wanted, ~wanted])
    for side, sign in enumerate((1, -1)):
        for cell in np.flatnonzero(wanted):
            if settled[side, cell]:
                continue
            cost[cell] = sign
            status = program.solve(cost, low, high)
            cost[cell] = 0
            if status == Status.OPTIMAL:
                solution = program.solution()
                bounds[side, cell] = solution[cell]
                settled |= np.abs(solution - bounds) < 1e-9
            elif status != Status.UNBOUNDED:
                raise RuntimeError(f"the solver stopped with {status}")
    return bounds * scale


def _propagated(
    matrix: sparse.csr_array, least: Floats, most: Floats, low: Floats, high: Floats
) -> Floats:
    """Return outer bounds, from one sum at a time. Every coefficient is 1 or -1."""
    entries = matrix.tocoo()
    row, column, is_added = entries.row, entries.col, entries.data > 0

    def others(terms: Floats, infinity: float) -> Floats:
        is_infinite = np.isinf(terms)
        finite = np.where(is_infinite, 0, terms)
        has_infinite = add_by(row, is_infinite)[row] > is_infinite
        return np.where(has_infinite, infinity, add_by(row, finite)[row] - finite)

    bounds = np.array([low, high])
    for _ in range(_ROUNDS):
        before = bounds.copy()
        smallest, greatest = np.where(is_added, bounds[:, column], -bounds[::-1, column])
        floor = least[row] - others(greatest, np.inf)
        ceiling = most[row] - others(smallest, -np.inf)
        np.maximum.at(bounds[0], column, np.where(is_added, floor, -ceiling))
        np.minimum.at(bounds[1], column, np.where(is_added, ceiling, -floor))
        if np.allclose(before, bounds, 0, 1e-7):
            break
    return bounds
