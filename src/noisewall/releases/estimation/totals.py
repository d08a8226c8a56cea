"""The totals of all units as one Gaussian model on the tree, and area totals across it.

A measured area acts on its units through a Lagrange multiplier, which is called a pull here. A pull
of t moves a unit's total by its variance times t.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by, classify, scatter_key
from noisewall.compute.storage import Bundle
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.geography import Geography

UNKNOWN = 1e12  # the variance of what is not measured


@dataclass(frozen=True)
class Tree:
    """Levels from the top down. Each unit has an estimate from itself and all below it.

    `variance` is that estimate's. The root level is known as well as its own variance says.
    """

    parents: list[Ints]  # for each level below the first
    variance: list[Floats]

    @cached_property
    def _children_variance(self) -> list[Floats]:
        return [self._add_up(level, self.variance[level + 1]) for level in range(len(self.parents))]

    def _add_up(self, level: int, values: Floats) -> Floats:
        return add_by(self.parents[level], values, len(self.variance[level]))

    def tilts(self, leaf_tilts: Floats) -> list[Floats]:
        """Return the pulls on every level that follow from those on the leaves."""
        tilts = [leaf_tilts]
        for level in reversed(range(len(self.parents))):
            moved = self._add_up(level, self.variance[level + 1] * tilts[-1])
            tilts.append(_ratio(moved, self._children_variance[level]))
        return tilts[::-1]

    def consistent(self, estimates: list[Floats]) -> Floats:
        """Return the leaves, once each family has shared out its gap to its parent by variance."""
        above = estimates[0]
        for level, parents in enumerate(self.parents):
            own = estimates[level + 1]
            gap = _ratio(above - self._add_up(level, own), self._children_variance[level])
            above = own + self.variance[level + 1] * gap[parents]
        return above

    def covariance_times(self, leaf_tilts: Floats) -> Floats:
        pairs = zip(self.variance, self.tilts(leaf_tilts), strict=True)
        return self.consistent([variance * tilt for variance, tilt in pairs])


@dataclass(frozen=True)
class AreaTotals:
    """The measured totals of all area columns, numbered through, over some leaves."""

    starts: dict[str, int]  # each column's first area
    values: Floats
    variance: Floats
    area_of_leaf: Ints  # [column, leaf]; the number after the last area stands for none

    @classmethod
    def stored(cls, measurements: Measurements) -> "AreaTotals":
        """Read the measured totals. `over` then adds the leaves."""
        plan = measurements.plan
        values = [measurements.read_area(area) for area in plan.areas]
        starts = np.cumsum([0, *map(len, values)])
        variances = [plan.variance(query) for query in plan.areas.values()]
        return cls(
            dict(zip(plan.areas, starts.tolist(), strict=False)),
            np.concatenate([[], *values]),
            np.repeat(variances, np.diff(starts)),
            np.zeros((len(values), 0), np.int64),
        )

    def over(self, geography: Geography, leaves: range) -> "AreaTotals":
        area_of_leaf = np.zeros((len(self.starts), len(leaves)), np.int64)
        for row, (area, start) in enumerate(self.starts.items()):
            own = geography.area(area, leaves)[1]
            area_of_leaf[row] = np.where(own < 0, len(self.values), start + own)
        return replace(self, area_of_leaf=area_of_leaf)

    def perturbed(self, random: np.random.Generator) -> "AreaTotals":
        """Return the totals with noise of their own size once more, so that a fit is a draw."""
        return replace(self, values=random.normal(self.values, np.sqrt(self.variance)))

    def merged(self, parents: Ints, mean: Floats, variance: Floats) -> dict[str, Array]:
        """Return siblings in the same areas as one leaf, which keeps the model exact and small."""
        pieces, firsts = classify((parents, *self.area_of_leaf), len(parents))
        return {
            "parent": parents[firsts],
            "areas": self.area_of_leaf[:, firsts],
            "mean": add_by(pieces, mean),
            "variance": add_by(pieces, variance),
        }

    def over_merged(self, bundles: Iterable[Bundle]) -> tuple["AreaTotals", Ints, Floats, Floats]:
        """Return the areas over all tiles' merged leaves, and their parents, means and
        variances."""
        keys = ("areas", "parent", "mean", "variance")
        by_key = zip(*([np.array(bundle[key]) for key in keys] for bundle in bundles), strict=True)
        areas, parents, mean, variance = (np.concatenate(arrays, axis=-1) for arrays in by_key)
        return replace(self, area_of_leaf=areas), parents, mean, variance

    def sums(self, leaves: Floats) -> Floats:
        repeated = np.tile(leaves, len(self.area_of_leaf))
        return add_by(self.area_of_leaf.ravel(), repeated, len(self.values) + 1)[:-1]

    def by_leaf(self, by_area: Floats) -> Floats:
        return np.append(by_area, 0)[self.area_of_leaf].sum(axis=0)

    def pulls(self, tree: Tree, leaves: Floats) -> Floats:
        """Return each area's pull, which turns the tree's own estimate into the joint one."""

        def covariance_times(pulls: Floats) -> Floats:
            return self.sums(tree.covariance_times(self.by_leaf(pulls))) + self.variance * pulls

        scale = self.sums(tree.variance[-1]) + self.variance
        gaps = self.values - self.sums(leaves)
        return _conjugate_gradients(covariance_times, gaps, scale)


def round_by_area(totals: Floats, parents: Ints, areas: AreaTotals, first: int) -> Floats:
    """Return whole totals, such that siblings in the same areas keep their sum to within one.

    Rounding each total to the nearest would undo the small pulls of the areas. `first` is the
    number of the first leaf.
    """
    pieces, firsts = classify((parents, *areas.area_of_leaf), len(totals))
    sums, ties = add_by(pieces, totals), scatter_key(first + np.arange(len(totals)))
    of_parents = add_by(parents, totals).round()
    whole_sums = largest_remainders(sums, parents[firsts], of_parents, ties[firsts])
    return largest_remainders(totals, pieces, whole_sums, ties)


def largest_remainders(values: Floats, groups: Ints, sums: Floats, ties: Array) -> Floats:
    floors = np.floor(values)
    order = np.lexsort((ties, floors - values, groups))
    rank = np.empty(len(values), np.int64)
    rank[order] = np.arange(len(values)) - np.searchsorted(groups[order], groups[order])
    return floors + (rank < (sums - add_by(groups, floors, len(sums)))[groups])


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, np.zeros(len(numerator)), where=denominator > 0)


def _conjugate_gradients(times: Callable[[Floats], Floats], right: Floats, scale: Floats) -> Floats:
    """Solve times(x) = right, for a positive definite map whose diagonal is roughly `scale`."""
    solution, residual = np.zeros(len(right)), right.copy()
    direction, size = residual / scale, residual @ (residual / scale)
    for _ in range(300):
        if np.abs(residual).max(initial=0) < 1e-3:
            break
        image = times(direction)
        if (curvature := direction @ image) <= 0:  # only rounding error is left
            break
        solution += size / curvature * direction
        residual -= size / curvature * image
        size, previous = residual @ (residual / scale), size
        direction = residual / scale + size / previous * direction
    return solution
