"""Estimators and confidence intervals from noisy statistics.

Each estimator takes `alpha` and then the statistics that its aggregate names. Its interval misses
the exact answer on the kept and clamped rows with a probability of at most `alpha`.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.privacy.distributions import DiscreteGaussian, Distribution, beyond
from noisewall.sql.measurements import NoisyStatistic, rank_offsets

ALPHA = 0.1  # the probability that an answer's interval misses

_WIDEST_SUMMED = 200  # above this standard deviation, the continuous Gaussian stands in


class Estimate(NamedTuple):
    """A value and the ends of its interval, for each group. A value of NaN is NULL."""

    value: Floats
    low: Floats
    high: Floats

    def scaled(self, factor: float, shift: float = 0) -> "Estimate":
        return Estimate(*((part + shift) * factor for part in self))


def total(alpha: float, noisy: NoisyStatistic) -> Estimate:
    """Return a count or a sum as it was measured, which is unbiased."""
    values, within = noisy.values, np.array(margin(noisy.noise, alpha), float)
    if noisy.variance is not None:
        within = np.maximum(
            np.ceil(critical_value(noisy.noise, alpha) * noisy.variance**0.5 - 0.5), 0
        )
    low = values - within - (0 if noisy.excess is None else noisy.excess)
    return Estimate(values, low, values + within).scaled(noisy.grid.step)


def mean(alpha: float, count: NoisyStatistic, centred: NoisyStatistic) -> Estimate:
    """Return the ratio of the centred sum to the count, with Fieller's interval."""
    grid, half = centred.grid, centred.grid.width / 2
    return _standard_mean(alpha, count, centred).scaled(half * grid.step, (grid.low + half) / half)


def variance(alpha: float, *noisy: NoisyStatistic, of_sample: bool = False) -> Estimate:
    """Return the variance from a count, a centred sum and a sum of squares.

    Their errors are propagated with the steepest slopes that the mean's interval allows. Values
    are scaled to run from -1 to 1, where the kernel's squares are the sum of 2x² - 1.
    """
    count, grid, first = noisy[0].values, noisy[1].grid, _standard_mean(alpha, *noisy[:2])
    units = 1, grid.width, grid.square_width
    errors = [joint_margin(s, alpha) / unit for s, unit in zip(noisy, units, strict=True)]
    rows, centre = np.maximum(count, 1), np.nan_to_num(first.value)
    second = noisy[2].values / grid.square_width / rows
    value, second = (second + 1) / 2 - centre**2, np.clip(second, -1, 1)
    slope = np.abs(centre) + np.maximum(-first.low, first.high)  # m² - c² = (m + c)(m - c)
    of_count = np.maximum(*(abs((centre + end) * end - second / 2) for end in first[1:]))
    error = np.sqrt((of_count * errors[0]) ** 2 + (slope * errors[1]) ** 2 + errors[2] ** 2 / 4)
    is_clear = count > 2 * errors[0]
    spread = Estimate(
        np.where(count >= 1 + of_sample, np.clip(value, 0, 1), np.nan),
        np.where(is_clear, np.clip(value - error / rows, 0, 1), 0),
        np.where(is_clear, np.clip(value + error / rows, 0, 1), 1),
    )
    if of_sample:  # Bessel's correction, at each end for the count that widens the interval
        counts = (np.maximum(count + sign * errors[0], 2) for sign in (0, 1, -1))
        spread = Estimate(*(part * n / (n - 1) for part, n in zip(spread, counts, strict=True)))
    return spread.scaled((grid.width / 2 * grid.step) ** 2)


def stddev(alpha: float, *noisy: NoisyStatistic, of_sample: bool = False) -> Estimate:
    """Return the square root of the variance and of its interval."""
    return Estimate(*map(np.sqrt, variance(alpha, *noisy, of_sample=of_sample)))


def quantile(alpha: float, choice: NoisyStatistic, ranks: NoisyStatistic) -> Estimate:
    """Return the chosen quantile, with an interval from the noisy counts of rows around it.

    Each end moves inwards for as long as the counts show the quantile to lie further in. It can
    pass the quantile only by an error at the first edge beyond it, so the several tests together
    miss no more often than one.
    """
    (_, term, fraction), around, grid, noise, *_ = ranks
    chosen, rank = choice.values, float(fraction or 0)
    rows, bins = around.sum(axis=1), around.shape[1]
    excess = np.cumsum(around, axis=1)[:, :-1] - rank * rows[:, None]  # of rows below each edge
    below = np.arange(1, bins)
    deviation = np.sqrt(noise.variance * (below * (1 - rank) ** 2 + (bins - below) * rank**2))
    clearly = critical_value(noise, alpha) * deviation + np.clip(deviation, 1e-6, 0.5)
    edges = chosen[:, None] + rank_offsets(grid)
    from_below = np.logical_and.accumulate(excess < -clearly, axis=1)
    from_above = np.logical_and.accumulate((excess > clearly)[:, ::-1], axis=1)[:, ::-1]
    low = np.where(from_below, edges, 0).max(axis=1, initial=0)
    high = np.where(from_above, edges - 1, grid.width).min(axis=1, initial=grid.width)
    rounding = 0 if term and term.whole and grid.step == 1 else 0.5
    found = Estimate(
        np.where(rows >= 1, chosen, np.nan),
        np.maximum(np.minimum(low, chosen) - rounding, 0),
        np.minimum(np.maximum(high, chosen) + rounding, grid.width),
    )
    digits = 1 - math.floor(math.log10(grid.step))  # or 0.3 would show as 0.30000000000000004
    return Estimate(*(np.round(part, digits) for part in found.scaled(grid.step, grid.low)))


def margin(noise: Distribution, alpha: float) -> int:
    """Return the least size that the noise exceeds with a probability of at most `alpha`."""
    if not isinstance(noise, DiscreteGaussian):
        return beyond(noise, alpha / 2) - 1
    if (sigma := math.sqrt(noise.sigma_squared)) > _WIDEST_SUMMED:
        return math.ceil(sigma * critical_value(noise, alpha) - 0.5)
    masses = np.exp(-np.square(np.arange(10 * sigma + 2) / sigma) / 2)
    within = 2 * np.cumsum(masses) - 1
    return int(np.searchsorted(within, (1 - alpha) * within[-1]))


def critical_value(noise: Distribution | None, alpha: float) -> float:
    """Return the standard deviations that a weighted sum of draws exceeds with `alpha`."""
    normal, laplace = -NormalDist().inv_cdf(alpha / 2), -math.log(alpha) / math.sqrt(2)
    return normal if isinstance(noise, DiscreteGaussian) else max(normal, laplace)


def joint_margin(noisy: NoisyStatistic, alpha: float) -> Floats:
    """Return a margin that also holds for a weighted sum, when margins are added in quadrature."""
    smooth = critical_value(noisy.noise, alpha) * np.sqrt(noisy.variances)
    return np.maximum(margin(noisy.noise, alpha), smooth) + (
        0 if noisy.excess is None else noisy.excess
    )


def _standard_mean(alpha: float, counted: NoisyStatistic, centred: NoisyStatistic) -> Estimate:
    """Return the mean of values that are scaled to run from -1 to 1.

    Fieller's interval holds the means m for which sum - m * count could be noise alone.
    """
    count, count_error = counted.values, joint_margin(counted, alpha)
    summed = centred.values / centred.grid.width
    sum_error = joint_margin(centred, alpha) / centred.grid.width
    value = np.where(count >= 1, np.clip(summed / np.maximum(count, 1), -1, 1), np.nan)
    is_clear = count > count_error
    square = np.where(is_clear, count**2 - count_error**2, 1)
    width = np.sqrt((count_error * summed) ** 2 + square * sum_error**2)
    low, high = (np.clip((count * summed + sign * width) / square, -1, 1) for sign in (-1, 1))
    return Estimate(value, np.where(is_clear, low, -1), np.where(is_clear, high, 1))
