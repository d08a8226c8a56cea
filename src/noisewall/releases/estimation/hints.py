"""What is publicly known of a run of units: where they lie, and what `[estimate] prior` has."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, add_by, owners, rank
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import tuning
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.schema import Marginal

EARLIER_FEATURES = 2


def earlier_features(found: Floats, expected: Floats) -> Floats:
    """Return how far the counts of `[estimate] prior` lie above what would be expected of them.

    The first feature believes even a zero, and the second only larger counts.
    """
    paddings = tuning.PADDING, 1 / tuning.PADDING
    return np.array([np.log((found + own) / (expected + own)) for own in paddings])


@dataclass(frozen=True)
class Hints:
    """Those of some units of one level, which are counted from the first."""

    measurements: Measurements
    depth: int
    units: range

    def earlier(self, names: list[str]) -> tuple[Marginal, Histogram] | None:
        """Return the earlier counts by as many of these dimensions as the prior has."""
        prior, schema = self.measurements.prior, self.measurements.facts.schema
        if prior is None or self.depth > prior.depth:
            return None
        table = schema.marginal(
            n for n in names if schema.source(schema.index(n)) in prior.attributes
        )
        return table, prior.table(self.depth, self.units, table)

    @cached_property
    def _earlier_cells(self) -> tuple[Marginal, Histogram] | None:
        return self.earlier([*self.measurements.facts.schema.names])

    def of_totals(self, base: Floats, parents: Ints) -> Floats:
        """Return the features that the earlier totals give, if the spec has a prior."""
        if (earlier := self.earlier([])) is None:
            return np.zeros((EARLIER_FEATURES * bool(self.measurements.prior), len(base)))
        found = earlier[1].dense(len(base), 1)[:, 0].astype(float)
        scale = add_by(parents, found) / np.maximum(add_by(parents, base), 1e-12)
        return earlier_features(found, base * scale[parents])

    def of_cells(self, units: Ints, cells: Ints, base: Floats) -> Floats:
        """Do the same for the cells of some siblings, or of the root."""
        if self._earlier_cells is None:
            return np.zeros((EARLIER_FEATURES * bool(self.measurements.prior), *base.shape))
        table, counts = self._earlier_cells
        (columns, rows), first = rank(table.row_of_cell[cells]), units.min()
        own = counts.between(first, units.max() + 1)
        found = own.at(*np.meshgrid(units - first, rows, indexing="ij")).astype(float)
        mix = found.sum(axis=0) if len(units) > 1 else add_by(columns, base[0])
        expected = np.outer(found.sum(axis=1), mix / max(mix.sum(), 1e-12))
        return earlier_features(found, expected)[..., columns]

    @cached_property
    def _places(self) -> Floats:
        """Each unit's mean latitude and longitude, or NaN."""
        geography = self.measurements.facts.geography
        starts = geography.starts(self.depth, geography.lowest, self.units)
        if (degrees := self.measurements.read_coordinates(range(starts[0], starts[-1]))) is None:
            return np.full((2, len(self.units)), np.nan)
        is_known, unit = ~np.isnan(degrees[0] + degrees[1]), owners(np.diff(starts))
        known = add_by(unit, is_known)
        sums = np.array([add_by(unit, np.where(is_known, own, 0)) for own in degrees])
        return np.divide(sums, known, np.full_like(sums, np.nan), where=known > 0)

    def positions(self, siblings: Ints) -> tuple[Floats, Floats]:
        """Return how far north and east some siblings lie, on one scale."""
        north, east = self._places.take(siblings, axis=1)
        if math.isnan(north.sum()):  # Units that follow each other are usually neighbours.
            return siblings.astype(float), np.zeros(len(siblings))
        return north, east * math.cos(math.radians(north[0]))

    def nearest(self, siblings: Ints) -> Ints:
        """Return for each of some siblings the nearest others, as places among them."""
        north, east = self.positions(siblings)
        return _nearest(north, east, north.argsort(), min(tuning.NEIGHBOURS, len(siblings) - 1))


@kernel
def _nearest(north: Floats, east: Floats, order: Ints, count: int) -> Ints:
    """Look north and south of each, until no nearer one can come."""
    found, squares = np.zeros((len(order), count), np.int64), np.zeros(count)
    for place, own in enumerate(order if count else order[:0]):
        squares[:] = np.inf
        for step in (1, -1):
            at = place + step
            while 0 <= at < len(order) and (north[order[at]] - north[own]) ** 2 < squares[-1]:
                other, at, slot = order[at], at + step, count - 1
                square = (north[other] - north[own]) ** 2 + (east[other] - east[own]) ** 2
                if square < squares[-1]:
                    while slot and squares[slot - 1] > square:
                        squares[slot], found[own, slot] = squares[slot - 1], found[own, slot - 1]
                        slot -= 1
                    squares[slot], found[own, slot] = square, other
    return found
