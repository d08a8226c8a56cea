"""What the best possible attacker can do, given only the budget.

The attacker knows every record but one, and must tell two neighbouring data sets apart.
"""

import math

import numpy as np

from noisewall.accounting.accountant import smallest_passing
from noisewall.compute.arrays import Floats
from noisewall.privacy.budget import Budget

_ORDERS = 1 + np.geomspace(1e-4, 1e4, 400)


def true_positive_rates(budget: Budget, false_rates: Floats) -> Floats:
    """Return an upper bound on the true positive rate at each false positive rate."""
    if budget.unit == "epsilon":
        return rates_at_epsilon(float(budget.amount), 0, false_rates)
    return np.array([_rate_at_rho(float(budget.amount), rate) for rate in false_rates])


def rates_at_epsilon(epsilon: float, delta: float, false_rates: Floats) -> Floats:
    """Return the highest true positive rates that (epsilon, delta)-DP allows."""
    factor = math.exp(min(epsilon, 700))
    rates = np.minimum(factor * false_rates + delta, 1 - (1 - delta - false_rates) / factor)
    return np.minimum(rates, 1)


def log_odds_shift(budget: Budget, probability: float) -> float:
    """Return the logarithm of the largest factor by which the attacker's odds move, up or down.

    The limit fails with at most this `probability`, and under pure privacy it never does.
    """
    amount = float(budget.amount)
    return amount if budget.unit == "epsilon" else simple_epsilon(amount, probability / 2)


def simple_epsilon(rho: float, delta: float) -> float:
    """Return epsilon by the conversion that the Census Bureau quotes.

    Unlike the tight one, it also bounds the probability that the loss exceeds epsilon.
    """
    return rho + 2 * math.sqrt(-rho * math.log(delta))


def _rate_at_rho(rho: float, false: float) -> float:
    """Return the bound under zCDP, which holds for a guess because that is post-processing."""

    def is_impossible(advantage: float) -> bool:
        true = false + advantage
        return bool((np.maximum(_renyi(true, false), _renyi(false, true)) > rho * _ORDERS).any())

    return false + smallest_passing(is_impossible, 1 - false, 40)


def _renyi(one: float, other: float) -> Floats:
    """Return the divergence at each order between two coins with these probabilities of heads."""
    heads = math.log(one) * _ORDERS + math.log(other) * (1 - _ORDERS)
    tails = math.log1p(-one) * _ORDERS + math.log1p(-other) * (1 - _ORDERS)
    return np.logaddexp(heads, tails) / (_ORDERS - 1)
