"""Public denominators in a level or in areas, and direct standardisation."""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, add_by
from noisewall.releases.estimation.uncertainty import SparseValues
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.tables import Place
from noisewall.spec.figure_rules import strata_of
from noisewall.spec.figures import RateSection, TableSection
from noisewall.spec.rules import ROOT
from noisewall.spec.schema import Schema


@dataclass(frozen=True)
class Denominators:
    """Those of one table in one place. A key is unit times the rows of a table, plus row."""

    schema: Schema
    section: TableSection
    per: RateSection
    by_unit: Floats  # and by row of the table of `per.by`
    in_all: Floats  # by that row, over the whole geography

    @classmethod
    def of(cls, measurements: Measurements, name: str, place: Place) -> "Denominators":
        facts, stored = measurements.facts, measurements.read_denominators(name)
        section, geography = facts.spec.table_sections[name], facts.geography
        if (per := section.per) is None:
            raise ValueError(f"{name} has no rates")
        first_leaves = geography.starts(geography.depth_of(per.level or ROOT), geography.lowest)[
            :-1
        ]
        by_unit = np.zeros((place.units + 1, stored.shape[1]))  # Units in no area go last.
        np.add.at(by_unit, place.unit_of_leaf[first_leaves], stored)
        return cls(facts.schema, section, per, by_unit[:-1], stored.sum(axis=0))

    def inverse(self, keys: Ints) -> Floats:
        """Return what turns the table's counts into rates, or NaN where there is nobody."""
        schema, own = self.schema, self.schema.marginal(self.per.by or ())
        shared = schema.marginal(name for name in self.per.by or () if name in self.section.by)
        sums = np.zeros((len(shared), len(self.by_unit)))
        np.add.at(sums, shared.row_of_cell[own.first_cell], self.by_unit.T)
        units, rows = np.divmod(keys, len(table := schema.marginal(self.section.by)))
        found = sums[shared.row_of_cell[table.first_cell][rows], units]
        return self.per.scale / np.where(found > 0, found, np.nan)

    def standardised(self, by_stratum: SparseValues, power: int) -> SparseValues:
        """Return the sums of the strata's values, each times a `power` of its factor in the rate.

        Each stratum's rate weighs by its share of the standard. One with nobody adds nothing.
        """
        schema, index = self.schema, self.schema.index(str(self.per.standardise))
        strata, table, own = map(
            schema.marginal, (strata_of(self.section), self.section.by, self.per.by or ())
        )
        codes = schema.codes(index, own.first_cell)
        standard = np.array(self.per.standard) if self.per.standard else add_by(codes, self.in_all)
        units, rows = np.divmod(by_stratum.keys, len(strata))
        own_rows = own.row_of_cell[strata.first_cell][rows]
        people = self.by_unit[units, own_rows]
        factors = (
            self.per.scale
            * standard[codes[own_rows]]
            / standard.sum()
            / np.where(people > 0, people, np.inf)
        )
        keys = units * len(table) + table.row_of_cell[strata.first_cell][rows]
        return SparseValues.summed(keys, by_stratum.values * factors**power)
