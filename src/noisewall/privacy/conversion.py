"""Between rho-zCDP and (epsilon, delta)-DP, always rounding towards more protection.

For every order a > 1, rho-zCDP implies (a rho + slack(a), delta)-DP, where
slack(a) = ln(1 - 1/a) - ln(a delta) / (a - 1) (Canonne, Kamath and Steinke 2020). The search for
the best order only affects tightness: the bound holds at whichever order it ends on.
"""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext
from fractions import Fraction
from functools import lru_cache

_WORKING_DIGITS = 80
_KEPT_DIGITS = 12
_MARGIN = Decimal("1e-40")  # far above the error of the working precision


@lru_cache(maxsize=256)
def rho_and_order(epsilon: Fraction, delta: Fraction) -> tuple[Fraction, float]:
    """Return the largest rho, to twelve digits, that gives (epsilon, delta), and the one order at
    which a mechanism must keep that rho to do so."""
    with localcontext(prec=_WORKING_DIGITS):
        order, slack = _best_order(delta, lambda order, slack: (slack - epsilon) / order)
        rho = max(_decimal(epsilon) - slack, Decimal(0)) / order
        return Fraction(Context(_KEPT_DIGITS, ROUND_FLOOR).plus(rho * (1 - _MARGIN))), float(order)


def rho_for(epsilon: Fraction, delta: Fraction) -> Fraction:
    return rho_and_order(epsilon, delta)[0]


def epsilon_for(rho: Fraction, delta: Fraction) -> Fraction:
    """Return an epsilon, tight to twelve digits, such that rho-zCDP implies (epsilon, delta)-DP."""
    with localcontext(prec=_WORKING_DIGITS):
        order, slack = _best_order(delta, lambda order, slack: order * rho + slack)
        epsilon = max(order * _decimal(rho) + slack, Decimal(0))
        return Fraction(Context(_KEPT_DIGITS, ROUND_CEILING).plus(epsilon * (1 + _MARGIN)))


def _decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator


def _best_order(delta: Fraction, loss: Callable[[float, float], float]) -> tuple[Decimal, Decimal]:
    """The order that minimises loss(order, slack), found in floats, and its precise slack."""

    def loss_at(exponent: float) -> float:
        excess = math.exp(exponent)  # of the order over 1
        slack = -math.log1p(1 / excess) - (math.log1p(excess) + math.log(delta)) / excess
        return loss(1 + excess, slack)

    low, high = -30.0, 45.0
    for _ in range(60):
        third = (high - low) / 3
        if loss_at(low + third) < loss_at(high - third):
            high -= third
        else:
            low += third
    order = 1 + Decimal(math.exp(low))
    return order, (1 - 1 / order).ln() - (order * _decimal(delta)).ln() / (order - 1)
