"""People and their households, as the records have them or as a release does."""

from dataclasses import dataclass, field

import numpy as np

from noisewall.compute.arrays import Array, Histogram, Ints
from noisewall.spec.households import Households


@dataclass(frozen=True)
class People:
    leaf: Ints
    cell: Ints
    count: Ints  # of people who are alike in all of these
    home: Ints  # the household's place, or -1

    def histogram(self) -> Histogram:
        return Histogram.tally(self.leaf, self.cell, self.count)


@dataclass(frozen=True)
class Homes:
    leaf: Ints
    cell: Ints  # among those of the households' own attributes
    size: Ints  # 0 where nobody is linked
    hashes: Array = field(default_factory=lambda: np.zeros(0))  # of their keys in the records

    def sized_cells(self, households: Households) -> Ints:
        return households.sized_cells(self.cell, self.size) if households.linked else self.cell

    def histogram(self, households: Households) -> Histogram:
        return Histogram.tally(self.leaf, self.sized_cells(households), np.ones_like(self.leaf))


@dataclass(frozen=True)
class Population:
    people: People
    homes: Homes

    def joined(self, households: Households) -> Histogram:
        """Return the counts of the people in households, by leaf and by joined cell."""
        return Histogram.tally(*self.members(households)[:3])

    def members(self, households: Households) -> tuple[Ints, Ints, Ints, Ints]:
        """Return the leaf, joined cell, count and household size of each entry of members."""
        people, (of_person, of_home) = self.people, households.joined_parts
        home = people.home[inside := people.home >= 0]
        cells = of_person[people.cell[inside]] + of_home[self.homes.sized_cells(households)[home]]
        return people.leaf[inside], cells, people.count[inside], self.homes.size[home]
