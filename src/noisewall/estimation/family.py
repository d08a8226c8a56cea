"""One step of TopDown: sharing a parent's records among its children."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.arrays import Array, Floats, Ints, Mask, sum_by
from noisewall.estimation import least_squares
from noisewall.estimation.evidence import Evidence, pose
from noisewall.estimation.groups import (
    Groups,
    nested_limits,
    nested_marginals,
    restrict,
    satisfies,
)
from noisewall.estimation.integer import nearest_atoms
from noisewall.estimation.least_squares import Problem, Terms
from noisewall.estimation.limits import TOTAL, Limits
from noisewall.estimation.rounding import round_table
from noisewall.spec.schema import Schema


@dataclass(frozen=True)
class Level:
    """What all families with children at one level share."""

    limits: Limits
    totals_first: bool
    nested: Array  # the limits that a flow can keep
    rounded: Array  # those, and then the marginals that rounding looks after
    atom_of_cell: Ints
    cell_of_atom: Ints

    @classmethod
    def of(cls, limits: Limits, schema: Schema, totals_first: bool) -> "Level":
        nested = nested_limits(limits)
        rounded = np.vstack((nested, nested_marginals(limits, schema)))
        cell_of_atom = np.unique(limits.atom_of_cell, return_index=True)[1]
        return cls(limits, totals_first, nested, rounded, limits.atom_of_cell, cell_of_atom)


@dataclass(frozen=True)
class Family:
    """A table to be found: a row for each child, and a column for each cell of the parent."""

    level: Level
    cells: Ints
    column_sums: Ints  # the parent's counts; empty for the root, which has no parent
    low: Floats  # [row, group]
    high: Floats
    evidence: Evidence
    units: Ints  # each row's unit in the evidence
    totals: Floats  # as measured
    total_precision: Floats
    hints: Floats

    @cached_property
    def is_open(self) -> Mask:
        return np.ascontiguousarray(self.high[:, self.level.limits.layers[-1][self.cells]] > 0)

    @cached_property
    def limited(self) -> Groups:
        return restrict(self.level.limits.layers, self.cells)

    @cached_property
    def atom_sums(self) -> Ints:
        if len(self.column_sums) == 0:
            return self.column_sums
        atoms = self.level.atom_of_cell[self.cells]
        return sum_by(atoms, self.column_sums, len(self.level.cell_of_atom))

    def allows(self, table: Ints) -> bool:
        return satisfies(table, self.limited, self.low, self.high)


def solve_family(family: Family) -> Ints | None:
    """Whole counts that add up to the parent and keep every limit, or None if there are none."""
    rows, columns = len(family.units), len(family.cells)
    if rows == 0 or columns == 0 or (rows == 1 and len(family.column_sums)):
        table = np.zeros((rows, columns), np.int64) + family.column_sums
        return table if (rows or not columns) and family.allows(table) else None
    by_flows = _fit_and_round(family, crossing=False)
    return by_flows if by_flows is not None else _fit_and_round(family, crossing=True)


def _fit_and_round(family: Family, crossing: bool) -> Ints | None:
    """Flows keep the limits that nest. With `crossing`, an integer program keeps them all."""
    level = family.level
    fitted = None if level.totals_first else fit_cells(family, family.low, family.high)
    totals = fit_totals(family) if fitted is None else fitted.sum(axis=1)
    atoms = _round_totals(family, totals, crossing)
    if atoms is None:
        return None
    low, high = family.low.copy(), family.high.copy()
    low[:, TOTAL] = high[:, TOTAL] = atoms.sum(axis=1)
    if fitted is None:
        fitted = fit_cells(family, low, high)

    if crossing:
        wanted = np.zeros(atoms.shape)
        np.add.at(wanted.T, level.atom_of_cell[family.cells], fitted.T)
        nearest = nearest_atoms(level.limits, low, high, family.atom_sums, wanted)
        first = level.limits.first_atom
        low[:, first:] = high[:, first:] = atoms if nearest is None else nearest
    nested = restrict(level.rounded, family.cells)
    # The cells that the fit uses nearly always suffice, and make a far smaller network.
    for usable in (fitted > 0, family.is_open):
        table = round_table(fitted, usable, family.column_sums, nested, low, high)
        if table is not None:
            return table if family.allows(table) else None
    return None


def fit_totals(family: Family) -> Floats:
    """The children's totals alone, as a table of one column."""
    low, high = family.low[:, [TOTAL]], family.high[:, [TOTAL]]
    one = np.arange(2)
    terms = Terms(one, one[:1], low, high, np.zeros(low.shape))
    parent = family.column_sums.sum(keepdims=True)[: len(family.column_sums)].astype(float)
    problem = Problem(family.totals[:, None], family.total_precision[:, None], terms, parent)
    return least_squares.solve(problem, _shares(family.hints)[:, None] * parent.sum())[:, 0]


def fit_cells(family: Family, low: Floats, high: Floats) -> Floats:
    measured = restrict(family.evidence.rows, family.cells)
    posed = pose(
        family.evidence,
        family.units,
        family.is_open,
        measured,
        family.limited,
        low,
        high,
        family.column_sums,
    )
    sizes = family.totals if family.total_precision.any() else family.hints
    sizes = np.where(low[:, TOTAL] == high[:, TOTAL], low[:, TOTAL], np.maximum(sizes, 0))
    if len(family.column_sums):
        guess = np.outer(_shares(sizes), family.column_sums)
    else:
        guess = np.outer(sizes, _shares(np.ones(len(family.cells))))
    problem = Problem(*posed[:2], Terms(*posed[2:]), family.column_sums.astype(float))
    return least_squares.solve(problem, guess)


def _round_totals(family: Family, totals: Floats, crossing: bool) -> Ints | None:
    """[row, atom]: counts that keep the limits, with totals as near as can be to `totals`."""
    level = family.level
    if crossing:
        return nearest_atoms(level.limits, family.low, family.high, family.atom_sums, totals)
    table = np.zeros((len(totals), len(level.cell_of_atom)))
    table[:, 0] = totals
    usable = np.ascontiguousarray(family.high[:, level.limits.first_atom :] > 0)
    nested = restrict(level.nested, level.cell_of_atom)
    return round_table(table, usable, family.atom_sums, nested, family.low, family.high, True)


def _shares(sizes: Floats) -> Floats:
    padded = sizes + 1e-9
    return padded / padded.sum()
