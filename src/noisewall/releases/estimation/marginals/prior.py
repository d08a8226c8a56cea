"""The prior of one table at one level, learned from the measurements of a sample of units.

Arrays have a row for each unit, and a column for each row of the table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints, scatter_key
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.estimation.marginals.evidence import EXACT
from noisewall.releases.estimation.marginals.levels import TINY
from noisewall.releases.estimation.marginals.margins import (
    Margin,
    agreeing,
    raked,
    row_sums,
    variances_given,
)
from noisewall.releases.estimation.marginals.mixture import Mixture
from noisewall.releases.estimation.marginals.neighbours import Regression, neighbour_features


class Known(NamedTuple):
    """All that is known of a table before its own posterior."""

    values: Floats  # from every measured table that sums to it
    noise: Floats  # their variances
    inherited: Floats  # the parent's counts, scaled to the unit's size hint
    margins: list[Margin]
    distances: list[Floats]  # features
    adjacent: list[Ints]  # see `adjacent_rows`


@dataclass(frozen=True)
class Prior:
    by_distance: Regression
    by_neighbours: Regression
    mixture: Mixture

    @classmethod
    def learned(cls, known: Known) -> "Prior":
        expected = raked(known.inherited, known.margins)
        chosen = _teaching(expected, known.noise)

        def fitted(features: list[Floats], expected: Floats) -> Regression:
            values, noise, mean, *own = (
                array.ravel()[chosen] for array in (known.values, known.noise, expected, *features)
            )
            return Regression.fitted(own, values, noise, mean)

        by_distance = fitted(known.distances, expected)
        expected = _corrected(expected, by_distance, known.distances, known.margins)
        features = neighbour_features(known.adjacent, known.values, known.noise, expected)
        by_neighbours = fitted(features, expected)
        expected = _corrected(expected, by_neighbours, features, known.margins)
        values, noise = (own.ravel()[chosen] for own in _unexplained(known, expected))
        mixture = Mixture.fitted(values, noise, expected.ravel()[chosen])
        return cls(by_distance, by_neighbours, mixture)

    def posterior(self, known: Known) -> tuple[Floats, Floats]:
        """Return the counts' means and variances, which agree with the margins."""
        expected = raked(known.inherited, known.margins)
        expected = _corrected(expected, self.by_distance, known.distances, known.margins)
        features = neighbour_features(known.adjacent, known.values, known.noise, expected)
        expected = _corrected(expected, self.by_neighbours, features, known.margins)
        mean, variance = self.mixture.posterior(known.values, known.noise, expected)
        is_exact = known.noise < EXACT * 1e3
        mean[is_exact], variance[is_exact] = np.maximum(known.values[is_exact], 0), 0
        mean = agreeing(mean, variance, known.margins)
        return mean, variances_given(mean, variance, known.margins)


def _corrected(
    expected: Floats, fit: Regression, features: list[Floats], margins: list[Margin]
) -> Floats:
    return raked(fit.applied(features, expected), margins) if features else expected


def _teaching(expected: Floats, noise: Floats) -> Ints:
    """Return a sample of the counts, in which those that stand out of the noise come oftener."""
    if expected.size <= tuning.SAMPLE:
        return np.arange(expected.size)
    signal = np.sqrt(np.minimum((expected**2 + expected) / noise, 1)).ravel() + TINY
    uniform = (scatter_key(np.arange(expected.size)) >> np.uint64(11)) / 2**53
    return np.argpartition(uniform / signal, tuning.SAMPLE)[: tuning.SAMPLE]


def _unexplained(known: Known, expected: Floats) -> tuple[Floats, Floats]:
    """Return the values and their noise as if the margins had not been fitted to them.

    A count that is much of its row lies near its expected value, whatever the prior's spread.
    """
    free, unfollowed = np.ones_like(expected), np.ones_like(expected)
    for rows, sums, variance in known.margins:
        share = np.minimum(expected / (sums[:, rows] + TINY), 1)
        followed = np.minimum(variance / row_sums(known.noise, rows, sums.shape[1]), 1)
        free *= 1 - share
        unfollowed *= 1 - share * followed[:, rows]
    free = np.maximum(free, tuning.LEAST_FREE)
    values = expected + (known.values - expected) / np.sqrt(free)
    return values, known.noise * np.maximum(unfollowed, free) / free
