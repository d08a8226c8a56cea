"""The upward pass that all estimators share: each level's limits and evidence, from those below."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import UNIT_COST, Tile, cut_into_tiles, family_costs
from noisewall.releases.estimation.evidence import TileEvidence
from noisewall.releases.estimation.limits import TOTAL, LevelLimits, Ranges
from noisewall.releases.estimation.pooling import LevelEvidence, Pooling
from noisewall.releases.estimation.totals import UNKNOWN, AreaTotals, Tree
from noisewall.releases.measurements.store import CHOSEN_CELLS, Measurements
from noisewall.spec.bounds import UNBOUNDED


@dataclass(frozen=True)
class PooledLevel:
    """All that is known of one level before any count is estimated."""

    source: LevelEvidence
    limits: LevelLimits
    tiles: tuple[Tile, ...]
    totals: Pieces | None = None  # where the pass has worked them out

    def linear_totals(self, units: range) -> tuple[Floats, Floats]:
        """Return the units' totals from their evidence alone, and the variances of those."""
        if self.totals is None:
            return _linear_totals(self.source.read(units), self.limits.ranges(units))
        return self.totals.rows("total", units), self.totals.rows("total_variance", units)


def ascend(
    measurements: Measurements,
    job: Job,
    use: Literal["all", "own", "lowest"] = "all",
    keep_earlier: bool = True,
) -> list[PooledLevel]:
    """Return every level's limits and evidence, by depth.

    Args:
        measurements: Those of one histogram.
        job: That runs the pass.
        use: Which measurements inform a level. "all" pools its own with all below it. "own" takes
            the sums from below only if the level was not measured. "lowest" takes only the sums
            of the lowest measured level, with negative values set to zero.
        keep_earlier: Whether the counts of an earlier release are limits.
    """
    geography, plan = measurements.facts.geography, measurements.plan
    stored = [
        LevelEvidence(measurements, depth, plan.dense_queries(depth), layout, None, use == "lowest")
        for depth, layout in enumerate(measurements.layouts)
    ]
    source, limits, levels = stored.pop(), LevelLimits.lowest(measurements, keep_earlier), []
    for own in reversed(stored):
        pools = source.queries and not (use == "own" and plan.queries[own.depth])
        pooling = Pooling(source, None if use == "lowest" else own) if pools else None
        tiles, work = _tiles(source, limits, pooling), partial(_lift, source, limits, pooling)
        lifted = job.stage("ascent", f"Pooling {geography.levels[source.depth]}", work, tiles)
        levels.append(PooledLevel(source, limits, tiles, lifted if pooling else None))
        source, limits = own, limits.above(lifted.by_parent)
        if pooling:
            queries, layout = pooling.queries, pooling.layout
            source = LevelEvidence(measurements, own.depth, queries, layout, lifted.by_parent)
    return [PooledLevel(source, limits, _tiles(source, limits, None)), *levels[::-1]]


def _tiles(source: LevelEvidence, limits: LevelLimits, pooling: Pooling | None) -> tuple[Tile, ...]:
    """Cut a level into tiles of about equal work."""
    facts, depth = source.measurements.facts, source.depth
    each = UNIT_COST + 2 * len(limits.limits.invariant)
    if source.is_coarse.all():
        each += min(len(facts.schema), CHOSEN_CELLS)  # no values stand for the size of its table
    costs = family_costs(facts.geography, depth, each, source.layout.unit_sizes())
    costs += pooling.layout.unit_sizes() if pooling else 0
    return cut_into_tiles(facts.geography, depth, costs)


def _lift(
    source: LevelEvidence, limits: LevelLimits, pooling: Pooling | None, tile: Tile
) -> Bundle:
    """Return the limits and the evidence that a tile passes up to its parents."""
    ranges, geography = limits.ranges(tile.units), source.measurements.facts.geography
    low, high = (np.add.reduceat(side, tile.children(geography)[:-1]) for side in ranges)
    bundle = {"low": low, "high": np.minimum(high, UNBOUNDED)}
    if pooling is not None:
        evidence = source.read(tile.units)
        bundle |= pooling.of_parents(tile, evidence, tile.parent_of_unit(geography))
        bundle["total"], bundle["total_variance"] = _linear_totals(evidence, ranges)
    return bundle


def _linear_totals(evidence: TileEvidence, ranges: Ranges) -> tuple[Floats, Floats]:
    (mean, precision), low = evidence.totals(), ranges.low[:, TOTAL]
    exact = low == ranges.high[:, TOTAL]
    return np.where(exact, low, mean), np.where(exact, 0, 1 / np.maximum(precision, 1 / UNKNOWN))


def linear_tree(levels: list[PooledLevel]) -> tuple[Tree, list[Floats]]:
    """Return the Gaussian model of these levels' totals, and each level's estimates."""
    geography = levels[0].source.measurements.facts.geography
    parents = [geography.ancestors(depth - 1, depth) for depth in range(1, len(levels))]
    by_tile = ([pooled.linear_totals(tile.units) for tile in pooled.tiles] for pooled in levels)
    totals = [np.concatenate(pieces, axis=1) for pieces in by_tile]
    return Tree(parents, [variance for _, variance in totals]), [mean for mean, _ in totals]


def area_tilts(job: Job, levels: list[PooledLevel], areas: AreaTotals) -> list[Floats]:
    """Return the pull of the measured areas on each unit's total, by depth above the leaves."""
    *above, lowest = levels
    if len(areas.values) == 0 or not above:
        return [np.zeros(pooled.tiles[-1].units.stop) for pooled in above]
    merged = job.stage("areas", "Pooling areas", partial(_merged, lowest, areas), lowest.tiles)
    areas, parents, mean, variance = areas.over_merged(merged)
    upper, means = linear_tree(above)
    tree = Tree([*upper.parents, parents], [*upper.variance, variance])
    return tree.tilts(areas.by_leaf(areas.pulls(tree, tree.consistent([*means, mean]))))[:-1]


def _merged(pooled: PooledLevel, areas: AreaTotals, tile: Tile) -> Bundle:
    geography = pooled.source.measurements.facts.geography
    parents = tile.parent_of_unit(geography) + tile.parents.start
    return areas.over(geography, tile.units).merged(parents, *pooled.linear_totals(tile.units))
