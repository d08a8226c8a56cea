"""The tables of households and of the people in them, as tabulations of a population."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from noisewall.compute.arrays import Histogram, Ints
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts
from noisewall.spec.household_rules import SIZE
from noisewall.spec.households import Households
from noisewall.spec.population import Population
from noisewall.spec.questions import HOUSEHOLDS, JOINED
from noisewall.spec.schema import Marginal

AVERAGE = "average"


@dataclass(frozen=True)
class Tallied:
    """A table's rows in one level or area."""

    unit: Ints
    row: Ints  # of the table's marginal, where a size is its class
    size: Ints  # 0, unless the table counts by size
    households: Ints
    people: Ints


@dataclass(frozen=True)
class HouseholdTable:
    name: str
    dimensions: list[str]
    counts: Literal["households", "people", "average"]
    part: str  # that measures it
    facts: Facts  # of that part

    @property
    def marginal(self) -> Marginal:
        return self.facts.schema.marginal(self.dimensions)

    @property
    def is_summed_over_sizes(self) -> bool:
        return self.part == HOUSEHOLDS and self.counts != "households"

    @property
    def measured(self) -> Marginal:
        """The table whose errors are this one's."""
        return self.facts.schema.marginal(self.dimensions + [SIZE] * self.is_summed_over_sizes)

    @property
    def folder(self) -> str:
        return "averages" if self.counts == AVERAGE else "tables"

    def tally(
        self, households: Households, population: Population, places: list[Place]
    ) -> list[Tallied]:
        homes = population.homes
        leaves, cells, sizes = homes.leaf, homes.sized_cells(households), homes.size
        members = sizes
        if self.part == JOINED:
            people, (of_person, of_home) = population.people, households.joined_parts
            home = people.home[inside := people.home >= 0]
            leaves, members, sizes = leaves[home], people.count[inside], sizes[home]
            cells = of_person[people.cell[inside]] + of_home[cells[home]]
        kept = members > 0 if self.counts != "households" else slice(None)
        sizes = sizes * (SIZE in self.dimensions)
        width = sizes.max(initial=0) + 1
        keys = (self.marginal.row_of_cell[cells] * width + sizes)[kept]
        number = Histogram.tally(leaves[kept], keys, np.ones_like(keys))
        summed = Histogram.tally(leaves[kept], keys, members[kept])
        found = []
        for place in places:
            unit, key, count = number.regroup(place.unit_of_leaf)
            people_in = summed.regroup(place.unit_of_leaf).at(unit, key)
            found.append(Tallied(unit, *np.divmod(key, width), count, people_in))
        return found

    def frame(self, place: Place, tallied: Tallied) -> pl.DataFrame:
        """Without intervals."""
        columns = [column.gather(tallied.unit) for column in place.columns]
        for label in self.facts.schema.labels(self.marginal):
            is_size = label.name == SIZE
            columns.append(pl.Series(SIZE, tallied.size) if is_size else label.gather(tallied.row))
        if self.counts == AVERAGE:
            return pl.DataFrame([*columns, pl.Series(AVERAGE, tallied.people / tallied.households)])
        return pl.DataFrame([*columns, pl.Series("count", getattr(tallied, self.counts))])


def household_tables(households: Households) -> list[HouseholdTable]:
    section, sized = households.section, households.sized
    tables = [HouseholdTable(*t, "households", HOUSEHOLDS, sized) for t in section.tables.items()]
    for name, dimensions in section.joined.items():
        joined = households.joined if name in households.joined_tables else None
        part = JOINED if joined else HOUSEHOLDS
        tables.append(HouseholdTable(name, dimensions, "people", part, joined or sized))
    return tables + [
        HouseholdTable(*t, "average", HOUSEHOLDS, sized) for t in section.averages.items()
    ]
