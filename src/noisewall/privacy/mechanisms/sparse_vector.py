"""The sparse vector technique in the standard form of Lyu, Su and Li (2017), on whole numbers.

The threshold's noise hides a shift by the sensitivity, which keeps every "no" a "no". A value's
noise hides twice that shift, which keeps a "yes" a "yes", so a round of one threshold and so many
yeses is debited at once. Under rho, each "yes" ends a round, whose epsilon costs half its square.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from operator import methodcaller
from typing import Any

import numpy as np

from noisewall.errors import ArgumentError, BudgetError
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, Neighbors, Sensitivity
from noisewall.privacy.distributions import TwoSidedGeometric
from noisewall.privacy.guarantee import Guarantee, Loss
from noisewall.privacy.records.arrays import owners_of
from noisewall.privacy.session import MeteredMechanism, MeteredSession
from noisewall.spec.model import Spec

ONE = 2**20  # grid steps from 0 to 1

Statistic = Callable[[Any], Any]

_REPLACE: Neighbors = "replace"


class AboveThreshold(MeteredMechanism):
    """Tells which sums reach a threshold, until `cutoff` have. That takes `share` of the budget.

    A statistic must give each row a number from that row alone, which nothing here can check.
    """

    _settles = False  # a round that is not over has been paid for too

    def __init__(self, spec: Spec, request: Request, cutoff: int, share: Fraction) -> None:
        budget, self._rules, self._cutoff = request.budget, spec.data, cutoff
        # A sum over a range of 1 that holds zero changes alike under both relations.
        most, relations = ONE * (spec.data.max_rows or 1), (budget.neighbors, _REPLACE)
        self._change = dict.fromkeys(relations, Sensitivity.of_one(most))
        loss = Guarantee.of(spec.row_unit, budget).loss
        self.price = Guarantee(spec.row_unit, dict.fromkeys(relations, loss))
        self._session = MeteredSession(request, self.price, (cutoff, budget, share, most))
        self._per_round, epsilon = 1 if budget.unit == "rho" else cutoff, budget.amount * share
        if budget.unit == "rho":
            epsilon = Fraction(math.isqrt(math.floor(2 * epsilon / cutoff * 4**64)), 2**64)
        self._round = Guarantee(
            spec.row_unit, dict.fromkeys(relations, Loss(epsilon, epsilon**2 / 2))
        )
        # The split that gives the difference of the two noises its least variance.
        part = Fraction(1 / (1 + (2 * self._per_round) ** (2 / 3))).limit_denominator(2**20)
        self._of_threshold = TwoSidedGeometric(most / (epsilon * part))
        self._of_value = TwoSidedGeometric(2 * most * self._per_round / (epsilon * (1 - part)))
        self._threshold: int | None = None
        self._asked = self._passed = self._sum = 0

    def charge(self, data: Any, ids: Any, purpose: str) -> None:
        self._data, self._kept = data, owners_of(data.shape[0], ids, self._rules) >= 0
        self._session.charge(purpose, [self._kept.tobytes()])
        self._passed = sum(label.startswith("yes") for label in self._session.earlier_labels)

    @property
    def left(self) -> int:
        return self._cutoff - self._passed

    def exceeds(self, statistic: Statistic, threshold: int, origin: int | None = None) -> bool:
        """Compare the sum, or with an `origin` the size of the sum of distances from that."""
        if not self.left:
            raise BudgetError(
                "the cutoff has been reached, so this budget is spent.\n"
                "Make a new one to ask more, which makes a new charge."
            )
        session, self._sum = self._session, self._summed(statistic, origin or 0)
        if self._threshold is None:
            name, zero = f"threshold {self._passed // self._per_round}", np.zeros(1, np.int64)
            draw = methodcaller("noisy", zero, self._of_threshold, name)
            self._threshold = int(session.answer(name, self._round, draw)[0])
            session.sync()
        self._asked += 1
        label = f"question {self._asked}"  # the round's debit has paid for it
        source, threshold = session.source_for(label), min(max(threshold, -(2**61)), 2**61)
        value = np.array([(self._sum if origin is None else abs(self._sum)) - threshold])
        is_above = source.noisy(value, self._of_value, label)[0] >= self._threshold
        # Both answers take as many bytes, so that a full disk cannot tell of an uncounted yes.
        session.note(f"{'yes' if is_above else 'not'} {self._passed}")
        if not is_above:
            session.note(None)
            return False
        self._passed += 1
        self._threshold = self._threshold if self._passed % self._per_round else None
        session.sync()
        return True

    def noisy_sum(self, label: str, budget: Budget, of_rows: bool = False) -> int:
        """Return the last sum with noise of its own, or the number of rows in grid steps."""
        exact = np.array([int(self._kept.sum()) * ONE if of_rows else self._sum])
        noisy = self._session.noisy(label, exact, self._change, budget)
        self._session.sync()
        return int(noisy[0])

    def _summed(self, statistic: Statistic, origin: int) -> int:
        found = statistic(self._data)
        try:
            values = np.asarray(found, float)
        except (TypeError, ValueError, OverflowError):
            values = None
        if values is None or values.shape != self._kept.shape:
            raise ArgumentError(
                "the statistic does not give one number for each row.\n"
                "Return a column of numbers from 0 to 1, or of true and false."
            )
        steps = np.rint(np.clip(np.nan_to_num(values[self._kept]), 0, 1) * ONE).astype(np.int64)
        return int((steps - min(max(origin, 0), ONE)).sum())
