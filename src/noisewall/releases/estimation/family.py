"""One step of TopDown: sharing a parent's records among its children."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask, sum_by
from noisewall.releases.estimation import least_squares
from noisewall.releases.estimation.evidence import TileEvidence, measured_alone, pose
from noisewall.releases.estimation.groups import Groups, restrict, satisfies
from noisewall.releases.estimation.least_squares import CLOSED, PenaltyTerms, Problem
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.nesting import NestedGroups
from noisewall.releases.estimation.rounding import round_table
from noisewall.releases.estimation.ties import lots

_UNLIKELY = 0.01  # records


@dataclass(frozen=True)
class Family:
    """A table to be found: a row for each child, and a column for each cell of the parent."""

    level: NestedGroups
    cells: Ints
    column_sums: Ints  # the parent's counts; empty for the root, which has no parent
    low: Floats  # [row, group]
    high: Floats
    evidence: TileEvidence
    units: Ints  # each row's unit in the evidence
    totals: Floats  # by row: what is known of its total
    total_precision: Floats
    hints: Floats
    mix: Floats  # by column: what the rows are expected to resemble, as a rule the parent
    seed: int  # for ties
    chosen: tuple[Floats, Floats] | None = None  # at a sparse level: values, and their precisions
    atoms: Ints | None = None  # by row and atom, once a repair has settled them

    @cached_property
    def is_open(self) -> Mask:
        """By row and column, whether the limits allow any record."""
        return (self.high > 0).take(self.level.limits.layers[-1][self.cells], axis=1)

    @cached_property
    def limited(self) -> Groups:
        return restrict(self.level.limits.layers, self.cells)

    @cached_property
    def atom_sums(self) -> Ints:
        if len(self.column_sums) == 0:
            return self.column_sums
        atoms = self.level.atom_of_cell[self.cells]
        return sum_by(atoms, self.column_sums, len(self.level.limits.cell_of_atom))

    @property
    def is_trivial(self) -> bool:
        """Whether there is nothing to choose."""
        rows = len(self.units)
        return rows == 0 or len(self.cells) == 0 or (rows == 1 and len(self.column_sums) > 0)

    @cached_property
    def _measured(self) -> Groups:
        return restrict(self.evidence.rows, self.cells)

    @cached_property
    def _measured_cells(self) -> tuple[Floats, Floats]:
        """Each cell's own measurement and its precision, even if it is closed."""
        mean, precision = measured_alone(self.evidence, self.units, len(self.cells), self._measured)
        if self.chosen is not None:
            values, weights = self.chosen
            precision += weights
            mean += (values - mean) * weights / np.maximum(precision, 1e-300)
        return mean, precision

    @property
    def has_measured_groups(self) -> bool:
        """Whether a measurement is of several cells, and not of all."""
        starts = self._measured.starts
        return any(1 < size < len(self.cells) for size in (starts[1:] - starts[:-1]).tolist())

    def problem(self, low: Floats, high: Floats) -> Problem:
        """Return the least-squares problem that the measurements pose under the given limits."""
        groups, sums = (self._measured, self.limited), self.column_sums
        starts, members, table = pose(
            self.evidence, self.units, len(self.cells), *groups, low, high, sums
        )
        terms = PenaltyTerms(starts, members, *table.transpose(0, 2, 1).copy())
        mean, precision = self._measured_cells
        return Problem(np.where(self.is_open, mean, CLOSED), precision, terms, sums.astype(float))

    def cell_measurements(self) -> tuple[Floats, Floats]:
        """Return each cell's own measurement and its precision, which are zero if it is closed."""
        mean, precision = self._measured_cells
        return mean * self.is_open, precision * self.is_open

    def allows(self, table: Ints) -> bool:
        return satisfies(table, self.limited, self.low, self.high)


class Weighted(NamedTuple):
    """A fit whose cells are not equally sure. One below zero is the less likely to get a record."""

    table: Floats
    weights: Floats  # from 0 to 1


CellFit = Callable[[Family, Floats, Floats], Floats | Weighted]  # given the limits, low and high


class Unrounded(NamedTuple):
    """The fit of a family that flows could not round within its limits."""

    table: Floats


def solve_family(family: Family, fit: CellFit, totals: Floats | None) -> Ints | Unrounded:
    """Return whole counts that add up to the parent and keep every limit, or else the fit.

    The children's totals are settled first, as near as can be to `totals`. Without them, they
    come from one fit of the whole table. Rounding is by flows, which keep the limits that nest.
    """
    rows, columns = len(family.units), len(family.cells)
    if family.is_trivial:
        table = np.zeros((rows, columns), np.int64) + family.column_sums
        is_solved = (rows or not columns) and family.allows(table)
        return table if is_solved else Unrounded(table.astype(float))
    level, fitted = family.level, None
    if totals is None:
        fitted = fit(family, family.low, family.high)
        totals = _counts(fitted).sum(axis=1)
    atoms = _round_totals(family, totals) if family.atoms is None else family.atoms
    low, high = family.low.copy(), family.high.copy()
    whole = totals.round().clip(low[:, TOTAL], high[:, TOTAL]) if atoms is None else atoms.sum(1)
    if not whole.any():  # the flow would take a noisy fit down one record at a time
        empty = np.zeros((rows, columns), np.int64)
        is_solved = atoms is not None and family.allows(empty)
        return empty if is_solved else Unrounded(empty.astype(float))
    low[:, TOTAL] = high[:, TOTAL] = whole
    if fitted is None:
        fitted = fit(family, low, high)
    if family.atoms is not None:
        low[:, level.limits.first_atom :] = high[:, level.limits.first_atom :] = family.atoms
    if atoms is None or (level.invariants_cross and family.atoms is None):
        return Unrounded(_counts(fitted))
    rounded = _round_cells(family, fitted, low, high)
    return rounded if rounded is not None and family.allows(rounded) else Unrounded(_counts(fitted))


def _counts(fitted: Floats | Weighted) -> Floats:
    return np.maximum(fitted.table, 0) if isinstance(fitted, Weighted) else fitted


def _round_cells(
    family: Family, fitted: Floats | Weighted, low: Floats, high: Floats
) -> Ints | None:
    """Return the nearest whole table that keeps the limits that nest."""
    order = lots(family.cells, family.seed).argsort()  # ties in a flow go to the first column
    layers, weights = family.level.rounded, None
    if isinstance(fitted, Weighted):
        layers, weights, fitted = family.level.nested, fitted.weights.take(order, 1), fitted.table
    nested = restrict(layers, family.cells[order])
    fitted, sums = fitted.take(order, axis=1), family.column_sums[order[: len(family.column_sums)]]
    # The cells that the fit favours nearly always suffice, and make a far smaller network.
    likely = fitted > np.minimum(_UNLIKELY, fitted.max(axis=0) / 4)
    for usable in (likely, fitted > 0, family.is_open.take(order, axis=1)):
        if (
            table := round_table(fitted, usable, sums, nested, low, high, False, weights)
        ) is not None:
            return table.take(order.argsort(), axis=1)
    return None


def fit_totals(family: Family) -> Floats:
    """Return the least-squares fit of the children's totals alone."""
    low, high = family.low[:, [TOTAL]], family.high[:, [TOTAL]]
    one = np.arange(2)
    terms = PenaltyTerms(one, one[:1], low, high, np.zeros(low.shape))
    parent = family.column_sums.sum(keepdims=True)[: len(family.column_sums)].astype(float)
    problem = Problem(family.totals[:, None], family.total_precision[:, None], terms, parent)
    return least_squares.solve(problem, shares(family.hints)[:, None] * parent.sum())[:, 0]


def fit_cells(family: Family, low: Floats, high: Floats) -> Floats:
    """Return the least-squares fit of the whole table under the given limits."""
    sizes = family.totals if family.total_precision.any() else family.hints
    sizes = np.where(low[:, TOTAL] == high[:, TOTAL], low[:, TOTAL], np.maximum(sizes, 0))
    if len(family.column_sums):
        guess = np.outer(shares(sizes), family.column_sums)
    else:
        guess = np.outer(sizes, shares(np.ones(len(family.cells))))
    return least_squares.solve(family.problem(low, high), guess)


def _round_totals(family: Family, totals: Floats) -> Ints | None:
    """Return counts by row and atom that keep nested limits, with totals nearest to `totals`."""
    level, (present,) = family.level, family.atom_sums.nonzero()
    if len(present) == 1 and totals.sum() == family.atom_sums[present[0]]:
        whole = np.zeros((len(totals), len(family.atom_sums)), np.int64)
        whole[:, present[0]] = totals  # With one kind of record, whole totals need no flow.
        if whole.sum() == totals.sum() and satisfies(
            whole, level.of_atoms, family.low, family.high
        ):
            return whole
    table = np.zeros((len(totals), len(level.limits.cell_of_atom)))
    table[:, 0] = totals
    usable = np.ascontiguousarray(family.high[:, level.limits.first_atom :] > 0)
    return round_table(
        table, usable, family.atom_sums, level.nested_atoms, family.low, family.high, True
    )


def shares(sizes: Floats) -> Floats:
    padded = sizes + 1e-9
    return padded / padded.sum()
