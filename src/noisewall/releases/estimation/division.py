"""Dividing parents among their children by atom, in time that is linear in the children.

The children are settled a few at a time, in one small integer program. In it, those that still
wait are merged into one row for each parent, whose limits are the sums of theirs.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, sum_by
from noisewall.releases.estimation.integer import IntegerProgram
from noisewall.releases.estimation.limits import Limits, Ranges
from noisewall.spec.bounds import UNBOUNDED

_COUNTS_AT_ONCE = 1000

# What a record costs in each place, against 1 in a child's atom.
_TOTAL_WEIGHT, _PARENT_WEIGHT, _BOUND_WEIGHT = 4.0, 20.0, 1000.0


@dataclass(frozen=True)
class Division:
    """The children of some parents, which must keep their limits even if the parents must change.

    Attributes:
        wanted: The children's fractional counts, by child and atom.
        parents: Their counts, by parent and piece. The root has no parent, and so no row.
        atom_of_piece: Pieces are atoms split by the invariants of the parents and those above.
        kept: For each such invariant, by parent and piece, the number of a sum that must stay.
    """

    limits: Limits
    ranges: Ranges
    wanted: Floats
    parent_of_child: Ints
    parents: Ints
    atom_of_piece: Ints
    kept: list[Ints]
    seed: int

    def solve(self, keeps_bounds: bool) -> tuple[Ints, Ints] | None:
        """Return the counts of the children and of the parents, or None if none are found.

        After a dead end, the last children are settled again together with ever more before them.
        Without `keeps_bounds`, bounds give way where they must, and None is a proof.
        """
        count, atoms = self.wanted.shape
        step = max(_COUNTS_AT_ONCE // atoms, 1)
        table, parents = np.zeros((count, atoms), np.int64), self.parents
        waiting = [_Waiting(own, self.parent_of_child) for own in (self.wanted, *self.ranges)]
        taken = np.zeros((self.parent_of_child[-1] + 1, atoms), np.int64)
        # The last run has nothing after it to take up a difference, so it is not the short one.
        for stop in range((count - 1) % step + 1, count + 1, step):
            first = max(stop - step, 0)
            while not (found := self._settle(range(first, stop), waiting, taken, keeps_bounds)):
                if first == 0:
                    return None
                undone = slice(max(2 * first - stop, 0), first)
                np.subtract.at(taken, self.parent_of_child[undone], table[undone])
                first = undone.start
            table[first:stop], parents = found
            np.add.at(taken, self.parent_of_child[first:stop], table[first:stop])
        return table, parents

    def _settle(
        self, run: range, waiting: list["_Waiting"], taken: Ints, keeps_bounds: bool
    ) -> tuple[Ints, Ints] | None:
        """Return a run of children and the parents, given what the earlier children have taken."""
        program = IntegerProgram(self.seed + run.start)
        wanted, low, high = (own.rows(run) for own in waiting)
        counts = self._add_children(program, wanted, low, high, keeps_bounds)
        parents = program.counts(self.parents, _PARENT_WEIGHT)
        if len(parents):
            shares = program.sums(taken, taken)
            program.add(shares[:, self.atom_of_piece], parents)
            program.add(shares[waiting[0].parents(run)], counts, -1)
        for labels in self.kept:
            exact = sum_by(labels, self.parents, labels.max() + 1)
            program.add(program.sums(exact, exact)[labels], parents)
        stages = [counts[: len(run)], *[parents] * (run.stop == len(self.wanted))]
        if (values := program.solve(stages, exhaustive=not keeps_bounds)) is None:
            return None
        whole = values.round().astype(np.int64)
        return whole[stages[0]], whole[parents]

    def _add_children(
        self, program: IntegerProgram, wanted: Floats, low: Floats, high: Floats, keeps_bounds: bool
    ) -> Ints:
        """Add rows of counts by atom with their limits, and return the numbers of the counts."""
        layers, first_atom = self.limits.atom_layers()[:-1], self.limits.first_atom
        # The limits of the atoms follow from the bounds too, so they give way with them.
        own = (low[:, first_atom:], high[:, first_atom:]) if keeps_bounds else ()
        counts = program.counts(wanted, 1, *own)
        sums = program.sums(low[:, :first_atom], high[:, :first_atom])
        for layer in layers:
            program.add(sums[:, layer[layer >= 0]], counts[:, layer >= 0])
        if not keeps_bounds:
            soft = sums[:, ~self.limits.invariant[:first_atom]]
            for sign in (1, -1):
                program.add(soft, program.counts(np.zeros(soft.shape), _BOUND_WEIGHT), sign)
        if not self.limits.invariant.any():
            totals = program.sums(*np.zeros((2, len(wanted))))
            program.add(totals[:, None], counts)
            program.add(totals, program.counts(wanted.sum(axis=1), _TOTAL_WEIGHT), -1)
        return counts


class _Waiting:
    """The rows of a table by child, with those after a run merged by parent."""

    def __init__(self, table: Floats, parent_of_child: Ints) -> None:
        self._table, self._parent_of_child = table, parent_of_child
        self._onwards = np.empty(table.shape)  # each row plus its later siblings
        self._firsts = np.flatnonzero(np.diff(parent_of_child, prepend=-1))
        for first, stop in zip(self._firsts, [*self._firsts[1:], len(table)], strict=True):
            sums = table[first:stop][::-1].cumsum(axis=0)[::-1]
            self._onwards[first:stop] = np.minimum(sums, UNBOUNDED)

    def _merged(self, run: range) -> Ints:
        later = self._firsts[self._firsts > run.stop]
        return np.append(run.stop, later) if run.stop < len(self._table) else later

    def rows(self, run: range) -> Floats:
        return np.vstack((self._table[run.start : run.stop], self._onwards[self._merged(run)]))

    def parents(self, run: range) -> Ints:
        return self._parent_of_child[np.append(run, self._merged(run))]
