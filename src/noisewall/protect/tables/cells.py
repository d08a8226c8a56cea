"""The distinct cells of linked tables, and the sums that tie them together.

An atom is a combination of categories in all the columns of all the tables, and a cell is a set
of atoms. Rows with the same atoms are one cell, so a county with one town is hidden with that
town. Atoms are cells too, listed or not, and they are what links the tables.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from noisewall.compute.arrays import Array, Ints, classify
from noisewall.errors import InputError
from noisewall.protect.tables.layout import Codes, Dimension, LinkedTables, distinct

EMPTY = -1  # the cell of a row without atoms

_MAX_MEMBERSHIPS = 100_000_000


class Cells:
    """The distinct sets of atoms that the tables' rows stand for.

    Attributes:
        members: By cell and atom, whether the cell holds the atom.
        of_row: The cell of each row of the tables, or `EMPTY`.
        listings: In how many rows each cell is published.
        total: The cell that each sum adds up to.
        parts: By sum and cell, 1 for each of its terms.
        equations: The parts less the total. Its product with a table that adds up is zero.
        lineage: By atom and depth, its node in the longest dimension.
        kind: Each atom's class in the other columns.
    """

    def __init__(self, layout: LinkedTables, paths: Ints) -> None:
        atoms, count = dict(zip(layout.names, paths.T, strict=True)), len(paths)
        grids = [_memberships(table, atoms) for table in layout.tables]
        everything = sparse.vstack([*grids, sparse.eye_array(count, dtype=bool)], "csr")
        filled = np.flatnonzero(np.diff(everything.indptr))
        firsts, classes = _same_rows(everything[filled])
        cell = np.full(everything.shape[0], EMPTY)
        cell[filled] = classes

        *by_table, of_atom = np.split(cell, np.cumsum([grid.shape[0] for grid in grids]))
        sums = [
            (total, sparse.csr_array((np.ones(len(part)), (sum_, part)), (len(total), len(firsts))))
            for table, grid in zip(layout.tables, by_table, strict=True)
            for total, sum_, part in _sums(table, grid, atoms, of_atom)
        ]
        total = np.concatenate([total for total, _ in sums])
        parts = sparse.vstack([parts for _, parts in sums], "csr")
        useful = np.flatnonzero(np.diff(parts.indptr) > 1)
        useful = useful[_same_rows(parts[useful])[0]]
        self.total, self.parts, rows = total[useful], parts[useful], np.arange(len(useful))
        totals = sparse.csr_array((np.ones(len(rows)), (rows, self.total)), self.parts.shape)
        self.equations = self.parts - totals

        self.members, self.of_row = everything[filled[firsts]], cell[layout.places]
        self.listings = np.bincount(self.of_row[self.of_row != EMPTY], minlength=len(self))
        longest = max(layout.dimensions, key=len)
        self.lineage = longest.lineage_of(atoms)
        self.kind = classify((atoms[n] for n in atoms if n not in longest.columns), count)[0]

    def __len__(self) -> int:
        return self.members.shape[0]

    def by_row(self, values: Array, empty: object = 0) -> Array:
        """Return the values of cells for the tables' rows, with `empty` for a row without atoms."""
        return np.append(values, np.array([empty], values.dtype))[self.of_row]


def _memberships(table: list[Dimension], atoms: Codes) -> sparse.csr_array:
    """Return, by place in a table's grid and by atom, whether the atom adds to that place."""
    lineages = [dimension.lineage_of(atoms) for dimension in table]
    count, each = len(lineages[0]), math.prod(lineage.shape[1] for lineage in lineages)
    if count * each > _MAX_MEMBERSHIPS:
        raise InputError(
            f"each of {count:,} inner cells adds to {each:,} totals, and the limit is "
            f"{_MAX_MEMBERSHIPS:,} in all.\nUse fewer dimensions or levels."
        )
    places = np.zeros((count, 1), np.int32)
    for dimension, lineage in zip(table, lineages, strict=True):
        places = places[:, :, None] * len(dimension) + lineage[:, None, :].astype(np.int32)
        places = places.reshape(count, -1)
    entries = np.ones(places.size, bool), places.ravel(), np.arange(count + 1) * each
    return sparse.csc_array(entries, (math.prod(map(len, table)), count)).tocsr()


def _same_rows(matrix: sparse.csr_array) -> tuple[Ints, Ints]:
    """Return the first of each class of rows with the same columns, and each row's class.

    Rows are compared by sums of random 64-bit numbers. Classes are in the order of the rows.
    """
    tags = np.random.default_rng(0).integers(1 << 64, size=matrix.shape[1], dtype=np.uint64)
    prints = np.add.reduceat(tags[matrix.indices], matrix.indptr[:-1])
    _, firsts, classes = np.unique(prints, return_index=True, return_inverse=True)
    return np.unique(firsts[classes], return_inverse=True)


def _sums(
    table: list[Dimension], grid: Ints, atoms: Codes, of_atom: Ints
) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield sets of sums, each as its totals, and as the sum and the cell of every term."""
    sizes = [len(dimension) for dimension in table]
    filled = np.flatnonzero(grid != EMPTY)
    pairs = []
    for axis, nodes in enumerate(np.unravel_index(filled, sizes)):
        above = filled + (table[axis].parent[nodes] - nodes) * math.prod(sizes[axis + 1 :])
        pairs.append((above[nodes > 0], grid[filled[nodes > 0]]))
    leaves = [dimension.lineage_of(atoms)[:, -1] for dimension in table]
    pairs.append((np.ravel_multi_index(leaves, sizes), of_atom))
    for above, parts in pairs:
        sums, firsts = distinct(above[:, None])
        yield grid[above[firsts]], sums, parts
