"""The prior of a set of counts, learned from their own noisy measurements.

A regression corrects a first guess of each count, and a mixture says how far counts stray from the
result. The mixture's weights are those of maximum marginal likelihood, as in adaptive shrinkage
(Stephens 2017, "False discovery rates: a new deal"). Where the measurements are faint, both stay
near what related counts have shown, and the doubt that is left goes into the draws.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Floats, Mask, scatter_key
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.posterior import (
    DISPERSIONS,
    SIZES,
    Mixture,
    Noisy,
    Posterior,
    classes,
    likelihoods,
    ratios,
)

SAMPLE = 12_000  # counts; more would cost time and teach little

_WIDE = (DISPERSIONS > 1) / (DISPERSIONS > 1).sum()
# Nothing is ruled out, but the widest components add no more variance than the others.
_BROAD = 1 / (DISPERSIONS + DISPERSIONS[-3]) / (1 / (DISPERSIONS + DISPERSIONS[-3])).sum()
_ROUNDS, _STEPS = 40, 6  # of the two fits
_LARGEST_EFFECT = 12.0  # on the logarithm of an expected count


@dataclass(frozen=True)
class Counts:
    """Measured counts, with what predicts them. The last axis runs over the counts."""

    base: Floats  # a first guess
    features: Floats  # [feature, count]: the logarithms of factors that may improve it
    apart: Mask  # whether that guess has little to go on
    free: Floats  # the part of its variance that its margins leave
    values: Floats  # this and the next two are as in `Noisy`
    precision: Floats
    kurtosis: Floats

    @classmethod
    def of(
        cls, noisy: Noisy, base: Floats, features: Floats, free: Floats, apart: Mask | None = None
    ) -> "Counts":
        """Flatten tables of counts."""
        apart = np.zeros(base.shape, bool) if apart is None else apart
        flat = (own.ravel() for own in (free, *noisy))
        return cls(base.ravel(), features.reshape(len(features), base.size), apart.ravel(), *flat)

    @classmethod
    def joined(cls, pieces: Iterable["Counts"]) -> "Counts":
        by_field = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in by_field))

    @classmethod
    def stored(cls, bundle: Bundle) -> "Counts":
        return cls(*(np.array(bundle[field.name]) for field in fields(cls)))

    def sample(self, most: int) -> "Counts":
        """Return some that can teach. Those that stand out of the noise come oftener."""
        signal = np.minimum((self.base + 1) ** 2 * self.precision, 1) * self.base / (self.base + 1)
        chosen = np.flatnonzero((signal > 0) & (self.free >= tuning.LEAST_FREE))
        if len(chosen) > most:
            lots = scatter_key(chosen) / 2.0**64 / np.sqrt(signal[chosen])
            chosen = np.sort(chosen[np.argpartition(lots, most)[:most]])
        return Counts(*(values.take(chosen, axis=-1) for values in vars(self).values()))

    def likelihoods(self, mean: Floats) -> Floats:
        """Return each count's likelihoods by component, which add up to one.

        A count that is much of a margin must lie near its mean, so its gap is scaled up to that of
        a free count. The twelfths allow for the scaled count being no whole number.
        """
        values = mean + (self.values - mean) / np.sqrt(self.free)
        noise = np.maximum((1 / self.precision + 1 / 12) / self.free - 1 / 12, 1e-9)
        found = likelihoods(Noisy(values, 1 / noise, self.kurtosis), mean)[0] + 1e-300
        return found / found.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Prior:
    """A count's mean is base exp(effects . features), and its mixture is that of its class.

    Attributes:
        weights: By class and component.
        usual: The weights of all ordinary counts together.
        doubt: A square root of the effects' covariance.
        weight_doubt: The same, by class, for the logarithms of the weights.
        whole: As in `Mixture`. It only saves time.
    """

    effects: Floats
    weights: Floats
    usual: Floats
    doubt: Floats
    weight_doubt: Floats
    whole: tuple[float, float] = 0.0, 0.0

    @classmethod
    def around(cls, effects: Floats, usual: Floats = _BROAD) -> "Prior":
        """Return a start for learning. By default it knows nothing of how counts vary."""
        doubt = np.eye(len(effects)) / np.sqrt(tuning.EFFECT_PRECISION)
        weight_doubt = np.tile(np.eye(len(usual)), (2 * SIZES, 1, 1))
        return cls(effects, np.repeat([usual, _WIDE], SIZES, axis=0), usual, doubt, weight_doubt)

    def variance(self, mean: Floats) -> Floats:
        """Return the typical variance of counts with these means, which outliers do not decide."""
        return mean * ratios(mean, self._dispersion)

    @cached_property
    def _dispersion(self) -> float:
        return np.exp(self.usual @ np.log(DISPERSIONS + DISPERSIONS[1] / 4))

    def mean(self, base: Floats, features: Floats) -> Floats:
        exponent = self.effects @ features.reshape(len(features), base.size)
        exponent = np.minimum(np.maximum(exponent, -_LARGEST_EFFECT), _LARGEST_EFFECT)
        return base * np.exp(exponent.reshape(base.shape))

    def posterior(
        self, noisy: Noisy, mean: Floats, apart: Mask | None = None, lots: Floats | None = None
    ) -> Posterior:
        return self._mixture.posterior(noisy, mean, apart, lots)

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture(self.weights, self.whole)

    def drawn(self, random: np.random.Generator, error: float) -> "Prior":
        """Return another prior that the measurements allow, by Laplace's approximation.

        Its dispersions are then `widened` by the model's error.
        """
        effects = self.effects + self.doubt @ random.normal(size=len(self.effects))
        weights = self.weights * np.exp(self.weight_doubt @ random.normal(size=len(DISPERSIONS)))
        weights /= weights.sum(axis=1, keepdims=True)
        return replace(self, effects=effects, weights=weights).widened(error)

    def widened(self, error: float) -> "Prior":
        """Return it with dispersions about exp(error) times as large, by moving the weights."""
        places = np.arange(len(DISPERSIONS))
        moved = (places + error / np.log(4)).clip(0, places[-1])
        return replace(self, weights=self.weights @ (1 - np.abs(moved[:, None] - places)).clip(0))

    def learned_from(self, pieces: list[Counts]) -> "Prior":
        """Return the prior that best explains the counts, near this one where they say little."""
        if not pieces or len((counts := Counts.joined(pieces).sample(SAMPLE)).base) == 0:
            return self
        prior = self.with_effects_from(counts)
        mean = prior.mean(counts.base, counts.features)
        return prior.with_weights_from(counts.likelihoods(mean), mean, counts.apart)

    def with_effects_from(self, counts: Counts) -> "Prior":
        """Fit the regression by quasi-likelihood, in which an outlier has little say."""
        prior, design = self, counts.features
        if design.size == 0:
            return self
        ridge = tuning.EFFECT_PRECISION * np.eye(len(design))
        for _ in range(_STEPS):
            mean = prior.mean(counts.base, design)
            gaps = counts.values - mean
            variance = 1 / counts.precision + self.variance(mean) * counts.free
            variance += (gaps / tuning.CLEAR) ** 2
            curvature = (design * (mean**2 / variance)) @ design.T + ridge
            slope = design @ (mean * gaps / variance) - ridge @ (prior.effects - self.effects)
            step = np.linalg.solve(curvature, slope)
            prior = replace(prior, effects=prior.effects + step / max(np.abs(step).max() * 2, 1))
        return replace(prior, doubt=_root_of_inverse(curvature))

    def usual_in(self, likelihood: Floats) -> Floats:
        """Return the weights of one mixture for all these counts, near this prior's."""
        return _likeliest(likelihood, self.usual)

    def with_weights_from(self, likelihood: Floats, mean: Floats, apart: Mask) -> "Prior":
        """Fit the mixture of all counts near this one's, and then that of each class near it."""
        start = Prior.around(self.effects, self.usual_in(likelihood[~apart]))
        weights, weight_doubt, kinds = start.weights, start.weight_doubt, classes(mean, apart)
        weights[SIZES:] = _likeliest(likelihood[apart], _WIDE)
        for index in np.flatnonzero(np.bincount(kinds)):
            own = likelihood[kinds == index]
            weights[index] = _likeliest(own, weights[index])
            scores = own * weights[index] / (own @ weights[index])[:, None] - weights[index]
            weight_doubt[index] = _root_of_inverse(scores.T @ scores + np.eye(len(DISPERSIONS)))
        return replace(start, doubt=self.doubt)


def _likeliest(likelihood: Floats, start: Floats) -> Floats:
    """Return a mixture's weights, by expectation-maximisation. No weight falls to zero."""
    pseudo_counts = tuning.PSEUDO_COUNTS * start + tuning.PADDING * _BROAD
    weights = pseudo_counts / pseudo_counts.sum()
    likelihood = np.asfortranarray(likelihood)  # The products below are then faster.
    for _ in range(_ROUNDS if len(likelihood) else 0):
        counts = weights * ((1 / (likelihood @ weights)) @ likelihood) + pseudo_counts
        weights = counts / counts.sum()
    return weights


def _root_of_inverse(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(np.maximum(values, 1e-9)) @ vectors.T
