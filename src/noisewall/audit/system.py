"""Published counts as limits on sums of unknown counts, for many units at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from noisewall.audit.published import PublishedLevel
from noisewall.compute.arrays import (
    Floats,
    Histogram,
    Ints,
    Mask,
    add_by,
    owners,
    ranks,
    running_starts,
    split_runs,
    sum_by,
)
from noisewall.spec.schema import Marginal

UNLIMITED = 1 << 32

_UNKNOWNS_AT_ONCE = 250_000
_MAX_ROUNDS = 30  # The solver finishes whatever takes longer to converge.
_FITTING_ROUNDS = 25


@dataclass(frozen=True)
class System:
    """Limits on sums of unknowns, which are sorted by unit.

    An unknown is the number of records of one kind in one unit. A kind is a combination of the
    published attributes, and a row is a published count.
    """

    unit: Ints
    kind: Ints
    rows: Ints  # [table, unknown]: the published count that it is part of
    unit_of_row: Ints
    low: Ints  # by row
    high: Ints

    def only(self, kept: Mask) -> "System":
        """Return the system with just these unknowns."""
        return replace(self, unit=self.unit[kept], kind=self.kind[kept], rows=self.rows[:, kept])

    def sums(self, values: Ints) -> Ints:
        """Return each row's sum of these values of the unknowns."""
        return sum_by(self.rows.ravel(), np.tile(values, len(self.rows)), len(self.low))

    def propagate(self) -> tuple[Ints, Ints, Ints]:
        """Return bounds on each unknown that all solutions keep, and the units that have none."""
        lower, upper = np.zeros(len(self.unit), np.int64), self.high[self.rows].min(axis=0).clip(0)
        for _ in range(_MAX_ROUNDS):
            spare, excess = self.high - self.sums(lower), self.sums(upper) - self.low
            broken = np.unique(self.unit_of_row[(spare < 0) | (excess < 0)])
            new_upper = np.minimum(upper, lower + spare[self.rows].min(axis=0))
            new_lower = np.maximum(lower, upper - excess[self.rows].min(axis=0))
            broken = np.union1d(broken, self.unit[new_lower > new_upper])
            moves = ((new_lower > lower) | (new_upper < upper)) & ~np.isin(self.unit, broken)
            if not moves.any():
                return lower, upper, broken
            before = lower, upper
            lower, upper = np.where(moves, new_lower, lower), np.where(moves, new_upper, upper)
        return *before, broken

    def expected_extra(self, lower: Ints, upper: Ints) -> Floats:
        """Estimate how far each unknown lies above `lower`, by iterative proportional fitting.

        It starts from an even spread, and then again from the mix that this gave over all units.
        """
        is_open, extra = lower < upper, np.zeros(len(lower))
        if not is_open.any():
            return extra
        unsettled, rest = self.only(is_open), self.high - self.sums(lower)
        is_exact = self.low == self.high
        mix = np.ones(int(self.kind.max()) + 1)
        for _ in range(2):
            fitted = (mix / mix.sum())[unsettled.kind]
            for rows in [*unsettled.rows] * _FITTING_ROUNDS:
                sums = np.maximum(add_by(rows, fitted)[rows], 1e-300)
                fitted = np.where(is_exact[rows], fitted / sums * rest[rows], fitted)
            extra[is_open] = fitted
            mix = add_by(self.kind, lower + extra) + 0.5
        return np.minimum(extra, upper - lower)


def systems(publication: PublishedLevel, shown: Marginal) -> Iterator[System]:
    """Yield a system for each run of units, with the kinds that the finest table allows."""
    finest = max(publication.tables.values(), key=lambda table: len(table.marginal))
    row_of_kind = finest.marginal.row_of_cell[shown.first_cell]
    kinds, widths = np.argsort(row_of_kind, kind="stable"), np.bincount(row_of_kind)
    starts = running_starts(widths)
    listed = Histogram.merge([finest.counts, finest.hidden])
    sizes = sum_by(listed.unit, widths[listed.cell], publication.place.units)
    for first, stop in pairwise(split_runs(sizes, _UNKNOWNS_AT_ONCE)):
        own = listed.between(first, stop)
        entry, offset = owners(widths[own.cell]), ranks(widths[own.cell])
        kind = kinds[starts[own.cell[entry]] + offset]
        yield _system(publication, range(first, stop), own.unit[entry], kind, shown)


def _system(
    publication: PublishedLevel, units: range, unit: Ints, kind: Ints, shown: Marginal
) -> System:
    """Return the limits that the tables put on these unknowns."""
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
