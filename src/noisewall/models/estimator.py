"""What the estimators share: checking the limit, validating, charging, and predicting."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from noisewall.accounting.words import FIXED_WEIGHTS, budget_text
from noisewall.compute.arrays import Array, Floats, Mask
from noisewall.errors import ArgumentError, NoisewallError, before_the_charge
from noisewall.io.display import View, as_pandas, privacy_warnings
from noisewall.models.categories import Indicators
from noisewall.models.declared import Bounds, declared_classes
from noisewall.models.refusals import stopping_any_search
from noisewall.models.survey import Frame, TrainingData
from noisewall.models.terms import Access, TrainingTerms, access_under
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit
from noisewall.privacy.mechanisms.vectors import PrivateVectors
from noisewall.spec.options import number_within

MAX_COLUMNS = 1000
MAX_WEIGHTS = 2048

_AS_FLOATS = {"dtype": float, "ensure_all_finite": False, "ensure_min_samples": 0}
# At these defaults, an argument is no part of a fit's name, so that earlier fits still resume.
_LATER = {"categories": None, "max_weight": None, "intervals": False}
_INTERCEPT = "(intercept)"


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
    categories: Any = None
    max_weight: float | None = None

    _has_reference: ClassVar[bool] = True  # whether each first category goes without an indicator

    def fit(self, X: Any, y: Any = None, ids: Any = None, *, sample_weight: Any = None) -> Self:  # noqa: N803
        """Charge the budget, and learn from the rows.

        After an interruption, the same call goes on from the answers that it had, at no charge.

        Args:
            X: An array or a data frame, with a row for each record. Columns that are not among
                `categories` hold numbers.
            y: The target of each row. A row without one is left out. PCA ignores it.
            ids: The key of each row's person, if the spec has `[data] id`.
            sample_weight: The weight of each row, from 0 up. A larger one than `max_weight` is cut
                to that.

        Returns:
            The estimator itself. It holds no record and no secret, so it may be published.

        Raises:
            InputError: An argument or the data is wrong. No budget is spent.
            BudgetError: The ledger refuses the charge.
        """
        return self._fit(PrivateVectors, X, y, ids, sample_weight)

    def _fit(
        self,
        mechanism: Callable[..., PrivateVectors],
        given: Any,
        y: Any,
        ids: Any,
        sample_weight: Any,
    ) -> Self:
        earlier = dict(vars(self))
        try:
            with stopping_any_search(), ExitStack() as held:
                with before_the_charge():
                    access = access_under(self)
                    price = self._price(access)
                    name = type(self).__name__, self._settings(), price.charged.dumps()
                    kernel = mechanism(access.spec, access.request, price.charged, name)
                    rows = self._read(held.enter_context(kernel), given, y, ids, access)
                    if is_weighted := sample_weight is not None:
                        kernel.weigh(_shares_of_the_cap(sample_weight, rows, self.max_weight))
                    kernel.charge(f"model {type(self).__name__}")
                self._learn(TrainingData(kernel, price.drawn, access.max_rows, is_weighted), price)
                self.privacy_ = access.statement(kernel.guarantee()) | price.details
                self.privacy_ |= {"max_weight": self.max_weight} if is_weighted else {}
                kernel.finish()
        except BaseException:
            self.__dict__ = earlier  # An earlier fit was paid for, and stays usable.
            raise
        return self

    @property
    def coef_names_(self) -> list[str]:
        """The name of each column of `coef_` or `components_`, such as "age" or "job = shop"."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("the model has not been fitted")
        if indicators := self._indicators:
            return indicators.names
        numbered = [f"x{number}" for number in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def to_pandas(self, confidence: float = 0.9) -> Any:
        """Return the coefficients as a pandas frame, with a row for each `term`.

        Args:
            confidence: The level of the intervals `low` and `high`, if the model has any.

        Returns:
            The `coefficient` of each term, by `class` if there are more than two. For PCA, a column
            for each component.

        Raises:
            InputError: The level is out of range, or pandas is not installed.
        """
        check_is_fitted(self)
        return as_pandas(self._table(confidence))

    @property
    def _repr_html_(self) -> Any:
        """A notebook shows a fitted model's coefficients, and another as scikit-learn does."""
        return self._view().html if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        view = self._view()
        return {"text/plain": view.text(), "text/html": view.html()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "privacy_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags

    @property
    def _indicators(self) -> Indicators | None:
        return vars(self).get("_coding")  # Earlier pickles have none.

    def _view(self) -> View:
        table, notes = self._table(0.9), [FIXED_WEIGHTS] * ("max_weight" in self.privacy_)
        if self._indicators and self._indicators.has_reference:
            firsts = (f"{name} = {own[0]}" for name, own in self._indicators.labels.items())
            notes.append(f"Categories are compared with {', '.join(firsts)}.")
        title = f"{type(self).__name__} at {budget_text(self.privacy_)}"
        title += ", with 90% intervals" * ("low" in table.columns)
        return View(title, privacy_warnings(self.privacy_), table, notes=notes)

    def _table(self, confidence: float) -> pl.DataFrame:
        """Return the coefficients of a linear model, with any intervals."""
        values = np.column_stack((np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)))
        terms = [_INTERCEPT, *self.coef_names_]
        columns: dict[str, Any] = {"term": terms * len(values), "coefficient": values.ravel()}
        if len(values) > 1:
            columns = {"class": np.repeat(self.classes_, len(terms))} | columns
        if getattr(self, "_evidence", None):
            ends = self.confidence_intervals(confidence=confidence).reshape(-1, 2)
            columns |= {"low": ends[:, 0], "high": ends[:, 1]}
        return pl.DataFrame(columns)

    def _price(self, access: Access) -> Price:
        """Return what a fit costs, or refuse a budget that is too small."""
        access.check_size(access.budget, parts=1000)
        return Price(Guarantee.of(PrivacyUnit(), access.budget), access.budget, {})

    def _settings(self, *unwanted: str) -> str:
        """Return the arguments that shape a fit, by which an unfinished one is known again."""
        own = {
            k: v
            for k, v in self.get_params(deep=False).items()
            if k not in ("spec", "ledger", *unwanted)
        }
        own = {k: v for k, v in own.items() if k not in _LATER or v is not _LATER[k]}
        with np.printoptions(threshold=sys.maxsize, precision=17):
            return repr(own)

    def _read(self, kernel: PrivateVectors, given: Any, y: Any, ids: Any, access: Access) -> int:
        """Validate the rows and the declared domains, hand the rows over, and count them."""
        self._coding = None
        if self.categories is not None:
            given = _as_frame(given)
            with _reading("X"):
                validate_data(self, given, skip_check_array=True)
            names = list(getattr(self, "feature_names_in_", ()))
            self._coding = Indicators.declared(self.categories, names, self._has_reference)
            _check_width(len(self._coding.names))
        values, known = self._matrix(given, reset=True, drops=access.spec.data.unknown == "drop")
        _check_width(values.shape[1])
        self._bounds = self._declared_bounds()
        with _reading("y"):
            targets, domain = self._targets(y, len(values))
            targets = np.where(known, targets, np.nan)  # A row without a target is left out.
            kernel.read(values, self._bounds.low, self._bounds.high, targets, domain, ids)
        return len(values)

    def _declared_bounds(self) -> Bounds:
        if (indicators := self._indicators) is None:
            names = list(getattr(self, "feature_names_in_", ()))
            return Bounds.declared("bounds", self.bounds, self.n_features_in_, names)
        is_numeric, names = indicators.is_numeric, indicators.numeric
        low, high = np.zeros(len(is_numeric)), np.ones(len(is_numeric))
        if names:
            declared = Bounds.declared("bounds", self.bounds, len(names), names)
            low[is_numeric], high[is_numeric] = declared.low, declared.high
        return Bounds(low, high)

    def _targets(self, y: Any, rows: int) -> tuple[Array, Any]:
        """Return the column and its declared domain. This is the last place to refuse an option."""
        raise NotImplementedError

    def _learn(self, records: TrainingData, price: Price) -> None:
        """Set the fitted attributes from the kernel's noisy answers."""
        raise NotImplementedError

    def _confined(self, given: Any) -> Floats:
        check_is_fitted(self)
        return self._bounds.confine(self._matrix(given, reset=False)[0])

    def _matrix(self, given: Any, reset: bool, drops: bool = False) -> tuple[Floats, Mask]:
        """Return the rows as numbers, and which of them have only declared categories."""
        with _reading("X"):
            if (indicators := self._indicators) is None:
                values = validate_data(self, given, reset=reset, **_AS_FLOATS)
                return values, np.ones(len(values), bool)
            if not hasattr(given := _as_frame(given), "columns"):
                raise ArgumentError("the model has categories.\nPass X as a data frame.")
            validate_data(self, given, reset=reset, skip_check_array=True)
            numbers = np.zeros((len(given), 0))
            if indicators.numeric:
                numbers = check_array(given[indicators.numeric], **_AS_FLOATS)
            return indicators.expanded(given, numbers, drops)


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
        if self._outputs * (len(self._bounds.low) + 1) > MAX_WEIGHTS:
            raise ArgumentError(
                f"the model would have more than {MAX_WEIGHTS:,} coefficients.\n"
                "Use fewer classes or columns."
            )
        return _column(y, rows, object), self.classes_

    def _keep(self, frame: Frame, weights: Floats) -> None:
        """Store weights of standardised columns as coefficients in the caller's units."""
        weights = frame.to_given_units @ weights
        self.intercept_, self.coef_ = weights[0], weights[1:].T


def _as_frame(given: Any) -> Any:
    """Return an Arrow table in Polars, and anything else as it is."""
    return pl.DataFrame(given) if hasattr(given, "column_names") else given


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ArgumentError(
            f"X has more than {MAX_COLUMNS:,} columns, with one for each category.\nUse fewer."
        )


def _shares_of_the_cap(given: Any, rows: int, max_weight: Any) -> Floats:
    """Return each sample weight as a share of the declared bound."""
    if max_weight is None:
        raise ArgumentError(
            "sample_weight needs max_weight.\nDeclare a bound that you know without looking at the "
            "records. Larger weights are cut to it, and the noise grows with it."
        )
    cap = number_within("max_weight", max_weight, 1e-100, 1e100)
    with _reading("sample_weight"):
        weights = np.asarray(given, float)
    if weights.shape != (rows,) or not (weights >= 0).all():
        raise ArgumentError(
            "sample_weight does not match the rows, or has a missing or negative value.\n"
            "Pass a number from 0 up for each row."
        )
    return np.minimum(weights, cap) / cap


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
        is_text = name == "X" and "string to float" in str(error)
        fix = '\nDeclare a column of text, as in categories={"job": ["farm", "shop"]}.' * is_text
        raise ArgumentError(f"cannot use {name}: {str(error).rstrip().rstrip('.')}.{fix}") from None
