"""The shape of a range of numbers, from noisy histograms with different edges.

Noise in the empty cells of a loose range would put records far out, and ruin the mean. So a smooth
curve is fitted first, whose tails go on falling where noise hides them. Counts then leave the curve
only as far as the measurements insist.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize

from noisewall.compute.arrays import Floats, Ints

_GRID_STEP = 0.2  # on the axis
_KNOTS = 4 * np.sinh(np.arange(-30, 31) / 10)  # 0.4 apart in the middle of the axis
_CURVATURE = -1.0  # expected of the log density, as for a lognormal; a power law has 0
_WIGGLE = 1.5  # how far its slope strays from that, over one unit of the axis
_LACK_OF_FIT = 0.15  # of a count about the curve, as a share of the count
_SURPRISE = 2.5  # standard deviations, beyond which a count is believed and the curve is not
_LEAST_DEVIATION = 0.3
_EVALUATIONS = 40


@dataclass(frozen=True)
class NoisyHistogram:
    edges: Ints
    counts: Floats
    deviation: float


@dataclass(frozen=True)
class Axis:
    """Is even near the median, and logarithmic far from it."""

    median: float
    spread: float  # half the interquartile range

    @classmethod
    def of(cls, edges: Ints, counts: Floats) -> "Axis":
        low, median, high = quantiles(edges, counts, [0.25, 0.5, 0.75])
        return cls(median, max((high - low) / 2, 1))

    def __call__(self, ticks: Ints) -> Floats:
        return np.arcsinh((ticks - self.median) / self.spread)

    def grid(self, ends: Ints, unit: int) -> Ints:
        """Return multiples of `unit` between two ends, which lie evenly on the axis."""
        first, last = self(ends)
        ticks = self.median + self.spread * np.sinh(np.arange(first, last, _GRID_STEP))
        return (np.rint(ticks / unit).astype(np.int64) * unit).clip(*ends)


def quantiles(edges: Ints, counts: Floats, shares: Sequence[float]) -> Floats:
    """Return quantiles of a histogram whose counts are spread evenly over their cells."""
    below = np.append(0, np.cumsum(counts))
    return np.interp(np.multiply(shares, below[-1]), below, edges)


def estimate(
    edges: Ints, exposure: Floats, histograms: Sequence[NoisyHistogram], axis: Axis, rare: float
) -> Floats:
    """Return a count above zero for each cell between `edges`, which include all measured edges.

    `exposure` says how much a cell draws for its width. Where the curve has next to nobody, a count
    is believed only if it exceeds `rare` standard deviations.
    """
    counts = _curve(edges, exposure, histograms, axis)
    for own in sorted(histograms, key=lambda own: -own.deviation):
        starts = np.searchsorted(edges, own.edges)
        expected = np.add.reduceat(counts, starts[:-1])
        gaps = own.counts - expected
        noise = own.deviation * np.where(expected > own.deviation, _SURPRISE, rare)
        doubt = (_LACK_OF_FIT * expected) ** 2 + np.maximum(gaps**2 - noise**2, 0)
        believed = expected + gaps * doubt / (doubt + own.deviation**2)
        counts *= np.repeat(np.maximum(believed / expected, 1e-6), np.diff(starts))
    return counts


def _curve(
    edges: Ints, exposure: Floats, histograms: Sequence[NoisyHistogram], axis: Axis
) -> Floats:
    """Return the counts of a log density that is linear between knots, by robust least squares."""
    places = axis(edges)
    first, last = np.searchsorted(_KNOTS, places[[0, -1]])
    knots, middles = _KNOTS[max(first - 1, 0) : last + 1], (places[:-1] + places[1:]) / 2
    basis = np.column_stack([np.interp(middles, knots, own) for own in np.eye(len(knots))])
    widths = exposure * np.diff(edges) / axis.spread / np.cosh(middles)
    slopes = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]
    spans = (knots[2:] - knots[:-2]) / 2
    bends = np.diff(slopes, axis=0) / (_WIGGLE * np.sqrt(spans))[:, None]
    starts = [np.searchsorted(edges, own.edges[:-1]) for own in histograms]
    measured = np.concatenate([own.counts for own in histograms])
    # With these, arcsinh gives noise and lack of fit together a constant variance.
    scales = _LACK_OF_FIT / np.concatenate(
        [np.full(len(own.counts), max(own.deviation, _LEAST_DEVIATION)) for own in histograms]
    )

    def counts(logs: Floats) -> Floats:
        return widths * np.exp((basis @ logs).clip(-100, 50))

    def summed(by_cell: Floats) -> Floats:
        return np.concatenate([np.add.reduceat(by_cell, own) for own in starts])

    def residuals(logs: Floats) -> Floats:
        misfit = np.arcsinh(scales * summed(counts(logs))) - np.arcsinh(scales * measured)
        return np.append(misfit / _LACK_OF_FIT, bends @ logs - _CURVATURE * spans**0.5 / _WIGGLE)

    def jacobian(logs: Floats) -> Floats:
        steepness = scales / _LACK_OF_FIT / np.hypot(1, scales * summed(own := counts(logs)))
        return np.vstack([steepness[:, None] * summed(own[:, None] * basis), bends])

    start = np.log(max(histograms[-1].counts.sum(), 1) / 2) + _CURVATURE * knots**2 / 2
    found = scipy.optimize.least_squares(
        residuals, start, jacobian, loss="cauchy", f_scale=2, ftol=1e-4, max_nfev=_EVALUATIONS
    )
    return counts(found.x)
