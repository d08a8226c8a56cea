"""The units of a country down to its block groups, and how many people live in each."""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, owners, ranks, running_starts, sum_by
from noisewall.starters.country import draws
from noisewall.starters.country.draws import apportion, deal, skewed, varied

_US_PEOPLE = 331_000_000
_LARGEST_STATE = 0.12  # of the country
_LARGEST_COUNTY = 0.25  # of that state

# The communities that cluster: white, black, native, Asian, Pacific, other, and Hispanic.
# Each has a weight in the typical block, and a factor on how much that varies between units.
_COMMUNITY_WEIGHTS = np.array([0.75, 0.055, 0.003, 0.03, 0.0008, 0.005, 0.11])
SEGREGATION = np.array([0.5, 1.1, 1.1, 0.9, 0.9, 0.6, 1.0])


@dataclass(frozen=True)
class CountryLevel:
    """The units of one level, in the order of their parents."""

    parent: Ints
    rank: Ints  # among the children of that parent
    people: Ints

    @classmethod
    def below(cls, people_above: Ints, children: Ints, weights: Floats) -> "CountryLevel":
        """Split each parent's people among its children, in proportion to their weights."""
        return cls(owners(children), ranks(children), apportion(people_above, weights, children))

    def __len__(self) -> int:
        return len(self.people)


@dataclass(frozen=True)
class CountryPlan:
    """A country down to its block groups, which is small enough to hold in memory."""

    people: int
    seed: int
    states: CountryLevel
    counties: CountryLevel
    tracts: CountryLevel
    block_groups: CountryLevel
    first_block: Ints  # of each block group, and at last the number of blocks
    county_mix: Floats  # the logarithm of each community's weight

    def county_blocks(self) -> Ints:
        county = self.tracts.parent[self.block_groups.parent]
        return sum_by(county, np.diff(self.first_block), len(self.counties))


def in_proportion(people: int, us_count: int) -> int:
    """Return how many a country has of something that the United States has `us_count` of."""
    return max(1, round(us_count * people / _US_PEOPLE))


def make_plan(people: int, seed: int) -> CountryPlan:
    """Return the units and their sizes, which follow from the arguments alone."""
    random = draws.stream(seed, draws.Purpose.PLAN)

    def children(us_count: int, weights: Floats, least: int = 1) -> Ints:
        return deal(max(in_proportion(people, us_count), least * len(weights)), weights, least)

    def subdivide(above: CountryLevel, us_count: int, spread: float) -> CountryLevel:
        counts = children(us_count, above.people.astype(float))
        return CountryLevel.below(above.people, counts, varied(random, int(counts.sum()), spread))

    weights = skewed(random, in_proportion(people, 51), 0.98, _LARGEST_STATE)
    states = CountryLevel.below(np.array([people]), np.array([len(weights)]), weights)

    counts = children(3_143, states.people**0.4 * varied(random, len(states), 0.2))
    largest = _LARGEST_COUNTY * (states.people == states.people.max())
    by_state = [skewed(random, n, 1.45, share) for n, share in zip(counts, largest, strict=True)]
    counties = CountryLevel.below(states.people, counts, np.concatenate(by_state))

    tracts = subdivide(counties, 85_000, 0.3)  # a wider spread would need a tenth block group
    block_groups = subdivide(tracts, 240_000, 0.35)
    weights = varied(random, len(block_groups), 0.55) * block_groups.people**0.3
    blocks = children(8_000_000, weights, least=min(6, in_proportion(people, 8_000_000)))

    communities = len(SEGREGATION)
    by_state_and_county = random.normal(0, 0.45, (len(states), communities))[counties.parent]
    by_state_and_county += random.normal(0, 0.5, (len(counties), communities))
    mix = np.log(_COMMUNITY_WEIGHTS) + SEGREGATION * by_state_and_county
    first_block = running_starts(blocks)
    return CountryPlan(people, seed, states, counties, tracts, block_groups, first_block, mix)
