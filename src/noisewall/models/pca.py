"""Principal components of a noisy covariance matrix."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from noisewall.compute.arrays import Array, Floats
from noisewall.models.estimator import Price, PrivateEstimator
from noisewall.models.survey import REST, TrainingData, means_and_covariance, survey
from noisewall.spec.options import whole_within


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PrivateEstimator):  # type: ignore[misc]
    """Differentially private principal components, as a scikit-learn transformer.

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
            place of bounds. Each gets an indicator. None stands for empty values.
        max_weight: The public bound on `sample_weight`, if `fit` is given that.
        n_components: The number of components to keep. By default all are kept.

    Attributes:
        components_: A row for each direction, in falling order of variance.
        mean_: The mean of each column.
        explained_variance_: The variance along each component.
        explained_variance_ratio_: Those variances as shares of the total.
        coef_names_: The name of each column, such as "age" or "job = shop".
        privacy_: The guarantee of the fit, and the account that paid for it.

    Raises:
        InputError: From `fit`, if an argument or the data is wrong. No budget is spent.
        BudgetError: From `fit`, if the ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import PCA
        >>> X = np.random.default_rng(0).uniform(0, 1, (5000, 2))
        >>> model = PCA(n_components=1, account="staff", rho=1, bounds=(0, 1)).fit(X * [1, 0.1])
        >>> abs(model.components_).round()
        array([[1., 0.]])
    """

    n_components: int | None = None

    _has_reference: ClassVar[bool] = False

    def transform(self, X: Any) -> Floats:  # noqa: N803
        """Project rows on the components. The result is as confidential as the rows are.

        Args:
            X: Rows with the columns of the fit. Values beyond the bounds are clipped.

        Returns:
            An array with a column for each component.

        Raises:
            InputError: X does not have the columns of the fit.
        """
        return (self._confined(X) - self.mean_) @ self.components_.T

    def inverse_transform(self, X: Any) -> Floats:  # noqa: N803
        """Map projected rows back to the original columns.

        Args:
            X: Rows with a column for each component.

        Returns:
            An array with a column for each of `coef_names_`.
        """
        check_is_fitted(self)
        return np.asarray(X, float) @ self.components_ + self.mean_

    def _table(self, confidence: float) -> pl.DataFrame:
        components = dict(zip(self.get_feature_names_out(), self.components_, strict=True))
        return pl.DataFrame({"term": self.coef_names_} | components)

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        columns = len(self._bounds.low)
        wanted = columns if self.n_components is None else self.n_components
        self.n_components_ = whole_within("n_components", wanted, 1, columns)
        self._n_features_out = self.n_components_
        return np.zeros(rows), (-1.0, 1.0)

    def _learn(self, records: TrainingData, price: Price) -> None:
        found = survey(records, self._bounds, max_shortened=0.2)
        means, covariance = means_and_covariance(found.blend(found.products(REST)))
        spread = found.frame.spread
        variances, directions = np.linalg.eigh(covariance[1:, 1:] * np.outer(spread, spread))
        variances, components = np.maximum(variances[::-1], 0), directions.T[::-1]
        largest = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], 1)
        self.mean_ = self._bounds.confine(found.frame.centre + spread * means[1:])
        self.components_ = (components * np.sign(largest))[: self.n_components_]
        self.explained_variance_ = variances[: self.n_components_]
        self.explained_variance_ratio_ = self.explained_variance_ / variances.sum()
