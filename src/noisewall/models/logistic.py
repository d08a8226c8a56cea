"""Logistic regression by a few Newton steps on noisy gradients.

Each further gradient makes all of them noisier, so steps must be few and long. The curvature costs
next to nothing: it is that of normal columns with the measured covariance.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import ndtri

from noisewall.compute.arrays import Floats
from noisewall.models.estimator import Price, PrivateClassifier
from noisewall.models.survey import REST, ColumnSummary, TrainingData, means_and_covariance, survey
from noisewall.privacy.mechanisms.vectors import LARGEST_WEIGHT, Noisy, class_probabilities

_PRODUCTS = REST / 5
_MAX_STEPS = 30
_SETTLED = 2  # a gradient's square over its noise's, below which one last step takes all
_POINTS = 256  # over which the curvature is averaged


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(PrivateClassifier):
    """Logistic regression with an intercept, for X within `bounds` and two or more `classes`.

    Every `fit` charges its budget to `account`, or to that of `spec`. See docs/models.md.
    """

    def _learn(self, records: TrainingData, price: Price) -> None:
        found = survey(records, self._bounds, max_shortened=0.6)
        products, rest = _products(found)
        classes = len(self.classes_)
        miss = 1 - found.noisiness / classes
        search = _Search(products, self._outputs, miss)
        shares = _step_shares(found, rest)
        while shares:
            share = shares.pop(0)
            # At first all classes are as likely, so none can be missed by much.
            allowed = miss if search.weights.any() else 1 - 1 / classes
            gradient = records.kernel.balanced_gradient(
                search.weights, allowed, records.budget.share(share), len(shares)
            )
            search.advance(gradient)
            if shares and np.mean((gradient.values / gradient.deviation) ** 2) < _SETTLED:
                shares = [sum(shares, Fraction(0))]
        self._keep(found.frame, search.weights)


def _products(found: ColumnSummary) -> tuple[Floats, Fraction]:
    """And the share that is left. They are measured only if they would stand out of the noise."""
    level = found.records.deviation(_PRODUCTS) * found.bound**2 / 2 * len(found.guess) ** 0.5
    if level > np.diag(found.guess).mean():
        return found.guess, REST
    return found.blend(found.products(_PRODUCTS)), REST - _PRODUCTS


def _step_shares(found: ColumnSummary, rest: Fraction) -> list[Fraction]:
    """More steps where noise is small. The later ones, which settle the answer, get more."""
    noise = found.records.deviation(rest) * found.bound * len(found.guess) ** 0.5
    steps = int(np.clip(round(1.4 * (found.rows / noise) ** 0.25), 2, _MAX_STEPS))
    parts = [steps - 1 + 3 * step for step in range(steps)]
    return [rest * part / sum(parts) for part in parts]


class _Search:
    def __init__(self, products: Floats, outputs: int, miss: float) -> None:
        self.weights = np.zeros((len(products), outputs))
        self._products, self._miss = products, miss
        self._step, self._gradient = np.zeros((2, self.weights.size))
        self._variance = 0.0  # of the noise in the gradient
        self._stiffening = np.zeros((self.weights.size, self.weights.size))
        quantiles = np.tile(ndtri((np.arange(_POINTS) + 0.5) / _POINTS), (outputs, 1))
        self._normal = np.random.default_rng(0).permuted(quantiles, axis=1).T

    def advance(self, gradient: Noisy) -> None:
        values, (size, outputs) = gradient.values, self.weights.shape
        if outputs > 1:  # moving all scores together changes nothing
            values = values - values.mean(axis=1, keepdims=True)
        self._observe(values.ravel(), gradient.deviation[0, 0] ** 2)
        damping = np.repeat(np.r_[0.1, np.ones(size - 1)], outputs) * (
            2 * self._variance**0.5 + 0.01
        )
        step = np.linalg.solve(self._curvature(self.weights) + np.diag(damping), self._gradient)

        # No step may promise to gain more than there is to gain, or move the scores very far.
        rows, moves = self._products[0, 0], step.reshape(size, outputs)
        gain = step @ self._gradient / (0.7 * np.log(max(outputs, 2)) * rows)
        distance = np.sqrt(abs(np.sum(moves * (self._products @ moves))) / (9 * outputs * rows))
        self._step = step / max(gain, distance, 1)
        moved = self.weights + self._step.reshape(size, outputs)
        self.weights = np.clip(moved, -LARGEST_WEIGHT, LARGEST_WEIGHT)

    def _observe(self, measured: Floats, noise: float) -> None:
        """Weigh a gradient against the one that was expected, or learn from an overshoot."""
        step = self._step
        if not step.any():
            self._gradient, self._variance = measured, noise
            return
        change = self._curvature(self.weights - step.reshape(self.weights.shape) / 2) @ step
        surprise, probability = measured - self._gradient + change, self._variance + noise
        misfit = max(np.mean(surprise**2) - probability, 0) + 0.02 * np.mean(change**2)
        overshoot = -surprise @ step
        if overshoot > max(2 * np.sqrt(probability * step @ step), 0.3 * step @ change):
            missed = -surprise * misfit / (misfit + probability)
            missed += step * (overshoot - missed @ step) / (step @ step)
            self._stiffening += np.outer(missed, missed) / overshoot
            self._gradient, self._variance = measured, noise
        else:
            self._gradient = measured - surprise * noise / (probability + misfit)
            self._variance = noise * (self._variance + misfit) / (probability + misfit)

    def _curvature(self, weights: Floats) -> Floats:
        """A normal row is its mean given its scores, plus a rest that the scores do not see."""
        (size, outputs), (means, covariance) = weights.shape, means_and_covariance(self._products)
        variances, axes = np.linalg.eigh(weights.T @ covariance @ weights)
        loadings = covariance @ weights @ axes / np.sqrt(np.maximum(variances, 1e-9))
        points = means + self._normal @ loadings.T
        probabilities = class_probabilities(points @ weights)
        counts = np.minimum(self._miss / (1 - probabilities.min(axis=1)), 1)[:, None, None]
        probabilities = probabilities[:, -outputs:, None]
        bends = counts * probabilities * (np.eye(outputs) - probabilities.transpose(0, 2, 1))
        seen = np.tensordot(points[:, :, None, None] * bends[:, None], points, (0, 0))
        total = seen.transpose(0, 1, 3, 2).reshape(size * outputs, -1)
        total += np.kron(covariance - loadings @ loadings.T, bends.sum(axis=0))
        return total * self._products[0, 0] / _POINTS + self._stiffening
