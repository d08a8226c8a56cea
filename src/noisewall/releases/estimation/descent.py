"""The downward pass that all estimators share: from one level's counts to the next level's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, Mask, add_by
from noisewall.compute.interruption import check_interrupted
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces, StoredCounts, stored_counts
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.errors import InputError
from noisewall.releases.estimation.ascent import PooledLevel
from noisewall.releases.estimation.evidence import TileEvidence
from noisewall.releases.estimation.family import Family, Unrounded
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.nesting import NestedGroups
from noisewall.releases.estimation.repair import Repair
from noisewall.releases.estimation.ties import lots, seed_of
from noisewall.releases.measurements.chosen import ChosenFamily

STUCK = "stuck"  # the key of a tile whose parents cannot be repaired among themselves

_Piece = tuple[Ints, Ints, Array]  # units, cells and counts
Solver = Callable[[Family], Ints | Unrounded]


class Step:
    """The families whose children lie at one level, given the counts of their `parents`.

    If a mask of queries is given `for_totals`, only those inform the children's totals. The
    `seed` for ties comes by default from the measurements.
    """

    def __init__(
        self,
        pooled: PooledLevel,
        parents: StoredCounts | None,
        for_totals: Mask | None = None,
        seed: int | None = None,
    ) -> None:
        self.pooled, self.parents, self.queries_for_totals = pooled, parents, for_totals
        self.facts, self.depth = pooled.source.measurements.facts, pooled.source.depth
        self.level = NestedGroups(pooled.limits.limits, self.facts.schema)
        seed = seed_of(pooled.source.measurements) if seed is None else seed
        self.seed = seed + (self.depth << 32)

    def stage(
        self, job: Job, verb: str, work: Callable[["Batch"], Bundle], tiles: Iterable[Tile] = ()
    ) -> Pieces:
        """Do `work` on the given tiles, or on all. The `verb` names the stage and its progress."""
        name, title = verb.split()[0].lower(), f"{verb} {self.facts.geography.levels[self.depth]}"
        return job.stage(name, title, partial(self._on_tile, work), [*tiles] or self.pooled.tiles)

    def _on_tile(self, work: Callable[["Batch"], Bundle], tile: Tile) -> Bundle:
        return work(Batch(self, tile))

    def solve(self, job: Job, work: Callable[["Batch"], Bundle]) -> Pieces:
        """Run the stage that gives the level's counts.

        A tile that has no solution by itself is merged with its neighbours, and tried again.
        """
        geography, tiles = self.facts.geography, list(self.pooled.tiles)
        while True:
            pieces = self.stage(job, "Estimating", work, tiles)
            stuck = next((index for index, bundle in enumerate(pieces) if STUCK in bundle), None)
            if stuck is None:
                return pieces
            if len(tiles) == 1:
                raise InputError(
                    "the invariants in the measurements contradict the bounds or each other.\n"
                    "Restore the measurements from a copy."
                )
            around = slice(max(stuck - 1, 0), stuck + 2)
            parents = range(tiles[around][0].parents.start, tiles[around][-1].parents.stop)
            tiles[around] = [Tile.under(geography, tiles[0].depth, parents)]


class Batch:
    """The families of one tile. Units and parents count from the tile's first."""

    def __init__(self, step: Step, tile: Tile) -> None:
        self.step, self.tile, self.facts = step, tile, step.facts
        self.ranges = step.pooled.limits.ranges(tile.units)
        self.parents = step.parents.read(tile.parents) if step.parents else Histogram.merge(())
        self.parent_totals = add_by(self.parents.unit, self.parents.count, len(tile.parents))
        self.parent_of_unit = tile.parent_of_unit(self.facts.geography)
        self.hints = self.facts.size_hints(tile.depth, tile.units)

    @cached_property
    def evidence(self) -> TileEvidence:
        return self.step.pooled.source.read(self.tile.units)

    def solve(self, solver: Solver) -> dict[str, Array]:
        """Return the children's counts, and how many parents had to change or to break a bound."""
        pieces, failed = [], set[int]()
        for parent, family in enumerate(self.families()):
            if isinstance(table := solver(family), Unrounded):
                failed.add(parent)
            pieces.append(_entries(family, table))
        fallbacks = self._repair(solver, pieces, failed) if failed else 0
        if failed:
            return {STUCK: np.array(min(failed))}
        counts = Histogram.merge(pieces)
        return stored_counts(counts, len(self.tile.units)) | {"fallbacks": np.array(fallbacks)}

    def _repair(self, solver: Solver, pieces: list[_Piece], failed: set[int]) -> int:
        """Solve the failed families with settled atoms, and return how many needed a fallback.

        Their `pieces` are replaced, and those that have no solution in the tile stay in `failed`.
        """
        level, tile, fallbacks = self.step.level, self.tile, 0
        wanted = np.zeros((len(tile.units), len(level.limits.cell_of_atom)))
        for units, cells, counts in pieces:
            np.add.at(wanted, (units, level.atom_of_cell[cells]), counts)
        repair = Repair(self.facts, level.limits, tile, self.ranges, wanted, self.step.seed)
        children, limits = tile.children(self.facts.geography), np.array(self.ranges)
        for parent in sorted(failed):
            if parent not in failed:
                continue
            if (found := repair.around(parent, self.parents)) is None:
                break
            run, atoms, revised = found
            rows, own = slice(*children[[run.start, run.stop]]), self.parents
            changed = not all(map(np.array_equal, revised, own.between(run.start, run.stop)))
            widened = not np.array_equal(limits[:, rows], [side[rows] for side in self.ranges])
            fallbacks += changed or widened
            if changed:
                others = [array[(own.unit < run.start) | (own.unit >= run.stop)] for array in own]
                self.parents = Histogram.merge((others, revised.shifted(run.start)))
            for member, family in zip(run, self.families(run), strict=True):
                table = solver(replace(family, atoms=atoms[family.units - rows.start]))
                pieces[member] = _entries(family, table)
                (failed.add if isinstance(table, Unrounded) else failed.discard)(member)
        return fallbacks

    def families(self, parents: Iterable[int] | None = None) -> Iterator[Family]:
        """Yield the families of the given parents, or of all."""
        tile, (low, high), level = self.tile, self.ranges, self.step.level
        totals, precision = self.evidence.totals(self.step.queries_for_totals)
        # Ties in rounding go by order, and must not favour one district.
        order = np.flatnonzero(high[:, TOTAL] > 0)
        ties = lots(order + tile.units.start, self.step.seed)
        order = order[np.lexsort((ties, self.parent_of_unit[order]))]
        edges = np.arange(len(tile.parents) + 1)
        rows = np.searchsorted(self.parent_of_unit[order], edges).tolist()
        columns = np.searchsorted(self.parents.unit, edges).tolist()
        for parent in range(len(tile.parents)) if parents is None else parents:
            check_interrupted()
            units = order[rows[parent] : rows[parent + 1]]
            own = slice(*columns[parent : parent + 2])
            cells, column_sums = self.parents.cell[own], self.parents.count[own]
            if tile.depth == 0:
                cells = np.flatnonzero(high[0, level.limits.layers[-1]] > 0)
            yield Family(
                level=level,
                cells=cells,
                column_sums=column_sums,
                low=low[units],
                high=high[units],
                evidence=self.evidence,
                units=units,
                totals=totals[units],
                total_precision=precision[units],
                hints=self.hints[units],
                mix=column_sums.astype(float),
                seed=self.step.seed + 1 + tile.parents[parent],
                chosen=self._on_chosen_cells(parent, units, cells),
            )

    @cached_property
    def _chosen(self) -> list[ChosenFamily]:
        level = self.step.pooled.source.measurements.sparse_levels[self.tile.depth]
        return [*level.families(self.tile.parents)]

    def _on_chosen_cells(
        self, parent: int, units: Ints, cells: Ints
    ) -> tuple[Floats, Floats] | None:
        """Return a sparse level's values on a parent's `cells`, and each cell's precision.

        A parent that another method estimated, or that was repaired, may have cells that were not
        chosen. Those have precision zero.
        """
        plan = self.step.pooled.source.measurements.plan
        if (query := plan.sparse_query(self.tile.depth)) is None:
            return None
        chosen, values = self._chosen[parent], np.zeros((len(units), len(cells)))
        _, columns, places = np.intersect1d(cells, chosen.cells, True, return_indices=True)
        first_child = np.searchsorted(self.parent_of_unit, parent)
        values[:, columns] = chosen.values[np.ix_(units - first_child, places)]
        precision = np.zeros(len(cells))
        precision[columns] = 1 / plan.variance(query)
        return values, precision


def _entries(family: Family, solution: Ints | Unrounded) -> _Piece:
    table = solution.table if isinstance(solution, Unrounded) else solution
    rows, columns = np.nonzero(table)
    return family.units[rows], family.cells[columns], table[rows, columns]
