"""TopDown on general solvers: Clarabel for the fits and OR-Tools for the rounding.

It is the baseline of the speed benchmark and the oracle of the solver's tests. Like noisewall, it
fits only the cells that a parent has, so the comparison is between the solvers alone.

    python -m benchmarks.general_solvers release SPEC --out DIR --method topdown
"""

from unittest.mock import patch

import clarabel
import numpy as np
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy import sparse

from noisewall import cli
from noisewall.releases.estimation.flow import GRID
from noisewall.spec.bounds import UNBOUNDED

TOLERANCE = 1e-8  # Clarabel's default


def fit_cells(family, low, high):
    """The family's weighted least-squares fit, posed from its raw measurements."""
    evidence, units = family.evidence, family.units
    rows, sums = _group_sums(evidence.rows[:, family.cells], len(units))
    queries = evidence.query_of_row[rows]
    places = evidence.place[evidence.pattern[units]][:, rows]
    values = evidence.values[
        np.where(places < 0, 0, evidence.offsets[queries][:, units].T + places)
    ]
    weights = 1 / evidence.variance[queries][:, units].T
    groups, limited = _group_sums(family.level.limits.layers[:, family.cells], len(units))
    limits = (limited, low[:, groups].ravel(), high[:, groups].ravel())
    measured = (sums, (values * (places >= 0)).ravel(), weights.ravel())
    return _least_squares(measured, limits, family.column_sums, family.is_open)


def fit_totals(family):
    identity = sparse.identity(len(family.units), format="csr")
    measured = (identity, family.totals, family.total_precision)
    limits = (identity, family.low[:, 0], family.high[:, 0])
    parent = family.column_sums.sum(keepdims=True)[: len(family.column_sums)]
    return _least_squares(measured, limits, parent, np.ones((len(family.units), 1), bool))[:, 0]


def _group_sums(layers, rows):
    """The groups that occur, and the matrix that sums each of them in each row of a table."""
    layer, column = np.nonzero(layers >= 0)
    groups, index = np.unique(layers[layer, column], return_inverse=True)
    one_row = sparse.csr_array(
        (np.ones(len(index)), (index, column)), (len(groups), layers.shape[1])
    )
    return groups, sparse.kron(sparse.identity(rows), one_row, format="csr")


def _least_squares(measured, limits, column_sums, is_open):
    """Sums of several cells get variables of their own, which keeps the problem sparse."""
    (sums, values, weights), (limited, low, high) = measured, limits
    free = np.flatnonzero(is_open)
    sums, limited = sums[:, free], limited[:, free]
    weights = weights / (weights.max(initial=0) or 1)
    single = np.diff(sums.indptr) <= 1
    diagonal = np.concatenate((sums[single].T @ weights[single], weights[~single]))
    linear = np.concatenate(
        (sums[single].T @ (weights * values)[single], (weights * values)[~single])
    )

    extra = int((~single).sum())
    by_column = sparse.kron(np.ones((1, len(is_open))), sparse.identity(is_open.shape[1]), "csr")
    reached = np.diff(limited.indptr) > 0
    fixed = reached & (low == high)
    below, above = reached & ~fixed & (low > 0), reached & ~fixed & (high < UNBOUNDED / 2)
    equal = [(by_column[: len(column_sums)][:, free], column_sums), (limited[fixed], low[fixed])]
    at_most = [
        (-limited[below], -low[below]),
        (limited[above], high[above]),
        (-sparse.identity(len(free)), np.zeros(len(free))),
    ]
    blocks = [[sums[~single], -sparse.identity(extra)]] + [[a, None] for a, _ in equal + at_most]
    right = np.concatenate([np.zeros(extra)] + [b for _, b in equal + at_most])
    inequalities = sum(len(b) for _, b in at_most)
    cones = [clarabel.ZeroConeT(len(right) - inequalities), clarabel.NonnegativeConeT(inequalities)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = TOLERANCE
    quadratic = sparse.diags(diagonal, format="csc")
    solver = clarabel.DefaultSolver(
        quadratic, -linear, sparse.bmat(blocks, "csc"), right, cones, settings
    )
    table = np.zeros(is_open.shape)
    table[is_open] = np.nan_to_num(solver.solve().x[: len(free)])
    return np.where(table > 1e-4, table, 0)


def cheapest_flow(network, reach=2):
    """Each arc's convex cost as parallel arcs of one unit, exact within `reach` of its target."""
    tail, head, low, high, target, weight, supply = network
    if (low > high).any():
        return None
    nearest = np.clip((target + GRID // 2) // GRID, low, high)
    solver, signs = SimpleMinCostFlow(), []
    for sign, room, ends in ((1, high - nearest, (tail, head)), (-1, nearest - low, (head, tail))):
        room = np.minimum(room, supply.clip(0).sum() + nearest.sum())
        for step in range(reach):
            capacity = np.clip(room - step, 0, 1 if step < reach - 1 else None)
            cost = weight * (GRID // 2 + GRID * step + sign * (GRID * nearest - target))
            arcs = np.flatnonzero(capacity)
            solver.add_arcs_with_capacity_and_unit_cost(
                ends[0][arcs], ends[1][arcs], capacity[arcs], cost[arcs]
            )
            signs.append((sign, arcs))
    surplus = supply.copy()
    np.add.at(surplus, head, nearest)
    np.subtract.at(surplus, tail, nearest)
    solver.set_nodes_supplies(np.arange(len(surplus)), surplus)
    if solver.solve() != solver.OPTIMAL:
        return None
    flows, first = solver.flows(np.arange(solver.num_arcs())), 0
    for sign, arcs in signs:
        nearest[arcs] += sign * flows[first : first + len(arcs)]
        first += len(arcs)
    return nearest


if __name__ == "__main__":
    with (
        patch("noisewall.releases.estimation.topdown.fit_cells", fit_cells),
        patch("noisewall.releases.estimation.topdown.fit_totals", fit_totals),
        patch("noisewall.releases.estimation.rounding.cheapest_flow", cheapest_flow),
    ):
        cli.main()
