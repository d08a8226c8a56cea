"""The upward pass that all estimators share: each level's limits and evidence, from those below."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import UNIT_COST, Tile, cut_into_tiles, family_costs
from noisewall.releases.estimation.evidence import TileEvidence
from noisewall.releases.estimation.limits import TOTAL, LevelLimits, Ranges
from noisewall.releases.estimation.pooling import PooledQuery, Pooling
from noisewall.releases.estimation.totals import UNKNOWN
from noisewall.releases.measurements.store import CHOSEN_CELLS, Measurements


@dataclass(frozen=True)
class Floor:
    """All that is known of one level before any count is estimated."""

    source: PooledQuery
    limits: LevelLimits
    tiles: tuple[Tile, ...]
    totals: Pieces | None = None  # where the pass has worked them out

    @property
    def measurements(self) -> Measurements:
        return self.source.measurements

    def linear_totals(self, units: range) -> tuple[Floats, Floats]:
        """The units' totals from their evidence, without priors, and the variances."""
        if self.totals is None:
            return _linear_totals(self.source.read(units), self.limits.ranges(units))
        return self.totals.rows("total", units), self.totals.rows("total_variance", units)


def ascend(
    source: PooledQuery,
    above: Callable[[PooledQuery], PooledQuery | Pooling],
    job: Job,
    keep_earlier: bool = True,
) -> list[Floor]:
    """The floors by depth. `source` is the lowest level's, and `above` gives each next one."""
    geography = source.measurements.facts.geography
    limits, floors = LevelLimits.lowest(source.measurements, keep_earlier), []
    for depth in reversed(geography.depths[1:]):
        following = above(source)
        pooling = following if isinstance(following, Pooling) else None
        tiles, work = _tiles(source, limits, pooling), partial(_lift, source, limits, pooling)
        lifted = job.stage("ascent", f"Pooling {geography.levels[depth]}", work, tiles)
        floors.append(Floor(source, limits, tiles, lifted if pooling else None))
        source = following.source(lifted.by_parent) if isinstance(following, Pooling) else following
        limits = limits.above(lifted.by_parent)
    return [Floor(source, limits, _tiles(source, limits, None)), *floors[::-1]]


def pooled_floors(measurements: Measurements, job: Job, keep_earlier: bool = True) -> list[Floor]:
    """Every level with all the evidence below it."""

    def above(below: PooledQuery) -> PooledQuery | Pooling:
        own = PooledQuery.stored(measurements, below.depth - 1)
        return Pooling.of(below, own) if below.queries else own

    lowest = PooledQuery.stored(measurements, measurements.facts.geography.lowest)
    return ascend(lowest, above, job, keep_earlier)


def _tiles(source: PooledQuery, limits: LevelLimits, pooling: Pooling | None) -> tuple[Tile, ...]:
    facts, depth = source.measurements.facts, source.depth
    each = UNIT_COST + 2 * len(limits.limits.invariant)
    if not any(set(facts.spec.attributes) <= set(query.attributes) for query in source.queries):
        each += min(len(facts.schema), CHOSEN_CELLS)  # no values stand for the size of its table
    costs = family_costs(facts.geography, depth, each, source.layout.unit_sizes())
    return cut_into_tiles(
        facts.geography, depth, costs + (pooling.layout.unit_sizes() if pooling else 0)
    )


def _lift(source: PooledQuery, limits: LevelLimits, pooling: Pooling | None, tile: Tile) -> Bundle:
    ranges = limits.ranges(tile.units)
    bundle = ranges.of_parents(tile.children(source.measurements.facts.geography))
    if pooling is not None:
        evidence = source.read(tile.units)
        bundle |= pooling.of_parents(tile, evidence)
        bundle["total"], bundle["total_variance"] = _linear_totals(evidence, ranges)
    return bundle


def _linear_totals(evidence: TileEvidence, ranges: Ranges) -> tuple[Floats, Floats]:
    (mean, precision), low = evidence.totals(), ranges.low[:, TOTAL]
    exact = low == ranges.high[:, TOTAL]
    return np.where(exact, low, mean), np.where(exact, 0, 1 / np.maximum(precision, 1 / UNKNOWN))
