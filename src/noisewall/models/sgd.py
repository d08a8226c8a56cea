"""DP-SGD for linear models: clipped gradients of Poisson samples, with integer noise."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.accounting.statement import above
from noisewall.compute.arrays import Floats
from noisewall.errors import log
from noisewall.models.estimator import Price, PrivateClassifier, PrivateEstimator, PrivateRegressor
from noisewall.models.pricing import Schedule
from noisewall.models.survey import Frame, TrainingData
from noisewall.models.terms import Access
from noisewall.privacy.budget import exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.vectors import FINE, LARGEST_WEIGHT
from noisewall.spec.options import number_within, whole_within

_REPORTED_DELTA = 1e-6
_MAX_CLIP = 64
_MEMORY = 5  # steps over which gradients and their size are averaged


@dataclass(kw_only=True, eq=False, repr=False)
class _Descent(PrivateEstimator):
    """The arguments, the price and the steps that both SGD estimators share."""

    sampling_rate: float = 0.05
    steps: int = 400
    clip: float | None = None
    learning_rate: float = 0.1

    def _price(self, access: Access) -> Price:
        if self.clip is not None:
            number_within("clip", self.clip, 0.001, _MAX_CLIP)
        number_within("learning_rate", self.learning_rate, 1e-9, 100)
        rate = exact(number_within("sampling_rate", self.sampling_rate, 1e-4, 1))
        steps = whole_within("steps", self.steps, 1, 1_000_000)
        schedule = Schedule(rate.limit_denominator(2**16), steps)
        request, delta = access.request, exact(float(self.delta or _REPORTED_DELTA))
        if self.epsilon is not None and self.delta is not None:
            is_charged = request.seed is None
            terms = (Ledger.at(request.ledger).standing(request) if is_charged else request).terms
            order = terms.order if terms.limited and terms.limit.delta else None
            is_in_rho = terms.limit.unit == "rho" or request.analyst  # as an allowance is
            if schedule.rate < 1 and is_in_rho:
                log.warning("Sampling earns nothing in rho, so each step takes every row.")
                schedule = Schedule(Fraction(1), steps)
            step = schedule.step_for(access.budget, exact(float(self.epsilon)), delta, order)
        else:
            step = schedule.step_within(access.budget)
        access.check_size(step.share(Fraction(steps)), parts=steps)
        tighter = {"epsilon": above(schedule.epsilon(step, delta)), "delta": float(delta)}
        details = {"accountant": tighter, "sampling_rate": float(schedule.rate)}
        return Price(schedule.price(step), step, details, schedule.rate)

    def _descend(
        self, records: TrainingData, price: Price, outputs: int, classifies: bool
    ) -> Floats:
        """Return the weights after steps as in Adam, but with one scale, since noise is alike.

        A step's size does not depend on that of its sample, so the number of rows is never needed.
        """
        records.kernel.standardise(0, 1, FINE, shorten=False)
        weights, momentum = np.zeros((2, len(self._bounds.low) + 1, outputs))
        longest = len(weights) ** (1 / records.power)  # of a row
        clip = self.clip or min(longest / (2 if classifies else 6), _MAX_CLIP)
        steps, mean_square = int(self.steps), 0.0
        for step in range(steps):
            noisy = records.kernel.sampled_gradient(
                weights, classifies, float(clip), price.sampling_rate, price.drawn, step
            )
            momentum += (noisy - momentum) / min(step + 1, _MEMORY)
            mean_square += (np.mean(noisy**2) - mean_square) / min(step + 1, _MEMORY)
            learning_rate = self.learning_rate * (1 - step / steps)
            step_size = learning_rate / (mean_square**0.5 + 1e-12)
            weights = np.clip(weights + step_size * momentum, -LARGEST_WEIGHT, LARGEST_WEIGHT)
        return weights


@dataclass(kw_only=True, eq=False, repr=False)
class SGDClassifier(_Descent, PrivateClassifier):
    """Logistic regression by DP-SGD, as a scikit-learn classifier.

    Sampling earns credit under a pure epsilon and on an account that is kept in epsilon at a delta,
    but none in rho.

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
        sampling_rate: The probability with which a step takes each person.
        steps: The number of steps.
        clip: The bound on the norm of a row's gradient, in columns scaled to lie within -1 and 1.
            By default it is half of the longest possible row.
        learning_rate: The first step size, from which it falls to zero.

    Attributes:
        classes_: The labels, in sorted order.
        coef_: One row of coefficients for two classes, and otherwise one for each class.
        intercept_: The constant term of each row of `coef_`.
        coef_names_: The name of each column, such as "age" or "job = shop".
        privacy_: The guarantee of the fit, with the epsilon after sampling under `accountant`.

    Raises:
        InputError: From `fit`, if an argument or the data is wrong. No budget is spent.
        BudgetError: From `fit`, if the ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import SGDClassifier
        >>> X = np.random.default_rng(0).uniform(0, 1, (5000, 2))
        >>> model = SGDClassifier(account="staff", rho=1, bounds=(-1, 1), classes=[False, True])
        >>> model.fit(X - 0.5, X[:, 0] > 0.5).predict([[-0.4, 0], [0.4, 0]]).tolist()
        [False, True]
    """

    def _learn(self, records: TrainingData, price: Price) -> None:
        weights = self._descend(records, price, self._outputs, classifies=True)
        self._keep(Frame(self._bounds.origin, self._bounds.extent), weights)


@dataclass(kw_only=True, eq=False, repr=False)
class SGDRegressor(_Descent, PrivateRegressor):
    """Least squares by DP-SGD, as a scikit-learn regressor.

    Sampling earns credit under a pure epsilon and on an account that is kept in epsilon at a delta,
    but none in rho.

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
        sampling_rate: The probability with which a step takes each person.
        steps: The number of steps.
        clip: The bound on the norm of a row's gradient, in columns scaled to lie within -1 and 1.
            By default it is a sixth of the longest possible row.
        learning_rate: The first step size, from which it falls to zero.

    Attributes:
        coef_: The coefficient of each column.
        intercept_: The constant term.
        coef_names_: The name of each column, such as "age" or "job = shop".
        privacy_: The guarantee of the fit, with the epsilon after sampling under `accountant`.

    Raises:
        InputError: From `fit`, if an argument or the data is wrong. No budget is spent.
        BudgetError: From `fit`, if the ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import SGDRegressor
        >>> X = np.random.default_rng(0).uniform(0, 1, (5000, 2))
        >>> model = SGDRegressor(account="staff", rho=10, bounds=(0, 1), target_bounds=(0, 4))
        >>> model.fit(X, X @ [1, 3]).coef_.round()
        array([1., 3.])
    """

    def _learn(self, records: TrainingData, price: Price) -> None:
        frame, target = (Frame(b.origin, b.extent) for b in (self._bounds, self._target_bounds))
        self._keep(frame, target, self._descend(records, price, 1, classifies=False)[:, 0])
