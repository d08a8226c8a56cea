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
_FACILITY_BOUND = """
[[bounds]]
where = {{ hhgq = {0} }}
at_least = "gq_facilities_{0}"
zero_unless = "gq_facilities_{0}"
"""


def census_spec(
    name: str, records: str, areas: list[str], types: Iterable[int], tables: str = REDISTRICTING
) -> str:
    """Return a spec's text, given the hhgq of each type of facility, and attributes and tables."""
    spec = f"""\
name = "{name}"

[data]
path = "{records}"

[geography]
path = "{GEOGRAPHY}"
levels = {json.dumps(LEVELS)}
areas = {json.dumps(areas)}

{tables}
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
    return spec + "".join(map(_FACILITY_BOUND.format, types))
