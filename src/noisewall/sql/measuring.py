"""Asking the kernel for a plan's measurements. Each spends one share of the budget."""

import math
from dataclasses import replace

import numpy as np

from noisewall.privacy.distributions import beyond
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates
from noisewall.privacy.statistics import SIZES, SMALLEST_POWER
from noisewall.sql.grids import declared_bounds, for_quantiles, for_sums, is_bounded, offsets
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.plan import ON_A_GRID, QueryMeasurement, QueryPlan
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Term

_APART = ("keys", "bounds", "quantile", "ranks")  # all other statistics take one pass together
_EMPTY_SIZE_PASSES = 1e-9  # the probability that it is taken for one that people have


def measure(plan: QueryPlan, kernel: PrivateAggregates) -> NoisyResult:
    noisy = NoisyResult()

    def of_kind(*statistics: str) -> list[tuple[QueryMeasurement, Term]]:
        measurements = plan.measurements
        return [(m, m.argument) for m in measurements if m.statistic in statistics and m.argument]

    def bounds(term: Term) -> Range:
        declared = declared_bounds(term)
        return declared if is_bounded(declared) else noisy.bounds[term] or Range(0.0, 1.0)

    for measurement, term in of_kind("bounds"):
        noisy.bounds[term] = _estimated_bounds(plan, kernel, measurement, term)
    for measurement, term in of_kind(*ON_A_GRID):
        noisy.grids[measurement] = for_sums(bounds(term), term.whole)
    summed = [m for m in plan.measurements if m.statistic not in _APART]
    if summed or plan.keys is None:
        statistics = [plan.statistic(m, noisy.grids.get(m)) for m in summed]
        noisy.keys, values = kernel.totals(statistics, plan.share, plan.delta)
        noisy.values.update(zip(summed, values, strict=True))
    else:
        noisy.keys = plan.keys
    for measurement, term in of_kind("quantile"):
        noisy.grids[measurement] = grid = for_quantiles(bounds(term), term.whole, noisy.keys.height)
        chosen, around = kernel.quantiles(
            plan.statistic(measurement, grid), offsets(grid), plan.share
        )
        noisy.values |= {measurement: chosen, replace(measurement, statistic="ranks"): around}
    return noisy


def _estimated_bounds(
    plan: QueryPlan, kernel: PrivateAggregates, measurement: QueryMeasurement, term: Term
) -> Range | None:
    """Return the outermost powers of two that clearly have people, on the sides that are open."""
    counts = kernel.sizes(plan.arguments.index(term), plan.share)
    clear = counts >= beyond(plan.noise(measurement), _EMPTY_SIZE_PASSES)
    if not len(sizes := np.flatnonzero(clear.any(axis=0)) - SIZES):
        return None
    edges = np.sign(sizes) * 2.0 ** (np.abs(sizes) + SMALLEST_POWER - 1)
    low, high = declared_bounds(term)
    return Range(
        low if math.isfinite(low) else min(float(edges[0]), 0.0, high),
        high if math.isfinite(high) else max(float(edges[-1]), 0.0, low),
    )
