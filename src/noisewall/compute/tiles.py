"""The unit of work: a run of whole families at one level.

Tiles follow from public facts alone, never from the engine, the cores or the memory, so that all
of them give the same release.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Array, Ints, owners, split_runs
from noisewall.spec.geography import Geography

LARGEST_TILE = 2_500_000  # in noisy values; a single family may be larger
UNIT_COST = 128  # what any unit counts for, however few values it has

_SMALLEST_TILE = 100_000
_TILES_A_LEVEL = 6  # so that the workers of a small job finish together


@dataclass(frozen=True)
class Tile:
    """Some consecutive parents and their children. The root counts as the child of one parent."""

    depth: int
    parents: range
    units: range

    @classmethod
    def under(cls, geography: Geography, depth: int, parents: range) -> "Tile":
        """Return the tile of the children, at `depth`, of these parents."""
        units = geography.descendants(depth - 1, depth, parents) if depth else range(1)
        return cls(depth, parents, units)

    @property
    def name(self) -> str:
        return f"{self.depth}-{self.units.start}-{self.units.stop}"

    def children(self, geography: Geography) -> Ints:
        """Return each parent's first child, counted from the tile's, and then the child count."""
        if self.depth == 0:
            return np.arange(2)
        return geography.starts(self.depth - 1, self.depth, self.parents) - self.units.start

    def parent_of_unit(self, geography: Geography) -> Ints:
        """Return each unit's parent, counted from the tile's first parent."""
        return owners(np.diff(self.children(geography)))


def family_costs(geography: Geography, depth: int, each: int, values: Array | None = None) -> Ints:
    """Return each parent's cost: `each` for every child, plus the children's `values`."""
    starts = geography.starts(depth - 1, depth) if depth else np.arange(2)
    costs = np.diff(starts) * each
    return costs if values is None else costs + np.add.reduceat(values, starts[:-1], dtype=np.int64)


def cut_into_tiles(geography: Geography, depth: int, costs: Ints) -> tuple[Tile, ...]:
    """Cut a level into tiles of similar cost, given the cost of each family."""
    most = min(max(int(costs.sum()) // _TILES_A_LEVEL + 1, _SMALLEST_TILE), LARGEST_TILE)
    edges = split_runs(costs, most)
    return tuple(Tile.under(geography, depth, range(*run)) for run in pairwise(edges))
