"""Three ways to describe the same people, from 2,016 cells to 1,227,744."""

from dataclasses import dataclass
from itertools import pairwise

from noisewall.starters.census_spec import REDISTRICTING
from noisewall.starters.country.details import (
    AGE_GROUP_STARTS,
    OLDEST,
    RELATIONSHIP_STARTS,
    VOTING_AGE,
)


@dataclass(frozen=True)
class CountrySchema:
    columns: tuple[str, ...]
    attributes_and_tables: str
    bytes_per_person: float  # on the disk, with the geography and a margin


def _grouping(name: str, attribute: str, edges: list[int]) -> str:
    groups = ", ".join(
        f"{group} = {{ from = {first}, to = {stop - 1} }}"
        if stop - first > 3
        else f"{group} = {list(range(first, stop))}"
        for group, (first, stop) in enumerate(pairwise(edges))
    )
    return f'{name} = {{ of = "{attribute}", groups = {{ {groups} }} }}'


_ADULT_GROUP, _AGE_GROUPS = AGE_GROUP_STARTS.index(VOTING_AGE), len(AGE_GROUP_STARTS)
_WIDE_TABLES = """\
[tables]
total = []
P4 = ["voting_age", "hispanic", "race"]
P5 = ["hhgq"]
P12 = ["sex", "age_group"]
P12_by_race = ["sex", "age_group", "hispanic", "race"]
"""
_AGE_SEX = f"""\
[attributes]
hhgq = {{ from = 0, to = 7 }}
age_group = {{ from = 0, to = {_AGE_GROUPS - 1} }}
sex = [0, 1]
hispanic = [0, 1]
race = {{ from = 1, to = 63 }}

[groupings]
{_grouping("voting_age", "age_group", [0, _ADULT_GROUP, _AGE_GROUPS])}

{_WIDE_TABLES}"""
_DETAILED = f"""\
[attributes]
relationship = {{ from = 0, to = {RELATIONSHIP_STARTS[-1] - 1} }}
sex = [0, 1]
age = {{ from = 0, to = {OLDEST} }}
hispanic = [0, 1]
race = {{ from = 1, to = 63 }}

[groupings]
{_grouping("voting_age", "age", [0, VOTING_AGE, OLDEST + 1])}
{_grouping("age_group", "age", [*AGE_GROUP_STARTS, OLDEST + 1])}
{_grouping("hhgq", "relationship", RELATIONSHIP_STARTS)}

{_WIDE_TABLES}\
sex_by_age = ["sex", "age"]
relationships = ["relationship"]
"""

SCHEMAS = {
    "redistricting": CountrySchema(("hhgq", "voting_age", "hispanic", "race"), REDISTRICTING, 3.5),
    "age-sex": CountrySchema(("hhgq", "age_group", "sex", "hispanic", "race"), _AGE_SEX, 4.5),
    "detailed": CountrySchema(("relationship", "sex", "age", "hispanic", "race"), _DETAILED, 5),
}
