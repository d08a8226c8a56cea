"""What sets the tables of households apart: exact sizes, and figures that add up sizes.

The parts are estimated by classes of size, each by itself, and then made to agree. So these tables
are counted from the finished population. An interval lies around the published figure, and takes
its distance from the part's own estimate as further error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, add_by
from noisewall.releases.estimation.uncertainty import NORMAL_90, SparseValues, interval
from noisewall.releases.publishing.sums import Sums
from noisewall.releases.publishing.tables import Place, Table, table_frame
from noisewall.spec.household_rules import SIZE
from noisewall.spec.households import Households
from noisewall.spec.population import Population
from noisewall.spec.questions import HOUSEHOLDS, JOINED


def measured_by(table: Table) -> list[str]:
    """Return the dimensions of the table of its part whose errors are this table's."""
    return table.dimensions + [SIZE] * _adds_up_sizes(table)


def _adds_up_sizes(table: Table) -> bool:
    return table.part == HOUSEHOLDS and table.kind != "households"


@dataclass(frozen=True)
class HouseholdTables:
    """One part's tables of a population. With the part's `sums`, they have intervals."""

    households: Households
    population: Population
    part: str
    sums: Sums | None = None

    def frame(self, table: Table, place: Place) -> pl.DataFrame:
        """Return the rows of a table in all units of a level, or all areas of a column."""
        schema, (leaves, keys, counts) = self.households.parts[self.part].schema, self._by_size
        marginal, units = schema.marginal(table.dimensions), place.unit_of_leaf[leaves]
        cells, sizes = np.divmod(keys, self._size_limit)
        kept = (units >= 0) & ((sizes > 0) | (table.kind == "households"))
        keys = marginal.row_of_cell[cells] * self._size_limit + sizes * (SIZE in table.dimensions)
        unit, key, count = Histogram.tally(units[kept], keys[kept], counts[kept])
        figure = count
        if _adds_up_sizes(table):
            figure = Histogram.tally(units[kept], keys[kept], (counts * sizes)[kept]).count
        row, size = np.divmod(key, self._size_limit)
        rows = Histogram(unit, row, count)
        columns = {table.figure: figure / count if table.figure == "average" else figure}
        if self.sums:
            ends = self._interval(self.sums, table, place, rows, figure, size)
            columns |= dict(zip(("low", "high"), ends, strict=True))
        frame = table_frame(place.columns, schema.labels(marginal), rows, columns)
        return frame.with_columns(pl.Series(SIZE, size)) if SIZE in table.dimensions else frame

    @cached_property
    def _size_limit(self) -> int:
        return int(self.population.homes.size.max(initial=0)) + 1

    @cached_property
    def _by_size(self) -> Histogram:
        """The part's counts by leaf, and by cell times `_size_limit` plus the exact size."""
        homes = self.population.homes
        if self.part == JOINED:
            leaves, cells, counts, sizes = self.population.members(self.households)
        else:
            leaves, cells, sizes = homes.leaf, homes.sized_cells(self.households), homes.size
            counts = np.ones_like(leaves)
        return Histogram.tally(leaves, cells * self._size_limit + sizes, counts)

    def _interval(
        self, sums: Sums, table: Table, place: Place, rows: Histogram, figure: Ints, size: Ints
    ) -> tuple[Array, Array]:
        """Return the ends for the `rows`, whose `figure` is a count of households or people."""
        facts, is_average = sums.facts, table.figure == "average"
        marginal, measured = map(facts.schema.marginal, (table.dimensions, measured_by(table)))
        depth = facts.geography.lowest if place.depth is None else place.depth
        keys, average = rows.unit * len(marginal) + rows.cell, figure / rows.count
        if sums.model is None or facts.is_invariant(measured, depth):
            return (average, average) if is_average else (figure, figure)
        centre, variance = (own.at(keys) for own in sums.estimates(marginal, place))
        if _adds_up_sizes(table):
            counts, variances = sums.estimates(measured, place)

            def summed(values: SparseValues, by_class: Floats) -> Floats:
                """Return for each row the sum of the measured rows, weighted by class of size."""
                units, measured_rows = np.divmod(values.keys, len(measured))
                cells = measured.first_cell[measured_rows]
                weighted = values.values * by_class[self.households.class_of_cell[cells]]
                own_keys = units * len(marginal) + marginal.row_of_cell[cells]
                return SparseValues.summed(own_keys, weighted).at(keys)

            means, spreads = self._class_sizes
            homes, people = (summed(counts, (means > 0) * means**n) for n in range(2))
            moments = [summed(variances, (means > 0) * means**n) for n in range(3)]
            mean = np.where(homes > 0, people / homes.clip(1), average)
            # The variance of the people, given the number of households.
            of_sizes = (moments[2] - 2 * mean * moments[1] + mean**2 * moments[0]).clip(0)
            of_sizes += summed(counts, spreads)
            if is_average:
                margin = NORMAL_90 * np.sqrt(of_sizes / homes.clip(1) ** 2 + (average - mean) ** 2)
                return (average - margin).clip(1), average + margin
            centre, variance = homes * mean, variance * mean**2 + of_sizes
        low, high = interval(figure, variance + (figure - centre) ** 2)
        if SIZE in table.dimensions:  # of a size that shares its class, only the most is known
            households = self.households
            low *= (households.classes == households.class_ends)[households.class_of(size)]
        return low, high

    @cached_property
    def _class_sizes(self) -> tuple[Floats, Floats]:
        """The mean and the variance of the published sizes in each class."""
        least, sizes = self.households.classes, self.population.homes.size
        classes = self.households.class_of(sizes)
        over = sizes - least[classes]
        count, first, second = (add_by(classes, over ** float(n), len(least)) for n in range(3))
        mean = first / count.clip(1)
        return least + mean, second / count.clip(1) - mean**2
