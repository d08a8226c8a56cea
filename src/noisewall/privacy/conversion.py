"""Between rho-zCDP and (epsilon, delta)-DP, always rounding towards more protection.

For every order a > 1, rho-zCDP implies (a rho + slack(a), delta)-DP, where
slack(a) = ln(1 - 1/a) - ln(a delta) / (a - 1) (Canonne, Kamath and Steinke 2020). The search for
the best order only affects tightness: the bound holds at whichever order it ends on.
"""

from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext
from fractions import Fraction

_WORKING_DIGITS = 80
_KEPT_DIGITS = 12
_MARGIN = Decimal("1e-40")  # far above the error of the working precision


def rho_for(epsilon: Fraction, delta: Fraction) -> Fraction:
    """The largest rho, to twelve digits, that this bound turns into (epsilon, delta)."""
    with localcontext(prec=_WORKING_DIGITS):
        rho = -_minimum(lambda order: (_slack(order, delta) - _decimal(epsilon)) / order)
        return Fraction(Context(_KEPT_DIGITS, ROUND_FLOOR).plus(rho * (1 - _MARGIN)))


def epsilon_for(rho: Fraction, delta: Fraction) -> Fraction:
    """An epsilon, tight to twelve digits, such that rho-zCDP implies (epsilon, delta)-DP."""
    with localcontext(prec=_WORKING_DIGITS):
        epsilon = _minimum(lambda order: order * _decimal(rho) + _slack(order, delta))
        return Fraction(Context(_KEPT_DIGITS, ROUND_CEILING).plus(max(epsilon + _MARGIN, 0)))


def _decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator


def _slack(order: Decimal, delta: Fraction) -> Decimal:
    return (1 - 1 / order).ln() - (order * _decimal(delta)).ln() / (order - 1)


def _minimum(bound: Callable[[Decimal], Decimal]) -> Decimal:
    """Ternary search over the logarithm of order - 1."""
    low, high = Decimal(-30), Decimal(40)
    for _ in range(60):
        third = (high - low) / 3
        if bound(1 + (low + third).exp()) < bound(1 + (high - third).exp()):
            high -= third
        else:
            low += third
    return bound(1 + low.exp())
