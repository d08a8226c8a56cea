"""How often the published intervals hold the true counts."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.evaluation.scores import size_label
from noisewall.compute.arrays import Histogram
from noisewall.errors import InputError
from noisewall.releases.publishing.tables import Place, table_frame
from noisewall.spec.facts import Facts

_COUNTS = (1, 10, 100, np.inf)
_TRUE = "\0true"


def coverage(release: Path, facts: Facts, truth: Histogram, place: Place) -> dict[str, Any] | None:
    """Return the coverage of published counts that are neither zero nor invariant, if any are."""
    depth = facts.geography.lowest if place.depth is None else place.depth
    found = []
    for name, attributes in facts.spec.tables.items():
        table = facts.schema.marginal(attributes)
        path = release / "tables" / place.name / f"{name}.parquet"
        if facts.is_invariant(table, depth) or not path.exists():
            continue
        counts = truth.regroup(place.unit_of_leaf, table.row_of_cell)
        true = table_frame(place.columns, facts.schema.labels(table), counts, {_TRUE: counts.count})
        try:
            published, keys = pl.read_parquet(path.read_bytes()), true.columns[:-1]
            if "low" not in published.columns:
                return None
            if keys:
                both = published.join(true, keys, "left", nulls_equal=True)
            else:
                both = published.join(true, how="cross")
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{path} does not fit the spec: {error}.\nUse the release's spec."
            ) from None
        held = pl.col(_TRUE).fill_null(0).is_between(pl.col("low"), pl.col("high"))
        found.append(both.select("count", held=held, width=pl.col("high") - pl.col("low")))
    if not found or (scored := pl.concat(found)).is_empty():
        return None
    by_count = {
        size_label(low, high): _summary(chosen)
        for low, high in pairwise(_COUNTS)
        if (chosen := scored.filter(pl.col("count").is_between(low, high, "left"))).height
    }
    return _summary(scored) | {"by_count": by_count}


def _summary(counts: pl.DataFrame) -> dict[str, Any]:
    return {
        "counts": counts.height,
        "covered": counts["held"].mean(),
        "median_width": counts["width"].median(),
    }
