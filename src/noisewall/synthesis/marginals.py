"""What crosses the noise wall, and the questions that the public side may ask."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask

Clique = tuple[int, ...]  # the places of some columns, in order
Rule = dict[int, Mask]  # a row matches if each of these columns has one of the marked values


@dataclass(frozen=True)
class NoisyMarginal:
    clique: Clique
    counts: Ints  # with an axis for each column
    variance: float  # of each count
    share: Fraction  # of the budget


@dataclass(frozen=True)
class Guess:
    """A marginal as the model has it. Its score is weight * (absolute error - allowance)."""

    clique: Clique
    counts: Ints  # flat
    allowance: int
    weight: int = 1


class MarginalOracle(Protocol):
    """Each answer costs a share of the budget, and the shares never add up to more than one."""

    @property
    def left(self) -> Fraction: ...

    @property
    def pure(self) -> bool:
        """Whether the budget is a pure epsilon, and not a rho."""

    def deviation(self, share: Fraction) -> float:
        """The standard deviation of a count that is measured with this share."""

    def measure(self, clique: Clique, share: Fraction) -> NoisyMarginal: ...

    def select(self, guesses: Iterable[Guess], share: Fraction) -> Clique:
        """The clique of a guess with a high score."""

    def merge(self, level_of_cell: Sequence[Ints]) -> None:
        """From now on count each column by these levels."""


def cells_of(clique: Iterable[int], sizes: Sequence[int]) -> int:
    return math.prod(sizes[column] for column in clique)


def positions(codes: Sequence[Array], clique: Clique, sizes: Sequence[int]) -> Ints:
    """Each row's place in a flat marginal. The codes are given column by column."""
    places = codes[clique[0]].astype(np.int64) if clique else np.zeros(len(codes[0]), np.int64)
    for column in clique[1:]:
        places *= sizes[column]
        places += codes[column]
    return places


def tally(
    codes: Sequence[Array], clique: Clique, sizes: Sequence[int], records: Array | None = None
) -> Ints:
    """A flat marginal. Sums of `records` are exact, being far below 2^53."""
    counts = np.bincount(positions(codes, clique, sizes), records, cells_of(clique, sizes))
    return counts.astype(np.int64, copy=False)


def estimate_total(marginals: Sequence[NoisyMarginal]) -> float:
    """The number of records, by the mean of least variance. It is at least one."""
    variances = np.array([max(m.variance, 1e-9) * m.counts.size for m in marginals])
    return max(float(np.average([m.counts.sum() for m in marginals], weights=1 / variances)), 1.0)
