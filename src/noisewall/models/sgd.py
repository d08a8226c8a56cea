"""DP-SGD for linear models: clipped gradients of Poisson samples, with integer noise."""

import logging
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.accounting.statement import above
from noisewall.compute.arrays import Floats
from noisewall.models.arguments import number, whole
from noisewall.models.estimator import Price, PrivateClassifier, PrivateEstimator, PrivateRegressor
from noisewall.models.pricing import Schedule
from noisewall.models.survey import Frame, TrainingData
from noisewall.models.terms import Access
from noisewall.privacy.accounts import Terms
from noisewall.privacy.budget import exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.vectors import FINE, LARGEST_WEIGHT

_REPORTED_DELTA = 1e-6
_LARGEST_CLIP = 64
_MEMORY = 5  # steps over which gradients and their size are averaged

_log = logging.getLogger("noisewall")


@dataclass(kw_only=True, eq=False, repr=False)
class _Descent(PrivateEstimator):
    sampling_rate: float = 0.05
    steps: int = 400
    clip: float | None = None
    learning_rate: float = 0.1

    @property
    def _schedule(self) -> Schedule:
        rate = exact(number("sampling_rate", self.sampling_rate, 1e-4, 1))
        return Schedule(rate.limit_denominator(2**16), whole("steps", self.steps, 1, 1_000_000))

    def _price(self, access: Access) -> Price:
        if self.clip is not None:
            number("clip", self.clip, 0.001, _LARGEST_CLIP)
        number("learning_rate", self.learning_rate, 1e-9, 100)
        schedule, delta = self._schedule, exact(float(self.delta or _REPORTED_DELTA))
        if self.epsilon is not None and self.delta is not None:
            terms = _account_terms(access)
            order = terms.order if terms.limited and terms.limit.delta else None
            is_in_rho = terms.limit.unit == "rho" or access.request.analyst  # as an allowance is
            if schedule.rate < 1 and is_in_rho:
                _log.warning("Sampling earns nothing in rho, so each step takes every row.")
                schedule = Schedule(Fraction(1), schedule.steps)
            step = schedule.step_for(access.budget, exact(float(self.epsilon)), delta, order)
        else:
            step = schedule.step_within(access.budget)
        access.check_size(step.share(Fraction(schedule.steps)), parts=schedule.steps)
        tighter = {"epsilon": above(schedule.epsilon(step, delta)), "delta": float(delta)}
        details = {"accountant": tighter, "sampling_rate": float(schedule.rate)}
        return Price(schedule.price(step), step, details)

    def _descend(
        self, records: TrainingData, price: Price, outputs: int, classifies: bool
    ) -> Floats:
        """Steps as in Adam, but with one scale for all weights, since noise is alike in all.

        Their size does not depend on that of a sample, so the number of rows is never needed.
        """
        schedule = self._schedule
        rate = Fraction(1) if price.details["sampling_rate"] == 1 else schedule.rate
        records.kernel.standardise(0, 1, FINE, shorten=False)
        weights, momentum = np.zeros((2, self.n_features_in_ + 1, outputs))
        longest = len(weights) ** (1 / records.power)  # of a row
        clip = self.clip or min(longest / (2 if classifies else 6), _LARGEST_CLIP)
        power = 0.0
        for step in range(schedule.steps):
            noisy = records.kernel.sampled_gradient(
                weights, classifies, float(clip), rate, price.drawn, step
            )
            momentum += (noisy - momentum) / min(step + 1, _MEMORY)
            power += (np.mean(noisy**2) - power) / min(step + 1, _MEMORY)
            pace = self.learning_rate * (1 - step / schedule.steps) / (power**0.5 + 1e-12)
            weights = np.clip(weights + pace * momentum, -LARGEST_WEIGHT, LARGEST_WEIGHT)
        return weights


@dataclass(kw_only=True, eq=False, repr=False)
class SGDClassifier(_Descent, PrivateClassifier):
    """Logistic regression by DP-SGD, for X within `bounds` and two or more `classes`.

    Every `fit` charges its budget to `account`, or to that of `spec`. See docs/models.md.
    """

    def _learn(self, records: TrainingData, price: Price) -> None:
        weights = self._descend(records, price, self._outputs, classifies=True)
        self._keep(Frame(self._bounds.origin, self._bounds.extent), weights)


@dataclass(kw_only=True, eq=False, repr=False)
class SGDRegressor(_Descent, PrivateRegressor):
    """Least squares by DP-SGD, for X within `bounds` and y within `target_bounds`.

    Every `fit` charges its budget to `account`, or to that of `spec`. See docs/models.md.
    """

    def _learn(self, records: TrainingData, price: Price) -> None:
        frame, target = (Frame(b.origin, b.extent) for b in (self._bounds, self._target_bounds))
        self._keep(frame, target, self._descend(records, price, 1, classifies=False)[:, 0])


def _account_terms(access: Access) -> Terms:
    if access.request.seed is not None:
        return access.request.terms
    return Ledger.at(access.request.ledger).standing(access.request).terms
