"""The households, facilities and people of a batch of tracts."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from noisewall.compute.arrays import (
    Array,
    Floats,
    Ints,
    Mask,
    owners,
    running_starts,
    sum_by,
)
from noisewall.starters.country.draws import Random, Sampler, apportion, uniforms, varied
from noisewall.starters.country.plan import SEGREGATION, CountryPlan

FACILITY_TYPES = range(1, 8)  # hhgq 0 is a household
_KINDS = 1 + len(FACILITY_TYPES)

# Prisons, juvenile facilities, nursing homes, other institutions, dormitories, barracks, others.
_FACILITY_SHARES = np.array([0.07, 0.06, 0.22, 0.03, 0.14, 0.02, 0.46])
_MEDIAN_RESIDENTS = np.array([150, 9, 42, 14, 105, 80, 12])
_FACILITIES_PER_BLOCK = 0.017
_EVERY_TYPE_FROM = 10_000  # people

_EMPTY_BLOCKS = 0.268
_PEOPLE_PER_HOUSEHOLD = 2.6
# For a household's first, second and later members, and then for each type of facility.
_CHILD_SHARES = np.array([0, 0.15, 0.52, 0, 0.88, 0, 0, 0, 0, 0], np.float32)

# These three follow the census order: white, black, native, Asian, Pacific, other.
_SECOND_RACE_ODDS = np.array([0.07, 0.008, 0.006, 0.005, 0.0008, 0.004])
_HISPANIC_RACES = np.array([0.43, 0.035, 0.01, 0.003, 0.001, 0.52])
_RACES = [list(races) for count in range(1, 7) for races in combinations(range(6), count)]
_UNLIKE_HOUSEHOLD = 0.12  # the share of people who draw a race apart from their household


@dataclass(frozen=True)
class GeneratedPeople:
    """One entry for each person, in the order of blocks and households."""

    block: Ints  # within the batch
    household: Ints  # each resident of a facility counts as one
    seat: Ints  # in the household, where the householder has 0
    hhgq: Array
    adult: Mask
    hispanic: Mask
    race: Array


def populate(
    plan: CountryPlan, block_groups: slice, random: Random
) -> tuple[GeneratedPeople, dict[str, Ints]]:
    """Return the people of whole tracts, and each block's public counts of homes and facilities."""
    sizes = plan.block_groups.people[block_groups]
    blocks = np.diff(plan.first_block[block_groups.start : block_groups.stop + 1])
    facilities, residents = _facilities(random, sizes, blocks, plan.people >= _EVERY_TYPE_FROM)
    at_home = sizes - sum_by(owners(blocks), residents.sum(axis=1), len(sizes))
    residents[:, 0] = apportion(at_home, _home_weights(random, blocks), blocks)
    people = _people(random, residents, _block_mix(random, plan, block_groups, blocks))

    householders = people.block[(people.seat == 0) & (people.hhgq == 0)]
    occupied = np.bincount(householders, minlength=len(residents))
    vacant = random.poisson(0.08 * (occupied + 0.5) * varied(random, len(occupied), 0.8))
    counts = {"housing_units": occupied + vacant, "occupied_units": occupied}
    return people, counts | {f"gq_facilities_{t}": facilities[:, t] for t in FACILITY_TYPES}


def _facilities(random: Random, sizes: Ints, blocks: Ints, every_type: bool) -> tuple[Ints, Ints]:
    """Return the facilities and their residents, by block and hhgq. No facility is empty."""
    block_group = owners(blocks)
    sites = np.flatnonzero(sizes[block_group] >= 100)
    required = np.array(FACILITY_TYPES if every_type else [], np.int64)
    count = max(round(_FACILITIES_PER_BLOCK * len(sites)), len(required)) if len(sites) else 0
    hhgq = random.choice(FACILITY_TYPES, count, p=_FACILITY_SHARES)
    hhgq[: len(required)] = required[:count]
    block = random.choice(sites, count)
    block = np.where(random.random(count) < 0.12, np.roll(block, 1), block)  # some share a block

    host = block_group[block]
    room = sizes[host] // np.bincount(host)[host]
    wanted = np.ceil(_MEDIAN_RESIDENTS[hhgq - 1] * varied(random, count, 0.9)).astype(np.int64)
    residents = np.minimum(wanted, room)
    facilities, people = np.zeros((2, len(block_group), _KINDS), np.int64)
    np.add.at(facilities, (block, hhgq), np.sign(residents))
    np.add.at(people, (block, hhgq), residents)
    return facilities, people


def _home_weights(random: Random, blocks: Ints) -> Floats:
    empty = random.random(blocks.sum()) < _EMPTY_BLOCKS
    empty[running_starts(blocks)[:-1]] = False  # every block group needs somewhere to live
    return np.where(empty, 0, np.exp(random.normal(0, 0.95, len(empty))))


def _block_mix(random: Random, plan: CountryPlan, block_groups: slice, blocks: Ints) -> Floats:
    """Return the weight of each community in each block."""

    def drift(units: int, spread: float) -> Floats:
        return random.normal(0, spread, (units, len(SEGREGATION))) * SEGREGATION

    tract = plan.block_groups.parent[block_groups]
    # Sharing a draw with the next tracts makes neighbourhoods larger than one tract.
    draws = drift(tract[-1] - tract[0] + 3, 0.55)
    by_tract = draws[:-2] + draws[1:-1] + draws[2:]
    mix = plan.county_mix[plan.tracts.parent[tract]] + by_tract[tract - tract[0]]
    mix = np.repeat(mix + drift(len(mix), 0.35), blocks, axis=0)
    return np.exp(mix + drift(len(mix), 0.6))


def _people(random: Random, residents: Ints, mix: Floats) -> GeneratedPeople:
    block = owners(residents.sum(axis=1))
    hhgq = np.repeat(np.tile(np.arange(_KINDS, dtype=np.int8), len(residents)), residents.ravel())
    count = len(block)

    heads = (hhgq > 0) | (random.random(count, np.float32) < 1 / _PEOPLE_PER_HOUSEHOLD)
    heads[np.diff(block, prepend=-1) > 0] = True
    head, household = np.flatnonzero(heads), np.cumsum(heads) - 1
    seat = np.arange(count) - head[household]
    situation = np.where(hhgq > 0, hhgq + 2, np.minimum(seat, 2))
    adult = random.random(count, np.float32) >= _CHILD_SHARES[situation]

    edges = (np.cumsum(mix, axis=1) / mix.sum(axis=1, keepdims=True)).T[:-1]
    home, point = block[head], random.random(len(head))
    community = np.zeros(len(head), np.int8)
    for edge in edges:
        community += edge[home] < point
    unlike = random.random(count, np.float32) < _UNLIKE_HOUSEHOLD
    uniform = np.where(unlike, uniforms(random, count), uniforms(random, len(head))[household])
    origin = _origins().draw(community[household], uniform)
    hispanic = origin >= len(_RACES)
    race = origin - hispanic * np.int8(len(_RACES)) + 1
    return GeneratedPeople(block, household, seat, hhgq, adult, hispanic, race)


@cache
def _origins() -> Sampler:
    """Return a sampler, by community, of the 63 races of non-Hispanic and then Hispanic people."""
    by_first_race = np.zeros((6, len(_RACES)))
    for code, races in enumerate(_RACES):
        for first in races:
            others = [race for race in races if race != first]
            # People of two races report a further one far more often than people of one.
            by_first_race[first, code] = _SECOND_RACE_ODDS[others].prod() * 6.0 ** len(others[1:])
    by_first_race += 8e-6  # every combination occurs somewhere
    hispanic = np.array([0.006] * 6 + [0.96])[:, None]
    as_hispanic = _HISPANIC_RACES @ by_first_race
    as_others = np.vstack((by_first_race, by_first_race[0]))
    return Sampler(np.hstack(((1 - hispanic) * as_others, hispanic * as_hispanic)))
