"""Families from all over a level, enough to draw a varied sample of counts from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from noisewall.compute.arrays import scatter
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import Family
from noisewall.releases.estimation.prior import SAMPLE, Counts

_MAX_FAMILIES = 300

Describe = Callable[[Batch, Iterator[Family]], Iterator[Counts]]


@dataclass(frozen=True)
class Sample:
    step: Step
    parents: list[int]  # in order

    @classmethod
    def of(cls, step: Step, parents: StoredCounts) -> "Sample":
        facts, depth = step.floor.measurements.facts, step.floor.source.depth
        patterns = facts.closures[depth][0]
        is_open = np.array([cells.any() for cells in facts.open_cells(depth)])
        chosen, counts = [], 0
        for parent in scatter(np.arange(facts.geography.size(depth - 1)))[:_MAX_FAMILIES].tolist():
            units = facts.geography.descendants(depth - 1, depth, range(parent, parent + 1))
            if (rows := is_open[patterns[units.start : units.stop]].sum()) > 1:
                chosen.append(parent)
                if (counts := counts + rows * parents.occupied_cells(parent)) > 4 * SAMPLE:
                    break
        return cls(step, sorted(chosen))

    def counts(self, job: Job, describe: Describe) -> list[Counts]:
        geography, spans = self.step.floor.measurements.facts.geography, []
        for tile in self.step.floor.tiles:
            if inside := [parent for parent in self.parents if parent in tile.parents]:
                spans.append(Tile.under(geography, tile.depth, range(inside[0], inside[-1] + 1)))
        by_span = job.workers.map(
            self.step.title("Sampling"), partial(self._describe, describe), spans
        )
        return [counts for found in by_span for counts in found]

    def _describe(self, describe: Describe, span: Tile) -> list[Counts]:
        batch = Batch(self.step, span)
        inside = [parent - span.parents.start for parent in self.parents if parent in span.parents]
        families = (family for family in batch.families(inside) if not family.is_trivial)
        return [*describe(batch, families)]
