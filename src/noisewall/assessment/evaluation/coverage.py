"""Published tables beside the true ones, and how often their intervals hold the truth."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.evaluation.scores import size_classes
from noisewall.assessment.tabulated import Tabulated, published_at
from noisewall.errors import InputError
from noisewall.releases.publishing.tables import Place, table_frame
from noisewall.spec.facts import Facts

TRUE = "\0true"

_COUNTS = (1, 10, 100, np.inf)
_ROW = "\0row"


def coverage(release: Path, facts: Facts, truth: Tabulated, place: Place) -> dict[str, Any] | None:
    """Return the coverage of published counts that are neither zero nor invariant, if any are."""
    depth = facts.geography.lowest if place.depth is None else place.depth
    found = []
    for name, table in published_at(facts, place).items():
        path = release / "tables" / place.name / f"{name}.parquet"
        if facts.is_invariant(table, depth) or not path.exists():
            continue
        counts = truth.table(place, table)
        labels = facts.schema.labels(table)
        true = table_frame(place.columns, labels, counts, {"count": counts.count})
        both = beside_truth(path, true)
        if "low" not in both.columns:
            return None
        found.append(both.select("count", "low", "high", TRUE).drop_nulls("count"))
    if not found or (scored := pl.concat(found)).is_empty():
        return None
    by_count = {
        label: {"counts": int(members.sum())} | interval_scores(scored.filter(members))
        for label, members in size_classes(scored["count"].to_numpy(), _COUNTS)
    }
    return {"counts": scored.height} | interval_scores(scored) | {"by_count": by_count}


def beside_truth(path: Path, true: pl.DataFrame) -> pl.DataFrame:
    """Return a published table joined with the true one, whose last column becomes `TRUE`."""
    *keys, figure = true.columns
    constant = pl.lit(0).alias(_ROW)  # A grand total has no other key.
    true = true.rename({figure: TRUE}).with_columns(constant)
    try:
        published = pl.read_parquet(path.read_bytes()).with_columns(pl.col(figure), constant)
        return published.join(true, [*keys, _ROW], "full", nulls_equal=True, coalesce=True)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path} does not fit the spec: {error}.\nUse the release's spec."
        ) from None


def interval_scores(both: pl.DataFrame) -> dict[str, Any]:
    """Return the share of the intervals that hold the truth, and their median width."""
    held = both[TRUE].fill_null(0).is_between(both["low"], both["high"])
    return {"covered": held.mean(), "median_width": (both["high"] - both["low"]).median()}
