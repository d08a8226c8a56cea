"""The families that flows cannot divide, because their limits cross or they have no solution.

A parent's estimate was made without full knowledge of its children's limits, so it may have to
change a little. The published tables are sums of the lowest level, and follow that change.
Invariants are never touched, and a bound is broken only where no other way is found.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, classify
from noisewall.compute.pieces import within
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.division import Division
from noisewall.releases.estimation.limits import Limits, Ranges
from noisewall.releases.estimation.ties import lots
from noisewall.spec.facts import ExactTable, Facts


@dataclass(frozen=True)
class Repair:
    """Settles the atoms of a tile's children. Parents and children count from the tile's first.

    Attributes:
        ranges: The children's. They are widened in place where a bound must give way.
        wanted: The children's fractional counts, by child and atom.
    """

    facts: Facts
    limits: Limits
    tile: Tile
    ranges: Ranges
    wanted: Floats
    seed: int
    _failed: set[tuple[bool, range]] = field(default_factory=set)

    def around(self, failed: int, parents: Histogram) -> tuple[range, Ints, Histogram] | None:
        """Return a run of parents, their children's counts by atom, and their own new counts.

        The search starts with the failed parent alone. Where invariants of higher levels forbid
        that, it takes in the parent's siblings, then its cousins, as far as the tile reaches. None
        if that is not enough; a whole level is, as the true counts are a solution.
        """
        for attempt in product((True, False), self._runs(failed)):
            keeps_bounds, run = attempt
            if attempt not in self._failed:
                own = parents.between(run.start, run.stop)
                if found := self._settle(run, own, keeps_bounds):
                    return run, *found
                self._failed.add(attempt)
        return None

    def _runs(self, failed: int) -> Iterator[range]:
        geography, tile = self.facts.geography, self.tile
        yield range(failed, failed + 1)
        highest = min((own.depth for own in self._higher), default=tile.depth)
        for scope in reversed(range(highest, tile.depth - 1)):
            ancestor = geography.ancestors(scope, tile.depth - 1, tile.parents)[failed]
            kin = geography.descendants(scope, tile.depth - 1, range(ancestor, ancestor + 1))
            yield range(*within(kin, tile.parents))

    @cached_property
    def _higher(self) -> list[ExactTable]:
        """The invariants above the children that those of the children do not imply."""
        facts, depth = self.facts, self.tile.depth
        return [own for own in facts.invariants if not facts.is_invariant(own.marginal, depth)]

    @cached_property
    def _pieces(self) -> tuple[Ints, Ints]:
        """Each cell's piece, and a cell of each. Atoms are too coarse to see higher invariants."""
        rows = (invariant.marginal.row_of_cell for invariant in self._higher)
        return classify([self.limits.layers[-1], *rows], len(self.facts.schema))

    def _settle(
        self, run: range, parents: Histogram, keeps_bounds: bool
    ) -> tuple[Ints, Histogram] | None:
        geography, depth = self.facts.geography, self.tile.depth
        part = Tile.under(geography, depth, self.tile.parents[run.start : run.stop])
        rows = slice(*within(part.units, self.tile.units))
        (piece_of_cell, cell_of_piece), (low, high) = self._pieces, self.ranges
        shape = len(run) if depth else 0, len(cell_of_piece)
        current = parents.regroup(new_cell=piece_of_cell).dense(*shape)
        kept = []
        for own in self._higher:
            holders = geography.ancestors(own.depth, depth - 1, part.parents)
            firsts = (holders - holders[0])[:, None] * len(own.marginal)
            kept.append(firsts + own.marginal.row_of_cell[cell_of_piece])
        found = Division(
            limits=self.limits,
            ranges=Ranges(low[rows], high[rows]),
            wanted=self.wanted[rows],
            parent_of_child=part.parent_of_unit(geography),
            parents=current,
            atom_of_piece=self.limits.atom_of_cell[cell_of_piece],
            kept=kept,
            seed=self.seed + part.units.start,
        ).solve(keeps_bounds)
        if found is None:
            return None
        table, sums = found[0], np.zeros(low[rows].shape)
        for layer in self.limits.atom_layers():
            np.add.at(sums.T, layer[layer >= 0], table.T[layer >= 0])
        low[rows], high[rows] = np.minimum(low[rows], sums), np.maximum(high[rows], sums)
        return table, self._revised(parents, found[1] - current, part.parents.start)

    def _revised(self, parents: Histogram, changes: Ints, first: int) -> Histogram:
        """Take records from the largest cells, or add them to the cell most like the largest."""
        schema, pieces = self.facts.schema, [tuple(parents)]
        for parent in np.flatnonzero(changes.any(axis=1)).tolist():
            counts = parents.between(parent, parent + 1).dense(1, len(schema))[0]
            sizes = counts + lots(np.arange(len(schema)), self.seed + first + parent) / 2
            largest = np.array([sizes.argmax()])
            for piece in np.flatnonzero(changes[parent]):
                cells, change = np.flatnonzero(self._pieces[0] == piece), changes[parent, piece]
                cells = cells[np.argsort(-sizes[cells])]
                if change > 0:
                    agreement = np.zeros(len(cells))
                    for index in range(len(schema.attributes)):
                        agreement += schema.codes(index, cells) == schema.codes(index, largest)
                    cells, added = cells[[agreement.argmax()]], np.array([change])
                else:
                    added = -np.diff(np.minimum(counts[cells].cumsum(), -change), prepend=0)
                pieces.append((np.full(len(cells), parent), cells, added))
        return Histogram.merge(pieces)
