"""From noisy measurements to each aggregate's value and interval."""

import math
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.privacy.statistics import Grid
from noisewall.sql.aggregates import Aggregate
from noisewall.sql.grids import offsets
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.plan import QueryMeasurement, QueryPlan, measurements_of
from noisewall.sql.tails import deviations, margin, reach


class Estimate(NamedTuple):
    """For each group. A value of NaN is NULL."""

    value: Floats
    low: Floats
    high: Floats

    def scaled(self, factor: float, shift: float = 0) -> "Estimate":
        return Estimate(*((part + shift) * factor for part in self))


def estimate(aggregate: Aggregate, plan: QueryPlan, noisy: NoisyResult, miss: float) -> Estimate:
    """Its interval misses the exact answer on the kept and clipped rows with the chance `miss`."""
    parts, term = measurements_of(aggregate), aggregate.argument
    grid = next((noisy.grids[part] for part in parts if part in noisy.grids), None)
    if grid is not None and term in noisy.bounds and noisy.bounds[term] is None:
        return Estimate(*np.full((3, noisy.keys.height), np.nan))
    values = [noisy.values[part].astype(float) for part in parts]
    if grid is None or aggregate.function == "sum":
        within = margin(plan.noise(parts[0], grid), miss)
        found = Estimate(values[0], values[0] - within, values[0] + within)
        return found.scaled(grid.step if grid else 1)
    if aggregate.function == "quantile":
        return _quantile(values[0], values[1], parts[1], plan, grid, miss)
    count, errors = values[0], [reach(plan.noise(part, grid), miss) for part in parts]
    # From here on, values run from -1 to 1.
    total, total_error = values[1] / grid.width, errors[1] / grid.width
    mean, half = _mean(count, errors[0], total, total_error), grid.width / 2
    if aggregate.function == "mean":
        return mean.scaled(half * grid.step, (grid.low + half) / half)
    squares, squares_error = values[2] / grid.square_width, errors[2] / grid.square_width
    spread = _variance(count, mean, squares, (errors[0], total_error, squares_error))
    if aggregate.of_sample:
        rows = (np.maximum(count + sign * errors[0], 2) for sign in (0, 1, -1))
        spread = Estimate(*(part * n / (n - 1) for part, n in zip(spread, rows, strict=True)))
        spread.value[count < 2] = np.nan
    spread = spread.scaled((half * grid.step) ** 2)
    return spread if aggregate.function == "variance" else Estimate(*map(np.sqrt, spread))


def _mean(count: Floats, count_error: float, total: Floats, total_error: float) -> Estimate:
    """Fieller's interval: the means m for which total - m * count could be noise alone."""
    value = np.where(count >= 1, np.clip(total / np.maximum(count, 1), -1, 1), np.nan)
    is_clear = count > count_error
    square = np.where(is_clear, count**2 - count_error**2, 1)
    width = np.sqrt((count_error * total) ** 2 + square * total_error**2)
    low, high = (np.clip((count * total + sign * width) / square, -1, 1) for sign in (-1, 1))
    return Estimate(value, np.where(is_clear, low, -1), np.where(is_clear, high, 1))


def _variance(
    count: Floats, mean: Estimate, squares: Floats, errors: tuple[float, ...]
) -> Estimate:
    """The errors are carried through, with the steepest slopes that the mean's interval allows.

    `squares` is the sum of 2x² - 1, and `errors` are those of the count, the total and it.
    """
    rows, centre = np.maximum(count, 1), np.nan_to_num(mean.value)
    second = np.clip(squares / rows, -1, 1)
    value = (squares / rows + 1) / 2 - centre**2
    slope = np.abs(centre) + np.maximum(-mean.low, mean.high)  # m² - c² = (m + c)(m - c)
    of_count = np.maximum(*(abs((centre + end) * end - second / 2) for end in mean[1:]))
    error = np.sqrt((of_count * errors[0]) ** 2 + (slope * errors[1]) ** 2 + errors[2] ** 2 / 4)
    error /= rows
    is_clear = count > 2 * errors[0]
    return Estimate(
        np.where(count >= 1, np.clip(value, 0, 1), np.nan),
        np.where(is_clear, np.clip(value - error, 0, 1), 0),
        np.where(is_clear, np.clip(value + error, 0, 1), 1),
    )


def _quantile(
    chosen: Floats,
    around: Floats,
    ranks: QueryMeasurement,
    plan: QueryPlan,
    grid: Grid,
    miss: float,
) -> Estimate:
    """Each end moves inwards for as long as the noisy counts show the quantile to lie further in.

    It can pass the quantile only by an error at the first edge beyond it, so the several tests
    together miss no more often than one.
    """
    rank, noise = float(ranks.rank or 0), plan.noise(ranks)
    rows, bins = around.sum(axis=1), around.shape[1]
    excess = np.cumsum(around, axis=1)[:, :-1] - rank * rows[:, None]  # of rows below each edge
    below = np.arange(1, bins)
    deviation = np.sqrt(noise.variance * (below * (1 - rank) ** 2 + (bins - below) * rank**2))
    clearly = deviations(noise, miss) * deviation + np.clip(deviation, 1e-6, 0.5)
    edges = chosen[:, None] + offsets(grid)
    from_below = np.logical_and.accumulate(excess < -clearly, axis=1)
    from_above = np.logical_and.accumulate((excess > clearly)[:, ::-1], axis=1)[:, ::-1]
    low = np.where(from_below, edges, 0).max(axis=1, initial=0)
    high = np.where(from_above, edges - 1, grid.width).min(axis=1, initial=grid.width)
    rounding = 0 if ranks.argument and ranks.argument.whole and grid.step == 1 else 0.5
    found = Estimate(
        np.where(rows >= 1, chosen, np.nan),
        np.maximum(np.minimum(low, chosen) - rounding, 0),
        np.minimum(np.maximum(high, chosen) + rounding, grid.width),
    )
    digits = 1 - math.floor(math.log10(grid.step))  # or 0.3 would show as 0.30000000000000004
    return Estimate(*(np.round(part, digits) for part in found.scaled(grid.step, grid.low)))
