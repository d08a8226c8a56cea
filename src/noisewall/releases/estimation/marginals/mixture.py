"""The prior of a count around its expected value, and its posterior under Gaussian noise.

The prior is a mixture of negative binomial distributions with that mean, from Poisson to very wide.
Their weights are learned by maximum marginal likelihood, as in adaptive shrinkage (Stephens 2017,
"False discovery rates: a new deal"). So a clear measurement always overrules the expected value.
"""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation.marginals import tuning

# A component's variance is its mean times 1 + a + b * mean, for these a and b.
DISPERSIONS = np.array(
    [(0, 0), (0.1, 1 / 400), (0.3, 1 / 50), (0.7, 1 / 8), (1.5, 1 / 2), (5, 3), (100, 30)]
)
_ROUNDS = 60
_FAR_FROM_ZERO = 30.0
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Mixture:
    """The components' weights, for each class of expected values."""

    edges: Floats  # between the classes
    weights: Floats  # [class, component]

    @classmethod
    def fitted(cls, values: Floats, noise: Floats, expected: Floats) -> "Mixture":
        """Learn the weights from noisy counts, the variances of their noise, and their means."""
        likelihood = likelihoods(values, noise, expected, DISPERSIONS)
        even = np.full(len(DISPERSIONS), 1 / len(DISPERSIONS))
        shared = _likeliest(likelihood, even * tuning.PSEUDO_COUNTS)
        count = min(len(values) // tuning.COUNTS_IN_A_CLASS, tuning.MOST_CLASSES)
        if count < 2:
            return cls(np.zeros(0), shared[None])
        edges = np.quantile(expected, np.arange(1, count) / count)
        classes = np.searchsorted(edges, expected)
        prior = (shared * 3 + even) * tuning.PSEUDO_COUNTS
        return cls(
            edges, np.array([_likeliest(likelihood[classes == c], prior) for c in range(count)])
        )

    def posterior(self, values: Floats, noise: Floats, expected: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each true count."""
        flat = values.ravel(), noise.ravel(), expected.ravel()
        classes = np.searchsorted(self.edges, flat[2])
        mean, variance = _posteriors(*flat, classes, np.log(self.weights), DISPERSIONS)
        return mean.reshape(values.shape), variance.reshape(values.shape)


def _likeliest(likelihood: Floats, pseudo_counts: Floats) -> Floats:
    """Return a mixture's weights, by expectation-maximisation."""
    weights = pseudo_counts / pseudo_counts.sum()
    for _ in range(_ROUNDS):
        counts = weights * ((1 / (likelihood @ weights)) @ likelihood) + pseudo_counts
        weights = counts / counts.sum()
    return weights


@kernel
def likelihoods(values: Floats, noise: Floats, expected: Floats, dispersions: Floats) -> Floats:
    """Return each count's likelihood under each component, relative to its greatest."""
    found = np.empty((len(values), len(dispersions)))
    for count in range(len(values)):
        best = -np.inf
        for index in range(len(dispersions)):
            ratio = 1 + dispersions[index, 0] + dispersions[index, 1] * expected[count]
            found[count, index] = component(values[count], noise[count], expected[count], ratio)[0]
            best = max(best, found[count, index])
        for index in range(len(dispersions)):
            found[count, index] = math.exp(found[count, index] - best)
    return found


@kernel
def _posteriors(
    values: Floats,
    noise: Floats,
    expected: Floats,
    classes: Ints,
    log_weights: Floats,
    dispersions: Floats,
) -> tuple[Floats, Floats]:
    means, variances = np.empty(len(values)), np.empty(len(values))
    parts = np.empty((len(dispersions), 3))
    for count in range(len(values)):
        best = -np.inf
        for index in range(len(dispersions)):
            ratio = 1 + dispersions[index, 0] + dispersions[index, 1] * expected[count]
            log, mean, variance = component(values[count], noise[count], expected[count], ratio)
            parts[index, 0] = log + log_weights[classes[count], index]
            parts[index, 1], parts[index, 2] = mean, variance
            best = max(best, parts[index, 0])
        mass = mean = variance = 0.0
        for index in range(len(dispersions)):
            parts[index, 0] = math.exp(parts[index, 0] - best)
            mass += parts[index, 0]
            mean += parts[index, 0] * parts[index, 1]
        mean /= mass
        for index in range(len(dispersions)):
            variance += parts[index, 0] * (parts[index, 2] + (parts[index, 1] - mean) ** 2)
        means[count], variances[count] = mean, variance / mass
    return means, variances


@kernel
def component(value: float, noise: float, mean: float, ratio: float) -> tuple[float, float, float]:
    """Return the log likelihood, and the posterior's mean and variance, under one prior.

    The prior is negative binomial, with `ratio` times its mean as its variance. The likelihood
    lacks a factor that depends on the noise alone.
    """
    spread, deviation, gap = mean * ratio, math.sqrt(noise), value - mean
    is_faint = ratio * (abs(gap) + deviation) < 0.15 * noise
    if is_faint or (mean > _FAR_FROM_ZERO * ratio and gap * gap < 16 * (spread + noise)):
        gain = spread / (spread + noise)
        log = 0.5 * (math.log1p(-gain) if gain < 0.5 else math.log(noise / (spread + noise)))
        return log - 0.5 * gap * gap / (spread + noise), mean + gain * gap, gain * noise
    # Counting in steps of several records keeps the sum short under wide noise.
    step = max(min(deviation / 2, ratio), 1.0)
    odds = max(ratio / step - 1, 1e-6)
    shape, value, noise = mean / step / odds, value / step, noise / step**2
    log, centre, variance = _summed(value, noise, shape, odds)
    return log, centre * step, variance * step**2


@kernel
def _summed(value: float, noise: float, shape: float, odds: float) -> tuple[float, float, float]:
    """Sum over the whole numbers around the posterior's mode, where all its mass lies."""
    probability, at_zero = odds / (1 + odds), -shape * math.log1p(odds)
    start, log = 0.0, at_zero
    if (value * value > 40 * noise and value > 0.5) or shape * odds > _FAR_FROM_ZERO:
        start = max(value, 0.0)
        for _ in range(12):  # Newton's method
            slope = math.log((start + shape) / (start + 1) * probability) - (start - value) / noise
            bend = min(1 / (start + shape) - 1 / (start + 1), 0.0) - 1 / noise
            start = max(start - slope / bend, start / 4)
        start = math.floor(start + 0.5)
        log += math.lgamma(start + shape) - math.lgamma(start + 1) - math.lgamma(shape)
        log += start * math.log(probability)
    log -= 0.5 * (start - value) ** 2 / noise
    narrowing, mass, first, second = math.exp(-1 / noise), 1.0, 0.0, 0.0
    for sign in (1.0, -1.0):
        term, offset = 1.0, 0.0
        factor = math.exp(min((sign * (value - start) - 0.5) / noise, 200.0))
        while start + offset + sign >= 0 and abs(offset) < 400:
            lower = start + min(offset, offset + sign)
            rise = (lower + shape) / (lower + 1) * probability
            change = factor * (rise if sign > 0 else 1 / rise)
            term, factor, offset = term * change, factor * narrowing, offset + sign
            mass, first, second = mass + term, first + term * offset, second + term * offset**2
            if factor < 1 and change < 1 and term * offset**2 <= _NEGLIGIBLE * second:
                break
    shift = first / mass
    return log + math.log(mass), start + shift, max(second / mass - shift * shift, 0.0)
