"""The public report: one page that needs no other file."""

import math
from typing import Any

import jinja2

from noisewall.spec.facts import Facts


def render_report(facts: Facts, statement: dict[str, Any], records: int) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("noisewall.publishing"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["sqrt"] = math.sqrt
    geography = facts.geography
    units = {level: geography.size(depth) for depth, level in enumerate(geography.levels)}
    areas = {area: len(geography.area(area)[0]) for area in facts.spec.areas}
    return environment.get_template("report.html").render(
        privacy=statement, tables=facts.spec.tables, units=units, areas=areas, records=records
    )
