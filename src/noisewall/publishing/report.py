"""The public report."""

from dataclasses import dataclass
from typing import Any

from noisewall.publishing.pages import render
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
    return render(
        "noisewall.publishing",
        "report.html",
        privacy=statement,
        tables=facts.spec.tables,
        units=units,
        margins=margins,
        records=records,
        lowest=facts.geography.levels[-1],
    )
