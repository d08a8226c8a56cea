"""Logistic regression by a few Newton steps on noisy gradients.

Each further gradient makes all of them noisier, so steps must be few and long. The curvature costs
next to nothing: it is that of normal columns with the measured covariance.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from noisewall.compute.arrays import Array, Floats
from noisewall.errors import ArgumentError
from noisewall.models.estimator import Price, PrivateClassifier
from noisewall.models.intervals import LastStep, checked_level
from noisewall.models.survey import REST, ColumnSummary, TrainingData, means_and_covariance, survey
from noisewall.privacy.mechanisms.vectors import LARGEST_WEIGHT, Noisy, class_probabilities

_PRODUCTS = REST / 5
_MAX_STEPS = 30
_SETTLED = 2  # Below this ratio of a gradient's square to its noise's, one last step is taken.
_POINTS = 256  # over which the curvature is averaged
_LAST_STEP = Fraction(2, 3)  # of the steps' budget, if there are to be intervals
_SLOPE, _VARIANCE = Fraction(3, 10), Fraction(3, 20)  # of that
_MAX_WITH_INTERVALS = 256  # coefficients, since each row is held with a number for each


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(PrivateClassifier):
    """Differentially private logistic regression, as a scikit-learn classifier.

    It has an intercept, and takes two or more classes.

    Every `fit` charges the whole budget, so each clone and each fit of a grid search pays again.
    Declare bounds and classes without looking at the records. All arguments go by keyword.

    Args:
        epsilon: The budget, of pure differential privacy unless `delta` is given too.
        delta: With `epsilon`, the delta of approximate differential privacy.
        rho: The budget, of zero-concentrated differential privacy, in place of `epsilon`.
        neighbors: "replace" (the default) or "add-remove".
        account: The name of the data set's account in the ledger.
        spec: A path or a dict, in place of `account`. Its name, limit, neighbours, `id`,
            `max_rows` and `unknown` apply, and its budget is the default. Its files are not read.
        ledger: The ledger's file. By default it is the one in your data directory.
        analyst: The analyst whose allowance also pays.
        seed: Makes the noise repeatable. The fit is then uncharged and NOT PRIVATE.
        bounds: The public limits of X: `(low, high)`, each a number or one for each column, or a
            dict from a data frame's column names to `(low, high)`. Values beyond them are clipped.
        categories: A dict from a data frame's column names to the public list of their values, in
            place of bounds. Each but the first gets a coefficient. None stands for empty values.
        max_weight: The public bound on `sample_weight`, if `fit` is given that.
        classes: The public list of all labels that y could have.
        intervals: Whether a part of the budget goes to what `confidence_intervals` needs.

    Attributes:
        classes_: The labels, in sorted order.
        coef_: One row of coefficients for two classes, and otherwise one for each class.
        intercept_: The constant term of each row of `coef_`.
        coef_names_: The name of each column, such as "age" or "job = shop".
        privacy_: The guarantee of the fit, and the account that paid for it.

    Raises:
        InputError: From `fit`, if an argument or the data is wrong. No budget is spent.
        BudgetError: From `fit`, if the ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import LogisticRegression
        >>> X = np.random.default_rng(0).uniform(0, 1, (5000, 2))
        >>> model = LogisticRegression(account="staff", rho=1, bounds=(0, 1), classes=[False, True])
        >>> model.fit(X, X[:, 0] > 0.5).predict([[0.1, 0.5], [0.9, 0.5]]).tolist()
        [False, True]
    """

    intervals: bool = False

    def confidence_intervals(
        self, level: float = 0.9, *, confidence: float | None = None
    ) -> Floats:
        """Return intervals that cover both sampling error and noise. They cost no further budget.

        They need a fit with `intervals=True`. They assume that the model holds, that the bounds
        clip nothing, and that there are rows enough for the usual normal approximation.

        Args:
            level, confidence: The confidence level, from 0.5 to 0.9999, under either name.

        Returns:
            A row of low and high for the intercept, and then one for each coefficient. With more
            than two classes, there is such an array for each. They are infinite if the noise may
            hide some direction of the columns.

        Raises:
            InputError: The level is out of range, or the fit was without intervals.
        """
        check_is_fitted(self)
        if (evidence := getattr(self, "_evidence", None)) is None:
            raise ArgumentError(
                "this fit measured nothing for intervals.\nFit again with intervals=True."
            )
        contrasts = self._frame.to_given_units
        ends = evidence.intervals(contrasts, checked_level(confidence, level))
        # The estimate is shrunk towards zero, so it could otherwise lie outside.
        fitted = np.column_stack((self.intercept_, self.coef_))
        ends = np.dstack((np.minimum(ends[..., 0], fitted), np.maximum(ends[..., 1], fitted)))
        return ends[0] if self._outputs == 1 else ends

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        found = super()._targets(y, rows)
        if self.intervals and self._outputs * (len(self._bounds.low) + 1) > _MAX_WITH_INTERVALS:
            raise ArgumentError(
                f"intervals are limited to {_MAX_WITH_INTERVALS} coefficients.\n"
                "Use fewer classes or columns, or leave intervals out."
            )
        return found

    def _learn(self, records: TrainingData, price: Price) -> None:
        found = survey(records, self._bounds, max_shortened=0.6)
        products, rest = _products(found)
        classes = len(self.classes_)
        miss = 1 - found.noisiness / classes
        search = _NewtonSearch(products, self._outputs, miss)
        kept = rest * _LAST_STEP if self.intervals else Fraction(0)
        shares = _step_shares(found, rest - kept)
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
        self._evidence = _last_step(records, search, miss, kept) if self.intervals else None
        self._frame = found.frame
        self._keep(found.frame, search.weights)


def _last_step(
    records: TrainingData, search: "_NewtonSearch", miss: float, share: Fraction
) -> LastStep:
    """Take one more step, and measure its gradient's slope and, with weights, its variance."""
    kernel, part, start = records.kernel, records.budget.share, search.weights
    of_variance = share * _VARIANCE * records.is_weighted
    gradient = kernel.balanced_gradient(start, miss, part(share * (1 - _SLOPE) - of_variance), -1)
    slope = kernel.curvature(start, miss, False, part(share * _SLOPE))
    variance = kernel.curvature(start, miss, True, part(of_variance)) if of_variance else None
    search.advance(gradient)
    before, after = (search.curvature(own) + np.eye(own.size) for own in (start, search.weights))
    is_pure = records.budget.unit == "epsilon"
    stretch: Array = np.linalg.solve(after, before)
    return LastStep(start, gradient, slope, variance, stretch, records.max_rows, is_pure)


def _products(found: ColumnSummary) -> tuple[Floats, Fraction]:
    """Return the design's sums of products, and the share of the budget that is left.

    They are measured only if they would stand out of the noise, and are guessed otherwise.
    """
    level = found.records.deviation(_PRODUCTS) * found.bound**2 / 2 * len(found.guess) ** 0.5
    if level > np.diag(found.guess).mean():
        return found.guess, REST
    return found.blend(found.products(_PRODUCTS)), REST - _PRODUCTS


def _step_shares(found: ColumnSummary, rest: Fraction) -> list[Fraction]:
    """Return each step's share of the budget.

    There are more steps where noise is small. The later ones settle the answer, and get more.
    """
    noise = found.records.deviation(rest) * found.bound * len(found.guess) ** 0.5
    steps = int(np.clip(round(1.4 * (found.rows / noise) ** 0.25), 2, _MAX_STEPS))
    parts = [steps - 1 + 3 * step for step in range(steps)]
    return [rest * part / sum(parts) for part in parts]


class _NewtonSearch:
    """The state of a damped Newton method that filters the noise out of its gradients."""

    def __init__(self, products: Floats, outputs: int, miss: float) -> None:
        self.weights = np.zeros((len(products), outputs))
        self._products, self._miss = products, miss
        self._step, self._gradient = np.zeros((2, self.weights.size))
        self._variance = 0.0  # of the noise in the gradient
        self._stiffening = np.zeros((self.weights.size, self.weights.size))
        quantiles = np.tile(ndtri((np.arange(_POINTS) + 0.5) / _POINTS), (outputs, 1))
        self._normal = np.random.default_rng(0).permuted(quantiles, axis=1).T

    def advance(self, gradient: Noisy) -> None:
        """Take one step, given the noisy gradient at the present weights."""
        values, (size, outputs) = gradient.values, self.weights.shape
        if outputs > 1:  # Moving all scores together changes nothing.
            values = values - values.mean(axis=1, keepdims=True)
        self._observe(values.ravel(), gradient.deviation[0, 0] ** 2)
        damping = np.repeat(np.r_[0.1, np.ones(size - 1)], outputs) * (
            2 * self._variance**0.5 + 0.01
        )
        step = np.linalg.solve(self.curvature(self.weights) + np.diag(damping), self._gradient)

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
        change = self.curvature(self.weights - step.reshape(self.weights.shape) / 2) @ step
        surprise, variance = measured - self._gradient + change, self._variance + noise
        misfit = max(np.mean(surprise**2) - variance, 0) + 0.02 * np.mean(change**2)
        overshoot = -surprise @ step
        if overshoot > max(2 * np.sqrt(variance * step @ step), 0.3 * step @ change):
            missed = -surprise * misfit / (misfit + variance)
            missed += step * (overshoot - missed @ step) / (step @ step)
            self._stiffening += np.outer(missed, missed) / overshoot
            self._gradient, self._variance = measured, noise
        else:
            self._gradient = measured - surprise * noise / (variance + misfit)
            self._variance = noise * (self._variance + misfit) / (variance + misfit)

    def curvature(self, weights: Floats) -> Floats:
        """Return the Hessian that normal rows with the measured covariance would have.

        Such a row is its mean given its scores, plus a remainder that the scores do not depend on.
        """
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
