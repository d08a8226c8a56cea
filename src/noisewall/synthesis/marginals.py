"""Marginals: the counts of rows by some of the columns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask
from noisewall.spec.column import Column

Clique = tuple[int, ...]  # the places of some columns, in order
Rule = dict[int, Mask]  # a row matches if each of these columns has one of the marked values


@dataclass(frozen=True)
class NoisyMarginal:
    """One measurement."""

    names: tuple[str, ...]
    counts: Ints  # with an axis for each column
    variance: float  # of each count
    share: Fraction  # of the budget

    @property
    def deviation(self) -> float:
        """Return the standard deviation of a count, which for the sake of ratios is never zero."""
        return math.sqrt(max(self.variance, 1e-6))


@dataclass(frozen=True)
class NoisyColumn(NoisyMarginal):
    """A measurement of one variable by the categories of `cells`, and not by its levels."""

    cells: Column


def cells_of(clique: Iterable[int], sizes: Sequence[int]) -> int:
    """Return the number of cells of a marginal."""
    return math.prod(sizes[column] for column in clique)


def positions(codes: Sequence[Array], clique: Clique, sizes: Sequence[int]) -> Ints:
    """Return each row's place in a flat marginal. The codes are given column by column."""
    places = codes[clique[0]].astype(np.int64) if clique else np.zeros(len(codes[0]), np.int64)
    for column in clique[1:]:
        places *= sizes[column]
        places += codes[column]
    return places


def tally(codes: Sequence[Array], clique: Clique, sizes: Sequence[int]) -> Ints:
    """Return a flat marginal of some rows."""
    return np.bincount(positions(codes, clique, sizes), minlength=cells_of(clique, sizes))
