"""A simulated release: its tables, and the errors that its own variances imply."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from noisewall.assessment.tabulated import Tabulated, published_at
from noisewall.compute.arrays import Floats, Histogram, Ints, owners, sum_by
from noisewall.compute.job import Job
from noisewall.releases.estimation.marginals.descent import Posterior, posterior_of
from noisewall.releases.estimation.marginals.estimate import records_near
from noisewall.releases.estimation.marginals.levels import TINY, runs_of
from noisewall.releases.estimation.marginals.skeleton import of_totals
from noisewall.releases.estimation.result import Estimate, PartEstimate
from noisewall.releases.estimation.totals import largest_remainders
from noisewall.releases.estimation.tuning import SHARED_ERRORS
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.sums import Sums
from noisewall.releases.publishing.tables import Place
from noisewall.releases.strategy.forecast import mean_error
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Marginal

Modelled = Iterator[tuple[Place, str, Floats]]  # the expected error of each count of a table

_MOST_MODELLED = 10_000  # counts; the simulation alone gives the mean error of more


@dataclass(frozen=True)
class CellTrial:
    """A release that was estimated cell by cell."""

    measurements: Measurements
    estimate: Estimate
    job: Job

    def counts(self, place: Place) -> Histogram:
        """Return the released counts of a level or an area, by cell."""
        if place.depth is not None:
            return self.estimate[place.depth].counts.read()
        return self.estimate[-1].counts.read().regroup(place.unit_of_leaf)

    def table(self, place: Place, table: Marginal) -> Histogram:
        depth = -1 if place.depth is None else place.depth
        counts = self.estimate[depth].counts.read()
        return counts.regroup(place.unit_of_leaf if depth < 0 else None, table.row_of_cell)

    def modelled(self, places: list[Place]) -> Modelled:
        """Yield the tables above the leaves. Only the default method has the variances."""
        facts, model = self.measurements.facts, self.estimate
        part, lowest = PartEstimate(self.measurements, model[-1].counts, model), len(model) - 1
        names = [*facts.spec.tables]
        sums = Sums.of(self.job, part, [*map(facts.schema.marginal, facts.spec.tables.values())])
        for place in (own for own in places if own.depth != lowest):
            for name, table in published_at(facts, place).items():
                if facts.is_invariant(table, lowest if place.depth is None else place.depth):
                    continue
                if place.depth is not None:
                    variance = sums.level_variances(names.index(name), place.depth).values
                    yield place, name, mean_error(variance)
                    continue
                column = facts.spec.areas.index(place.name)
                variance = sums.area_variances(names.index(name), column).values
                if (noise := sums.areas[column].noise) is not None and len(table) == 1:
                    variance = variance * noise / (variance + noise)
                else:  # Intervals leave room for rare large errors, which the mean does not need.
                    variance = variance / SHARED_ERRORS
                yield place, name, mean_error(variance)


@dataclass(frozen=True)
class TableTrial:
    """A release of a plan of tables.

    Fitting the records takes most of the time. Without them, each table is its posterior mean,
    rounded to the totals that the records would have.
    """

    facts: Facts
    posterior: Posterior
    totals: Ints  # by leaf
    records: Tabulated | None

    @classmethod
    def of(cls, measurements: Measurements, job: Job, seed: int, quick: bool) -> "TableTrial":
        facts, posterior = measurements.facts, posterior_of(measurements, job)
        if quick:
            counts, records = of_totals(measurements, posterior, seed).counts, None
        else:
            counts = records_near(measurements, posterior, job)[0].read()
            records = Tabulated(counts)
        leaves = facts.geography.size(facts.geography.lowest)
        return cls(facts, posterior, sum_by(counts.unit, counts.count, leaves), records)

    def counts(self, place: Place) -> Histogram:
        """Return the released counts of a level or an area, by cell."""
        if self.records is None:
            raise ValueError("a quick trial has only tables")
        return self.records.by_leaf.regroup(place.unit_of_leaf)

    def table(self, place: Place, table: Marginal) -> Histogram:
        """Return a table that the place publishes, or a sum of one."""
        if self.records is not None:
            return self.records.table(place, table)
        inside = place.unit_of_leaf >= 0
        totals = sum_by(place.unit_of_leaf[inside], self.totals[inside], place.units)
        geography = self.facts.geography
        runs = runs_of(
            geography, geography.lowest if place.depth is None else place.depth, len(table)
        )
        if place.depth is not None:
            return Histogram.merge(
                _rounded(self._moments(table, run.depth, run.units)[0], totals, run.units)
                for run in runs
            )
        means = np.zeros((place.units + 1, len(table)))  # Leaves in no area go last.
        for run in runs:
            own = slice(run.units.start, run.units.stop)
            by_leaf = _scaled(self._moments(table, run.depth, run.units)[0], self.totals[own])
            np.add.at(means, place.unit_of_leaf[own], by_leaf)
        return _rounded(means[:-1], totals, range(place.units))

    def modelled(self, places: list[Place]) -> Modelled:
        """Yield the small tables of levels, with what they have lost by becoming whole."""
        for place in places:
            for name, table in published_at(self.facts, place).items():
                if place.depth is None or place.units * len(table) > _MOST_MODELLED:
                    continue
                if not self.facts.is_invariant(table, place.depth):
                    mean, variance = self._moments(table, place.depth, range(place.units))
                    released = self.table(place, table).dense(place.units, len(table))
                    yield place, name, mean_error(variance + (released - mean) ** 2).ravel()

    def _moments(self, table: Marginal, depth: int, units: range) -> tuple[Floats, Floats]:
        """Return the posterior means and variances, by unit and row."""
        lattice, level = self.posterior.lattice, self.posterior.levels[depth]
        names = [lattice.schema.dimensions[index].name for index in table.attributes]
        finer = (node for node in level.columns if lattice.node(names) <= node)
        source = min(finer, key=lambda node: len(lattice.tables[node]))
        rows = lattice.schema.marginal(names).row_of_cell[lattice.tables[source].first_cell]
        order = np.argsort(rows)
        firsts = np.searchsorted(rows[order], np.arange(len(table)))
        mean, variance = (
            np.add.reduceat(own[:, order], firsts, axis=1) for own in level.read(units, source)
        )
        return mean, variance


Trial = CellTrial | TableTrial


def _scaled(means: Floats, totals: Ints) -> Floats:
    means = np.maximum(means, TINY)
    return means * (totals / means.sum(axis=1))[:, None]


def _rounded(means: Floats, totals: Ints, units: range) -> Histogram:
    """Return whole counts near the means of a run of units, which add up to their totals."""
    totals, width = totals[units.start : units.stop], means.shape[1]
    unit = owners(np.full(len(units), width))
    values = _scaled(means, totals).ravel()
    whole = largest_remainders(values, unit, totals.astype(float), np.zeros(len(values)))
    kept = np.flatnonzero(whole)
    return Histogram(unit[kept] + units.start, kept % width, whole[kept].astype(np.int64))
