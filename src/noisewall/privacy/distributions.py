"""The two noise distributions, as public descriptions with exact parameters."""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist


@dataclass(frozen=True)
class DiscreteGaussian:
    """Mass at the integer x proportional to exp(-x² / (2 σ²))."""

    sigma_squared: Fraction

    name = "discrete Gaussian"

    @property
    def decay(self) -> tuple[Fraction, Fraction]:
        """(a, b) such that mass(x + 1) = mass(x) exp(-a - b x) for x ≥ 0."""
        return 1 / (2 * self.sigma_squared), 1 / self.sigma_squared

    @property
    def nominal_variance(self) -> float:
        """The variance of the continuous twin. It weights fits, and never underflows."""
        return float(self.sigma_squared)

    @property
    def variance(self) -> float:
        if self.sigma_squared >= 4:  # the two then differ by less than one part in 10^30
            return self.nominal_variance
        masses = {x: math.exp(-x * x / (2 * self.nominal_variance)) for x in range(-30, 31)}
        return sum(x * x * mass for x, mass in masses.items()) / sum(masses.values())


@dataclass(frozen=True)
class TwoSidedGeometric:
    """Mass at the integer x proportional to exp(-|x| / scale)."""

    scale: Fraction

    name = "two-sided geometric"

    @property
    def decay(self) -> tuple[Fraction, Fraction]:
        return 1 / self.scale, Fraction(0)

    @property
    def nominal_variance(self) -> float:
        return 2 * float(self.scale) ** 2

    @property
    def variance(self) -> float:
        rate = -1 / float(self.scale)
        return 2 * math.exp(rate) / math.expm1(rate) ** 2


Distribution = DiscreteGaussian | TwoSidedGeometric


def beyond(noise: Distribution, probability: float) -> int:
    """Return a number from 1 up that the noise reaches with at most this probability.

    The Gaussian's masses from m on lie under the continuous density from m - 1 on, and it is
    subgaussian. Geometric noise reaches m with probability r^m / (1 + r).
    """
    if isinstance(noise, DiscreteGaussian):
        sigma = math.sqrt(noise.sigma_squared)
        by_density = 1 + sigma * max(-NormalDist().inv_cdf(probability), 0)
        reach = min(by_density, sigma * math.sqrt(-2 * math.log(probability)))
    else:
        reach = -float(noise.scale) * math.log(probability * (1 + math.exp(-1 / noise.scale)))
    return max(math.ceil(reach * (1 + 1e-9)), 1)
