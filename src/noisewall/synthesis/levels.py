"""Merging the cells that are too small to measure against other columns, by their noisy counts."""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, add_by, classify
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import NoisyMarginal

_RARE = 2.0  # standard deviations of a later measurement
_LONG = 32  # cells of an ordered column, above which it is thinned even where they are not rare
_THIN = 1.5  # a run then holds this times the geometric mean of the total and the noise
_CLEAR_OF_ZERO = 8  # standard deviations
_ROUNDS = 30


@dataclass(frozen=True)
class Levels:
    """Groups of a column's cells, which are the values that the model knows.

    Within a level, the cell depends on no other column.
    """

    of_cell: Ints
    counts: Floats  # of each cell, and above zero

    @classmethod
    def of(
        cls, layout: SynthesisSchema, marginal: NoisyMarginal, total: float, noise: float
    ) -> "Levels":
        """Merge cells by a column's own marginal, for later noise of this standard deviation."""
        (place,) = marginal.clique
        column, kinds, counts = layout.columns[place], layout.kinds(place), denoised(marginal)
        least = _RARE * noise
        if not column.ordered:
            own = np.where(counts < least, -1, np.arange(len(counts)))
            return cls(classify([own, kinds], len(counts))[0], counts)
        if len(column) > _LONG and noise > 1:
            least = max(least, _THIN * math.sqrt(total * noise))
        return cls(_runs(counts, kinds, least), counts)

    def __len__(self) -> int:
        return int(self.of_cell.max()) + 1

    def sums(self, by_cell: Floats | Ints) -> Floats:
        """Return the sum for each level."""
        return add_by(self.of_cell, by_cell)


def denoised(marginal: NoisyMarginal) -> Floats:
    """Replace small counts by their posterior means, under the prior that makes them likeliest.

    Where most are truly zero, clipping at zero would invent records in half of them.
    """
    deviation, counts = math.sqrt(max(marginal.variance, 1e-6)), marginal.counts.astype(float)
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


def _runs(counts: Floats, kinds: Ints, least: float) -> Ints:
    """Return levels that join neighbours of one kind until they hold about `least` records."""
    levels, held = np.zeros(len(counts), np.int64), counts[0]
    for cell in range(1, len(counts)):
        if kinds[cell] != kinds[cell - 1] or held + counts[cell] / 2 >= least:
            levels[cell], held = 1, 0.0
        held += counts[cell]
    return np.cumsum(levels)
