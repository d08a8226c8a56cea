"""The two plain estimators, which fit each family by least squares and then round it."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from noisewall.compute.arrays import Array, Ints
from noisewall.compute.job import Job
from noisewall.errors import InputError
from noisewall.releases.estimation.ascent import ascend
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import (
    Family,
    Unrounded,
    fit_cells,
    fit_totals,
    solve_family,
)
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.measurements.store import Measurements


def estimate_plainly(
    measurements: Measurements, job: Job, use: Literal["own", "lowest"]
) -> Iterator[LevelEstimate]:
    """Yield the levels of the method topdown or bottomup, from the root down.

    With `use` = "own" this is the Census Bureau's method (Abowd et al. 2022), which estimates each
    level from its own measurements. With "lowest" it is the block-by-block baseline, where sums of
    the lowest level stand in for the measurements above, so that invariants can still be kept.
    """
    if use == "lowest" and measurements.sparse_edges:
        raise InputError(
            "the method bottomup needs every cell of the lowest level, and these measurements "
            "are sparse.\nChoose another method."
        )
    levels, counts = ascend(measurements, job, use), None
    for depth, pooled in enumerate(levels):
        only_chosen_cells = not pooled.source.queries and depth in measurements.sparse_edges
        totals_first = depth < max(len(levels) - 1, 1) and not only_chosen_cells
        level = LevelEstimate(Step(pooled, counts).solve(job, partial(solve_plainly, totals_first)))
        counts = level.counts
        yield level


def solve_plainly(totals_first: bool, batch: Batch) -> dict[str, Array]:
    """Return the counts of a tile's families, each fitted by least squares and then rounded."""

    def solve(family: Family) -> Ints | Unrounded:
        totals = fit_totals(family) if totals_first and not family.is_trivial else None
        return solve_family(family, fit_cells, totals)

    return batch.solve(solve)
