"""The posterior of one count, given a prior and a noisy measurement.

The prior is a beta negative binomial with a given mean and with variance mean * (1 + excess). It
can put nearly all its mass on zero, and its tail is a power law, so a clear measurement always
wins against it: an enclave or a dormitory is not shrunk away.
"""

import math
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import tuning

_SHARPEST = 0.02  # a smaller noise variance pins a whole number no better
_NEGLIGIBLE = 10.0  # on the scale of log probabilities
_MAX_POINTS = 400

_Shape = tuple[float, float, float]  # r, beta, and r + alpha + beta


class Posterior(NamedTuple):
    mean: Floats
    variance: Floats
    best: Floats  # the median where the measurement can tell counts apart, and else the mean


def posterior(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy_tails: bool
) -> Posterior:
    """Return each count's posterior. The noise is Laplace with `heavy_tails`, or else Gaussian."""
    flat = mean.ravel(), excess.ravel(), measured.ravel(), precision.ravel()
    centre, variance, median, _ = _posteriors(*flat, heavy_tails, False).reshape(4, *mean.shape)
    # The median has the least absolute error. But the medians of skewed priors fall short of the
    # sums that they must meet, and then the mean is the better guide.
    informative = (mean * (1 + excess) + tuning.MEDIAN_VARIANCE) * precision
    return Posterior(centre, variance, centre + (median - centre) * informative / (1 + informative))


def log_evidence(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy_tails: bool
) -> Floats:
    """Return each measurement's log marginal likelihood, up to a term that ignores the prior."""
    return _posteriors(mean, excess, measured, precision, heavy_tails, True)[3]


@kernel
def _posteriors(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy: bool, scored: bool
) -> Floats:
    """Return rows of means, variances, medians and, if `scored`, log marginal likelihoods."""
    result, points = np.zeros((4, len(mean))), np.zeros((3, _MAX_POINTS))
    counts, widths, weights = points[0], points[1], points[2]
    for k in range(len(mean)):
        if precision[k] <= 0 or mean[k] <= 0:
            result[0, k] = result[2, k] = mean[k]
            result[1, k] = mean[k] * (1 + excess[k])
            continue
        r = 2 * mean[k] / excess[k]
        alpha = 2 + (1 + 2 / excess[k]) * (1 + r)
        beta = excess[k] / 2 * (alpha - 1)
        shape, noise = (r, beta, r + alpha + beta), max(1 / precision[k], _SHARPEST)
        start = _start(mean[k], mean[k] * (1 + excess[k]), shape, measured[k], noise, heavy)
        if start[0] == 0 and not heavy and _is_small(measured[k], noise):
            used, peak = _count_up(shape, measured[k], noise, points)
        else:
            used, peak = _walk(start, shape, measured[k], noise, heavy, points)
            for point in range(used):
                weights[point] = math.exp(weights[point] - peak) * widths[point]

        mass = moment = square = 0.0
        for point in range(used):
            mass += weights[point]
            moment += weights[point] * (counts[point] - counts[0])
            square += weights[point] * (counts[point] - counts[0]) ** 2
        result[0, k] = counts[0] + moment / mass
        result[1, k] = max(square / mass - (moment / mass) ** 2, 0.0)
        point, missing = 0, mass / 2  # the median, with each point's mass spread over its width
        while weights[point] < missing:
            point, missing = point + 1, missing - weights[point]
        result[2, k] = counts[point] + widths[point] * (missing / weights[point] - 0.5)
        if scored:
            result[3, k] = peak + math.log(mass) + _log_prior(counts[0], r, alpha, beta)
    return result


@kernel
def _start(
    mean: float, variance: float, shape: _Shape, measured: float, noise: float, heavy: bool
) -> tuple[float, float, float]:
    """Return the first count that matters, and roughly the posterior's centre and spread."""
    r, beta, rest = shape
    spread = math.sqrt(1 / (1 / variance + 1 / noise))
    centre = spread**2 * (mean / variance + measured / noise)
    is_clear = measured > (14 if heavy else 9) * math.sqrt(noise)
    if not is_clear and (centre < 7 * spread or r < 4):
        return 0.0, centre, spread
    mode = measured if is_clear and (r < 4 or 9 * variance > noise) else max(centre, 1.0)
    for _ in range(4):
        bend = 1 / (mode + 1) + 1 / (mode + rest) - 1 / (mode + r) - 1 / (mode + beta)
        spread = math.sqrt(1 / (max(bend, 0.0) + 1 / noise))
        mode = max(mode + (_slope(mode, shape) + (measured - mode) / noise) * spread**2, mode / 2)
    return max(np.floor(mode - (8 if heavy else 6) * spread - 1), 0.0), mode, spread


@kernel
def _is_small(measured: float, noise: float) -> bool:
    """Return whether few counts matter, and their densities differ by less than a float holds."""
    return noise < 100 and measured < 30 and measured * measured < 400 * noise


@kernel
def _count_up(shape: _Shape, measured: float, noise: float, points: Floats) -> tuple[int, float]:
    """Do as `_walk` does, from zero in steps of one and under Gaussian noise, without logarithms.

    It notes the densities themselves, and returns the logarithm of the first.
    """
    r, beta, rest = shape
    density, peak, floor = 1.0, 1.0, math.exp(-_NEGLIGIBLE)
    rise, bend = math.exp((measured - 0.5) / noise), math.exp(-1 / noise)
    for count in range(_MAX_POINTS):
        points[0, count], points[1, count], points[2, count] = count, 1.0, density
        if density < floor * peak and count >= measured:
            break
        density *= rise * (count + r) * (count + beta) / ((count + 1) * (count + rest))
        rise, peak = rise * bend, max(peak, density)
    return count + 1, -measured * measured / (2 * noise)


@kernel
def _walk(
    start: tuple[float, float, float],
    shape: _Shape,
    measured: float,
    noise: float,
    heavy: bool,
    points: Floats,
) -> tuple[int, float]:
    """Note counts, their widths and log densities, in strides where the posterior is wide.

    Returns how many there are, and the highest density. The prior counts as 1 at the first.
    """
    count, centre, spread = start
    rate, deviation = math.sqrt(2 / noise), math.sqrt(noise)
    log_prior, peak, last, before = 0.0, -np.inf, -np.inf, 1.0
    for point in range(_MAX_POINTS):
        gap = abs(measured - count)
        level = log_prior - (rate * gap if heavy else gap * gap / (2 * noise))
        widest = spread + min(0.3 * max(count - centre, 0.0), deviation)
        stride = max(np.floor(min(0.25 * count, 0.7 * widest)), 1.0)
        points[0, point], points[1, point], points[2, point] = count, (before + stride) / 2, level
        peak, slope = max(peak, level), _slope(count + (stride - 1) / 2, shape)
        if level < min(last, peak - _NEGLIGIBLE):
            rise = 0.0
            if count < measured:  # a second peak may lie ahead, unless the prior falls too fast
                fall = -max(slope, _slope(measured, shape))
                rise = (
                    (rate - fall) * gap if heavy else max(gap - fall * noise, 0) ** 2 / (2 * noise)
                )
            if level + rise < peak - _NEGLIGIBLE:
                return point + 1, peak
        log_prior += stride * slope
        count, before, last = count + stride, stride, level
    return _MAX_POINTS, peak


@kernel
def _slope(count: float, shape: _Shape) -> float:
    """Return the logarithm of prior(count + 1) / prior(count)."""
    r, beta, rest = shape
    return math.log((count + r) * (count + beta) / ((count + 1) * (count + rest)))


@kernel
def _log_prior(count: float, r: float, alpha: float, beta: float) -> float:
    shared = math.lgamma(alpha + r) - math.lgamma(alpha) + math.lgamma(alpha + beta)
    if count > 0:
        shared += math.lgamma(count + r) - math.lgamma(count + 1) - math.lgamma(r)
        shared += math.lgamma(count + beta) - math.lgamma(beta)
    return shared - math.lgamma(count + r + alpha + beta)
