"""The nearest whole numbers under limits that cross, and so make no flow problem.

The method is a dive: solve the linear relaxation, round some entries up, and solve again. It
never branches, so its work is polynomial, and it cannot fail on the invariants that
`strategy.crossing` calls decomposable. Only if it fails does HiGHS search by branch and bound.
"""

from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask
from noisewall.compute.solver import LinearProgram, Status
from noisewall.releases.estimation.ties import lots
from noisewall.spec.bounds import UNBOUNDED

_TOLERANCE = 1e-5
_JITTER = 0.01  # of a cost, so that ties do not go by order
_FREE_STEPS = 40  # of a dive; after them no entry may fall below its floor, which ensures an end
_MAX_NODES = 200
_SEARCH = {
    "presolve": "on",
    "mip_rel_gap": 0.2,
    "mip_abs_gap": 2.0,
    "mip_max_improving_sols": 1,
    # These two solve smaller programs, during which HiGHS cannot be interrupted.
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
}


class IntegerProgram:
    """Find counts near their targets, given limits on their sums.

    A count's cost is convex with whole breakpoints, so it is a sum of three bounded variables:
    the part up to the floor of its target, the next record, and the rest.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._count, self._sums = seed, 0, 0
        self._counts: list[Floats] = []  # rows of targets, weights, lows and highs
        self._terms: list[Ints] = []  # rows of sums, counts and signs
        self._limits: list[Floats] = []

    def counts(
        self, targets: Array, weight: float, low: Array | float = 0, high: Array | float = np.inf
    ) -> Ints:
        """Add a count for each target, which costs about `weight` a record, and number them."""
        self._counts.append(np.reshape(np.broadcast_arrays(targets, weight, low, high), (4, -1)))
        self._count += targets.size
        return np.arange(self._count - targets.size, self._count).reshape(targets.shape)

    def sums(self, low: Array, high: Array) -> Ints:
        """Add sums that must lie within limits, and number them. They have no terms yet."""
        self._limits.append(np.reshape((low, high), (2, -1)))
        self._sums += low.size
        return np.arange(self._sums - low.size, self._sums).reshape(low.shape)

    def add(self, sums: Ints, counts: Ints, sign: int = 1) -> None:
        """Make each count a term of its sum."""
        self._terms.append(np.reshape(np.broadcast_arrays(sums, counts, sign), (3, -1)))

    def solve(self, stages: list[Ints], exhaustive: bool) -> Floats | None:
        """Return all counts, or None if no solution is found.

        Args:
            stages: Tables of the counts that must be whole. The dive takes one after the other,
                and rounds one count of each row at a time.
            exhaustive: Whether a search goes on until it finds a solution or proves that there
                is none.
        """
        from scipy import sparse  # most releases never need it

        sums, counts, signs = np.hstack(self._terms)
        matrix = sparse.csc_array((signs.astype(float), (sums, counts)), (self._sums, self._count))
        table, limits = np.hstack(self._counts), np.hstack(self._limits)
        relaxation = _Relaxation(matrix, limits, table, self._seed)
        _, _, low, high = table
        if (values := relaxation.solve(low, high)) is None:
            return None
        values = _dive(relaxation, stages, values, low.copy(), high.copy())
        if not any(_fractions(values[stage]).any() for stage in stages):
            return values
        whole = np.concatenate([stage.ravel() for stage in stages])
        done = stages[0][~_fractions(values[stages[0]]).any(axis=1)]
        if done.size:  # the rows that the dive has finished can usually stay
            least, most = low.copy(), high.copy()
            least[done] = most[done] = values[done].round()
            if (found := relaxation.search(whole, least, most, _MAX_NODES)) is not None:
                return found
        return relaxation.search(whole, low, high, 2**31 - 1 if exhaustive else _MAX_NODES)


class _Relaxation:
    """The linear program of the counts' three parts."""

    def __init__(self, matrix: Any, limits: Floats, counts: Floats, seed: int) -> None:
        targets, weights, low, high = counts
        floors = np.floor(targets)
        starts = np.array([np.zeros(len(floors)), floors, floors + 1])
        widths = np.array([floors, np.ones(len(floors)), np.full(len(floors), np.inf)])
        slopes = 1 + 0.5 / (1 + targets)  # a large count gives way before a small one
        costs = np.array([-slopes, 1 - 2 * (targets - floors), slopes])
        costs += _JITTER * lots(np.arange(len(floors)), seed)
        used: Mask = (widths > 0) & (starts < high)
        used[1] |= ~used.any()  # HiGHS does not judge a program with no variables
        self._owners, self._starts, self._widths = np.nonzero(used)[1], starts[used], widths[used]
        self._costs, self._matrix = (costs * weights)[used], matrix[:, self._owners]
        self._least, self._most = limits[0], np.where(limits[1] < UNBOUNDED / 2, limits[1], np.inf)
        self._distance = float(np.maximum(targets * slopes * weights, low).sum())
        self._program = LinearProgram(self._matrix, self._least, self._most, presolve="off")
        self._program.pause_often()

    def solve(self, low: Floats, high: Floats) -> Floats | None:
        """Return the cheapest fractional counts within these bounds, if there are any."""
        return self._solve(self._program, low, high)

    def search(self, whole: Ints, low: Floats, high: Floats, nodes: int) -> Floats | None:
        """Return the first whole counts that branch and bound finds in so many nodes."""
        program = LinearProgram(
            self._matrix, self._least, self._most, mip_max_nodes=nodes, **_SEARCH
        )
        program.require_integers(np.flatnonzero(np.isin(self._owners, whole)))
        program.set_constant_cost(self._distance)
        return self._solve(program, low, high)

    def _solve(self, program: LinearProgram, low: Floats, high: Floats) -> Floats | None:
        parts = [(side[self._owners] - self._starts).clip(0, self._widths) for side in (low, high)]
        if program.solve(self._costs, *parts) not in (Status.OPTIMAL, Status.FEASIBLE):
            return None
        return np.bincount(self._owners, program.solution(), len(low)).astype(float)


def _dive(
    relaxation: _Relaxation, stages: list[Ints], values: Floats, low: Floats, high: Floats
) -> Floats:
    """Return whole counts, or else the last solution before a dead end. The bounds are narrowed."""
    for stage in stages:
        steps = 0
        while (fractions := _fractions(values[stage])).any():
            if (steps := steps + 1) > _FREE_STEPS:
                low[stage] = np.floor(values[stage] + _TOLERANCE)
            rows = np.flatnonzero(fractions.any(axis=1))
            chosen = stage[rows, fractions[rows].argmax(axis=1)]
            if (found := _round_some(relaxation, chosen, values, low, high)) is None:
                return values
            values = found
        low[stage] = high[stage] = values[stage].round()
    return values


def _round_some(
    relaxation: _Relaxation, chosen: Ints, values: Floats, low: Floats, high: Floats
) -> Floats | None:
    """Round up as many of the chosen counts as can be, or else round the first down."""
    while True:
        raised = low.copy()
        raised[chosen] = np.ceil(values[chosen])
        if (found := relaxation.solve(raised, high)) is not None:
            low[:] = raised
            return found
        if len(chosen) == 1:
            high[chosen] = np.floor(values[chosen])
            return relaxation.solve(low, high)
        chosen = chosen[: len(chosen) // 2]


def _fractions(values: Floats) -> Floats:
    """Return the fractional parts, with zero for what is whole to the solver's accuracy."""
    return np.where(np.abs(values - values.round()) < _TOLERANCE, 0, values % 1)
