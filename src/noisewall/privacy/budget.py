"""Amounts of privacy loss, in exact arithmetic, and the noise that each one buys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from noisewall.privacy.distributions import DiscreteGaussian, Distribution, TwoSidedGeometric

Unit = Literal["rho", "epsilon"]
Neighbors = Literal["replace", "add-remove"]


def exact(number: float) -> Fraction:
    """Return the decimal that was written, not the binary number nearest to it: 0.1 is 1/10."""
    return Fraction(str(number))


def show(amount: Fraction) -> str:
    return f"{float(amount):.12g}"


@dataclass(frozen=True)
class Sensitivity:
    """The most that a vector of whole numbers can differ between neighbours."""

    l1: int
    l2_squared: int

    @classmethod
    def of_one(cls, change: int) -> "Sensitivity":
        return cls(change, change**2)


Sensitivities = Mapping[Neighbors, Sensitivity]


def count_sensitivities(rows: int, counts: int = 1) -> Sensitivities:
    """Return those of a table to which a unit adds at most `rows` in each of `counts` counts.

    A replacement takes from as many counts as it adds to, and at worst from other ones.
    """
    added = Sensitivity(counts * rows, counts * rows**2)
    return {"add-remove": added, "replace": Sensitivity(2 * added.l1, 2 * added.l2_squared)}


@dataclass(frozen=True)
class Budget:
    """Either rho-zCDP or pure epsilon-DP, under one neighbour relation."""

    unit: Unit
    amount: Fraction
    neighbors: Neighbors
    records: int = 1  # of one unit, as a plan expects; the kernel relies on its own bound

    def __str__(self) -> str:
        return f"{self.unit} = {show(self.amount)}"

    def share(self, fraction: Fraction) -> "Budget":
        """Return a part of the budget. In both units, the losses of the parts add up."""
        return replace(self, amount=self.amount * fraction)

    @property
    def changed_counts(self) -> int:
        return 2 if self.neighbors == "replace" else 1

    @property
    def noise(self) -> Distribution:
        """The noise that spends exactly this budget on a table that counts each record once."""
        return self.noise_for(count_sensitivities(self.records)[self.neighbors])

    def noise_for(self, sensitivity: Sensitivity) -> Distribution:
        """Return the noise that spends exactly this budget; `Guarantee.of_noise` says why."""
        if self.unit == "rho":
            return DiscreteGaussian(sensitivity.l2_squared / (2 * self.amount))
        return TwoSidedGeometric(sensitivity.l1 / self.amount)

    def rate_for(self, sensitivity: Sensitivity) -> Fraction:
        """Return the rate of an exponential mechanism within this budget."""
        if self.unit == "epsilon":
            return self.amount / (2 * sensitivity.l1)
        squared = 2 * self.amount / sensitivity.l2_squared
        return Fraction(math.isqrt(math.floor(squared * 4**128)), 2**128)
