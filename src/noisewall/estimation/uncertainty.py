"""The variance of any published count, and its 90% interval, from public output alone.

Each unit has a variance taken alone, s. A family must sum to its parent, so a child keeps
s (1 - g) of its own and takes g² of its parent's, where g is its share of the family's s. The same
recursion gives the variance of any set of leaves, so it serves areas that are drawn later too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.arrays import Array, Floats, Histogram, Ints, add_by
from noisewall.estimation.result import Spread
from noisewall.spec.geography import Geography
from noisewall.spec.schema import Marginal

NORMAL_90 = 1.645

# Counts share the mistakes of a learned prior, which adds to the variance of areas and the root.
SHARED_ERRORS = 1.3


@dataclass(frozen=True)
class Sparse:
    """Values at sorted keys, and zero elsewhere. A key is unit * rows + row."""

    keys: Ints
    values: Floats

    @classmethod
    def summed(cls, keys: Array, values: Array) -> "Sparse":
        if len(keys) and keys.max() < 4 * len(keys):  # then sorting is the slower way
            present = np.flatnonzero(np.bincount(keys))
            return cls(present, add_by(keys, values)[present])
        distinct, index = np.unique(keys, return_inverse=True)
        return cls(distinct, add_by(index, values, len(distinct)))

    def at(self, keys: Ints) -> Floats:
        places = np.searchsorted(self.keys, keys)
        return np.where(
            np.append(self.keys, -1)[places] == keys, np.append(self.values, 0)[places], 0
        )


@dataclass(frozen=True)
class TableVariances:
    """The variances of one table's counts."""

    geography: Geography
    rows: int
    alone: list[Sparse]  # by depth

    @classmethod
    def of(
        cls, geography: Geography, spreads: tuple[Spread, ...], table: Marginal
    ) -> "TableVariances":
        return cls(geography, len(table), [_alone(spread, table) for spread in spreads])

    @cached_property
    def _families(self) -> list[Sparse]:
        """By the parents' depth: the summed variances of the children."""
        return [
            Sparse.summed(self._parent_keys(depth, alone.keys), alone.values)
            for depth, alone in enumerate(self.alone[1:], 1)
        ]

    def _parent_keys(self, depth: int, keys: Ints) -> Ints:
        units, rows = np.divmod(keys, self.rows)
        return self.geography.ancestors(depth - 1, depth)[units] * self.rows + rows

    @cached_property
    def levels(self) -> list[Sparse]:
        levels = [self.alone[0]]
        for depth, alone in enumerate(self.alone[1:], 1):
            parents = self._parent_keys(depth, alone.keys)
            share = alone.values / np.maximum(self._families[depth - 1].at(parents), 1e-300)
            variance = alone.values * (1 - share) + share**2 * levels[-1].at(parents)
            levels.append(Sparse(alone.keys, variance))
        return levels

    def areas(self, area_of_leaf: Ints) -> Sparse:
        """Going up, a unit's weight is the share of its error that falls inside the area."""
        count, keys = int(area_of_leaf.max(initial=0)) + 1, self.alone[-1].keys
        areas = area_of_leaf[keys // self.rows]
        keys, own = keys[areas >= 0], self.alone[-1].values[areas >= 0]
        areas, weights = areas[areas >= 0], np.ones(len(keys))
        places, parts = [], []
        for depth in reversed(self.geography.depths):
            places.append(areas * self.rows + keys % self.rows)
            parts.append(own * weights**2)
            if depth:
                inside = Sparse.summed(
                    self._parent_keys(depth, keys) * count + areas, own * weights
                )
                keys, areas = np.divmod(inside.keys, count)
                weights = inside.values / np.maximum(self._families[depth - 1].at(keys), 1e-300)
                places.append(areas * self.rows + keys % self.rows)
                parts.append(-inside.values * weights)
                own = self.alone[depth - 1].at(keys)
        summed = Sparse.summed(np.concatenate(places), np.concatenate(parts))
        return Sparse(summed.keys, np.maximum(summed.values, 0))


def _alone(spread: Spread, table: Marginal) -> Sparse:
    """Each unit's rows, given what is known of its total and of the tables that refine this one."""
    units = spread.unit.astype(np.int64)
    variance = spread.variance.astype(float)
    for known, explained, own in spread.explained:
        # A table that does not refine this one tells only of the cells that dominate its rows.
        variance *= 1 - (explained if known.refines(table) else explained * own / 2)
    rows = Sparse.summed(units * len(table) + table.row_of_cell[spread.cell], variance)
    units = rows.keys // len(table)
    share = rows.values / np.maximum(add_by(units, rows.values)[units], 1e-300)
    total = spread.total_variance + np.minimum(spread.total_variance, 1 / 12)
    if len(table) == 1:
        return Sparse(rows.keys, total[units])
    variance = rows.values * (1 - share) + share**2 * total[units]
    if spread.residuals is not None:
        by_entry = (*spread.residuals, np.ones(len(spread.cell)))
        by_row = (add_by(table.row_of_cell[spread.cell], x)[rows.keys] for x in by_entry)
        variance = _with_bias(variance, *by_row)
    return Sparse(rows.keys, variance)


def _with_bias(variance: Floats, residual: Floats, noise: Floats, cells: Floats) -> Floats:
    """The small biases of many cells add up in a row. The plain sums of the measurements have
    none, so residuals beyond their noise show how much larger the errors are."""
    telling = variance > 0
    if not telling.any():
        return variance
    weights = variance[telling] / noise[telling] ** 2
    factor = weights @ (residual**2 - noise)[telling] / (weights @ variance[telling])
    clear = np.maximum(residual**2 - 4 * noise, 0) * telling
    # Even where none shows, the prior's own sums were learned from those noisy ones.
    unseen = (
        np.minimum((0.15 * variance) ** 2 + noise / 8, 2 * noise) * cells / (cells + 30) * telling
    )
    prior = np.maximum.reduce([max(float(factor), 0) * variance, clear, unseen])
    part = prior / (prior + noise)
    return SHARED_ERRORS * variance + (part * residual) ** 2 + part * noise


def given_measured_totals(
    variance: Floats, counts: Histogram, total_variance: Floats, noise: float
) -> Floats:
    """What is left of the counts' variances once their area's total has been measured too."""
    share = counts.count / np.maximum(add_by(counts.unit, counts.count)[counts.unit], 1)
    from_total = np.minimum(share**2 * total_variance, variance)
    return variance - from_total * total_variance / (total_variance + noise)


def interval(counts: Ints, variance: Floats) -> tuple[Ints, Ints]:
    """The fewest whole numbers around each count that hold 90% of a normal error."""
    width = np.maximum(np.ceil(2 * NORMAL_90 * np.sqrt(variance) - 1), 0).astype(np.int64)
    return np.maximum(counts - (width + 1) // 2, 0), counts + width // 2
