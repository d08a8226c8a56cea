"""Noise that several holders add in shares, so that no coalition knows enough of it.

A sum of discrete Gaussians is not one. For h shares of a variance s² from 1/4 up, each value that
differs between neighbours adds at most tau = 10 sum(exp(-2 pi² s² k / (k + 1)), k < h) to the Rényi
divergence that one discrete Gaussian would have (Kairouz, Liu and Steinke 2021, proposition 14).
Values are multiplied by a scale that makes tau tiny, and the shares are widened to pay for it.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from noisewall.errors import KernelError
from noisewall.privacy.distributions import DiscreteGaussian, Distribution

MAX_HOLDERS = 100
MAX_SCALE = 2**20  # so that a count times it fits 64 bits

_LEAST_VARIANCE = 4
_SLACK = Fraction(1, 10**9)


class Sharing(NamedTuple):
    """The shares of all but the `colluders` are together as good as a trusted curator's noise."""

    holders: int
    colluders: int

    @property
    def honest(self) -> int:
        return self.holders - self.colluders

    def scale(self, noises: Iterable[Distribution]) -> int:
        """Return an odd number, by which a sum can then be divided and rounded without a bias."""
        least = min((_variance(noise) for noise in noises), default=Fraction(1))
        return (math.isqrt(math.ceil(_LEAST_VARIANCE * self.honest / least) - 1) + 1) | 1

    def share(self, noise: Distribution, scale: int) -> DiscreteGaussian:
        """Return one holder's noise on scaled values, at which the sum costs no more than `noise`.

        Whole numbers at a squared distance D differ in at most D places. So the sum costs at most
        D / (2 σ² (1 + slack)) + tau D in rho, where `noise` costs D / (2 σ²).
        """
        if not 0 <= self.colluders < self.holders <= MAX_HOLDERS:
            raise KernelError("at least one holder must keep its noise to itself")
        own = _variance(noise) * scale**2 * (1 + _SLACK) / self.honest
        tau = 10 * sum(math.exp(-2 * math.pi**2 * own * k / (k + 1)) for k in range(1, self.honest))
        if own < Fraction(1, 4) or tau * 2 * _variance(noise) > _SLACK / 2:
            raise KernelError("these shares are too narrow to add up to Gaussian noise")
        return DiscreteGaussian(own)

    def total(self, noise: Distribution) -> DiscreteGaussian:
        """Return the noise that all shares come close to, once their sum is rounded."""
        return DiscreteGaussian(_variance(noise) * self.holders / self.honest + Fraction(1, 12))


def _variance(noise: Distribution) -> Fraction:
    if not isinstance(noise, DiscreteGaussian):
        raise KernelError("only Gaussian noise is drawn in shares")
    return noise.sigma_squared
