"""The spec of a census: blocks with housing units and facilities, and the tables to release."""

import json
from collections.abc import Iterable

from noisewall.census.pl94_files import LEVELS
from noisewall.starters.inputs import GEOGRAPHY

REDISTRICTING = """\
[attributes]
hhgq = { from = 0, to = 7 }
voting_age = [0, 1]
hispanic = [0, 1]
race = { from = 1, to = 63 }

[tables]
total = []
P1 = ["race"]
P2 = ["hispanic", "race"]
P3 = ["voting_age", "race"]
P4 = ["voting_age", "hispanic", "race"]
P5 = ["hhgq"]
"""
_SPEC = """\
name = "{name}"

[data]
path = "{records}"

[geography]
path = "{geography}"
levels = {levels}
areas = {areas}

{attributes_and_tables}
[privacy]
rho = 2.56
neighbors = "replace"

[estimate]
size_hint = "housing_units"

[[invariants]]
table = []
level = "state"

[[bounds]]
where = {{ hhgq = 0 }}
zero_unless = "housing_units"
"""
_FACILITY_BOUND = """
[[bounds]]
where = {{ hhgq = {0} }}
at_least = "gq_facilities_{0}"
zero_unless = "gq_facilities_{0}"
"""


def census_spec(
    name: str,
    records: str,
    areas: list[str],
    facility_types: Iterable[int],
    attributes_and_tables: str = REDISTRICTING,
) -> str:
    spec = _SPEC.format(
        name=name,
        records=records,
        geography=GEOGRAPHY,
        levels=json.dumps(LEVELS),
        areas=json.dumps(areas),
        attributes_and_tables=attributes_and_tables,
    )
    return spec + "".join(map(_FACILITY_BOUND.format, facility_types))
