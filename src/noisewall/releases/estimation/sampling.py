"""Families from all over a level, to learn its priors from."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from noisewall.compute.arrays import scatter
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import Family
from noisewall.releases.estimation.prior import SAMPLE

_Found = TypeVar("_Found")
_MOST_FAMILIES = 300


def sampled_parents(step: Step, parents: StoredCounts) -> list[int]:
    """Return parents whose families have enough counts. Most of those are too small to teach."""
    geography, depth = step.facts.geography, step.depth
    is_open = np.array([cells.any() for cells in step.facts.open_cells(depth)])
    chosen, counts = [], 0
    for parent in scatter(np.arange(geography.size(depth - 1)))[:_MOST_FAMILIES].tolist():
        units = geography.descendants(depth - 1, depth, range(parent, parent + 1))
        if (rows := is_open[step.facts.closures[depth][0][units.start : units.stop]].sum()) > 1:
            chosen.append(parent)
            if (counts := counts + rows * parents.occupied_cells(parent)) > 4 * SAMPLE:
                break
    return sorted(chosen)


def sample(
    job: Job, step: Step, parents: list[int], work: Callable[[Batch, list[Family]], list[_Found]]
) -> list[_Found]:
    """Do `work` on those of these parents' families that have something to choose."""
    by_tile = ([own for own in parents if own in tile.parents] for tile in step.pooled.tiles)
    title = f"Sampling {step.facts.geography.levels[step.depth]}"
    found = job.workers.map(title, partial(_on_families, step, work), [*filter(None, by_tile)])
    return [each for own in found for each in own]


def _on_families(
    step: Step, work: Callable[[Batch, list[Family]], list[_Found]], chosen: list[int]
) -> list[_Found]:
    run = range(chosen[0], chosen[-1] + 1)
    batch = Batch(step, Tile.under(step.facts.geography, step.depth, run))
    return work(
        batch, [own for own in batch.families(map(run.index, chosen)) if not own.is_trivial]
    )
