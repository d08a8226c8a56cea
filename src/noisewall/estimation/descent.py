"""The downward pass that all estimators share: from one level's counts to the next level's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from noisewall.arrays import Floats, Histogram, Ints, Mask, scatter, split_runs
from noisewall.errors import InputError
from noisewall.estimation.family import Family, Level
from noisewall.estimation.limits import TOTAL
from noisewall.estimation.pooling import Source
from noisewall.estimation.repair import repair
from noisewall.progress import Workers
from noisewall.spec.facts import Facts

_VALUES_IN_A_BATCH = 250_000
_LEAST_BATCHES = 16  # so that threads finish together

_Result = TypeVar("_Result")
_Piece = tuple[Ints, Ints, Ints]  # units, cells and counts


@dataclass(frozen=True)
class Step:
    """The families whose children lie at one level. The root is the one child of no parent."""

    level: Level
    source: Source
    parents: Histogram | None
    workers: Workers
    queries_for_totals: Mask | None = None  # all, unless given

    @property
    def facts(self) -> Facts:
        return self.source.measurements.facts

    @cached_property
    def children(self) -> Ints:
        """Each parent's first child, and then the count of children."""
        depth = self.source.depth
        return self.facts.geography.starts(depth - 1, depth) if depth else np.arange(2)

    @cached_property
    def hints(self) -> Floats:
        return self.facts.size_hints(self.source.depth)

    def map(self, verb: str, work: Callable[[Family], _Result]) -> list[_Result]:
        """One result for each family, worked out on all cores."""
        sizes = np.add.reduceat(self.source.layout.unit_sizes() + 1, self.children[:-1])
        edges = split_runs(sizes, min(_VALUES_IN_A_BATCH, sizes.sum() // _LEAST_BATCHES))
        batches = self.workers.map(
            f"{verb} {self.facts.geography.levels[self.source.depth]}",
            lambda run: list(map(work, self.families(run, self.parents))),
            [range(*edge) for edge in pairwise(edges)],
        )
        return [result for batch in batches for result in batch]

    def solve(self, solver: Callable[[Family], Ints | None]) -> tuple[Histogram, int]:
        """The children's counts, and how many families needed the fallback."""

        def solved(family: Family) -> _Piece | None:
            if (table := solver(family)) is None:
                return None
            rows, columns = np.nonzero(table)
            return family.units[rows], family.cells[columns], table[rows, columns]

        pieces, parents = self.map("Estimating", solved), self.parents
        failed = [parent for parent, piece in enumerate(pieces) if piece is None]
        for parent in failed:
            if pieces[parent] is None and parents is not None:
                run, parents = repair(
                    self.facts, self.level.limits, self.source.depth, parents, parent
                )
                pieces[run.start : run.stop] = map(solved, self.families(run, parents))
            if pieces[parent] is None:
                raise InputError(
                    "the invariants in the measurements contradict the bounds or each other.\n"
                    "Restore the measurements from a copy."
                )
        return Histogram.merge(filter(None, pieces)), len(failed)

    def families(self, run: range, parents: Histogram | None) -> Iterator[Family]:
        first, limits = int(self.children[run.start]), self.level.limits
        evidence = self.source.read(first, self.children[run.stop])
        totals, precision = evidence.totals(self.queries_for_totals)
        for parent in run:
            # Ties in rounding go by order, and must not favour one district.
            units = scatter(np.arange(self.children[parent], self.children[parent + 1]))
            units = units[limits.high[units, TOTAL] > 0]
            if parents is None:
                cells = np.flatnonzero(limits.high[0, limits.layers[-1]] > 0)
                column_sums = np.zeros(0, np.int64)
            else:
                own = parents.between(parent, parent + 1)
                cells, column_sums = own.cell, own.count
            yield Family(
                level=self.level,
                cells=cells,
                column_sums=column_sums,
                low=limits.low[units],
                high=limits.high[units],
                evidence=evidence,
                units=units,
                first_unit=first,
                totals=totals[units - first],
                total_precision=precision[units - first],
                hints=self.hints[units],
                mix=column_sums.astype(float),
            )
