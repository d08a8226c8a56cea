"""Noise on one exact histogram, at every level of a geography.

A record lies in one unit of a level, in at most one area of a column, and in one row of a query,
whichever rows the caller names. So each query, over all its parts, changes as one table does.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from noisewall.compute.arrays import narrow, running_starts, sum_by
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.storage import ArrayStore
from noisewall.compute.tiles import Tile
from noisewall.compute.workers import Workers
from noisewall.errors import KernelError
from noisewall.privacy.noise import NoiseSource
from noisewall.spec.facts import Facts
from noisewall.spec.questions import MeasurementStore, Questions, Sparse

_PARTS_IN_A_TASK = 8


@dataclass(frozen=True)
class LentSecret:
    """One share travels with the tasks and the other lies on the shelf. So neither the engine,
    with its logs and its pages, nor the spill ever holds the secret."""

    share: int = field(repr=False)
    array_store: ArrayStore

    @classmethod
    def of(cls, source: NoiseSource, array_store: ArrayStore) -> "LentSecret":
        pad = secrets.token_bytes(len(source.secret))
        array_store.put("share", {"share": np.frombuffer(pad, np.uint8)})
        return cls(int.from_bytes(pad) ^ int.from_bytes(source.secret), array_store)

    def source(self) -> NoiseSource:
        pad = self.array_store.get("share")["share"].tobytes()
        return NoiseSource((self.share ^ int.from_bytes(pad)).to_bytes(len(pad)))


@dataclass(frozen=True)
class Measurer:
    facts: Facts
    records: list[StoredCounts]  # by depth
    questions: Questions
    secret: LentSecret
    prefix: str = ""  # of its labels

    def measure_dense(self, store: MeasurementStore, workers: Workers) -> None:
        """The parts come last, so that a run with all its parts has everything."""
        for index, invariant in enumerate(self.facts.invariants):
            table = self.facts.schema.marginal(invariant.attributes)
            counts, by_run = self.records[invariant.depth], []
            for run in counts.runs:
                by_row = counts.read(run).regroup(new_cell=table.row_of_cell)
                by_run.append(narrow(by_row.dense(len(run), len(table))))
            store.write_invariant(index, np.concatenate(by_run))
        self._measure_areas(store)
        parts = store.missing_parts()
        size = min(len(parts) // _PARTS_IN_A_TASK + 1, _PARTS_IN_A_TASK)
        tasks = [parts[first : first + size] for first in range(0, len(parts), size)]
        workers.map("Measuring", partial(self._measure_parts, store), tasks)

    def measure_cells(self, pool: Workers, title: str, parts: Sequence[Tile], of: Sparse) -> None:
        """At a sparse level, measure the units and cells that the caller chooses in each part."""
        pool.map(title, partial(self._measure_cells, of), parts)

    def _measure_cells(self, level: Sparse, part: Tile) -> None:
        (units, cells), width = np.array(level.choose(part), np.int64), len(self.facts.schema)
        # A cell beyond the last would get the noise of the next unit's first, and so reveal it.
        outside = (units < 0) | (units >= len(part.units)) | (cells < 0) | (cells >= width)
        if outside.any() or part.units.start < 0:
            raise KernelError("a chosen cell lies outside its table")
        exact = self.records[part.depth].read(part.units).at(units, cells)
        places, label = (part.units.start + units) * width + cells, f"{part.depth}/cells"
        noise = self.questions.sparse[part.depth]
        level.write(part, self.secret.source().noisy_at(exact, places, noise, label))

    def _measure_areas(self, store: MeasurementStore) -> None:
        geography, noises = self.facts.geography, self.questions.areas
        totals = {area: np.zeros(len(geography.area_names(area)) + 1, np.int64) for area in noises}
        for run in self.records[-1].runs if totals else ():
            counts = self.records[-1].read(run)
            by_leaf = sum_by(counts.unit, counts.count, len(run))
            for area, sums in totals.items():
                np.add.at(sums, geography.area(area, run)[1], by_leaf)  # those in none go last
        for area, sums in totals.items():
            label = f"{self.prefix}area/{area}"
            store.write_area(area, self.secret.source().noisy(sums[:-1], noises[area], label))

    def _measure_parts(self, store: MeasurementStore, parts: list[Any]) -> None:
        source = self.secret.source()
        for part in parts:
            depth, units, noisy = part.depth, part.units, []
            edges, layout = self.questions.edges[depth], self.questions.layouts[depth]
            is_listed = (units.start, units.stop) in pairwise(edges) and edges == sorted({*edges})
            if not is_listed or min(depth, units.start) < 0:
                raise KernelError("the parts of a level must not overlap")
            counts = self.records[depth].read(units)
            pattern = layout.pattern[units.start : units.stop].astype(np.int64)
            for index, noise in enumerate(self.questions.dense[depth]):
                starts = running_starts(layout.width[index, pattern])
                table = self.facts.schema.marginal(layout.attributes[index])
                rows = layout.starts[index] + table.row_of_cell[counts.cell]
                places = starts[counts.unit] + layout.place[pattern[counts.unit], rows]
                label = f"{self.prefix}{depth}/{units.start}/{index}"
                noisy.append(source.noisy(sum_by(places, counts.count, starts[-1]), noise, label))
            store.write_part(part, np.concatenate(noisy))
