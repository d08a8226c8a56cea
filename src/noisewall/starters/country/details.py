"""Relationship, sex and age, drawn to agree with each person's hhgq and voting age."""

from functools import cache

import numpy as np

from noisewall.compute.arrays import Array
from noisewall.starters.country.draws import Random, Sampler, uniforms
from noisewall.starters.country.people import GeneratedPeople

OLDEST, VOTING_AGE = 115, 18
# The first age of each group of census table P12.
AGE_GROUP_STARTS = [0, 5, 10, 15, 18, 20, 21, 22, 25, 30, 35, 40, 45, 50, 55]
AGE_GROUP_STARTS += [60, 62, 65, 67, 70, 75, 80, 85]
# The first relationship of each hhgq, and at last the number of relationships.
RELATIONSHIP_STARTS = [0, 18, 24, 27, 28, 33, 34, 36, 42]

# For each role in a household: its weight among second adults, among later adults and among
# children, and then the mean and the spread of its adults' ages.
_ROLES = [
    (0, 0, 0, 55, 17),  # 0 householder who lives with others
    (0, 0, 0, 57, 19),  # 1 householder who lives alone
    (70, 0, 0, 50, 16),  # 2 spouse of the opposite sex
    (10, 0, 0, 38, 14),  # 3 partner of the opposite sex
    (0.8, 0, 0, 48, 14),  # 4 spouse of the same sex
    (0.6, 0, 0, 40, 14),  # 5 partner of the same sex
    (8, 52, 82, 18, 11),  # 6 biological child
    (0.2, 1.5, 2, 18, 9),  # 7 adopted child
    (0.1, 3, 3.3, 18, 8),  # 8 stepchild
    (2, 6, 0.5, 35, 19),  # 9 sibling
    (2, 6, 0, 68, 13),  # 10 parent
    (0.4, 5, 8.5, 18, 7),  # 11 grandchild
    (0, 2.5, 0, 73, 12),  # 12 parent-in-law
    (0, 3, 0, 36, 12),  # 13 child-in-law
    (0.6, 6, 2.2, 36, 20),  # 14 other relative
    (4.3, 10, 0.1, 24, 14),  # 15 housemate
    (0, 0.1, 0.4, 18, 1),  # 16 foster child
    (1, 5, 1, 34, 17),  # 17 other non-relative
]
_ALONE, _FIRST_PARTNER, _FIRST_SAME_SEX, _LAST_PARTNER = 1, 2, 4, 5
_HOUSEHOLDER_WITH_CHILDREN = (40, 9)  # mean age and spread
_FACILITY_AGES = [(36, 13), (18, 1), (81, 12), (50, 19), (19, 2), (21, 4), (46, 18)]
_FEMALE_SHARES = np.array([0.51, 0.09, 0.28, 0.63, 0.4, 0.55, 0.15, 0.4], np.float32)  # by hhgq


def draw_details(people: GeneratedPeople, random: Random) -> dict[str, Array]:
    """Return each person's relationship, sex, age and age group."""
    count, household = len(people.seat), people.household
    heads = people.seat == 0
    householder = np.flatnonzero(heads)[household]
    at_home = people.hhgq == 0

    member = np.where(people.adult, np.minimum(people.seat, 2), 3)
    situation = np.where(at_home, member, people.hhgq + 3)
    # The residents of a facility share a draw, and so a kind of facility.
    by_block = uniforms(random, int(people.block[-1]) + 1)[people.block]
    uniform = np.where(at_home, uniforms(random, count), by_block)
    relationship = _relationships().draw(situation, uniform)
    relationship[at_home & heads & np.append(heads[1:], True)] = _ALONE

    with_children = np.bincount(household, ~people.adult)[household] > 0
    profile = np.where(at_home & heads & with_children, len(_ROLES), relationship)
    profile = np.where(at_home, profile, len(_ROLES) + people.hhgq)
    age = _ages().draw(2 * profile + people.adult, uniforms(random, count))
    female = random.random(count, np.float32) < _FEMALE_SHARES[people.hhgq]

    partners = np.flatnonzero((relationship >= _FIRST_PARTNER) & (relationship <= _LAST_PARTNER))
    gap = np.rint(random.normal(-1, 4, len(partners)))
    age[partners] = (age[householder[partners]] + gap).clip(VOTING_AGE, OLDEST)
    female[partners] = female[householder[partners]] ^ (relationship[partners] < _FIRST_SAME_SEX)

    group_of_age = np.searchsorted(AGE_GROUP_STARTS, np.arange(OLDEST + 1), "right") - 1
    age_group = group_of_age.astype(np.int8)[age]
    return {"relationship": relationship, "sex": female, "age": age, "age_group": age_group}


@cache
def _relationships() -> Sampler:
    """Return a sampler for householders, second adults, later adults, children and facilities."""
    weights = np.zeros((4 + len(_FACILITY_AGES), RELATIONSHIP_STARTS[-1]))
    weights[0, 0] = 1
    weights[1:4, : len(_ROLES)] = np.array(_ROLES)[:, :3].T
    for hhgq in range(1, len(_FACILITY_AGES) + 1):
        first, stop = RELATIONSHIP_STARTS[hhgq : hhgq + 2]
        weights[3 + hhgq, first:stop] = 0.6 ** np.arange(stop - first)
    return Sampler(weights)


@cache
def _ages() -> Sampler:
    """Return a sampler of children's and adults' ages: by role, for parents, and by facility."""
    ages = np.arange(OLDEST + 1)
    in_households = [*(role[3:] for role in _ROLES), _HOUSEHOLDER_WITH_CHILDREN]
    survival = 1 / (1 + np.exp((ages - 92) / 5))
    rows = []
    for profile, (mean, spread) in enumerate(in_households + _FACILITY_AGES):
        growth = 0.01 if profile < len(in_households) else 0.4  # facilities hold teenagers
        rows.append(np.exp(growth * ages) * (ages < VOTING_AGE))
        rows.append(np.exp(-(((ages - mean) / spread) ** 2) / 2) * survival * (ages >= VOTING_AGE))
    return Sampler(np.array(rows))
