"""The posterior of one count, given a prior and a noisy measurement.

The prior is a beta negative binomial with a given mean and with variance mean * (1 + excess). It
can put nearly all its mass on zero, and its tail is a power law, so a clear measurement always
wins against it: an enclave or a dormitory is not shrunk away.
"""

import math

import numpy as np

from noisewall.arrays import Floats
from noisewall.compiled import kernel

_SHARPEST = 0.02  # a smaller noise variance pins a whole number no better
_NEGLIGIBLE = 10.0  # on the scale of log probabilities


def posterior(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy_tails: bool
) -> tuple[Floats, Floats]:
    """Each count's posterior mean and variance. The noise is Laplace or else Gaussian."""
    arrays = (np.ravel(array) for array in (mean, excess, measured, precision))
    moments = _posteriors(*arrays, heavy_tails, False).reshape(3, *mean.shape)
    return moments[0], moments[1]


def log_evidence(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy_tails: bool
) -> Floats:
    """How well each prior predicts its measurement, up to a term that ignores the prior."""
    return _posteriors(mean, excess, measured, precision, heavy_tails, True)[2]


@kernel
def _posteriors(
    mean: Floats, excess: Floats, measured: Floats, precision: Floats, heavy: bool, scored: bool
) -> Floats:
    result = np.zeros((3, len(mean)))
    for k in range(len(mean)):
        if precision[k] <= 0 or mean[k] <= 0:
            result[0, k], result[1, k] = mean[k], mean[k] * (1 + excess[k])
        else:
            noise = max(1 / precision[k], _SHARPEST)
            moments = _posterior(mean[k], excess[k], measured[k], noise, heavy, scored)
            result[0, k], result[1, k], result[2, k] = moments
    return result


@kernel
def _posterior(
    mean: float, excess: float, measured: float, noise: float, heavy: bool, scored: bool
) -> tuple[float, float, float]:
    """Sum over the counts that matter, in strides where the posterior is wide."""
    r = 2 * mean / excess
    alpha = 2 + (1 + 2 / excess) * (1 + r)
    beta = excess / 2 * (alpha - 1)
    rest = r + alpha + beta
    rate = math.sqrt(2 / noise)

    prior_variance = mean * (1 + excess)
    spread = math.sqrt(1 / (1 / prior_variance + 1 / noise))
    centre = spread**2 * (mean / prior_variance + measured / noise)
    deviation, count = math.sqrt(noise), 0.0
    if measured > 9 * deviation or centre > 7 * spread:  # start near the mass, not from zero
        mode = measured if measured > 9 * deviation and prior_variance * 9 > noise else centre
        mode = max(mode, measured if r < 1 else 0.0, 1.0)
        for _ in range(4):
            slope = _slope(mode, r, beta, rest)
            bend = 1 / (mode + 1) + 1 / (mode + rest) - 1 / (mode + r) - 1 / (mode + beta)
            spread = math.sqrt(1 / (max(bend, 0.0) + 1 / noise))
            mode = max(mode + (slope + (measured - mode) / noise) * spread**2, mode / 2)
        count = max(math.floor(mode - (8 if heavy else 6) * spread - 1), 0.0)
        centre = mode
    first, log_prior, peak = count, 0.0, -np.inf
    mass = moment = square = 0.0
    before, last = 1.0, -np.inf
    while True:
        gap = abs(measured - count)
        level = log_prior - (rate * gap if heavy else gap * gap / (2 * noise))
        widest = spread + (0.3 * min(count - centre, deviation) if count > centre else 0.0)
        stride = max(math.floor(min(0.25 * count, 0.7 * widest)), 1.0)
        if level > peak:
            shrink, peak = math.exp(peak - level), level
            mass, moment, square = mass * shrink, moment * shrink, square * shrink
        weight = math.exp(level - peak) * (before + stride) / 2
        mass += weight
        moment += weight * (count - first)
        square += weight * (count - first) ** 2
        if level < min(last, peak - _NEGLIGIBLE):
            if count >= measured:
                break
            # A second peak may lie towards the measurement, unless the prior falls too fast.
            fall = -max(_slope(count, r, beta, rest), _slope(measured, r, beta, rest))
            rise = (rate - fall) * gap if heavy else max(gap - fall * noise, 0.0) ** 2 / (2 * noise)
            if level + rise < peak - _NEGLIGIBLE:
                break
        log_prior += stride * _slope(count + (stride - 1) / 2, r, beta, rest)
        count, before, last = count + stride, stride, level

    shift, score = moment / mass, 0.0
    if scored:
        score = peak + math.log(mass) + _log_prior(first, r, alpha, beta)
    return first + shift, max(square / mass - shift**2, 0.0), score


@kernel
def _slope(count: float, r: float, beta: float, rest: float) -> float:
    """The logarithm of prior(count + 1) / prior(count)."""
    return math.log((count + r) * (count + beta) / ((count + 1) * (count + rest)))


@kernel
def _log_prior(count: float, r: float, alpha: float, beta: float) -> float:
    return (
        math.lgamma(count + r)
        - math.lgamma(count + 1)
        - math.lgamma(r)
        + math.lgamma(count + beta)
        - math.lgamma(beta)
        + math.lgamma(alpha + r)
        - math.lgamma(alpha)
        + math.lgamma(alpha + beta)
        - math.lgamma(count + r + alpha + beta)
    )
