"""The published table of a stream. A period's rows depend on no later period."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from noisewall.io.writing import marked
from noisewall.releases.estimation.uncertainty import NORMAL_90
from noisewall.spec.streams import StreamMeasurement, StreamSettings
from noisewall.streams.tracking import Tracker
from noisewall.streams.tree import AggregationTree


def table_of(terms: StreamSettings, periods: Sequence[StreamMeasurement]) -> pl.DataFrame:
    """Return the estimates and their 90% intervals, from each period's noisy measurements."""
    counts, variances = np.zeros((2, len(periods), terms.width))
    if terms.window is not None:
        tracker = Tracker(terms.window, terms.budget, terms.width)
        for index, period in enumerate(periods):
            tracker.take(period)
            counts[index], variances[index] = tracker.counts, tracker.variances
    elif periods:
        counts, variances = AggregationTree(terms.periods, terms.branches).totals(
            [period.noisy for period in periods], terms.budget
        )

    columns = {"period": np.repeat(terms.labels(len(periods)), terms.width)}
    if terms.values:
        columns["value"] = np.tile(np.array(terms.values), len(periods))
    counts, margin = np.maximum(counts, 0), NORMAL_90 * np.sqrt(variances)
    for name, side in {"count" if terms.window else "total": 0, "low": -1, "high": 1}.items():
        columns[name] = np.rint(np.maximum(counts + side * margin, 0)).astype(np.int64).ravel()
    if terms.window:
        columns["measured"] = np.repeat(np.array([p.share > 0 for p in periods], bool), terms.width)
    return marked(pl.DataFrame(columns), terms.seed is None)
