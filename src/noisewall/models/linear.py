"""Linear regression from noisy sums of squares and products."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from sklearn.utils.validation import check_is_fitted

from noisewall.compute.arrays import Floats
from noisewall.models.arguments import number
from noisewall.models.estimator import Price, PrivateRegressor
from noisewall.models.intervals import Evidence
from noisewall.models.survey import REST, Frame, TrainingData, means_and_covariance, survey

_MEAN, _SQUARES, _TARGET = Fraction(3, 100), Fraction(3, 100), Fraction(30, 100)
_PRODUCTS = REST - _MEAN - _SQUARES - _TARGET


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(PrivateRegressor):
    """Least squares with an intercept, for X within `bounds` and y within `target_bounds`.

    Every `fit` charges its budget to `account`, or to that of `spec`. See docs/models.md.
    """

    def confidence_intervals(self, level: float = 0.9) -> Floats:
        """A row of low and high for the intercept, and then for each coefficient.

        They cover sampling error and noise, if the model is linear with a constant variance. They
        are endless where the noise may hide a direction of the columns. They cost no budget.
        """
        check_is_fitted(self)
        contrasts = self._frame.to_given_units * self._target.spread
        ends = self._evidence.intervals(contrasts, number("level", level, 0.5, 0.9999))
        ends[0] += self._target.centre
        return ends

    def _learn(self, records: TrainingData, price: Price) -> None:
        found, bounds = survey(records, self._bounds, max_shortened=0.5), self._target_bounds
        low, high = bounds.scaled(bounds.low)[0], bounds.scaled(bounds.high)[0]
        share = records.budget.share
        centre = np.clip(records.kernel.total(True, share(_MEAN)) / found.rows, low, high)
        extent = max(high - centre, centre - low)
        self._frame = found.frame
        self._target = Frame(bounds.origin + bounds.extent * centre, bounds.extent * extent)
        self._evidence = Evidence(
            found.products(_PRODUCTS),
            *records.kernel.target_products(centre, extent, (share(_TARGET), share(_SQUARES))),
            records.max_rows,
            records.budget.unit == "epsilon",
        )
        weights = _shrunken(found.blend(self._evidence.products), self._evidence)
        self._keep(self._frame, self._target, weights)


def _shrunken(products: Floats, evidence: Evidence) -> Floats:
    """Least squares, drawn towards zero in each direction as far as noise prevails there."""
    rows, (means, covariance) = products[0, 0], means_and_covariance(products)
    target, noise = evidence.target.values[:, 0] / rows, evidence.target.deviation[0, 0] / rows
    cross, covariance = (target - means * target[0])[1:], covariance[1:, 1:]
    sizes, directions = np.linalg.eigh(covariance)
    prior = max(np.mean(cross**2) - noise**2, noise**2 / 100) / np.mean(sizes**2)  # of a slope
    doubt = min(evidence.products.deviation.min() / rows, sizes.mean() / 5)  # about a covariance
    damping = noise**2 / prior + doubt**2 * len(sizes)
    slopes = directions @ (sizes / (sizes**2 + damping) * (cross @ directions))
    # The columns cannot explain more than the target's variance.
    squares = max(evidence.squares.values.item(), 0) + evidence.squares.deviation.item()
    slopes /= max(slopes @ cross * rows / squares, 1)
    return np.r_[target[0] - means[1:] @ slopes, slopes]
