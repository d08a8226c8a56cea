"""Asking the kernel for a plan's measurements. Each spends one share of the budget."""

import math
from typing import cast

import numpy as np
import polars as pl

from noisewall.privacy.distributions import beyond
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates
from noisewall.privacy.statistics import SIZES, SMALLEST_POWER, Grid
from noisewall.sql.measurements import (
    KEYS,
    NoisyResult,
    NoisyStatistic,
    QueryMeasurement,
    rank_offsets,
)
from noisewall.sql.plan import QueryPlan
from noisewall.sql.ranges import Range
from noisewall.sql.sharing import selection_excess, shared
from noisewall.sql.terms import Term

_APART = ("keys", "bounds", "quantile", "ranks")  # all other statistics take one pass together
_FALSE_POSITIVE_RATE = 1e-9  # of taking an empty power of two for one that people have


def measure(plan: QueryPlan, kernel: PrivateAggregates) -> NoisyResult:
    """Measure any missing bounds, then the groups with their totals, and then the quantiles."""
    bounds = {term: _estimate_bounds(plan, kernel, term) for term in plan.unbounded}
    grids = {m: m.grid(bounds) for m in plan.measurements if m.statistic not in _APART}
    keys, values = cast(pl.DataFrame, plan.keys), {}
    if grids or plan.keys is None:
        statistics = [plan.statistic(m, grid) for m, grid in grids.items()]
        keys, totals = kernel.totals(statistics, plan.share, plan.delta)
        values = dict(zip(grids, totals, strict=True))
    if plan.keys is None:
        grids[KEYS], values[KEYS], keys = Grid(), keys["people"].to_numpy(), keys.drop("people")
    for quantile in (m for m in plan.measurements if m.statistic == "quantile"):
        ranks = quantile._replace(statistic="ranks")
        grids[quantile] = grids[ranks] = grid = quantile.grid(bounds, keys.height)
        values[quantile], values[ranks] = kernel.quantiles(
            plan.statistic(quantile, grid), rank_offsets(grid), plan.share
        )
    noisy = {
        m: NoisyStatistic(m, values[m].astype(float), grid, plan.noise(m, grid))
        for m, grid in grids.items()
        if m.bounds(bounds) or not m.needs_bounds
    }
    if plan.keys is None:
        noisy[KEYS] = noisy[KEYS]._replace(excess=selection_excess(noisy[KEYS], plan.threshold))
    return NoisyResult(keys, noisy | shared(plan, noisy), bounds)


def _estimate_bounds(plan: QueryPlan, kernel: PrivateAggregates, term: Term) -> Range | None:
    """Return the outermost powers of two that clearly have people, on the sides that are open."""
    counts = kernel.sizes(plan.arguments.index(term), plan.share)
    clear = counts >= beyond(plan.noise(QueryMeasurement("bounds", term)), _FALSE_POSITIVE_RATE)
    if not len(sizes := np.flatnonzero(clear.any(axis=0)) - SIZES):
        return None
    edges = np.sign(sizes) * 2.0 ** (np.abs(sizes) + SMALLEST_POWER - 1)
    low, high = term.bounds
    return Range(
        low if math.isfinite(low) else min(float(edges[0]), 0.0, high),
        high if math.isfinite(high) else max(float(edges[-1]), 0.0, low),
    )
