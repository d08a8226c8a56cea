"""Figures for every unit of a level and every row of some tables, stored in runs of units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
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


def tilted(mean: Floats, variance: Floats, pull: Floats) -> Floats:
    """Return means that have moved by about their variance times the pull, and stay above zero."""
    moved = variance * pull
    return np.where(moved >= 0, mean + moved, mean * mean / (mean + np.abs(moved) + TINY**2))


@dataclass(frozen=True)
class Level:
    """The posterior means and variances of one level's tables.

    Attributes:
        alone: Those of each unit by itself.
        families: For each parent, what makes its children add up to it. The root has none.
    """

    geography: Geography
    depth: int
    columns: Columns
    alone: Pieces
    families: Pieces | None = None

    @cached_property
    def all_units(self) -> range:
        return range(self.geography.size(self.depth))

    def read_alone(self, units: range, node: Node | None = None) -> tuple[Floats, Floats]:
        columns = slice(None) if node is None else self.columns[node]
        mean, variance = (stored_rows(self.alone, k, units, columns) for k in ("mean", "variance"))
        return mean, variance

    def read(self, units: range, node: Node | None = None) -> tuple[Floats, Floats]:
        """Return the means and variances of one table, or of all, given all the measurements."""
        mean, variance = self.read_alone(units, node)
        if self.families is None:
            return mean, variance
        tile = tile_of(self.geography, self.depth, units)
        columns = slice(None) if node is None else self.columns[node]
        parents = parents_in(self.geography, tile) if len(tile.parents) > 1 else slice(None)
        pull, scale, inherited = (
            stored_rows(self.families, key, tile.parents, columns)[parents]
            for key in ("pull", "scale", "inherited")
        )
        given = np.maximum(variance + variance**2 * inherited, 0)
        return tilted(mean, variance, pull) * scale, given
