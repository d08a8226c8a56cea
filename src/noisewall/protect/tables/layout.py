"""The rows of one or more linked tables: every combination of categories and their totals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Ints, Mask, classify
from noisewall.errors import InputError, quoted
from noisewall.spec.spelling import column_key

ALL = -1  # the code of a total
TOTAL = "Total"
MAX_CELLS = 5_000_000

Tables = str | Sequence[str]
Shape = list[list[str]]  # a table's dimensions, each with its columns from the top down
Codes = Mapping[str, Ints]


def parse_tables(tables: Tables) -> list[Shape]:
    """In "region/town,sector" a comma parts dimensions, and a slash the levels of one."""
    shapes = []
    spellings: dict[str, str] = {}
    for text in [tables] if isinstance(tables, str) else tables:
        shape = [
            [spellings.setdefault(column_key(name), name.strip()) for name in part.split("/")]
            for part in text.split(",")
        ]
        names = columns_of([shape])
        if "" in names or len(names) < sum(map(len, shape)):
            raise InputError(
                f"the table {quoted(text)} has an empty or repeated column.\n"
                'Name each column once, as in "region/town,sector".'
            )
        shapes.append(shape)
    if not shapes:
        raise InputError('no table is named.\nName one, such as "region/town,sector".')
    return shapes


def columns_of(shapes: Sequence[Shape]) -> list[str]:
    return list(dict.fromkeys(name for shape in shapes for part in shape for name in part))


def describe(shape: Shape) -> str:
    return ",".join(map("/".join, shape))


def distinct(rows: Array) -> tuple[Ints, Ints]:
    """Each row's place among the distinct rows in order, and the first row of each."""
    return classify(rows.T, len(rows))


def find(rows: Array, among: Array) -> Ints:
    """Each row's place among other rows, or -1."""
    classes, firsts = distinct(np.concatenate((among, rows)))
    places = firsts[classes[len(among) :]]
    return np.where(places < len(among), places, -1)


def stacked(codes: Codes, columns: Sequence[str]) -> Ints:
    return np.column_stack([codes[column] for column in columns])


@dataclass(frozen=True)
class Dimension:
    """A tree of categories. A node is named by its whole path, and comes before its children."""

    columns: list[str]
    paths: Ints  # [node, column]
    lineage: Ints  # [node, depth]: its ancestor there, or itself below its own depth

    @classmethod
    def of(cls, columns: list[str], codes: Codes) -> "Dimension":
        """The tree above the full paths among `codes`."""
        paths = stacked(codes, columns)
        paths = paths[(paths != ALL).all(axis=1)]
        if len(paths) == 0:
            raise InputError(
                f"no row has a category in each of {', '.join(columns)}.\nCheck the columns."
            )
        leaves, depths = paths[distinct(paths)[1]], np.arange(len(columns))
        cuts = [depths < depth for depth in range(len(columns) + 1)]
        nodes = np.concatenate([np.where(kept, leaves, ALL) for kept in cuts])
        nodes = nodes[distinct(nodes)[1]]
        lineage = np.column_stack([find(np.where(kept, nodes, ALL), nodes) for kept in cuts])
        return cls(columns, nodes, lineage)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def is_leaf(self) -> Mask:
        return self.paths[:, -1] != ALL

    @property
    def parent(self) -> Ints:
        """The root is its own parent."""
        depth = (self.paths != ALL).sum(axis=1)
        return self.lineage[np.arange(len(self)), np.maximum(depth - 1, 0)]

    def lineage_of(self, codes: Codes) -> Ints:
        return self.lineage[find(stacked(codes, self.columns), self.paths)]


@dataclass(frozen=True)
class LinkedTables:
    """Tables as grids of nodes. A row that several tables have is listed once."""

    tables: list[list[Dimension]]
    names: Mapping[str, pl.Series]  # of each column's codes
    rows: Array  # [row, column]
    places: Ints  # of the rows, in the grids laid end to end

    @classmethod
    def of(
        cls, shapes: list[Shape], names: Mapping[str, pl.Series], codes: Codes
    ) -> "LinkedTables":
        tables = [[Dimension.of(columns, codes) for columns in shape] for shape in shapes]
        size = sum(math.prod(map(len, table)) for table in tables)
        if size > MAX_CELLS:
            raise InputError(
                f"the tables have {size:,} cells, and the limit is {MAX_CELLS:,}.\n"
                "Cross fewer columns, or join the levels of one hierarchy with a slash."
            )
        rows = np.concatenate([_grid(table, list(names)) for table in tables])
        places = np.sort(distinct(rows)[1]) if len(tables) > 1 else np.arange(size)
        return cls(tables, names, rows[places], places)

    @property
    def dimensions(self) -> list[Dimension]:
        return [dimension for table in self.tables for dimension in table]

    def labels(self, total: str = TOTAL) -> pl.DataFrame:
        return pl.DataFrame(
            pl.concat([pl.Series([total]), names]).gather(codes + 1).alias(column)
            for (column, names), codes in zip(self.names.items(), self.rows.T, strict=True)
        )

    def inner_rows(self) -> Mask:
        """Which rows are no margin of their table."""
        inner = []
        for table in self.tables:
            grid = np.ones(1, bool)
            for dimension in table:
                grid = np.outer(grid, dimension.is_leaf).ravel()
            inner.append(grid)
        return np.concatenate(inner)[self.places]

    def every_atom(self) -> Codes:
        """All combinations of the columns that the dimensions allow, empty ones too."""
        first, *others = (
            pl.DataFrame(dimension.paths[dimension.is_leaf], dimension.columns, orient="row")
            for dimension in self.dimensions
        )
        atoms = first
        for leaves in others:
            shared = [column for column in leaves.columns if column in atoms.columns]
            joined = atoms.lazy().join(
                leaves.lazy(), shared or None, "inner" if shared else "cross"
            )
            atoms = joined.head(MAX_CELLS + 1).collect()
            if atoms.height > MAX_CELLS:
                raise InputError(
                    f"the linked tables' columns have over {MAX_CELLS:,} combinations.\n"
                    "Link fewer tables."
                )
        return {column.name: column.to_numpy() for column in atoms.sort(atoms.columns)}


def _grid(table: list[Dimension], columns: list[str]) -> Array:
    sizes = [len(dimension) for dimension in table]
    rows = np.full((math.prod(sizes), len(columns)), ALL, np.int32)
    for dimension, nodes in zip(table, np.indices(sizes, np.int32), strict=True):
        rows[:, [columns.index(name) for name in dimension.columns]] = dimension.paths[
            nodes.ravel()
        ]
    return rows
