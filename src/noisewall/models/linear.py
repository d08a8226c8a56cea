"""Linear regression from noisy sums of squares and products."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from sklearn.utils.validation import check_is_fitted

from noisewall.compute.arrays import Floats
from noisewall.models.estimator import Price, PrivateRegressor
from noisewall.models.intervals import Evidence, checked_level
from noisewall.models.survey import REST, Frame, TrainingData, means_and_covariance, survey
from noisewall.privacy.mechanisms.vectors import Noisy

_MEAN, _SQUARES, _TARGET = Fraction(3, 100), Fraction(3, 100), Fraction(30, 100)
_PRODUCTS = REST - _MEAN - _SQUARES - _TARGET
_WEIGHTED = Fraction(8, 100)  # of which the products give up as much


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(PrivateRegressor):
    """Differentially private least squares with an intercept, as a scikit-learn regressor.

    Every `fit` charges the whole budget, so each clone and each fit of a grid search pays again.
    Declare the bounds without looking at the records. All arguments go by keyword.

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
        target_bounds: The public limits `(low, high)` of y.

    Attributes:
        coef_: The coefficient of each column.
        intercept_: The constant term.
        coef_names_: The name of each column, such as "age" or "job = shop".
        privacy_: The guarantee of the fit, and the account that paid for it.

    Raises:
        InputError: From `fit`, if an argument or the data is wrong. No budget is spent.
        BudgetError: From `fit`, if the ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import LinearRegression
        >>> X = np.random.default_rng(0).uniform(0, 1, (5000, 2))
        >>> model = LinearRegression(account="staff", rho=1, bounds=(0, 1), target_bounds=(0, 4))
        >>> model.fit(X, X @ [1, 3]).coef_.round()
        array([1., 3.])
        >>> model.confidence_intervals(0.95).shape
        (3, 2)
    """

    def confidence_intervals(
        self, level: float = 0.9, *, confidence: float | None = None
    ) -> Floats:
        """Return intervals that cover both sampling error and noise. They cost no budget.

        They assume a linear model with a constant variance, and bounds that clip nothing.

        Args:
            level, confidence: The confidence level, from 0.5 to 0.9999, under either name.

        Returns:
            A row of low and high for the intercept, and then one for each coefficient. They are
            infinite if the noise may hide some direction of the columns.

        Raises:
            InputError: The level is out of range.
        """
        check_is_fitted(self)
        contrasts = self._frame.to_given_units * self._target.spread
        ends = self._evidence.intervals(contrasts, checked_level(confidence, level))
        ends[0] += self._target.centre
        return ends

    def _learn(self, records: TrainingData, price: Price) -> None:
        found, bounds = survey(records, self._bounds, max_shortened=0.5), self._target_bounds
        low, high = (end[0] for end in bounds.scaled_ends)
        share = records.budget.share
        centre = np.clip(records.kernel.total(True, share(_MEAN)) / found.rows, low, high)
        extent = max(high - centre, centre - low)
        self._frame = found.frame
        self._target = Frame(bounds.origin + bounds.extent * centre, bounds.extent * extent)
        self._evidence = Evidence(
            found.products(_PRODUCTS - _WEIGHTED * records.is_weighted),
            *records.kernel.target_products(centre, extent, (share(_TARGET), share(_SQUARES))),
            records.max_rows,
            records.budget.unit == "epsilon",
            _weighted_products(records, len(found.guess)) if records.is_weighted else None,
        )
        weights = _shrunken(found.blend(self._evidence.products), self._evidence)
        self._keep(self._frame, self._target, weights)


def _weighted_products(records: TrainingData, size: int) -> Noisy:
    """Measure the products with squared sample weights, on which the sampling error depends.

    They are four times the variance of a logistic model's gradient at zero.
    """
    found = records.kernel.curvature(np.zeros((size, 1)), 1, True, records.budget.share(_WEIGHTED))
    return Noisy(4 * found.values, 4 * found.deviation)


def _shrunken(products: Floats, evidence: Evidence) -> Floats:
    """Return least-squares weights, shrunk in each direction as far as noise prevails there."""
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
