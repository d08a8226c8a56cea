"""What DP-SGD costs, and how much noise each of its steps needs."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from noisewall.accounting.accountant import least_epsilon
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit
from noisewall.privacy.mechanisms.vectors import sampled_cost

_CANDIDATES = 2**14  # for a step's budget


@dataclass(frozen=True)
class Schedule:
    """Steps, each on its own Poisson sample. A step's budget is what it would cost on all rows."""

    rate: Fraction
    steps: int

    def price(self, step: Budget) -> Guarantee:
        """Return the guarantee of all steps together."""
        one = sampled_cost(PrivacyUnit(), step, self.rate)
        return replace(one, losses={name: loss * self.steps for name, loss in one.losses.items()})

    def epsilon(self, step: Budget, delta: Fraction) -> Fraction:
        """Return the epsilon of all steps together at this delta."""
        return least_epsilon(self.price(step).loss, delta)

    def step_within(self, budget: Budget) -> Budget:
        """Return the largest budget of a step at which all steps cost no more than `budget`.

        Sampling lowers a pure epsilon. It does not lower rho, which must bound every order: at high
        orders, only the samples that hold the person count.
        """
        even = budget.share(Fraction(1, self.steps))
        if budget.unit == "rho":
            return even
        return self._largest(even, lambda step: self.epsilon(step, Fraction(0)) <= budget.amount)

    def step_for(
        self, budget: Budget, epsilon: Fraction, delta: Fraction, order: float | None = None
    ) -> Budget:
        """Return the largest budget of a step at which all steps give `epsilon` and `delta`.

        `budget` is the rho that gives them without any sampling. An account that is kept at one
        Rényi `order` is charged no more than that.
        """

        def fits(step: Budget) -> bool:
            is_affordable = order is None or self.price(step).loss.rho_at(order) <= budget.amount
            return is_affordable and self.epsilon(step, delta) <= epsilon

        return self._largest(self.step_within(budget), fits)

    def _largest(self, safe: Budget, fits: Callable[[Budget], bool]) -> Budget:
        """Return the largest budget that is seen to fit, or else `safe`."""
        if self.rate == 1:
            return safe
        # Sampling gains at most a factor of the rate in epsilon, and about its square in rho.
        max_log_gain = 1 - math.log(self.rate) * (2 if safe.unit == "rho" else 1)

        def candidate(number: int) -> Budget:
            amount = float(safe.amount) * math.exp(max_log_gain * number / _CANDIDATES)
            return replace(safe, amount=Fraction(f"{amount:.5g}"))

        last = bisect_left(range(1, _CANDIDATES), True, key=lambda n: not fits(candidate(n)))
        return candidate(last) if last else safe
