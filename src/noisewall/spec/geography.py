"""The tree of units."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.arrays import Array, Ints
from noisewall.spec.rules import ROOT


@dataclass(frozen=True)
class Geography:
    """Levels go by depth, from the root at 0 down to the leaves: the smallest units.

    Leaves are sorted by path, so every unit covers a run of leaves and a run of children.
    """

    leaves: pl.DataFrame
    columns: tuple[str, ...]  # that name the levels
    levels: tuple[str, ...]  # the columns, after a root if they need one
    leaf_starts: tuple[Ints, ...]  # by depth: each unit's first leaf, and then the leaf count

    @classmethod
    def of(cls, leaves: pl.DataFrame, columns: list[str]) -> "Geography":
        """The tree of leaves with distinct paths. With no columns, a single unit."""
        if not columns:
            return cls(pl.DataFrame(), (), (ROOT,), (np.array([0, 1]),))
        leaves = leaves.sort(columns)
        begins = np.zeros(leaves.height, bool)
        starts = []
        for column in columns:
            begins |= (leaves[column] != leaves[column].shift()).fill_null(True).to_numpy()
            starts.append(np.append(np.flatnonzero(begins), leaves.height))
        if len(starts[0]) == 2:
            return cls(leaves, tuple(columns), tuple(columns), tuple(starts))
        root = np.array([0, leaves.height])
        return cls(leaves, tuple(columns), (ROOT, *columns), (root, *starts))

    @property
    def depths(self) -> range:
        return range(len(self.levels))

    @property
    def lowest(self) -> int:
        return len(self.levels) - 1

    def depth_of(self, level: str) -> int:
        return 0 if level == ROOT else self.levels.index(level)

    def size(self, depth: int) -> int:
        return len(self.leaf_starts[depth]) - 1

    def starts(self, depth: int, below: int) -> Ints:
        """Each unit's first descendant at the depth `below`, and then the count of those."""
        return np.searchsorted(self.leaf_starts[below], self.leaf_starts[depth])

    def ancestors(self, depth: int, below: int) -> Ints:
        """For each unit at the depth `below`, its ancestor at `depth`."""
        return np.repeat(np.arange(self.size(depth)), np.diff(self.starts(depth, below)))

    def add_up(self, values: Array, depth: int, below: int) -> Array:
        """Sums at `depth` of one row of `values` for each unit at the depth `below`."""
        return np.add.reduceat(values, self.starts(depth, below)[:-1], axis=0)

    def paths(self, depth: int) -> list[pl.Series]:
        """The columns that name the units of a level."""
        named = self.columns[: len(self.columns) - (self.lowest - depth)]
        return [self.leaves[column].gather(self.leaf_starts[depth][:-1]) for column in named]

    def area(self, column: str) -> tuple[pl.Series, Ints]:
        """An area column's names, and each leaf's place among them, or -1."""
        return number_areas(self.leaves[column])

    def describe(self, leaf: int) -> str:
        named = (f'{column} "{self.leaves[column][int(leaf)]}"' for column in self.columns)
        return ", ".join(named) or "the data set"


def number_areas(by_leaf: pl.Series) -> tuple[pl.Series, Ints]:
    names = by_leaf.drop_nulls().unique().sort()
    places = by_leaf.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(-1)
    return names, places.to_numpy()
