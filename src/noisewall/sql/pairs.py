"""Estimators of how two numbers vary together.

Each takes alpha, a count, the centred sums of the two numbers and of their product, and then any
sums of squares. An interval adds in quadrature how far each statistic's margin moves the estimate.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.sql.estimates import Estimate, joint_margin
from noisewall.sql.measurements import NoisyStatistic

_ROUNDING = 2.0**-27  # A smaller variance, in units of half the bounds' width, may be none.


def covariance(alpha: float, *noisy: NoisyStatistic, of_sample: bool = False) -> Estimate:
    def of(moments: "_Moments") -> Floats:
        rows = np.where(moments.rows >= 1 + of_sample, moments.rows, np.nan)
        return moments.covariance * rows / (rows - of_sample)

    most = math.prod(_half_width(own) for own in noisy[1:3]) * (1 + of_sample)
    return _propagated(of, alpha, noisy, most)


def correlation(alpha: float, *noisy: NoisyStatistic) -> Estimate:
    def of(moments: "_Moments") -> Floats:
        return moments.covariance / np.sqrt(moments.variance(1, 4) * moments.variance(2, 5))

    return _propagated(of, alpha, noisy, 1)


def slope(alpha: float, *noisy: NoisyStatistic) -> Estimate:
    """Return the slope of the first number's regression on the second."""
    return _propagated(lambda own: own.covariance / own.variance(2, 4), alpha, noisy, np.inf)


class _Moments:
    """What some values of the statistics say. Places are those of the estimators' arguments."""

    def __init__(self, noisy: Sequence[NoisyStatistic], values: Sequence[Floats]) -> None:
        self._noisy, self._values = noisy, values
        self.rows = np.where(values[0] >= 1, values[0], np.nan)

    @property
    def covariance(self) -> Floats:
        terms = (self._noisy[place].measurement.argument for place in (1, 2))
        x, y = (self._mean(n) - sum(term.bounds) / 2 for n, term in enumerate(terms, 1) if term)
        return self._mean(3) - x * y

    def variance(self, centred: int, squares: int) -> Floats:
        grid = self._noisy[centred].grid
        mean = self._values[centred] / grid.width / self.rows
        spread = (self._values[squares] / grid.square_width / self.rows + 1) / 2 - mean**2
        return np.where(spread > _ROUNDING, spread, np.nan) * _half_width(self._noisy[centred]) ** 2

    def _mean(self, place: int) -> Floats:
        grid = self._noisy[place].grid
        return (self._values[place] / self.rows + grid.low + grid.high) / 2 * grid.step


def _half_width(noisy: NoisyStatistic) -> float:
    return noisy.grid.width * noisy.grid.step / 2


def _propagated(
    function: Callable[[_Moments], Floats],
    alpha: float,
    noisy: Sequence[NoisyStatistic],
    most: float,
) -> Estimate:
    """If a margin leaves the function undefined, the interval is all that it could be."""
    values = [own.values for own in noisy]
    value, below, above = function(_Moments(noisy, values)), 0.0, 0.0
    for place, own in enumerate(noisy):
        shifted = (own.values + sign * joint_margin(own, alpha) for sign in (-1, 1))
        tried = ([*values[:place], end, *values[place + 1 :]] for end in shifted)
        moves = np.array([function(_Moments(noisy, other)) - value for other in tried])
        below, above = (
            below + moves.min(axis=0, initial=0) ** 2,
            above + moves.max(axis=0, initial=0) ** 2,
        )
    low, high = np.fmax(value - below**0.5, -most), np.fmin(value + above**0.5, most)
    return Estimate(np.clip(value, -most, most), np.minimum(low, most), np.maximum(high, -most))
