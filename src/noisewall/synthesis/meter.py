"""The budget that is left, and what has been measured with the rest."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Array, Ints
from noisewall.privacy.budget import Budget
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.spec.column import Column
from noisewall.synthesis.columns import edges_of
from noisewall.synthesis.marginals import Clique, NoisyColumn, NoisyMarginal


@dataclass(frozen=True)
class Quantity:
    """A whole number that each record has: `offset`, plus a weighted sum of the kernel's codes."""

    weights: dict[int, int]  # by the place of a column in the kernel
    offset: int = 0

    def plus(self, other: "Quantity", times: int) -> "Quantity":
        """Return the sum with a multiple of a quantity of other columns."""
        added = {place: times * weight for place, weight in other.weights.items()}
        return Quantity(self.weights | added, self.offset + times * other.offset)


class Meter:
    """Spends shares of one budget. `budget.records` is the contribution bound, from which it
    foresees the noise."""

    def __init__(self, kernel: PrivateMarginals, budget: Budget) -> None:
        self._kernel, self._budget = kernel, budget
        self.left, self.pure = Fraction(1), budget.unit == "epsilon"
        self.marginals: list[NoisyMarginal] = []

    def deviation(self, share: Fraction) -> float:
        """Return the standard deviation of a count that is measured with this share."""
        return math.sqrt(self._budget.share(share).noise.variance)

    def cut(self, quantity: Quantity, edges: Ints, cells: Array | None = None) -> Quantity:
        """Return the cell of the run between `edges` that a quantity lies in, or else the run's
        number. The first and the last run have no outer end."""
        cells = np.arange(len(edges) - 1) if cells is None else cells.astype(np.int64)
        inner = edges[1:-1] - quantity.offset
        return Quantity({self._kernel.derive(quantity.weights, inner, cells): 1})

    def cycled(self, quantity: Quantity, period: int, starts: Ints, cells: Ints) -> Quantity:
        """Return the cell of the run that a quantity lies in, modulo `period`. The runs' `starts`
        begin at zero."""
        moved = (starts - quantity.offset) % period
        order = np.argsort(moved, kind="stable")
        cells = np.append(cells[order[-1]], cells[order])  # the last run wraps around
        return Quantity({self._kernel.derive(quantity.weights, moved[order], cells, period): 1})

    def count(self, quantity: Quantity, cells: Column, share: Fraction) -> NoisyColumn:
        """Measure a quantity by the categories of `cells`."""
        noisy = self._noisy((place_of(self.cut(quantity, edges_of(cells))),), share)
        self.marginals.append(found := NoisyColumn((cells.name,), *noisy, share, cells))
        return found

    def measure(self, places: Clique, names: tuple[str, ...], share: Fraction) -> NoisyMarginal:
        """Measure a marginal of the kernel's columns."""
        self.marginals.append(found := NoisyMarginal(names, *self._noisy(places, share), share))
        return found

    def select(self, guesses: Iterable[tuple[Clique, Ints, int, int]], share: Fraction) -> int:
        self.left -= share
        return self._kernel.select(guesses, self._budget.share(share))

    def _noisy(self, places: Clique, share: Fraction) -> tuple[Ints, float]:
        self.left -= share
        budget = self._budget.share(share)
        return self._kernel.measure(places, budget), budget.noise.variance


def place_of(quantity: Quantity) -> int:
    """Return the kernel's place for what `cut` or `cycled` gave."""
    (place,) = quantity.weights
    return place
