"""Figures for every unit of a level and every row of some tables, stored in runs of units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, running_starts
from noisewall.compute.pieces import Pieces, within
from noisewall.compute.tiles import Tile
from noisewall.releases.strategy.lattice import Lattice, Node
from noisewall.spec.geography import Geography

COUNTS_IN_A_RUN = 1_000_000
TINY = 1e-12


class Columns(dict[Node, slice]):
    """Where each table's rows lie in a matrix that has a row for each unit."""

    @classmethod
    def of(cls, lattice: Lattice, nodes: Iterable[Node]) -> "Columns":
        wanted = set(nodes)
        ordered = [node for node in lattice.nodes if node in wanted]
        starts = running_starts(np.array([len(lattice.tables[node]) for node in ordered], int))
        return cls(zip(ordered, (slice(*ends) for ends in pairwise(starts.tolist())), strict=True))

    @property
    def width(self) -> int:
        return max((own.stop for own in self.values()), default=0)


def runs_of(geography: Geography, depth: int, width: int, units: range | None = None) -> list[Tile]:
    """Cut a level, or some of its units, into runs. A run may end in the middle of a family."""
    units = range(geography.size(depth)) if units is None else units
    step = max(COUNTS_IN_A_RUN // max(width, 1), 1)
    return [tile_of(geography, depth, units[at : at + step]) for at in range(0, len(units), step)]


def tile_of(geography: Geography, depth: int, units: range) -> Tile:
    parents = geography.ancestors(depth - 1, depth, units) if depth else [0]
    return Tile(depth, range(parents[0], parents[-1] + 1), units)


def parents_in(geography: Geography, tile: Tile) -> Ints:
    """Return each unit's parent, counted from the tile's first parent."""
    return geography.ancestors(tile.depth - 1, tile.depth, tile.units) - tile.parents.start


def children_of(geography: Geography, parents: Tile, width: int) -> Iterator[tuple[Tile, Ints]]:
    """Yield runs of a tile's children, with each child's parent counted from the tile's first."""
    children = geography.descendants(parents.depth, parents.depth + 1, parents.units)
    for run in runs_of(geography, parents.depth + 1, width, children):
        yield run, parents_in(geography, run) + run.parents.start - parents.units.start


def add_rows(sums: Floats, owners: Ints, rows: Array) -> None:
    """Add each row to that of its owner. The owners come in order."""
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    sums[owners[firsts]] += np.add.reduceat(rows, firsts, dtype=float)


def stored_rows(pieces: Pieces, key: str, units: range, columns: slice) -> Floats:
    found = pieces.overlapping(units)
    own = [bundle[key][slice(*within(units, run)), columns] for run, bundle in found]
    return np.concatenate(own, dtype=float)


@dataclass(frozen=True)
class Level:
    """The posterior means and variances of one level's tables.

    Attributes:
        alone: Those of each unit by itself.
        families: For each parent, what makes its children add up to it. The root has none.
        means: Those of the units, once they add up.
    """

    geography: Geography
    depth: int
    columns: Columns
    alone: Pieces
    families: Pieces | None = None
    means: Pieces | None = None

    @property
    def all_units(self) -> range:
        return range(self.geography.size(self.depth))

    def _columns(self, node: Node | None) -> slice:
        return slice(None) if node is None else self.columns[node]

    def read_alone(self, units: range, node: Node | None = None) -> tuple[Floats, Floats]:
        read = partial(stored_rows, self.alone, units=units, columns=self._columns(node))
        return read("mean"), read("variance")

    def of_parents(self, key: str, units: range, node: Node | None = None) -> Floats:
        """Return a row of `families` for each unit, or a single one if they are all siblings."""
        tile = tile_of(self.geography, self.depth, units)
        rows = stored_rows(self.families or self.alone, key, tile.parents, self._columns(node))
        return rows[parents_in(self.geography, tile)] if len(rows) > 1 else rows

    def read(self, units: range, node: Node | None = None) -> tuple[Floats, Floats]:
        """Return the means and variances of one table, or of all, given all the measurements."""
        mean = stored_rows(self.means or self.alone, "mean", units, self._columns(node))
        variance = stored_rows(self.alone, "variance", units, self._columns(node))
        if self.families:
            variance *= np.maximum(1 + variance * self.of_parents("inherited", units, node), 0)
        return mean, variance
