"""The mechanism: the only code that turns records into something that may be published.

A record lies in one unit of a level, in at most one area of a column, and in one row of a query.
So each query, over all its parts, satisfies its share of the budget, and the shares add up to
one. Which counts are measured depends on the public facts alone, or at a sparse level on those
and the noisy values above it. Where a person or a household has several records, each budget
says how many may change at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from noisewall.arrays import Histogram, narrow, sum_by
from noisewall.estimation.result import LevelEstimate
from noisewall.measurements.chosen import Choice, SparseLevel
from noisewall.measurements.households import SizeCounts
from noisewall.measurements.plan import Query
from noisewall.measurements.store import Measurements, Part
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.vault import join_shares, split_secret
from noisewall.work.pieces import StoredCounts
from noisewall.work.shelf import Shelf
from noisewall.work.tiles import Tile
from noisewall.work.workers import Workers

_PARTS_IN_A_TASK = 8


@dataclass(frozen=True)
class LentSecret:
    """One share travels with the tasks and the other lies on the shelf. So neither the engine,
    with its logs and its pages, nor the spill ever holds the secret."""

    share: bytes = field(repr=False)
    shelf: Shelf

    @classmethod
    def of(cls, source: NoiseSource, shelf: Shelf) -> "LentSecret":
        carried, stored = split_secret(source.secret)
        shelf.put("share", {"share": np.frombuffer(stored, np.uint8)})
        return cls(carried, shelf)

    def source(self) -> NoiseSource:
        return NoiseSource(join_shares(self.share, self.shelf.get("share")["share"].tobytes()))


@dataclass(frozen=True)
class Mechanism:
    records: list[StoredCounts]  # by depth
    measurements: Measurements
    secret: LentSecret

    def measure_dense(self, workers: Workers) -> None:
        """Store the invariants exactly, and every dense count with noise.

        The parts come last, so that a run with all its parts has everything.
        """
        self._store_invariants()
        self._measure_areas()
        parts = self.measurements.missing_parts()
        size = min(len(parts) // _PARTS_IN_A_TASK + 1, _PARTS_IN_A_TASK)
        tasks = [parts[first : first + size] for first in range(0, len(parts), size)]
        workers.map("Measuring", self._measure_parts, tasks)

    def between_levels(
        self, estimates: Iterator[LevelEstimate], workers: Workers
    ) -> Iterator[LevelEstimate]:
        """Pass an estimator's levels on, and measure each sparse level before it gets there.

        The estimator sees only stored measurements, so it chooses the cells from noisy values.
        """
        sparse, plan = self.measurements.sparse_levels, self.measurements.plan
        for depth, parents in enumerate(estimates, 1):
            if depth in sparse and (query := plan.sparse_query(depth)):
                level = sparse[depth]
                work = partial(self._measure_cells, level, query, parents.counts)
                workers.map(
                    f"Measuring {level.geography.levels[depth]}", work, level.missing_parts()
                )
            yield parents

    def _store_invariants(self) -> None:
        for index, invariant in enumerate(self.measurements.facts.invariants):
            counts, table = self.records[invariant.depth], invariant.marginal
            by_run = [
                narrow(
                    counts.read(run).regroup(new_cell=table.row_of_cell).dense(len(run), len(table))
                )
                for run in counts.runs
            ]
            self.measurements.write_invariant(index, np.concatenate(by_run))

    def _measure_areas(self) -> None:
        plan, geography = self.measurements.plan, self.measurements.facts.geography
        totals = {
            area: np.zeros(len(geography.area_names(area)) + 1, np.int64) for area in plan.areas
        }
        for run in self.records[-1].runs if totals else ():
            counts = self.records[-1].read(run)
            by_leaf = sum_by(counts.unit, counts.count, len(run))
            for area, sums in totals.items():
                np.add.at(sums, geography.area(area, run)[1], by_leaf)  # those in none go last
        for area, query in plan.areas.items():
            noisy = self.secret.source().noisy_counts(
                totals[area][:-1], plan.budget_of(query), f"{self.measurements.prefix}area/{area}"
            )
            self.measurements.write_area(area, noisy)

    def _measure_parts(self, parts: list[Part]) -> None:
        plan, source = self.measurements.plan, self.secret.source()
        for part in parts:
            records, label = (
                self.records[part.depth].read(part.units),
                f"{self.measurements.prefix}{part.depth}/{part.units.start}",
            )
            exact = self.measurements.layouts[part.depth].tabulate(records, part.units)
            noisy = [
                source.noisy_counts(exact[index], plan.budget_of(query), f"{label}/{index}")
                for index, query in enumerate(plan.dense_queries(part.depth))
            ]
            self.measurements.write_part(part, np.concatenate(noisy))

    def _measure_cells(
        self, level: SparseLevel, query: Query, parents: StoredCounts, part: Tile
    ) -> None:
        if not level.has_choice(part):
            estimate = parents.read(part.parents)
            level.write_choice(part, Choice(estimate.unit, estimate.cell))
        units, cells = level.read_choice(part).for_children(part.parent_of_unit(level.geography))
        exact = self.records[part.depth].read(part.units).at(units, cells)
        places = (part.units.start + units) * level.cells + cells
        budget, label = self.measurements.plan.budget_of(query), f"{part.depth}/cells"
        level.write_values(part, self.secret.source().noisy_counts_at(exact, places, budget, label))


def measure_sizes(sizes: SizeCounts, homes: Histogram, source: NoiseSource) -> None:
    """`homes` counts the households by leaf and size. A person is in one count of a level."""
    leaves, members = np.repeat(homes.unit, homes.count), np.repeat(homes.cell, homes.count)
    for depth, query in sizes.queries.items():
        exact = sizes.tabulate(depth, leaves, members)
        noisy = source.noisy_counts(exact.ravel(), sizes.plan.budget_of(query), f"sizes-{depth}")
        sizes.write(depth, noisy.reshape(exact.shape))
