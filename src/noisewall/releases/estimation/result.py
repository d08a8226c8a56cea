"""What an estimator returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, rank
from noisewall.compute.pieces import Pieces, StoredCounts
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.households import Households
from noisewall.spec.population import Population
from noisewall.spec.schema import Marginal

_NEGLIGIBLE = 0.05  # a marginal that removes less of the variance is not worth the time


@dataclass(frozen=True)
class LocalErrors:
    """The variances of a tile's counts, each unit taken alone, before it must sum to a parent.

    There is an entry for each unit and each cell that its parent has.
    """

    unit: Ints
    cell: Ints
    variance: Floats
    total_variance: Floats  # by unit
    # Measured or invariant tables, besides the cells and the total, with their variance by unit.
    marginals: tuple[tuple[Marginal, Floats], ...]
    # For the root, by entry: the measurement less the estimate, and the measurement's variance.
    residuals: Floats | None = None

    @cached_property
    def explained(self) -> list[tuple[Marginal, Array, Array]]:
        """For each measured marginal that matters: itself, and two shares for each entry.

        The first is the share of the variance of the entry's row that the marginal removes. The
        second is the entry's share of that variance.
        """
        found = []
        for known, noise in self.marginals:
            keys = self.unit * len(known) + known.row_of_cell[self.cell]
            rows = rank(keys)[0]
            summed = np.bincount(rows, self.variance)[rows] + 1e-300
            explained = summed / (summed + noise[self.unit])
            weights = self.variance + 1e-30
            if len(keys) and np.average(explained, weights=weights) > _NEGLIGIBLE:
                found.append((known, explained, self.variance / summed))
        return found


@dataclass(frozen=True)
class LevelEstimate:
    """The stored counts of one level, and their variances if the method gives any."""

    pieces: Pieces
    known: tuple[Marginal, ...] | None = None  # those of its spreads, if it knows its error

    @property
    def counts(self) -> StoredCounts:
        return StoredCounts(self.pieces)

    @property
    def fallbacks(self) -> int:
        """The number of families that had no feasible solution."""
        return sum(int(bundle["fallbacks"]) for bundle in self.pieces)

    def errors(self, tile: Tile) -> LocalErrors:
        bundle = self.pieces[tile]
        return LocalErrors(
            bundle["spread.unit"].astype(np.int64),
            bundle["spread.cell"].astype(np.int64),
            bundle["spread.variance"].astype(float),
            bundle["spread.total"],
            tuple(zip(self.known or (), bundle["spread.noise"], strict=True)),
            bundle.get("spread.residuals"),
        )


Estimate = list[LevelEstimate]  # by depth


@dataclass(frozen=True)
class PartEstimate:
    """The estimate of one of a release's histograms."""

    measurements: Measurements
    counts: StoredCounts  # by leaf
    model: Estimate | Posterior | None  # that gives its intervals, if it has any


@dataclass(frozen=True)
class ReleaseEstimate:
    """All that a release publishes."""

    method: str
    intervals: bool
    fallbacks: list[int]  # by depth: the people's families that had no feasible solution
    parts: dict[str, PartEstimate]  # the people's first
    housing: tuple[Households, Population] | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # that housing made, for the statement
