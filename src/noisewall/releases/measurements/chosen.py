"""A sparse level: the detailed histogram, measured only on the cells that each parent has."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Ints, running_starts
from noisewall.compute.pieces import StoredCounts, within
from noisewall.compute.tiles import Tile
from noisewall.releases.measurements.values import ValueFiles, damaged
from noisewall.spec.geography import Geography


class ChosenFamily(NamedTuple):
    """The cells that were chosen for one parent, and its children's noisy counts of them."""

    cells: Ints
    values: Array  # [child, cell]


@dataclass(frozen=True)
class SparseLevel:
    """The stored choices of cells at one depth, and their noisy counts."""

    files: ValueFiles
    geography: Geography
    cells: int  # of the schema
    depth: int
    edges: list[int]  # the first parent of each part, and then the count of parents

    def missing_parts(self) -> list[Tile]:
        parts = (Tile.under(self.geography, self.depth, range(*e)) for e in pairwise(self.edges))
        return [part for part in parts if not self.files.path(self._name("cells", part)).exists()]

    def choose(self, parents: StoredCounts, part: Tile) -> tuple[Ints, Ints]:
        """Return the unit and the cell of each count to measure, in the order of their storage.

        A unit gets the cells that its parent has in the estimate `parents`. The choice is stored
        first, so that a resumed run repeats it.
        """
        if not self.files.path(name := self._name("chosen", part)).exists():
            estimate = parents.read(part.parents)
            self.files.write(name, np.array([estimate.unit, estimate.cell]))
        by_parent = self._chosen_cells(part)
        by_unit = [by_parent[parent] for parent in part.parent_of_unit(self.geography)]
        return np.repeat(np.arange(len(by_unit)), [*map(len, by_unit)]), np.concatenate(by_unit)

    def write_values(self, part: Tile, values: Ints) -> None:
        self.files.write(self._name("cells", part), values)

    def families(self, parents: range) -> Iterator[ChosenFamily]:
        """Yield the family of each parent, in order."""
        for first, stop in pairwise(self.edges):
            if first < parents.stop and stop > parents.start:
                part = Tile.under(self.geography, self.depth, range(first, stop))
                chosen, children = self._chosen_cells(part), np.diff(part.children(self.geography))
                offsets = running_starts(children * [*map(len, chosen)])
                values = self.files.read(self._name("cells", part), (offsets[-1],))
                for index in range(*within(parents, part.parents)):
                    table = values[offsets[index] : offsets[index + 1]]
                    yield ChosenFamily(chosen[index], table.reshape(children[index], -1))

    def _chosen_cells(self, part: Tile) -> list[Ints]:
        """Return the stored cells of each of the part's parents."""
        pairs = self.files.read(name := self._name("chosen", part), (2, None)).astype(np.int64)
        # A cell beyond the last would get the noise of the next unit's first, and so reveal it.
        in_range = (pairs >= 0).all() and ((len(part.parents), self.cells) > pairs.T).all()
        if not in_range or (np.diff(pairs[0] * self.cells + pairs[1]) <= 0).any():
            raise damaged(self.files.path(name), "it does not match the manifest")
        return np.split(pairs[1], np.searchsorted(pairs[0], np.arange(1, len(part.parents))))

    def _name(self, kind: str, part: Tile) -> str:
        return f"{kind}-{self.depth}-from-{part.units.start}"
