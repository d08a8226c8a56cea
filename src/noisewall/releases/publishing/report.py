"""The public report."""

from dataclasses import dataclass
from typing import Any

from noisewall.io.pages import render
from noisewall.spec.facts import Facts


@dataclass(frozen=True)
class Margin:
    """The mean half-width of a table's intervals, beside its mean count."""

    half_width: float
    count: float

    @classmethod
    def of(cls, rows: float, counts: float, widths: float) -> "Margin":
        return cls(float(widths / rows / 2), float(counts / rows))


def render_report(
    facts: Facts,
    statement: dict[str, Any],
    units: dict[str, int],
    margins: dict[tuple[str, str], Margin],
    records: int,
) -> str:
    tables = {name: ("records", by) for name, by in facts.spec.tables.items()}
    if section := facts.spec.households:
        kinds = {"households": section.tables, "residents": section.joined}
        for kind, own in (kinds | {"average size": section.averages}).items():
            tables |= {name: (kind, by) for name, by in own.items()}
    return render(
        "noisewall.releases.publishing",
        "report.html",
        privacy=statement,
        tables=tables,
        units=units,
        margins=margins,
        records=records,
        lowest=facts.geography.levels[-1],
    )
