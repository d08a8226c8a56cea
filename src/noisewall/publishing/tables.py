"""Every table at every level and area, as sums of the lowest level, with intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from noisewall.arrays import Array, Histogram, Ints
from noisewall.estimation.result import Estimate
from noisewall.estimation.uncertainty import (
    SHARED_ERRORS,
    TableVariances,
    given_measured_totals,
    interval,
)
from noisewall.measurements.plan import Plan
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Marginal

_FORMULA = r"^([=+\-@\t\r])"


@dataclass(frozen=True)
class Place:
    """A level, or a column of areas: a way of grouping the leaves."""

    name: str
    columns: list[pl.Series]  # that name its units
    unit_of_leaf: Ints  # or -1
    depth: int | None = None  # of a level
    noise: float | None = None  # the variance with which its areas' totals were measured

    @property
    def units(self) -> int:
        return len(self.columns[0]) if self.columns else 1


def places_of(facts: Facts, plan: Plan | None = None) -> list[Place]:
    geography = facts.geography
    places = [
        Place(level, geography.paths(depth), geography.ancestors(depth, geography.lowest), depth)
        for depth, level in enumerate(geography.levels)
    ]
    for area in facts.spec.areas:
        names, area_of_leaf = geography.area(area)
        noise = (
            plan.budget_of(plan.areas[area]).noise.nominal_variance
            if plan and area in plan.areas
            else None
        )
        places.append(Place(area, [names], area_of_leaf, noise=noise))
    return places


@dataclass(frozen=True)
class Tabulator:
    """One table of a release, at any place.

    Intervals come from `model`, the estimate that knows its error. Where the published counts
    come from another method, an interval is widened until it holds its count.
    """

    facts: Facts
    table: Marginal
    published: Histogram
    model: Estimate | None

    @cached_property
    def _leaves(self) -> Histogram:
        return self.published.regroup(new_cell=self.table.row_of_cell)

    def rows(self, place: Place, zeros: bool = False) -> tuple[Histogram, dict[str, Ints]]:
        """The counts by unit and row, and the columns `count`, `low` and `high`."""
        counts = self._leaves.regroup(place.unit_of_leaf)
        if zeros:
            units, rows = np.divmod(np.arange(place.units * len(self.table)), len(self.table))
            counts = Histogram(units, rows, counts.dense(place.units, len(self.table)).ravel())
        columns = {"count": counts.count}
        if self.model is not None:
            low, high = self._interval(self.model, place, counts)
            columns |= {
                "low": np.minimum(low, counts.count),
                "high": np.maximum(high, counts.count),
            }
        return counts, columns

    def frame(self, place: Place, counts: Histogram, columns: Mapping[str, Array]) -> pl.DataFrame:
        named = [column.gather(counts.unit) for column in place.columns]
        named += [label.gather(counts.cell) for label in self._labels]
        return pl.DataFrame(named + [pl.Series(name, values) for name, values in columns.items()])

    @cached_property
    def _labels(self) -> list[pl.Series]:
        return self.facts.schema.labels(self.table)

    @cached_property
    def _variances(self) -> tuple[TableVariances, TableVariances]:
        """Those of this table, and those of the total."""
        spreads = self.model.spreads if self.model else ()
        tables = self.table, self.facts.schema.marginal(())
        own, total = (TableVariances.of(self.facts.geography, spreads, table) for table in tables)
        return own, total

    def _interval(self, model: Estimate, place: Place, counts: Histogram) -> tuple[Ints, Ints]:
        if self.facts.is_invariant(
            self.table, self.facts.geography.lowest if place.depth is None else place.depth
        ):
            return counts.count, counts.count
        (own, total), keys = self._variances, counts.unit * len(self.table) + counts.cell
        if place.depth is not None:
            variance = own.levels[place.depth].at(keys)
        else:
            variance = SHARED_ERRORS * own.areas(place.unit_of_leaf).at(keys)
        if place.noise is not None:
            of_total = SHARED_ERRORS * total.areas(place.unit_of_leaf).at(counts.unit)
            variance = given_measured_totals(variance, counts, of_total, place.noise)
        centre = counts.count
        if model.leaves is not self.published:
            other = model.leaves.regroup(place.unit_of_leaf, self.table.row_of_cell)
            centre = other.at(counts.unit, counts.cell)
        low, high = interval(centre, variance)
        # A zero may hide a record that no level above has seen either.
        return low, np.maximum(high, counts.count == 0)


def as_csv(table: pl.DataFrame, private: bool) -> str:
    """CSV in which no text can run as a spreadsheet formula."""
    if not private:
        table = table.with_columns(pl.lit("NOT PRIVATE").alias("NOT PRIVATE"))
    header = pl.Series(table.columns).str.replace(_FORMULA, "'$1")
    table = table.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    return table.rename(dict(zip(table.columns, header, strict=True))).write_csv()
