"""The model's variables, and merging their cells that are too small to measure against others."""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask, add_by, classify
from noisewall.spec.column import Column
from noisewall.synthesis.marginals import NoisyColumn, NoisyMarginal
from noisewall.synthesis.meter import Quantity
from noisewall.synthesis.roundness import Roundness

LONG = 32  # cells of an ordered column, above which it is thinned even where they are not rare

_RARE = 2.0  # standard deviations of a later measurement
_THIN = 1.5  # a run then holds this times the geometric mean of the total and the noise
_TAIL = 10  # standard deviations that a level of a wide range holds, however wide that makes it
_CLEAR_OF_ZERO = 8  # standard deviations
_ROUNDS = 30


@dataclass(frozen=True)
class Shape:
    """What is known of a wide range beyond its counts."""

    roundness: Roundness
    alone: Mask  # the cells of heaps, which share a level with no other
    sizes: Floats  # of the cells. Levels of one size are narrow in the bulk, but not vast in tails.


@dataclass(frozen=True)
class Variable:
    """A column, or something worked out from columns, that has been measured alone."""

    cells: Column
    quantity: Quantity
    counts: Floats  # of each cell, and above zero
    observed: Floats  # what the model is fitted to, which may be negative
    variances: Floats
    is_ordered: bool
    shape: Shape | None = None  # of a wide range

    @classmethod
    def counted(cls, quantity: Quantity, marginal: NoisyColumn) -> "Variable":
        cells = marginal.cells
        observed, variances = marginal.counts.astype(float), np.full(len(cells), marginal.variance)
        return cls(cells, quantity, denoised(marginal), observed, variances, cells.ordered > 0)

    @property
    def is_missing(self) -> Mask:
        return np.arange(len(self.cells)) == self.cells.missing


@dataclass(frozen=True)
class Levels:
    """Groups of a variable's cells, which are the values that the model knows.

    Within a level, the cell depends on no other column.
    """

    of_cell: Ints
    counts: Floats  # of each cell, and above zero

    @classmethod
    def of(
        cls, variable: Variable, kinds: Ints, total: float, noise: float, most: float
    ) -> "Levels":
        """Merge cells of one kind, for later noise of this standard deviation. A long variable
        gets about the `most` levels, or fewer."""
        counts, rare, cells = variable.counts, _RARE * noise, np.arange(len(variable.counts))
        if not variable.is_ordered:
            own = np.where(counts < rare, -1, cells)
            return cls(classify([own, kinds], len(counts))[0], counts)
        usual = max(rare, _THIN * math.sqrt(total * noise), total / most)
        if (shape := variable.shape) is None:
            is_thinned = len(cells) > LONG and noise > 1
            return cls(
                _runs(counts, counts, kinds, rare / 2, usual if is_thinned else rare), counts
            )
        levels, rest, least = -1 - cells, ~shape.alone, min(max(_TAIL * noise, 1), usual / 2)
        levels[rest] = _runs(counts[rest], shape.sizes[rest], kinds[rest], least, usual)
        _, firsts, levels = np.unique(levels, return_index=True, return_inverse=True)
        return cls(np.argsort(np.argsort(firsts))[levels], counts)

    def __len__(self) -> int:
        return int(self.of_cell.max()) + 1

    def sums(self, by_cell: Floats | Ints) -> Floats:
        """Return the sum for each level."""
        return add_by(self.of_cell, by_cell)


def denoised(marginal: NoisyMarginal) -> Floats:
    """Replace small counts by their posterior means, under the prior that makes them likeliest.

    Where most are truly zero, clipping at zero would invent records in half of them.
    """
    deviation, counts = marginal.deviation, marginal.counts.astype(float)
    if (small := counts < _CLEAR_OF_ZERO * deviation).any():
        grid = np.linspace(0, _CLEAR_OF_ZERO + 2, 41)
        gaps = np.maximum(counts[small, None] / deviation, -_CLEAR_OF_ZERO) - grid
        likelihood, prior = np.exp(-(gaps**2) / 2), np.ones(len(grid))
        for _ in range(_ROUNDS):
            posterior = likelihood * prior
            posterior /= posterior.sum(axis=1, keepdims=True)
            prior = posterior.mean(axis=0)
        counts[small] = posterior @ grid * deviation
    return np.maximum(counts, deviation / 100)


def _runs(counts: Floats, sizes: Floats, kinds: Ints, least: float, usual: float) -> Ints:
    """Return levels that join neighbours of one kind, until they have about the `usual` size and
    the `least` count.

    A nearly empty level would fill up with noise, so it joins a neighbour of its kind.
    """
    starts, held, size = np.zeros(len(counts), np.int64), 0.0, 0.0
    stretches = np.cumsum(np.diff(kinds, prepend=kinds[:1]) != 0)
    ahead = np.cumsum(add_by(stretches, counts))[stretches] - np.cumsum(counts) + counts
    for cell, count in enumerate(counts):
        is_full = size + sizes[cell] / 2 >= usual and min(held, ahead[cell]) >= least
        if cell and (is_full or stretches[cell] != stretches[cell - 1]):
            starts[cell], held, size = 1, 0.0, 0.0
        held, size = held + count, size + sizes[cell]
    return np.cumsum(starts)
