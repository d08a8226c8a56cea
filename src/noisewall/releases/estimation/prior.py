"""Priors for counts, learned from their noisy measurements by maximum marginal likelihood."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields

import numpy as np

from noisewall.compute.arrays import Array, Floats, scatter
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.posterior import log_evidence

_STEPS = 12
_WORTH_THREADS = 2000  # counts
_DIFFERENCE = 0.15  # on the log scale; wide enough to smooth over the posterior's strides


@dataclass(frozen=True)
class Counts:
    """Measured counts, with what predicts them. The last axis runs over the counts."""

    base: Floats  # a first guess
    features: Floats  # [feature, count]: the logarithms of factors that may improve it
    apart: Floats  # 1 for a kind of count that has a dispersion of its own, else 0
    damping: Floats  # the part of the prior's excess variance that shows in this count
    measured: Floats
    precision: Floats

    @classmethod
    def sample(cls, pieces: Iterable["Counts"]) -> "Counts":
        by_field = zip(*(vars(piece).values() for piece in pieces), strict=True)
        whole = cls(*(np.concatenate(arrays, axis=-1) for arrays in by_field))
        # A count that is drowned in noise says nothing, and would only add numerical error.
        signal = (whole.base + tuning.SMALL_COUNT) ** 2 * whole.precision
        informative = (whole.base > 0) & (signal > tuning.LEAST_SIGNAL)
        return whole.at(scatter(np.flatnonzero(informative))[: tuning.SAMPLE])

    @classmethod
    def stored(cls, bundle: Bundle) -> "Counts":
        return cls(*(np.array(bundle[field.name]) for field in fields(cls)))

    def at(self, chosen: Array) -> "Counts":
        return Counts(*(values[..., chosen] for values in vars(self).values()))


@dataclass(frozen=True)
class Prior:
    """A regression for a count's mean and dispersion.

    The mean is base exp(weights . features). The excess variance is exp(a + c apart) (mean /
    typical)^b.
    """

    weights: Floats
    dispersion: Floats  # a, b and c
    known_size: float = 0.0  # where the dispersion is surest, on the scale of `_size`

    @classmethod
    def vague(cls, features: int) -> "Prior":
        return cls(np.zeros(features), np.array([1.0, tuning.GROWTH, 0]))

    def handed_down(self) -> "Prior":
        """Return a start for the level below, whose counts are smaller than this prior saw."""
        at_typical = self.dispersion[0] + (self.dispersion[1] - tuning.GROWTH) * self.known_size
        return Prior(np.zeros(len(self.weights)), np.array([at_typical, tuning.GROWTH, 0]))

    def mean(self, base: Floats, features: Floats) -> Floats:
        exponent = self.weights @ features.reshape(len(features), base.size)
        return base * np.exp(exponent.reshape(base.shape).clip(-20, 20))

    def excess(self, mean: Floats, apart: Floats | float = 0.0) -> Floats:
        """Return the variance beyond that of a Poisson count, as a multiple of the mean."""
        a, b, c = self.dispersion
        return np.exp((a + b * _size(mean) + c * apart).clip(-4, 25))

    def learned_from(self, pieces: list[Counts], heavy_tails: bool, threads: int = 1) -> "Prior":
        """Return the prior that best explains the counts, near this one where they say little."""
        if not pieces or len((counts := Counts.sample(pieces)).base) == 0:
            return self
        start = np.concatenate((self.weights, self.dispersion))
        of_weights = np.full(len(self.weights), tuning.WEIGHT_PRECISION)
        stiffness = np.append(of_weights, tuning.DISPERSION_PRECISIONS)

        def moments(parameters: Floats) -> tuple[Floats, Floats]:
            prior = Prior(parameters[:-3], parameters[-3:])
            mean = prior.mean(counts.base, counts.features)
            return mean, prior.excess(mean, counts.apart) * counts.damping

        def evidence(mean: Floats, excess: Floats) -> Floats:
            arrays = (mean, excess, counts.measured, counts.precision)
            if threads == 1 or len(mean) < _WORTH_THREADS:
                return log_evidence(*arrays, heavy_tails)
            slices = (np.array_split(array, threads) for array in arrays)
            with ThreadPoolExecutor(threads) as pool:
                return np.concatenate([*pool.map(log_evidence, *slices, [heavy_tails] * threads)])

        def score(parameters: Floats) -> float:
            penalty = stiffness @ (parameters - start) ** 2 / 2
            return float(evidence(*moments(parameters)).sum() - penalty)

        best, best_score, wider = start, score(start), np.exp(_DIFFERENCE)
        for _ in range(_STEPS):
            mean, excess = moments(best)
            variance = mean * (1 + excess) + 1 / counts.precision
            nudge = np.minimum(np.sqrt(variance) / mean / 2, _DIFFERENCE)
            by_mean = evidence(mean * (1 + nudge), excess) - evidence(mean * (1 - nudge), excess)
            by_excess = evidence(mean, excess * wider) - evidence(mean, excess / wider)
            by_mean, by_excess = by_mean / (2 * nudge), by_excess / (2 * _DIFFERENCE)
            # How each parameter moves the logarithms of the mean and of the excess.
            on_mean = np.vstack((counts.features, np.zeros((3, len(mean)))))
            growth = counts.features * best[-2] * mean / (mean + 1)
            on_excess = np.vstack((growth, np.ones(len(mean)), _size(mean), counts.apart))
            # Fisher scoring, with the information that a normal count would have.
            of_mean = np.maximum(mean**2 / variance, np.minimum(by_mean**2, 1))
            of_excess = np.minimum(by_excess**2, 2)
            curvature = (on_mean * of_mean) @ on_mean.T + (on_excess * of_excess) @ on_excess.T
            gradient = on_mean @ by_mean + on_excess @ by_excess - stiffness * (best - start)
            step = np.linalg.solve(curvature + np.diag(stiffness), gradient)
            step /= max(np.abs(step @ on_mean).max() / 2, np.abs(step @ on_excess).max() / 3, 1)
            for length in (1, 0.3, 0.1):
                if (gain := score(best + length * step) - best_score) > 0:
                    best, best_score = best + length * step, best_score + gain
                    break
            if not gain > 1:
                break
        known_size = np.average(_size(mean), weights=of_excess + 1e-12)
        return Prior(best[:-3], best[-3:], float(known_size))


def _size(mean: Floats) -> Floats:
    """Return the logarithm of a mean's size, on which the dispersion depends.

    Below one record, a smaller mean makes a count rarer but its clusters no smaller.
    """
    return np.log((mean + 1) / tuning.TYPICAL_COUNT)
