"""What an estimator returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
    # For the root, by entry: the measurement less the estimate, and the measurement's variance.
    residuals: tuple[Floats, Floats] | None = None

    @cached_property
    def explained(self) -> list[tuple[Marginal, Array, Array]]:
        """By entry: the part of its row's variance that a marginal removes, and its part in it."""
        found = []
        for known, noise in self.marginals:
            keys = self.unit.astype(np.int64) * len(known) + known.row_of_cell[self.cell]
            rows = np.unique(keys, return_inverse=True)[1]
            summed = np.bincount(rows, self.variance)[rows] + 1e-300
            explained = summed / (summed + noise[self.unit])
            if len(keys) and np.average(explained, weights=self.variance + 1e-30) > 0.05:
                found.append((known, explained, self.variance / summed))
        return found


@dataclass(frozen=True)
class Estimate:
    leaves: Histogram
    fallbacks: dict[str, int]  # by the children's level: families with no feasible solution
    spreads: tuple[Spread, ...] = ()  # by depth, from the estimators that know their error
