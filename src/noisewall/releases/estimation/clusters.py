"""How records cluster, which draws must show and a best guess need not.

Records of a group, such as one race at any age, come in households. So a group that is rare in a
unit is either absent or has several records, and its cells' means are divided by its chance of
being present. The attributes that make a group, and the sizes of the clusters, are learned by
marginal likelihood.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, classify
from noisewall.releases.estimation.cell_model import Table
from noisewall.releases.estimation.posterior import Noisy, Posterior, likelihoods
from noisewall.releases.estimation.presence import UnitGroups
from noisewall.releases.estimation.prior import Prior
from noisewall.spec.schema import Schema

_SIZES = np.append(0, 0.4 * 1.6 ** np.arange(8))  # that are tried
_LOG_PRIOR = np.log(np.gradient(_SIZES)) - _SIZES  # a standard exponential distribution
_GRID, _START = {*product(range(len(_SIZES)), repeat=2)}, (3, 1)
_ROUNDS = 8
_LAST_RESORT = 0.01
_UNLIKELY = 3.0  # on the scale of log likelihoods

_Steps = tuple[int, int]  # places in `_SIZES`: for a group, and for all groups but the largest


@dataclass(frozen=True)
class Clusters:
    """One way of clustering, with the prior of the cells of a group that is present."""

    group_of_cell: Array
    sizes: Floats
    prior: Prior

    def widened(self, error: float) -> "Clusters":
        return replace(self, sizes=self.sizes * np.exp(error), prior=self.prior.widened(error))

    def draw(self, table: Table, column_sums: Ints, random: np.random.Generator) -> Posterior:
        """Return a draw of each count, with its mean and variance given the groups that it drew.

        An absent group keeps a small part of its mean, in case the parent's count needs it. A cell
        that is most of its unit follows from the total and the others, so its own prior is wide.
        """
        groups, shape = UnitGroups.of(table.mean, self.group_of_cell[table.cells]), table.mean.shape
        chances = groups.chances(self.sizes)
        mean = table.mean / chances.both[groups.of_count].reshape(shape)
        is_most = table.mean > groups.total[:, None] / 2
        found = self.prior.posterior(table.noisy, mean, is_most, random.random(shape))
        chances, seed = groups.given(chances, found.density.ravel())[0], int(random.integers(2**32))
        is_present = groups.drawn(chances, found.mean, found.variance, column_sums, seed)
        part = np.maximum(is_present, chances.both[groups.of_count].reshape(shape) * _LAST_RESORT)
        return Posterior(found.mean * part, found.variance * part, found.point * is_present, part)


@dataclass(frozen=True)
class Clustering:
    """The ways of clustering that a sample of families allows, with their probabilities."""

    ways: list[Clusters]
    chances: Floats

    @classmethod
    def learned(cls, schema: Schema, tables: list[Table], weights: Floats) -> "Clustering":
        """Learn them, from the `weights` of the mixture that the counts have without clusters."""
        counts = _Sample.of(tables, weights)

        def learner(attributes: frozenset[int]) -> _Learner:
            return counts.learner(classify(map(schema.codes, sorted(attributes)), len(schema))[0])

        # Attributes are left out of the groups for as long as that explains more. One with many
        # categories needs more evidence, or faint measurements would merge them all by chance.
        attributes = frozenset(n for n, own in enumerate(schema.attributes) if len(own) > 1)
        best = learner(attributes)
        while len(attributes) > 1:
            without = {n: learner(attributes - {n}) for n in sorted(attributes)}
            scores = {
                n: own.score(_START) - np.log(len(schema.attributes[n]) / 2)
                for n, own in without.items()
            }
            if scores[dropped := max(scores, key=scores.__getitem__)] < best.score(_START):
                break
            attributes, best = attributes - {dropped}, without[dropped]
        return cls(*best.likely())

    def prior_of(self, tables: list[Table], weights: Floats) -> Prior:
        """Return the prior of another level's present groups, under the likeliest way."""
        likeliest = self.ways[self.chances.argmax()]
        learner = _Sample.of(tables, weights).learner(likeliest.group_of_cell)
        return Prior.around(np.zeros(0), learner.fit(likeliest.sizes)[1])

    def drawn(self, random: np.random.Generator) -> Clusters:
        return self.ways[random.choice(len(self.chances), p=self.chances)]


class _Sample(NamedTuple):
    tables: list[Table]
    noisy: Noisy
    mean: Floats
    weights: Floats
    plain: Floats  # each count's log Bayes factor without clusters

    @classmethod
    def of(cls, tables: list[Table], weights: Floats) -> "_Sample":
        noisy = Noisy(*(np.concatenate([t.noisy[n].ravel() for t in tables]) for n in range(3)))
        mean = np.concatenate([table.mean.ravel() for table in tables])
        likelihood, offset = likelihoods(noisy, mean)
        return cls(tables, noisy, mean, weights, np.log(likelihood @ weights + 1e-300) + offset)

    def learner(self, group_of_cell: Array) -> "_Learner":
        groups = [UnitGroups.of(own.mean, group_of_cell[own.cells]) for own in self.tables]
        return _Learner(group_of_cell, UnitGroups.joined(groups), self)


@dataclass(frozen=True)
class _Learner:
    """Tries sizes for one kind of group."""

    group_of_cell: Array
    groups: UnitGroups
    counts: _Sample
    tried: dict[_Steps, tuple[float, Floats]] = field(default_factory=dict)  # what `fit` gave

    def score(self, steps: _Steps) -> float:
        """Return the log posterior of two sizes, up to a constant."""
        if steps not in self.tried:
            self.tried[steps] = self.fit(_SIZES[[*steps]])
        return self.tried[steps][0] + _LOG_PRIOR[[*steps]].sum()

    def fit(self, sizes: Floats) -> tuple[float, Floats]:
        """Return the log likelihood of two sizes, and the mixture that suits them best."""
        groups, (_, noisy, mean, weights, plain) = self.groups, self.counts
        prior, teaches = groups.chances(sizes), ~groups.is_most[groups.of_count]
        likelihood, offset = likelihoods(noisy, mean / prior.both[groups.of_count])
        for _ in range(_ROUNDS):  # of expectation-maximisation, in double steps
            marginal = likelihood @ weights + 1e-300
            evidence = np.where(teaches, np.log(marginal) + offset, plain)
            chances, score = groups.given(prior, evidence)
            there = chances.both[groups.of_count] * teaches
            change = ((there / marginal) @ likelihood + 1) / (there.sum() + 1)
            weights = weights * change**2 + 1e-4
            weights /= weights.sum()
        return score, weights

    def likely(self) -> tuple[list[Clusters], Floats]:
        """Try the neighbours of all likely sizes, beginning with the likeliest."""
        done, best = set[_Steps](), self.score(_START)
        while waiting := [
            s for s in self.tried if s not in done and self.score(s) > best - _UNLIKELY
        ]:
            done.add(own := max(waiting, key=self.score))
            for first, second in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                if (steps := (own[0] + first, own[1] + second)) in _GRID:
                    best = max(best, self.score(steps))
        found = [
            Clusters(self.group_of_cell, _SIZES[[*steps]], Prior.around(np.zeros(0), weights))
            for steps, (_, weights) in self.tried.items()
        ]
        chances = np.exp([self.score(steps) - best for steps in self.tried])
        return found, chances / chances.sum()
