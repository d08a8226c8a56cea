"""How records cluster in the smallest units, which draws must show and a best guess need not.

Records of a group, such as one race at any age, come in households. So a group that is rare in a
unit is either absent or has several records. A group with the expected count M is present with the
probability M / (M + s), and its cells' means are then divided by that. All groups but the
largest are present or absent together in the same way. The attributes that make a group, and the
two sizes s, are learned by marginal likelihood.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, add_by, classify, rank
from noisewall.releases.estimation.cell_model import Table
from noisewall.releases.estimation.conditioning import present
from noisewall.releases.estimation.posterior import Noisy, Posterior, likelihoods
from noisewall.releases.estimation.prior import Prior
from noisewall.spec.schema import Schema

_SIZES = np.append(0, 0.4 * 1.6 ** np.arange(8))  # that are tried
_LOG_PRIOR = np.log(np.gradient(_SIZES)) - _SIZES  # a standard exponential distribution
_GRID, _START = {*product(range(len(_SIZES)), repeat=2)}, (3, 1)
_ROUNDS = 8
_LAST_RESORT = 0.01
_UNLIKELY = 3.0  # on the scale of log likelihoods

_Steps = tuple[int, int]  # places in `_SIZES`: for a group, and for all groups but the largest


class _Groups(NamedTuple):
    """The groups of some units, numbered through."""

    of_count: Ints
    unit: Ints
    expected: Floats
    share: Floats  # its unit's, of the family
    total: Floats  # its unit's
    is_rest: Mask  # whether it is not the largest

    @classmethod
    def of(cls, table: Table, group_of_cell: Array) -> "_Groups":
        groups, rows = rank(group_of_cell[table.cells])[0], len(table.mean)
        width = int(groups.max()) + 1
        of_count = (np.arange(rows)[:, None] * width + groups).ravel()
        expected = add_by(of_count, table.mean.ravel()).reshape(rows, width) + 1e-300
        sums, unit = expected.sum(axis=0), np.repeat(np.arange(rows), width)
        is_rest = np.tile(np.arange(width) != sums.argmax(), rows)
        share, total = (expected / sums).ravel(), expected.sum(axis=1)[unit]
        return cls(of_count, unit, expected.ravel(), share, total, is_rest)

    @classmethod
    def joined(cls, pieces: list["_Groups"]) -> "_Groups":
        groups = units = 0
        shifted = []
        for own in pieces:
            shifted.append(own._replace(of_count=own.of_count + groups, unit=own.unit + units))
            groups, units = groups + len(own.unit), units + own.unit[-1] + 1
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    @property
    def is_most(self) -> Mask:
        """Whether it is most of its unit, whose total then tells of it."""
        return ~self.is_rest & (2 * self.expected > self.total)

    def chances(self, sizes: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the chance of each unit's rest, of each group given that, and of both.

        A cluster is no larger than its unit, nor than the parent's count of its group.
        """
        rest = add_by(self.unit, self.expected * self.is_rest) + 1e-300
        total = rest.copy()
        total[self.unit] = self.total
        of_rest = _chance(rest, sizes[1], total)
        above = np.where(self.is_rest, of_rest[self.unit], 1)
        most = np.minimum(self.total, self.expected / self.share)
        own = np.where(self.is_most, 1, _chance(self.expected / above, sizes[0], most))
        return of_rest, own, own * above

    def given(self, of_rest: Floats, own: Floats, evidence: Floats) -> tuple[Floats, Floats, float]:
        """Return the same chances, given each count's log Bayes factor for being present, and the
        log likelihood of all."""
        own, of_groups = _updated(own, add_by(self.of_count, evidence))
        of_rest, of_units = _updated(of_rest, add_by(self.unit, of_groups * self.is_rest))
        return of_rest, own, float(of_units.sum() + of_groups[~self.is_rest].sum())

    def both(self, of_rest: Array, own: Array) -> Array:
        """Return for each count the product of its group's figure and, if need be, its rest's."""
        return (own * np.where(self.is_rest, of_rest[self.unit], 1))[self.of_count]


def _chance(expected: Floats, size: float, most: Floats) -> Floats:
    return np.clip(expected / most, expected / (expected + size), 1)


def _updated(chance: Floats, evidence: Floats) -> tuple[Floats, Floats]:
    """Apply Bayes's rule. The second result is the log likelihood, over that of absence."""
    above = np.maximum(evidence, 0)
    there = chance * np.exp(np.maximum(evidence - above, -600))
    whole = there + (1 - chance) * np.exp(-above) + 1e-300
    return there / whole, np.log(whole) + above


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
        groups, shape = _Groups.of(table, self.group_of_cell), table.mean.shape
        of_rest, own, both = groups.chances(self.sizes)
        mean = table.mean / both[groups.of_count].reshape(shape)
        is_most = 2 * table.mean > table.mean.sum(axis=1, keepdims=True)
        found = self.prior.posterior(table.noisy, mean, is_most, random.random(shape))
        of_rest, own, _ = groups.given(of_rest, own, found.density.ravel())
        allowed = np.where(groups.is_rest, (random.random(len(of_rest)) < of_rest)[groups.unit], 1)
        moments = (add_by(groups.of_count, each.ravel()) for each in found[:2])
        by_group = (each.reshape(shape[0], -1) for each in (own * allowed, *moments))
        sums = add_by(groups.of_count[: shape[1]], column_sums)
        is_present = present(*by_group, sums, int(random.integers(2**32))).take(groups.of_count)
        part = np.maximum(is_present, groups.both(of_rest, own) * _LAST_RESORT).reshape(shape)
        is_present = is_present.reshape(shape)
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

        # Attributes are left out of the groups for as long as that explains more.
        attributes = frozenset(n for n, own in enumerate(schema.attributes) if len(own) > 1)
        best = learner(attributes)
        while len(attributes) > 1:
            others = {own: learner(own) for own in (attributes - {n} for n in sorted(attributes))}
            attributes = max(others, key=lambda own: others[own].score(_START))
            if others[attributes].score(_START) < best.score(_START):
                break
            best = others[attributes]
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
        groups = _Groups.joined([_Groups.of(table, group_of_cell) for table in self.tables])
        return _Learner(group_of_cell, groups, self)


@dataclass(frozen=True)
class _Learner:
    """Tries sizes for one kind of group."""

    group_of_cell: Array
    groups: _Groups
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
        (of_rest, own, both), teaches = groups.chances(sizes), ~groups.is_most[groups.of_count]
        likelihood, offset = likelihoods(noisy, mean / both[groups.of_count])
        for _ in range(_ROUNDS):  # of expectation-maximisation, in double steps
            marginal = likelihood @ weights + 1e-300
            evidence = np.where(teaches, np.log(marginal) + offset, plain)
            of_units, of_groups, score = groups.given(of_rest, own, evidence)
            there = groups.both(of_units, of_groups) * teaches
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
