"""The variance of any published count, and its 90% interval, from public output alone.

Each unit has a variance taken alone, s. A family must sum to its parent, so a child keeps
s (1 - g) of its own and takes g² of its parent's, where g is its share of the family's s. The same
recursion gives the variance of any set of leaves, so it serves areas that are drawn later too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import MERGED_AT_ONCE, Array, Floats, Histogram, Ints, add_by, rank
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.result import LocalErrors
from noisewall.spec.schema import Marginal

NORMAL_90 = 1.645


@dataclass(frozen=True)
class SparseValues:
    """Values at sorted keys, and zero elsewhere. A key is unit * rows + row."""

    keys: Ints
    values: Floats

    @classmethod
    def summed(cls, keys: Array, values: Array) -> "SparseValues":
        least = keys.min(initial=1 << 62)
        index, distinct = rank(keys - least)
        return cls(distinct + least, add_by(index, values, len(distinct)))

    @classmethod
    def joined(cls, pieces: Iterable["SparseValues"]) -> "SparseValues":
        """Return the sum of all pieces."""
        whole = [cls(np.zeros(0, np.int64), np.zeros(0))]

        def summed() -> "SparseValues":
            keys, values = [piece.keys for piece in whole], [piece.values for piece in whole]
            return cls.summed(np.concatenate(keys), np.concatenate(values))

        waiting = 0
        for piece in pieces:
            whole.append(piece)
            if (waiting := waiting + len(piece.keys)) > len(whole[0].keys) + MERGED_AT_ONCE:
                whole, waiting = [summed()], 0
        return summed()

    def at(self, keys: Ints) -> Floats:
        if len(self.keys) == 0:
            return np.zeros(len(keys))
        search = _places if (keys[1:] >= keys[:-1]).all() else np.searchsorted
        places = search(self.keys[:-1], keys)
        return np.where(self.keys[places] == keys, self.values[places], 0)


class Shares(NamedTuple):
    """How much of the error of a unit's row falls inside an area."""

    keys: Ints
    areas: Ints
    weights: Floats


@dataclass(frozen=True)
class Variances:
    """The variances of one table's counts, in a run of whole families."""

    rows: int
    alone: SparseValues
    parent_of_unit: Ints | None  # None for the root

    @cached_property
    def _units(self) -> Ints:
        return self.alone.keys // self.rows

    @cached_property
    def _families(self) -> tuple[Ints, SparseValues]:
        """Each entry's place among the parents' rows, and those rows' summed variances."""
        parents = 0 if self.parent_of_unit is None else self.parent_of_unit[self._units]
        places, keys = rank(self.alone.keys + (parents - self._units) * self.rows)
        return places, SparseValues(keys, add_by(places, self.alone.values, len(keys)))

    def given(self, parents: SparseValues) -> SparseValues:
        """Return the variances once the units sum to parents that have these variances."""
        places, families = self._families
        share = self.alone.values / np.maximum(families.values, 1e-300)[places]
        inherited = share**2 * parents.at(families.keys)[places]
        return SparseValues(self.alone.keys, self.alone.values * (1 - share) + inherited)

    def leaves_in(self, area_of_leaf: Ints) -> tuple[SparseValues, Shares]:
        """Do `lift` for leaves, each of which lies wholly in one area, or in none if that is -1."""
        entries, areas = np.arange(len(self._units)), area_of_leaf[self._units]
        return self._lift(entries, entries + (areas >= 0), areas, np.ones(len(areas)))

    def merged(self, pieces: Ints, firsts: Ints) -> "Variances":
        """Return siblings as one unit, given each unit's piece and each piece's first unit."""
        keys = self.alone.keys + (pieces[self._units] - self._units) * self.rows
        parents = None if self.parent_of_unit is None else self.parent_of_unit[firsts]
        return Variances(self.rows, SparseValues.summed(keys, self.alone.values), parents)

    def lift(self, shares: Shares) -> tuple[SparseValues, Shares]:
        """Return what these units add to the areas' variances, and their parents' shares.

        Shares come and go in the order of their keys.
        """
        firsts, stops = (_places(shares.keys, self.alone.keys + own) for own in (0, 1))
        return self._lift(firsts, stops, shares.areas, shares.weights)

    def _lift(
        self, firsts: Ints, stops: Ints, areas: Ints, weights: Floats
    ) -> tuple[SparseValues, Shares]:
        """Do `lift`, given where each entry's run of areas and weights starts and stops."""
        places, families = self._families
        found, areas, inside, added = _sums_in_areas(
            places, self.alone.values, firsts, stops, areas, weights
        )
        keys, weights = families.keys[found], inside / np.maximum(families.values[found], 1e-300)
        if self.parent_of_unit is not None:
            added = added - inside * weights
        kept = np.flatnonzero(added)  # A family within one area adds nothing, and passes on all.
        rows = areas[kept] * self.rows + keys[kept] % self.rows
        return SparseValues.summed(rows, added[kept]), Shares(keys, areas, weights)


@kernel
def _places(known: Ints, keys: Ints) -> Ints:
    """Do what `searchsorted` does, in one pass for keys that rise."""
    found, at = np.empty(len(keys), np.int64), 0
    for index, key in enumerate(keys):
        while at < len(known) and known[at] < key:
            at += 1
        found[index] = at
    return found


@kernel
def _sums_in_areas(
    places: Ints, variances: Floats, firsts: Ints, stops: Ints, areas: Ints, weights: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return each pair of a place and an area, and its entries' sums of s w and of s w²."""
    most_places = most_areas = 0
    for place in places:
        most_places = max(most_places, place + 1)
    for area in areas:
        most_areas = max(most_areas, area + 1)
    first, following = np.full(most_places, -1), np.empty(len(places), np.int64)
    for entry in range(len(places) - 1, -1, -1):  # a linked list of each place's entries
        following[entry], first[places[entry]] = first[places[entry]], entry

    pair_place, pair_area = np.empty(len(areas), np.int64), np.empty(len(areas), np.int64)
    sums, squares = np.empty(len(areas)), np.empty(len(areas))
    latest, pairs = np.full(most_areas, -1), 0  # by area: its last pair
    for place in range(most_places):
        entry, earlier = first[place], pairs
        while entry >= 0:
            for share in range(firsts[entry], stops[entry]):
                area, part = areas[share], variances[entry] * weights[share]
                if latest[area] < earlier:
                    pair_place[pairs], pair_area[pairs] = place, area
                    sums[pairs] = squares[pairs] = 0.0
                    latest[area], pairs = pairs, pairs + 1
                sums[latest[area]] += part
                squares[latest[area]] += part * weights[share]
            entry = following[entry]
    return pair_place[:pairs], pair_area[:pairs].copy(), sums[:pairs], squares[:pairs]


def alone(errors: LocalErrors, table: Marginal) -> SparseValues:
    """Return the variances of each unit's rows, before the unit must sum to its parent.

    They allow for what is known of its total, and of the tables that refine this one.
    """
    units, variance = errors.unit, errors.variance
    for known, explained, own in errors.explained:
        # A table that does not refine this one tells only of the cells that dominate its rows.
        variance = variance * (1 - (explained if known.refines(table) else explained * own / 2))
    rows = SparseValues.summed(units * len(table) + table.row_of_cell[errors.cell], variance)
    units = rows.keys // len(table)
    share = rows.values / np.maximum(add_by(units, rows.values)[units], 1e-300)
    total = errors.total_variance + np.minimum(errors.total_variance, 1 / 12)
    if len(table) == 1:
        return SparseValues(rows.keys, total[units])
    variance = rows.values * (1 - share) + share**2 * total[units]
    if errors.residuals is not None:
        by_entry = (*errors.residuals, np.ones(len(errors.cell)))
        by_row = (add_by(table.row_of_cell[errors.cell], x)[rows.keys] for x in by_entry)
        variance = _with_bias(variance, *by_row)
    return SparseValues(rows.keys, variance)


def _with_bias(variance: Floats, residual: Floats, noise: Floats, cells: Floats) -> Floats:
    """Return the root's variances, widened for the biases of many cells that add up in a row.

    The plain sums of the measurements have no bias, so residuals beyond their noise show how much
    larger the errors are.
    """
    informative = variance > 0
    if not informative.any():
        return variance
    weights = variance[informative] / noise[informative] ** 2
    factor = weights @ (residual**2 - noise)[informative] / (weights @ variance[informative])
    clear = np.maximum(residual**2 - 4 * noise, 0) * informative
    # Even where none shows, the prior's own sums were learned from those noisy ones.
    unseen = noise / tuning.CLEAR**2 * (1 - 1 / cells)
    prior = np.maximum.reduce([max(float(factor), 0) * variance, clear, unseen * informative])
    part = prior / (prior + noise)
    return tuning.SHARED_ERRORS * variance + (part * residual) ** 2 + part * noise


def given_measured_totals(
    variance: Floats, counts: Histogram, total_variance: Floats, noise: float
) -> Floats:
    """Return what is left of the counts' variances once their area's total is measured too."""
    share = counts.count / np.maximum(add_by(counts.unit, counts.count)[counts.unit], 1)
    from_total = np.minimum(share**2 * total_variance, variance)
    return variance - from_total * total_variance / (total_variance + noise)


def interval(counts: Ints, variance: Floats) -> tuple[Ints, Ints]:
    """Return the ends of the fewest whole numbers around each count that hold 90% of its error."""
    width = np.maximum(np.ceil(2 * NORMAL_90 * np.sqrt(variance) - 1), 0).astype(np.int64)
    return np.maximum(counts - (width + 1) // 2, 0), counts + width // 2
