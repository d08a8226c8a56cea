"""The public report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.publishing.pages import render
from noisewall.publishing.tables import Place
from noisewall.spec.facts import Facts


@dataclass(frozen=True)
class Margin:
    """The mean half-width of a table's intervals, beside its mean count."""

    half_width: float
    count: float

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Margin":
        widths = (table["high"] - table["low"]).to_numpy()
        return cls(float(np.mean(widths)) / 2, float(np.mean(table["count"].to_numpy())))


def render_report(
    facts: Facts,
    statement: dict[str, Any],
    places: list[Place],
    margins: dict[str, dict[str, Margin]],
    records: int,
) -> str:
    return render(
        "noisewall.publishing",
        "report.html",
        privacy=statement,
        tables=facts.spec.tables,
        places=places,
        margins=margins,
        records=records,
        lowest=facts.geography.levels[-1],
    )
