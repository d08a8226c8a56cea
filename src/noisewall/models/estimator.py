"""What the estimators share: checking the limit, validating, charging, and predicting."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from noisewall.compute.arrays import Array, Floats
from noisewall.errors import ArgumentError, NoisewallError, before_the_charge
from noisewall.models.declared import Bounds, declared_classes
from noisewall.models.survey import Frame, TrainingData
from noisewall.models.terms import Access, TrainingTerms, access_under
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit
from noisewall.privacy.mechanisms.vectors import PrivateVectors

MAX_COLUMNS = 1000
MAX_WEIGHTS = 2048


@dataclass(frozen=True)
class Price:
    """What a fit is charged, the budget that its draws share, and further keys of `privacy_`."""

    charged: Guarantee
    drawn: Budget
    details: dict[str, Any]
    sampling_rate: Fraction = Fraction(1)


@dataclass(kw_only=True, eq=False, repr=False)
class PrivateEstimator(TrainingTerms, BaseEstimator):  # type: ignore[misc]
    """An estimator that fits in the order: check the limit, validate, charge, draw."""

    bounds: Any = None

    def fit(self, X: Any, y: Any = None, ids: Any = None) -> Self:  # noqa: N803
        """Charge the budget, and learn from the rows.

        After an interruption, the same call goes on from the answers that it had, at no charge.

        Args:
            X: An array or a data frame of numbers, with a row for each record.
            y: The target of each row. A row without one is left out. PCA ignores it.
            ids: The key of each row's person, if the spec has `[data] id`.

        Returns:
            The estimator itself. It holds no record and no secret, so it may be published.

        Raises:
            InputError: An argument or the data is wrong. No budget is spent.
            BudgetError: The ledger refuses the charge.
        """
        earlier = dict(vars(self))
        try:
            with ExitStack() as held:
                with before_the_charge():
                    access = access_under(self)
                    price = self._price(access)
                    name = type(self).__name__, self._settings(), price.charged.dumps()
                    kernel = PrivateVectors(access.spec, access.request, price.charged, name)
                    self._read(held.enter_context(kernel), X, y, ids)
                    kernel.charge(f"model {type(self).__name__}")
                self._learn(TrainingData(kernel, price.drawn, access.max_rows), price)
                self.privacy_ = access.statement(kernel.guarantee()) | price.details
                kernel.finish()
        except BaseException:
            self.__dict__ = earlier  # An earlier fit was paid for, and stays usable.
            raise
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "privacy_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags

    def _price(self, access: Access) -> Price:
        """Return what a fit costs, or refuse a budget that is too small."""
        access.check_size(access.budget, parts=1000)
        return Price(Guarantee.of(PrivacyUnit(), access.budget), access.budget, {})

    def _settings(self) -> str:
        """Return the arguments that shape a fit, by which an unfinished one is known again."""
        own = {k: v for k, v in self.get_params(deep=False).items() if k not in ("spec", "ledger")}
        with np.printoptions(threshold=sys.maxsize, precision=17):
            return repr(own)

    def _read(self, kernel: PrivateVectors, given: Any, y: Any, ids: Any) -> None:
        """Validate the rows and the declared domains, and hand the rows to the kernel."""
        values = self._matrix(given, reset=True)
        if values.shape[1] > MAX_COLUMNS:
            raise ArgumentError(f"X has more than {MAX_COLUMNS:,} columns.\nUse fewer.")
        names = list(getattr(self, "feature_names_in_", ()))
        self._bounds = Bounds.declared("bounds", self.bounds, values.shape[1], names)
        with _reading("y"):
            targets, domain = self._targets(y, len(values))
            kernel.read(values, self._bounds.low, self._bounds.high, targets, domain, ids)

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        """Return the column and its declared domain. This is the last place to refuse an option."""
        raise NotImplementedError

    def _learn(self, records: TrainingData, price: Price) -> None:
        """Set the fitted attributes from the kernel's noisy answers."""
        raise NotImplementedError

    def _confined(self, given: Any) -> Floats:
        check_is_fitted(self)
        return self._bounds.confine(self._matrix(given, reset=False))

    def _matrix(self, given: Any, reset: bool) -> Floats:
        with _reading("X"):
            return validate_data(
                self, given, reset=reset, dtype=float, ensure_all_finite=False, ensure_min_samples=0
            )


@dataclass(kw_only=True, eq=False, repr=False)
class PrivateRegressor(RegressorMixin, PrivateEstimator):  # type: ignore[misc]
    """A linear model of a number within `target_bounds`."""

    target_bounds: Any = None

    def predict(self, X: Any) -> Floats:  # noqa: N803
        """Predict the target of each row.

        Args:
            X: Rows with the columns of the fit. Values beyond the bounds are clipped, and a missing
                one counts as the middle of its bounds.

        Returns:
            An array with a number for each row.

        Raises:
            InputError: X does not have the columns of the fit.
        """
        return self._confined(X) @ self.coef_ + self.intercept_

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        self._target_bounds = Bounds.declared("target_bounds", self.target_bounds, 1)
        return _column(y, rows, float), (self._target_bounds.low, self._target_bounds.high)

    def _keep(self, frame: Frame, target: Frame, weights: Floats) -> None:
        """Store weights of standardised columns as coefficients in the caller's units."""
        weights = frame.to_given_units @ weights * target.spread
        self.intercept_, self.coef_ = float(weights[0] + target.centre[0]), weights[1:]


@dataclass(kw_only=True, eq=False, repr=False)
class PrivateClassifier(ClassifierMixin, PrivateEstimator):  # type: ignore[misc]
    """A linear model of the log odds of the declared `classes`."""

    classes: Any = None

    def decision_function(self, X: Any) -> Floats:  # noqa: N803
        """Return the scores of each row.

        Args:
            X: Rows with the columns of the fit. Values beyond the bounds are clipped, and a missing
                one counts as the middle of its bounds.

        Returns:
            The log odds of the second of two classes, or otherwise a column for each class.

        Raises:
            InputError: X does not have the columns of the fit.
        """
        scores = self._confined(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if self._outputs == 1 else scores

    def predict_proba(self, X: Any) -> Floats:  # noqa: N803
        """Return the probability of each class.

        Args:
            X: Rows with the columns of the fit. Values beyond the bounds are clipped, and a missing
                one counts as the middle of its bounds.

        Returns:
            An array with a column for each of `classes_`.

        Raises:
            InputError: X does not have the columns of the fit.
        """
        scores = self.decision_function(X)
        return softmax(np.column_stack((0 * scores, scores)) if scores.ndim == 1 else scores, 1)

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Predict the likeliest class of each row.

        Args:
            X: Rows with the columns of the fit. Values beyond the bounds are clipped, and a missing
                one counts as the middle of its bounds.

        Returns:
            An array with a label for each row.

        Raises:
            InputError: X does not have the columns of the fit.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @property
    def _outputs(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        self.classes_ = declared_classes(self.classes)
        if self._outputs * (self.n_features_in_ + 1) > MAX_WEIGHTS:
            raise ArgumentError(
                f"the model would have more than {MAX_WEIGHTS:,} coefficients.\n"
                "Use fewer classes or columns."
            )
        return _column(y, rows, object), self.classes_

    def _keep(self, frame: Frame, weights: Floats) -> None:
        """Store weights of standardised columns as coefficients in the caller's units."""
        weights = frame.to_given_units @ weights
        self.intercept_, self.coef_ = weights[0], weights[1:].T


def _column(y: Any, rows: int, kind: type) -> Array:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    column = column_or_1d(y, dtype=kind, warn=True)
    if len(column) != rows:
        raise ArgumentError("X and y differ in length.\nPass one target for each row.")
    return column


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn scikit-learn's complaints about an argument into errors that name it."""
    try:
        yield
    except NoisewallError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"cannot use {name}: {str(error).rstrip().rstrip('.')}.") from None
