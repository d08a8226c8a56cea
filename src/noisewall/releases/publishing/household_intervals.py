"""90% intervals for the tables of households.

Each part's own estimate knows its error. An interval lies around the published figure, and counts
its distance from that estimate as further error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by
from noisewall.compute.job import Job
from noisewall.releases.estimation.households.estimate import HouseholdEstimate, HouseholdModel
from noisewall.releases.estimation.uncertainty import NORMAL_90, SparseValues, interval
from noisewall.releases.publishing.household_tables import AVERAGE, HouseholdTable, Tallied
from noisewall.releases.publishing.sums import Sums, published_areas
from noisewall.releases.publishing.tables import Place
from noisewall.spec.household_rules import SIZE
from noisewall.spec.schema import Marginal


@dataclass(frozen=True)
class Intervals:
    """Of the tables that one part measures."""

    estimate: HouseholdEstimate
    model: HouseholdModel
    sums: Sums | None

    @classmethod
    def of(
        cls,
        estimate: HouseholdEstimate,
        model: HouseholdModel,
        tables: list[HouseholdTable],
        job: Job,
    ) -> "Intervals":
        if model.levels is None:
            return cls(estimate, model, None)
        facts, areas = model.measurements.facts, published_areas(model.measurements)
        leaves = model.levels[-1].counts
        measured = [marginal for table in tables for marginal in (table.marginal, table.measured)]
        measured = [*{marginal.attributes: marginal for marginal in measured}.values()]
        sums = Sums.of(job, facts, measured, areas, leaves, model.levels, keep_variances=True)
        return cls(estimate, model, sums)

    def ends(self, table: HouseholdTable, place: Place, tallied: Tallied) -> dict[str, Array]:
        facts, keys = table.facts, tallied.unit * len(table.marginal) + tallied.row
        depth = facts.geography.lowest if place.depth is None else place.depth
        count = tallied.households if table.counts == "households" else tallied.people
        if self.sums is None or facts.is_invariant(table.measured, depth):
            exact = count / tallied.households if table.counts == AVERAGE else count
            return {"low": exact, "high": exact}
        counts, variances = self._estimated(self.sums, table.marginal, place)
        centre, variance = counts.at(keys), variances.at(keys)
        if table.is_summed_over_sizes:
            published = tallied.people / tallied.households
            homes, mean, doubt = self._mean_sizes(self.sums, table, place, keys, published)
            if table.counts == AVERAGE:
                margin = NORMAL_90 * np.sqrt(doubt / homes.clip(1) ** 2 + (published - mean) ** 2)
                return {"low": (published - margin).clip(1), "high": published + margin}
            centre, variance = homes * mean, variance * mean**2 + doubt
        low, high = interval(count, variance + (count - centre) ** 2)
        if SIZE in table.dimensions:  # of a size that shares its class, only the most is known
            households = self.estimate.households
            low *= (households.classes == households.class_ends)[households.class_of(tallied.size)]
        return {"low": low, "high": high}

    def _estimated(
        self, sums: Sums, table: Marginal, place: Place
    ) -> tuple[SparseValues, SparseValues]:
        """The part's own counts, and their variances."""
        found = self.model.leaves.regroup(place.unit_of_leaf, table.row_of_cell)
        counts = SparseValues(found.unit * len(table) + found.cell, found.count.astype(float))
        number = [own.attributes for own in sums.tables].index(table.attributes)
        if place.depth is not None:
            return counts, sums.level_variances(number, place.depth)
        column = sums.facts.spec.areas.index(place.name)
        variances, noise = sums.area_variances(number, column), sums.areas[column].noise
        if noise is not None and len(table) == 1:
            variances = SparseValues(
                variances.keys, variances.values * noise / (variances.values + noise)
            )
        return counts, variances

    def _mean_sizes(
        self, sums: Sums, table: HouseholdTable, place: Place, keys: Ints, published: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The occupied households, their mean size, and the variance that doubt about their sizes
        gives their people. Without households, the mean is the published one."""
        counts, variances = self._estimated(sums, table.measured, place)
        means, spreads = self._class_sizes
        (homes, people), doubts = (
            [self._over_sizes(table, values, (means > 0) * means**n).at(keys) for n in powers]
            for values, powers in ((counts, (0, 1)), (variances, (0, 1, 2)))
        )
        mean = np.where(homes > 0, people / homes.clip(1), published)
        doubt = (doubts[2] - 2 * mean * doubts[1] + mean**2 * doubts[0]).clip(0)
        return homes, mean, doubt + self._over_sizes(table, counts, spreads).at(keys)

    def _over_sizes(
        self, table: HouseholdTable, values: SparseValues, by_class: Floats
    ) -> SparseValues:
        """Weighted sums of the measured table's rows, for each of the published table's."""
        units, rows = np.divmod(values.keys, len(table.measured))
        cells = table.measured.first_cell[rows]
        weights = by_class[self.estimate.households.class_of_cell[cells]]
        keys = units * len(table.marginal) + table.marginal.row_of_cell[cells]
        return SparseValues.summed(keys, values.values * weights)

    @cached_property
    def _class_sizes(self) -> tuple[Floats, Floats]:
        """The mean and the variance of the published sizes in each class."""
        households, sizes = self.estimate.households, self.estimate.population.homes.size
        classes, least = households.class_of(sizes), households.classes
        over = sizes - least[classes]
        count, first, second = (add_by(classes, over ** float(n), len(least)) for n in range(3))
        mean = first / count.clip(1)
        return least + mean, second / count.clip(1) - mean**2
