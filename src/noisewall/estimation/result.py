"""What an estimator returns."""

from dataclasses import dataclass

from noisewall.arrays import Array, Floats, Histogram
from noisewall.spec.schema import Marginal


@dataclass(frozen=True)
class Spread:
    """How uncertain one level's units are, each taken alone: before they must sum to a parent.

    There is an entry for each unit and each cell that its parent has.
    """

    unit: Array
    cell: Array
    variance: Array
    total_variance: Floats  # by unit
    # Measured or invariant tables, besides the cells and the total, with their variance by unit.
    marginals: tuple[tuple[Marginal, Floats], ...]


@dataclass(frozen=True)
class Estimate:
    leaves: Histogram
    fallbacks: dict[str, int]  # by the children's level: families with no feasible solution
    spreads: tuple[Spread, ...] = ()  # by depth, from the estimators that know their error
