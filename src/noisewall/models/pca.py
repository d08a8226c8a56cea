"""Principal components of a noisy covariance matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from noisewall.compute.arrays import Array, Floats
from noisewall.models.arguments import whole
from noisewall.models.estimator import Price, PrivateEstimator
from noisewall.models.survey import REST, TrainingData, means_and_covariance, survey


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PrivateEstimator):  # type: ignore[misc]
    """The `n_components` directions in which X, within `bounds`, varies most.

    Every `fit` charges its budget to `account`, or to that of `spec`. See docs/models.md.
    """

    n_components: int | None = None

    def transform(self, X: Any) -> Floats:  # noqa: N803
        """The rows that come out are as confidential as those that go in."""
        return (self._confined(X) - self.mean_) @ self.components_.T

    def inverse_transform(self, X: Any) -> Floats:  # noqa: N803
        check_is_fitted(self)
        return np.asarray(X, float) @ self.components_ + self.mean_

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        wanted = self.n_features_in_ if self.n_components is None else self.n_components
        self.n_components_ = whole("n_components", wanted, 1, self.n_features_in_)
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
