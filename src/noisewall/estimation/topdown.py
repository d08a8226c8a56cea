"""The TopDown estimator (Abowd et al. 2022): fit and round each family, from the root down."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noisewall.arrays import Floats, Histogram, Ints, split_runs
from noisewall.errors import InputError
from noisewall.estimation.evidence import EvidenceReader
from noisewall.estimation.family import Family, Level, solve_family
from noisewall.estimation.limits import TOTAL, limits_by_depth
from noisewall.estimation.repair import repair
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers
from noisewall.spec.facts import Facts

_VALUES_IN_A_BATCH = 250_000
_LEAST_BATCHES = 16  # so that threads finish together

_Piece = tuple[Ints, Ints, Ints]  # units, cells and counts


@dataclass(frozen=True)
class Estimate:
    leaves: Histogram
    fallbacks: dict[str, int]  # by the children's level: families with no feasible solution


def estimate_topdown(measurements: Measurements, workers: Workers) -> Estimate:
    facts = measurements.facts
    geography = facts.geography
    counts, fallbacks = None, {}
    for depth, limits in enumerate(limits_by_depth(measurements)):
        level = Level.of(limits, facts.schema, totals_first=depth == 0 or depth < geography.lowest)
        children = geography.starts(depth - 1, depth) if depth else np.arange(2)
        reader = EvidenceReader(measurements, depth)
        step = _Step(facts, depth, level, children, reader, facts.size_hints(depth))
        counts, fallbacks[geography.levels[depth]] = step.solve(counts, workers)
    return Estimate(counts or Histogram.merge(()), fallbacks)


@dataclass(frozen=True)
class _Step:
    """From one level's counts to those of the level at `depth`."""

    facts: Facts
    depth: int
    level: Level
    children: Ints  # each parent's first child, and then the count of children
    reader: EvidenceReader
    hints: Floats

    def solve(self, parents: Histogram | None, workers: Workers) -> tuple[Histogram, int]:
        """The children's counts, and how many families needed the fallback."""
        sizes = np.add.reduceat(self.reader.layout.unit_sizes() + 1, self.children[:-1])
        edges = split_runs(sizes, min(_VALUES_IN_A_BATCH, sizes.sum() // _LEAST_BATCHES))
        batches = workers.map(
            f"Estimating {self.facts.geography.levels[self.depth]}",
            lambda run: self._solve_run(run, parents and parents.between(run.start, run.stop)),
            [range(*edge) for edge in pairwise(edges)],
        )
        pieces = [piece for batch in batches for piece in batch]
        failed = [parent for parent, piece in enumerate(pieces) if piece is None]
        for parent in failed:
            if pieces[parent] is None and parents is not None:
                run, revised = repair(self.facts, self.level.limits, self.depth, parents, parent)
                pieces[run.start : run.stop] = self._solve_run(run, revised)
                parents = _replaced(parents, run, revised)
            if pieces[parent] is None:
                raise InputError(
                    "the invariants in the measurements contradict the bounds or each other.\n"
                    "Restore the measurements from a copy."
                )
        return Histogram.merge(filter(None, pieces)), len(failed)

    def _solve_run(self, run: range, parents: Histogram | None) -> list[_Piece | None]:
        """Solve consecutive families. `parents` is numbered from the start of the run."""
        first, stop = self.children[run.start], self.children[run.stop]
        evidence, limits = self.reader.read(first, stop), self.level.limits
        totals, precision = evidence.totals()
        pieces: list[_Piece | None] = []
        for index, parent in enumerate(run):
            units = _shuffled(np.arange(self.children[parent], self.children[parent + 1]))
            units = units[limits.high[units, TOTAL] > 0]
            if parents is None:
                cells = np.flatnonzero(limits.high[0, limits.layers[-1]] > 0)
                column_sums = np.zeros(0, np.int64)
            else:
                own = parents.between(index, index + 1)
                cells, column_sums = own.cell, own.count
            rows = units - first
            table = solve_family(
                Family(
                    self.level,
                    cells,
                    column_sums,
                    limits.low[units],
                    limits.high[units],
                    evidence,
                    rows,
                    totals[rows],
                    precision[rows],
                    self.hints[units],
                )
            )
            if table is None:
                pieces.append(None)
            else:
                row, column = np.nonzero(table)
                pieces.append((units[row], cells[column], table[row, column]))
        return pieces


def _shuffled(units: Ints) -> Ints:
    """A fixed, scattered order. Ties in rounding go by order, and must not favour one district."""
    mixed = units.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return units[np.argsort((mixed ^ mixed >> 31) * np.uint64(0xBF58476D1CE4E5B9))]


def _replaced(parents: Histogram, run: range, revised: Histogram) -> Histogram:
    kept = (parents.unit < run.start) | (parents.unit >= run.stop)
    others = parents.unit[kept], parents.cell[kept], parents.count[kept]
    return Histogram.merge((others, (revised.unit + run.start, revised.cell, revised.count)))
