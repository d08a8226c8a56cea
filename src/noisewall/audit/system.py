"""Published counts as limits on sums of unknown counts, for many units at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from noisewall.audit.published import PublishedLevel
from noisewall.compute.arrays import (
    Array,
    Floats,
    Histogram,
    Ints,
    Mask,
    add_by,
    running_starts,
    split_runs,
    sum_by,
)
from noisewall.spec.schema import Marginal

UNLIMITED = 1 << 32

_UNKNOWNS_AT_ONCE = 250_000
_MAX_ROUNDS = 30  # the solver finishes what creeps on for longer
_FITTING_ROUNDS = 25


@dataclass(frozen=True)
class System:
    """An unknown is the number of records of one kind in one unit. Unknowns are sorted by unit."""

    unit: Ints
    kind: Ints
    rows: Ints  # [table, unknown]: the published count that it is part of
    unit_of_row: Ints
    low: Ints  # by row
    high: Ints

    def only(self, kept: Array) -> "System":
        return replace(self, unit=self.unit[kept], kind=self.kind[kept], rows=self.rows[:, kept])

    def sums(self, values: Ints) -> Ints:
        """By row."""
        return sum_by(self.rows.ravel(), np.tile(values, len(self.rows)), len(self.low))

    def propagate(self) -> tuple[Ints, Ints, Ints]:
        """Limits on each unknown that every solution keeps, and the units that have no solution."""
        least, most = np.zeros(len(self.unit), np.int64), self.high[self.rows].min(axis=0).clip(0)
        for _ in range(_MAX_ROUNDS):
            spare, excess = self.high - self.sums(least), self.sums(most) - self.low
            broken = np.unique(self.unit_of_row[(spare < 0) | (excess < 0)])
            new_most = np.minimum(most, least + spare[self.rows].min(axis=0))
            new_least = np.maximum(least, most - excess[self.rows].min(axis=0))
            broken = np.union1d(broken, self.unit[new_least > new_most])
            moves = ((new_least > least) | (new_most < most)) & ~np.isin(self.unit, broken)
            if not moves.any():
                return least, most, broken
            before = least, most
            least, most = np.where(moves, new_least, least), np.where(moves, new_most, most)
        return *before, broken

    def expected_extra(self, least: Ints, most: Ints) -> Floats:
        """A guess at how far each unknown lies above `least`, by proportional fitting.

        It starts from an even spread, and then again from the mix that this gave over all units.
        """
        is_open, extra = least < most, np.zeros(len(least))
        if not is_open.any():
            return extra
        unsettled, rest = self.only(is_open), self.high - self.sums(least)
        is_exact = self.low == self.high
        mix = np.ones(int(self.kind.max()) + 1)
        for _ in range(2):
            fitted = (mix / mix.sum())[unsettled.kind]
            for rows in [*unsettled.rows] * _FITTING_ROUNDS:
                fitted = _scaled(fitted, rows, rest, is_exact)
            extra[is_open] = fitted
            mix = add_by(self.kind, least + extra) + 0.5
        return np.minimum(extra, most - least)


def systems(publication: PublishedLevel, shown: Marginal) -> Iterator[tuple[System, Mask]]:
    """For runs of units: the kinds that the finest table allows, and those that all tables do."""
    finest = max(publication.tables.values(), key=lambda table: len(table.marginal))
    row_of_kind = finest.marginal.row_of_cell[shown.first_cell]
    kinds, widths = np.argsort(row_of_kind, kind="stable"), np.bincount(row_of_kind)
    starts = running_starts(widths)
    listed = Histogram.merge([finest.counts, finest.hidden])
    sizes = sum_by(listed.unit, widths[listed.cell], publication.place.units)
    for first, stop in pairwise(split_runs(sizes, _UNKNOWNS_AT_ONCE)):
        own = listed.between(first, stop)
        own_widths = widths[own.cell]
        places = np.repeat(starts[own.cell] - running_starts(own_widths)[:-1], own_widths)
        unit, kind = np.repeat(own.unit, own_widths), kinds[places + np.arange(len(places))]
        system = _system(publication, range(first, stop), unit, kind, shown)
        yield system, system.high[system.rows].min(axis=0) > 0


def _system(
    publication: PublishedLevel, units: range, unit: Ints, kind: Ints, shown: Marginal
) -> System:
    rows, limits, rows_so_far = [], [], 0
    for table in publication.tables.values():
        width = len(table.marginal)
        counts, hidden = (h.between(units.start, units.stop) for h in (table.counts, table.hidden))
        keys = [unit * width + table.marginal.row_of_cell[shown.first_cell[kind]]]
        keys += [entries.unit * width + entries.cell for entries in (counts, hidden)]
        distinct, numbers = np.unique(np.concatenate(keys), return_inverse=True)
        own, published, suppressed = np.split(numbers, np.cumsum([*map(len, keys[:2])]))
        low, high = np.zeros((2, len(distinct)), np.int64)
        low[published] = high[published] = counts.count
        low[suppressed], high[suppressed] = publication.hidden_at_least, UNLIMITED
        rows.append(own + rows_so_far)
        limits.append([distinct // width + units.start, low, high])
        rows_so_far += len(distinct)
    return System(unit + units.start, kind, np.array(rows), *np.concatenate(limits, axis=1))


def _scaled(values: Floats, rows: Ints, wanted: Ints, is_exact: Mask) -> Floats:
    sums = add_by(rows, values)[rows]
    return np.where(is_exact[rows], values / np.maximum(sums, 1e-300) * wanted[rows], values)
