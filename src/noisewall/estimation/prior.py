"""Priors for counts, learned from their noisy measurements by maximum marginal likelihood."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from noisewall.arrays import Floats, scatter
from noisewall.estimation.posterior import log_evidence

SAMPLE = 12_000  # counts; enough for a dozen parameters

_STEPS = 8
_DIFFERENCE = 0.15  # on the log scale; wide enough to smooth over the posterior's strides
_TYPICAL = 10.0  # the count at which the first dispersion parameter applies


@dataclass(frozen=True)
class Counts:
    """Measured counts, with what predicts them. The last axis runs over the counts."""

    base: Floats  # a first guess
    features: Floats  # [feature, count]: the logarithms of factors that may improve it
    damping: Floats  # the part of the prior's excess variance that shows in this count
    measured: Floats
    precision: Floats

    @classmethod
    def sample(cls, pieces: Iterable["Counts"]) -> "Counts":
        by_field = zip(*([getattr(p, f.name) for f in fields(cls)] for p in pieces), strict=True)
        whole = cls(*(np.concatenate(arrays, axis=-1) for arrays in by_field))
        chosen = scatter(np.flatnonzero((whole.base > 0) & (whole.precision > 0)))[:SAMPLE]
        return cls(*(getattr(whole, field.name)[..., chosen] for field in fields(cls)))


@dataclass(frozen=True)
class Prior:
    """mean = base * exp(weights . features), and excess = exp(a) * (mean / typical)^b."""

    weights: Floats
    dispersion: Floats  # a and b

    @classmethod
    def vague(cls, weights: Floats) -> "Prior":
        """A spread that grows as the 3/4 power of the size, as that of most populations does."""
        return cls(weights, np.array([1.0, 0.5]))

    def predict(self, base: Floats, features: Floats) -> tuple[Floats, Floats]:
        """The prior mean and excess variance of each count."""
        mean = base * np.exp(np.tensordot(self.weights, features, 1).clip(-20, 20))
        return mean, self.excess(mean)

    def excess(self, mean: Floats) -> Floats:
        logarithm = self.dispersion[0] + self.dispersion[1] * _size(mean)
        return np.exp(logarithm.clip(-4, 25))

    def learned_from(self, counts: Counts, heavy_tails: bool) -> "Prior":
        """The prior that best explains the counts, staying near this one where they say little."""
        start = np.concatenate((self.weights, self.dispersion))
        stiffness = np.concatenate((np.full(len(self.weights), 8.0), [2.0, 25.0]))

        def prior_at(parameters: Floats) -> "Prior":
            return Prior(parameters[:-2], parameters[-2:])

        def evidence(mean: Floats, excess: Floats) -> Floats:
            damped = excess * counts.damping
            return log_evidence(mean, damped, counts.measured, counts.precision, heavy_tails)

        def score(parameters: Floats) -> float:
            fit = evidence(*prior_at(parameters).predict(counts.base, counts.features)).sum()
            return float(fit - stiffness @ (parameters - start) ** 2 / 2)

        best, best_score, wider = start, score(start), np.exp(_DIFFERENCE)
        for _ in range(_STEPS):
            mean, excess = prior_at(best).predict(counts.base, counts.features)
            by_mean = evidence(mean * wider, excess) - evidence(mean / wider, excess)
            by_excess = evidence(mean, excess * wider) - evidence(mean, excess / wider)
            by_weights = counts.features * (by_mean + best[-1] * by_excess)
            gradients = np.vstack((by_weights, by_excess, by_excess * _size(mean))) / (
                2 * _DIFFERENCE
            )
            # The gradients' own scatter stands in for the curvature (Berndt et al. 1974). One
            # outlier would dominate it, so each count's part is limited.
            limited = gradients / np.maximum(np.linalg.norm(gradients, axis=0) / 10, 1)
            curvature = limited @ gradients.T + np.diag(stiffness)
            step = np.linalg.solve(curvature, gradients.sum(axis=1) - stiffness * (best - start))
            step /= max(np.abs(step).max() / 2, 1)
            for length in (1, 0.3, 0.1):
                if (gain := score(best + length * step) - best_score) > 0:
                    best, best_score = best + length * step, best_score + gain
                    break
            if not gain > 1:
                break
        return prior_at(best)


def _size(mean: Floats) -> Floats:
    """Below one record, a smaller mean makes a count rarer but its clumps no smaller."""
    return np.log((mean + 1) / _TYPICAL)
