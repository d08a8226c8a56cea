"""What the best possible attacker can do, given only the budget.

The attacker knows every record but one, and must tell two neighbouring data sets apart.
"""

import math

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.privacy.budget import Budget

_ORDERS = 1 + np.geomspace(1e-4, 1e4, 400)


def true_positive_rates(budget: Budget, false_rates: Floats) -> Floats:
    """An upper bound on the rate of right accusations, at each rate of wrong ones."""
    amount = float(budget.amount)
    if budget.unit == "epsilon":
        factor = math.exp(min(amount, 700))
        return np.minimum(factor * false_rates, 1 - (1 - false_rates) / factor)
    # A guess is post-processing, so its two distributions are as close as zCDP demands.
    low, high = false_rates, np.ones(len(false_rates))
    for _ in range(40):
        middle = (low + high) / 2
        divergence = np.maximum(_renyi(middle, false_rates), _renyi(false_rates, middle))
        possible = (divergence <= amount * _ORDERS).all(axis=1)
        low, high = np.where(possible, middle, low), np.where(possible, high, middle)
    return high


def log_odds_shift(budget: Budget, probability: float) -> float:
    """The logarithm of the factor by which the attacker's odds move at most, up or down, but
    for that `chance`. Under pure privacy there is no such chance."""
    amount = float(budget.amount)
    return amount if budget.unit == "epsilon" else simple_epsilon(amount, probability / 2)


def simple_epsilon(rho: float, delta: float) -> float:
    """The conversion that the Census Bureau quotes.

    Unlike the tight one, it also bounds the chance that the loss exceeds epsilon.
    """
    return rho + 2 * math.sqrt(-rho * math.log(delta))


def _renyi(one: Floats, other: Floats) -> Floats:
    """[coin, order]: the divergence of coins with these chances."""
    yes = np.outer(np.log(one), _ORDERS) + np.outer(np.log(other), 1 - _ORDERS)
    no = np.outer(np.log1p(-one), _ORDERS) + np.outer(np.log1p(-other), 1 - _ORDERS)
    return np.logaddexp(yes, no) / (_ORDERS - 1)
