"""The two plain estimators, which fit each family by least squares and then round it."""

from collections.abc import Iterator
from functools import partial

from noisewall.compute.arrays import Ints
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.errors import InputError
from noisewall.releases.estimation.ascent import Floor, ascend
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import Family, fit_cells, fit_totals, solve_family
from noisewall.releases.estimation.pooling import PooledQuery, Pooling
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.measurements.store import Measurements


def estimate_topdown(measurements: Measurements, job: Job) -> Iterator[LevelEstimate]:
    """The Census Bureau's method (Abowd et al. 2022): each level from its own measurements.

    A level that was not measured takes the sums of the level below.
    """

    def above(below: PooledQuery) -> PooledQuery | Pooling:
        if measurements.plan.queries[below.depth - 1] or not below.queries:
            return PooledQuery.stored(measurements, below.depth - 1)
        return Pooling.of(below)

    lowest = PooledQuery.stored(measurements, measurements.facts.geography.lowest)
    return _descend(ascend(lowest, above, job), job)


def estimate_bottomup(measurements: Measurements, job: Job) -> Iterator[LevelEstimate]:
    """The block-by-block baseline: the lowest measured level alone, with negatives set to zero.

    Its sums stand in for the measurements above, so that the invariants can still be kept.
    """
    if measurements.sparse_edges:
        raise InputError(
            "the method bottomup needs every cell of the lowest level, and these measurements "
            "are sparse.\nChoose another method."
        )

    def above(below: PooledQuery) -> PooledQuery | Pooling:
        if below.queries:
            return Pooling.of(below)
        return PooledQuery.stored(measurements, below.depth - 1, clipped=True)

    lowest = PooledQuery.stored(measurements, measurements.facts.geography.lowest, clipped=True)
    return _descend(ascend(lowest, above, job), job)


def _descend(floors: list[Floor], job: Job) -> Iterator[LevelEstimate]:
    counts = None
    for depth, floor in enumerate(floors):
        only_chosen_cells = not floor.source.queries and depth in floor.measurements.sparse_edges
        totals_first = depth < max(len(floors) - 1, 1) and not only_chosen_cells
        level = LevelEstimate(Step.of(floor, counts).solve(job, partial(_solve, totals_first)))
        counts = level.counts
        yield level


def _solve(totals_first: bool, batch: Batch) -> Bundle:
    return batch.solve(partial(solve_plainly, totals_first=totals_first))


def solve_plainly(family: Family, totals_first: bool) -> Ints | None:
    totals = fit_totals(family) if totals_first and not family.is_trivial else None
    return solve_family(family, fit_cells, totals)
