"""The priors of tables at one level, and their posteriors.

Arrays have a row for each unit, and a column for each row of the table.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.hints import earlier_features
from noisewall.releases.estimation.marginals.evidence import EXACT
from noisewall.releases.estimation.marginals.levels import TINY
from noisewall.releases.estimation.marginals.margins import (
    Margin,
    agreeing,
    raked,
    row_sums,
    variances_given,
)
from noisewall.releases.estimation.marginals.neighbours import neighbour_features
from noisewall.releases.estimation.posterior import Mixture, Noisy
from noisewall.releases.estimation.prior import SAMPLE, Counts, Prior


@dataclass(frozen=True)
class Known:
    """All that is known of a table before its own posterior."""

    values: Floats  # from every measured table that sums to it
    noise: Floats  # their variances
    inherited: Floats  # the parent's counts, scaled to the unit's size hint
    margins: list[Margin]
    distances: list[Floats]  # features
    adjacent: list[Ints]  # see `adjacent_rows`
    nearest: Ints | None  # by step and unit: its siblings, or the number of units for none
    earlier: Floats | None  # the counts of [estimate] prior

    @cached_property
    def base(self) -> Floats:
        return raked(self.inherited, self.margins)

    @cached_property
    def features(self) -> Floats:
        """A constant comes first, and then any of [estimate] prior."""
        base, earlier = self.base, list[Floats]()
        if self.earlier is not None:
            earlier += [*earlier_features(*self._like_the_earlier(self.earlier))]
        neighbours = neighbour_features(self.adjacent, self.nearest, self.values, self.noise, base)
        own = [*earlier, *self.distances, *neighbours]
        return np.array([np.ones(base.shape), *own]) if own else np.zeros((0, *base.shape))

    def _like_the_earlier(self, earlier: Floats) -> tuple[Floats, Floats]:
        """Return the earlier counts, and the first guess with their margins in place of its own."""
        margins = [
            Margin(rows, row_sums(earlier, rows, sums.shape[1])) for rows, sums, _ in self.margins
        ]
        scale = earlier.sum() / self.base.sum()
        return earlier, raked(self.base * scale, margins)

    def expected(self, prior: Prior) -> Floats:
        if len(self.features) == 0:
            return self.base
        return raked(prior.mean(self.base, self.features), self.margins)

    def counts(self, expected: Floats) -> Counts:
        """Return the counts to learn from. The margins were fitted to them, and took some noise."""
        free, unfollowed = np.ones_like(expected), np.ones_like(expected)
        for rows, sums, variance in self.margins:
            share = np.minimum(expected / (sums[:, rows] + TINY), 1)
            followed = np.minimum(variance / row_sums(self.noise, rows, sums.shape[1]), 1)
            free *= 1 - share
            unfollowed *= 1 - share * followed[:, rows]
        free = np.maximum(free, tuning.LEAST_FREE)
        noisy = Noisy(self.values, 1 / (self.noise * np.maximum(unfollowed, free)), 0 * free)
        counts = Counts.of(noisy, expected, self.features, free)
        return counts.sample(SAMPLE // 2)

    def posterior(self, prior: Prior, lots: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the counts' means, or else draws, and their variances. They have the margins."""
        noisy = Noisy(self.values, 1 / self.noise, np.zeros(self.values.shape))
        # The priors of all tables are kept, and their mixtures would take too much memory.
        found = Mixture(prior.weights).posterior(noisy, self.expected(prior), lots=lots)
        mean, variance = found.mean if lots is None else found.point, found.variance
        is_exact = self.noise < EXACT * 1e3
        mean[is_exact], variance[is_exact] = np.maximum(self.values[is_exact], 0), 0
        mean = agreeing(mean, variance, self.margins)
        return mean, variances_given(mean, variance, self.margins)


def learned_together(tables: list[Known], trust: Floats) -> tuple[list[Prior], Floats]:
    """Return each table's prior, near what all of them show, and their trust in [estimate] prior.

    Args:
        trust: The effects of that prior's features, as related tables have shown them.
    """
    samples = [known.counts(known.base) for known in tables]
    shared = slice(len(trust) + 1)
    with_earlier = [
        c for c, known in zip(samples, tables, strict=True) if known.earlier is not None
    ]
    if with_earlier:
        pooled = Counts.joined(replace(own, features=own.features[shared]) for own in with_earlier)
        trust = Prior.around(np.append(0, trust)).with_effects_from(pooled).effects[1:]

    priors = []
    for index, known in enumerate(tables):
        effects = np.zeros(len(known.features))
        if known.earlier is not None:
            effects[1 : len(trust) + 1] = trust
        priors.append(Prior.around(effects).with_effects_from(samples[index]))
        if len(effects):
            samples[index] = known.counts(known.expected(priors[-1]))
    likelihoods = [own.likelihoods(own.base) for own in samples]
    step = sum(map(len, likelihoods)) // SAMPLE + 1
    usual = Prior.around(np.zeros(0)).usual_in(np.concatenate([own[::step] for own in likelihoods]))
    return [
        replace(prior, usual=usual).with_weights_from(likelihood, own.base, own.apart)
        for prior, likelihood, own in zip(priors, likelihoods, samples, strict=True)
    ], trust
