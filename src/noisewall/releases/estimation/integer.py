"""Integer programs on atoms, for limits that cross and so make no flow problem."""

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask
from noisewall.compute.solver import LinearProgram, Status
from noisewall.releases.estimation.limits import Limits
from noisewall.spec.bounds import UNBOUNDED


class IntegerProgram:
    """Find a table of whole numbers from zero up, given limits on sums of its entries."""

    def __init__(self, units: int, atoms: int) -> None:
        self._shape = (units, atoms)
        self._costs = [np.zeros(units * atoms)]
        self._rows: list[Array] = []
        self._columns: list[Array] = []
        self._signs: list[Array] = []
        self._low: list[Array] = []
        self._high: list[Array] = []

    def limit(
        self, sum_of_entry: Array, low: Array, high: Array, penalty: float | Floats | None = None
    ) -> None:
        """Keep sum k, of the entries labelled k, within its limits, or pay for each unit beyond.

        An entry with a negative label is in no sum.
        """
        labels = np.broadcast_to(sum_of_entry, self._shape).ravel()
        first, sums = sum(map(len, self._low)), low.size
        entries = np.flatnonzero(labels >= 0)
        self._add(first + labels[entries], entries, 1)
        self._low.append(low.ravel())
        self._high.append(np.where(high < UNBOUNDED / 2, high, np.inf).ravel())
        if penalty is not None:
            for sign in (1, -1):
                variables = sum(map(len, self._costs))
                self._add(first + np.arange(sums), variables + np.arange(sums), sign)
                self._costs.append(np.full(sums, penalty))

    def limit_groups(
        self,
        layers: Array,
        invariant: Mask,
        low: Floats,
        high: Floats,
        penalty: float | None = None,
    ) -> None:
        """Keep each unit's limits. With a penalty, all but the invariants may be broken."""
        units = np.arange(self._shape[0])[:, None]
        for layer in layers:
            first, stop = layer.min(initial=low.shape[1], where=layer >= 0), layer.max() + 1
            if first < stop:
                labels = np.where(layer >= 0, units * (stop - first) + layer - first, -1)
                price = None if invariant[first] else penalty
                self.limit(labels, low[:, first:stop], high[:, first:stop], price)

    def approach(self, sum_of_entry: Array, targets: Floats) -> None:
        """Minimise the distance of sums from fractional targets.

        The distance is written with whole breakpoints, which is the same for whole sums, and
        lets the relaxation end on whole numbers far more often.
        """
        below = np.floor(targets)
        fractions = (targets - below).ravel()
        self.limit(sum_of_entry, below, below, 1 - fractions)
        self.limit(sum_of_entry, below + 1, below + 1, fractions)

    def solve(self) -> Ints | None:
        """Return the cheapest table, or None if no table keeps the limits."""
        from scipy import sparse  # most releases never need it

        rows, columns, signs = map(np.concatenate, (self._rows, self._columns, self._signs))
        costs, low, high = map(np.concatenate, (self._costs, self._low, self._high))
        matrix = sparse.csr_array((signs, (rows, columns)), (len(low), len(costs)))
        program, entries = LinearProgram(matrix, low, high, mip_abs_gap=0.5), len(self._costs[0])
        bounds = np.zeros(len(costs)), np.full(len(costs), np.inf)
        for whole in (False, True):  # the relaxation is quick, and often whole already
            if whole:
                program.require_integers(np.arange(entries))
            if program.solve(costs, *bounds) != Status.OPTIMAL:
                return None
            values = program.solution()[:entries]
            if np.abs(values - values.round()).max() < 1e-6:
                break
        return values.round().astype(np.int64).reshape(self._shape)

    def _add(self, rows: Array, columns: Array, sign: int) -> None:
        self._rows.append(rows)
        self._columns.append(columns)
        self._signs.append(np.full(len(rows), float(sign)))


def nearest_atoms(
    limits: Limits, low: Floats, high: Floats, atom_sums: Ints, wanted: Floats
) -> Ints | None:
    """Return counts by row and atom that keep the limits, or None if there are none.

    They are as near as can be to `wanted`, which has either counts or the totals of the rows.
    """
    rows, atoms = len(low), low.shape[1] - limits.first_atom
    program = IntegerProgram(rows, atoms)
    program.limit_groups(limits.atom_layers(), limits.invariant, low, high)
    if len(atom_sums):
        program.limit(np.arange(atoms), atom_sums, atom_sums)
    program.approach(np.arange(wanted.size).reshape(rows, -1), wanted)
    return program.solve()
