"""A sparse level: the detailed histogram, measured only on the cells that each parent has."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Ints, running_starts
from noisewall.compute.tiles import Tile
from noisewall.io.locations import Location
from noisewall.releases.measurements.values import damaged, read_values, write_values
from noisewall.spec.geography import Geography


class Choice(NamedTuple):
    """Pairs of a parent, counted from the tile's first, and a cell, in order."""

    parent: Ints
    cell: Ints

    def starts(self, parents: int) -> Ints:
        return np.searchsorted(self.parent, np.arange(parents + 1))

    def for_children(self, parent_of_unit: Ints) -> tuple[Ints, Ints]:
        """The unit and the cell of each value, in the order in which they are stored."""
        starts = self.starts(int(parent_of_unit[-1]) + 1)
        widths = np.diff(starts)[parent_of_unit]
        skipped = starts[parent_of_unit] - running_starts(widths)[:-1]
        units = np.repeat(np.arange(len(widths)), widths)
        return units, self.cell[np.arange(len(units)) + skipped[units]]


class ChosenFamily(NamedTuple):
    cells: Ints
    values: Array  # [child, cell]


@dataclass(frozen=True)
class SparseLevel:
    folder: Location
    geography: Geography
    cells: int  # of the schema
    depth: int
    edges: list[int]  # the first parent of each part, and then the count of parents

    def parts(self, parents: range | None = None) -> list[Tile]:
        """All parts, or those that hold any of the given parents."""
        return [
            Tile.under(self.geography, self.depth, range(first, stop))
            for first, stop in pairwise(self.edges)
            if parents is None or (first < parents.stop and stop > parents.start)
        ]

    def missing_parts(self) -> list[Tile]:
        return [part for part in self.parts() if not self._path("cells", part).exists()]

    def has_choice(self, part: Tile) -> bool:
        return self._path("chosen", part).exists()

    def write_choice(self, part: Tile, choice: Choice) -> None:
        write_values(self._path("chosen", part), np.array(choice))

    def read_choice(self, part: Tile) -> Choice:
        pairs = read_values(path := self._path("chosen", part), (2, None)).astype(np.int64)
        # A cell beyond the last would get the noise of the next unit's first, and so reveal it.
        in_range = (pairs >= 0).all() and ((len(part.parents), self.cells) > pairs.T).all()
        if not in_range or (np.diff(pairs[0] * self.cells + pairs[1]) <= 0).any():
            raise damaged(path, "it does not match the manifest")
        return Choice(*pairs)

    def write_values(self, part: Tile, values: Ints) -> None:
        write_values(self._path("cells", part), values)

    def families(self, parents: range) -> Iterator[ChosenFamily]:
        for part in self.parts(parents):
            choice, children = self.read_choice(part), np.diff(part.children(self.geography))
            starts = choice.starts(len(part.parents))
            offsets = running_starts(children * np.diff(starts))
            values = read_values(self._path("cells", part), (offsets[-1],))
            for index, parent in enumerate(part.parents):
                if parent in parents:
                    cells = choice.cell[starts[index] : starts[index + 1]]
                    table = values[offsets[index] : offsets[index + 1]]
                    yield ChosenFamily(cells, table.reshape(children[index], len(cells)))

    def _path(self, kind: str, part: Tile) -> Location:
        return self.folder / f"{kind}-{self.depth}-from-{part.units.start}.npy"
