"""Bounds on epsilon that are tighter than adding up budgets.

Each bound is sound by itself, so the least of several is too. Whatever passes through floats is
rounded up.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from noisewall.accounting.statement import above, epsilon_at
from noisewall.compute.arrays import Floats
from noisewall.errors import from_extra
from noisewall.privacy.budget import Budget
from noisewall.privacy.conversion import epsilon_for
from noisewall.privacy.guarantee import Loss

_ORDERS: Floats = np.concatenate(
    (1 + np.arange(1, 100) / 10, np.arange(11, 64), np.round(2 ** (np.arange(12, 23) / 2)))
)
_UP = 1 + 1e-12  # exceeds the error of a few operations on floats
_FOURIER_ERROR = 1e-14  # in the deltas of a composed distribution
_FINEST_GRID = 1e-5

_Number = TypeVar("_Number", float, Fraction)


def least_epsilon(loss: Loss, delta: Fraction) -> Fraction:
    """Return the best bound at any Rényi order. It holds if all budgets were fixed in advance."""
    bounds = [] if loss.epsilon is None else [loss.epsilon]
    if delta:
        bounds.append(epsilon_at(loss.rho, delta))
    if delta and loss.sampled:
        divergences = _ORDERS * [float(loss.rho_at(order)) for order in _ORDERS.tolist()]
        bounds.append(Fraction(_renyi_epsilon(divergences, delta)))
    return min(bounds)


def tightest_epsilon(budgets: Sequence[Budget], delta: Fraction) -> float:
    """Return the least epsilon that is known for one table of noisy counts at each budget.

    The tightest bound comes from the privacy-loss distribution of the very noise that is drawn,
    and needs the extra `accounting`. It is left out where rounding in its Fourier transforms could
    show, or where the loss is so large that it would overflow.
    """
    rhos = [b.amount if b.unit == "rho" else b.amount**2 / 2 / b.changed_counts for b in budgets]
    bound = above(epsilon_for(sum(rhos, Fraction(0)), delta))
    if all(budget.unit == "epsilon" for budget in budgets):
        epsilons = [budget.amount for budget in budgets]
        each = np.minimum(np.outer(_ORDERS, np.array(rhos, float)), np.array(epsilons, float))
        pure = above(sum(epsilons, Fraction(0)))
        bound = min(bound, pure, _renyi_epsilon(each.sum(axis=1) * _UP, delta))
    if delta <= 100 * _FOURIER_ERROR or not 0 < bound < 500:
        return bound
    tables = (_loss_distribution(budget, max(bound, 1) * _FINEST_GRID) for budget in budgets)
    composed = reduce(lambda first, second: first.compose(second), tables)
    return min(bound, composed.get_epsilon_for_delta(float(delta) - _FOURIER_ERROR) * _UP)


def smallest_passing(passes: Callable[[_Number], bool], high: _Number, halvings: int) -> _Number:
    """Return the smallest multiple of `high / 2**halvings` that passes, or else `high`.

    Unlike the result of a root finder, it was itself seen to pass, so a bound stays a bound.
    """
    steps = 2**halvings
    failing = bisect_left(range(1, steps), True, key=lambda step: passes(high * step / steps))
    return high * (failing + 1) / steps


def _renyi_epsilon(divergences: Floats, delta: Fraction) -> float:
    """Return the least epsilon that follows from a Rényi divergence at each of the orders."""
    slack = np.log1p(-1 / _ORDERS) - np.log(_ORDERS * float(delta)) / (_ORDERS - 1)
    return max(float((divergences + slack).min()), 0) * _UP


def _loss_distribution(budget: Budget, grid: float) -> Any:
    """Return the privacy-loss distribution of one table, with losses rounded up to the grid."""
    from_extra("dp_accounting", "accounting", "this accounting")
    from dp_accounting.pld import common, privacy_loss_distribution

    if budget.unit == "epsilon":
        epsilon = float(budget.amount / budget.changed_counts) * _UP
        worst_case = common.DifferentialPrivacyParameters(epsilon, 0)
        one_count = privacy_loss_distribution.from_privacy_parameters(worst_case, grid)
    else:
        one_count = privacy_loss_distribution.from_discrete_gaussian_mechanism(
            math.sqrt(budget.noise.nominal_variance), value_discretization_interval=grid
        )
    return one_count if budget.changed_counts == 1 else one_count.compose(one_count)
