"""What Poisson sampling earns for discrete Gaussian noise on a sum of vectors of whole numbers."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats

ORDERS = np.concatenate((np.arange(1, 64), np.round(2 ** (np.arange(12, 23) / 2)))).astype(int)

_UP = 1 + 1e-9  # beyond the error of a binomial probability that is found through logarithms


class SampledStep(NamedTuple):
    """One noisy sum over a secret sample, which takes each unit by itself with this probability."""

    rate: Fraction
    rho: Fraction  # for adding or removing a unit, had all been taken
    replaces: bool

    @property
    def unsampled_rho(self) -> Fraction:
        return self.rho * (4 if self.replaces else 1)

    def rho_at(self, order: float) -> Fraction:
        """Return a bound on the Rényi divergence of this order, divided by the order.

        The logarithm of the moment is convex, so chords bound it between whole orders. To replace
        is to remove and then add, which Cauchy-Schwarz bounds by two moments of higher order.
        """
        orders = [2 * order, 2 * order - 1] if self.replaces else [order]
        moments = np.interp(orders, ORDERS, log_moments(self.rate, self.rho), right=np.inf)
        bound = float(moments.mean()) / (order * (order - 1)) * _UP
        return Fraction(bound) if bound < self.unsampled_rho else self.unsampled_rho


@lru_cache(maxsize=256)
def log_moments(rate: Fraction, rho: Fraction) -> Floats:
    """Return (order - 1) times the divergence, at each of `ORDERS`, for a rate below 1.

    Let P be the noise, Q the same moved by a unit's vector, and M = (1 - rate) P + rate Q. Any
    multiple of the vector maps the integers onto themselves, so the mean of (Q / P)^k under P is
    exactly exp(k (k - 1) rho). The binomial theorem then gives the divergence of M from P that
    continuous noise has (Mironov, Talwar and Zhang 2019). That of P from M is no greater, by their
    argument too: a reflection swaps P and Q, which pairs the outcomes off into coins.
    """
    log_factorials = np.array([math.lgamma(k + 1) for k in range(ORDERS[-1] + 1)])
    moments = [0.0]
    for order in ORDERS[1:]:
        k = np.arange(2, order + 1)
        ways = log_factorials[order] - log_factorials[k] - log_factorials[order - k]
        weights = ways + k * math.log(rate) + (order - k) * math.log1p(-rate)
        growth = k * (k - 1) * (float(rho) * _UP)
        # Each term less its weight, so that a tiny loss keeps its digits.
        excess = np.logaddexp.reduce(weights + growth + np.log(-np.expm1(-growth)))
        moments.append(np.logaddexp(0, excess) * _UP)
    return np.array(moments)
