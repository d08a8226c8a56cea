"""Array types and the few array operations that every stage shares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]

MERGED_AT_ONCE = 1 << 20

_LARGEST_SPARSE_TABLE = 1 << 22


def running_starts(sizes: Array) -> Ints:
    """Return where each of several consecutive runs starts, and then where the last one ends."""
    return np.cumsum(np.append(0, sizes), dtype=np.int64)


def owners(sizes: Array) -> Ints:
    """Return the run that each item belongs to, for consecutive runs of these sizes."""
    return np.repeat(np.arange(len(sizes)), sizes)


def ranks(sizes: Array, firsts: Array | int = 0) -> Ints:
    """Return each item's place in its run, counting from `firsts`."""
    starts = running_starts(sizes)
    return np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])


def sum_by(labels: Array, counts: Array, size: int) -> Ints:
    """Return the exact sum of `counts` for each label from 0 to `size` - 1."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, labels, counts)
    return sums


def add_by(labels: Array, values: Array, size: int = 0) -> Floats:
    """Return the floating-point sum of `values` for each label, and for at least `size` labels."""
    return np.bincount(labels, values, size).astype(float, copy=False)


def narrow(values: Array) -> Array:
    """Return whole numbers in the narrowest signed type that holds them."""
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return values.astype(np.min_scalar_type(-largest - 1))


def classify(labellings: Iterable[Array], size: int) -> tuple[Ints, Ints]:
    """Put items in one class when every labelling agrees on them.

    Returns each item's class, and the first item of each class.
    """
    classes = np.zeros(size, np.int64)
    for labels in labellings:
        shifted = labels.astype(np.int64) - labels.min()
        classes = rank(classes * (shifted.max() + 1) + shifted)[0]
    firsts = np.zeros(classes.max(initial=-1) + 1, np.int64)
    firsts[classes[::-1]] = np.arange(size)[::-1]
    return classes, firsts


def rank(keys: Array) -> tuple[Ints, Ints]:
    """Return each key's place among the distinct keys, and those in order. None may be negative."""
    size = int(keys.max(initial=0)) + 1
    if size > max(8 * len(keys), min(64 * len(keys), _LARGEST_SPARSE_TABLE)):
        return np.unique(keys, return_inverse=True)[::-1]
    present, places = np.zeros(size, bool), np.empty(size, np.int64)  # quicker than sorting
    present[keys] = True
    distinct = np.flatnonzero(present)
    places[distinct] = np.arange(len(distinct))
    return places[keys], distinct


def split_runs(sizes: Array, most: int) -> list[int]:
    """Return the edges that cut items into runs of total size up to `most`, or of a single item."""
    starts = running_starts(sizes)
    edges = [0]
    while edges[-1] < len(sizes):
        last_that_fits = int(np.searchsorted(starts, starts[edges[-1]] + most, "right")) - 1
        edges.append(max(last_that_fits, edges[-1] + 1))
    return edges


def scatter_key(numbers: Ints) -> Array:
    """Return a fixed hash, for orders and samples that must not follow the geography."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> 31) * np.uint64(0xBF58476D1CE4E5B9)


def scatter(numbers: Ints) -> Ints:
    """Return the numbers in a fixed order that looks random."""
    return numbers[np.argsort(scatter_key(numbers))]


def is_missing(value: Any) -> bool:
    """Return whether it is None, NaN or the NA of pandas, which is not even unequal to itself."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


@dataclass(frozen=True)
class Histogram:
    """The non-zero counts of a table of units by cells, sorted by unit and then by cell.

    A cell is a number, or in a wide schema a row of words. `at` and `dense` need numbers.
    """

    unit: Ints
    cell: Ints
    count: Ints

    @classmethod
    def tally(cls, unit: Array, cell: Array, count: Array) -> "Histogram":
        """Sort entries, add up repeated ones and leave out zeros."""
        if cell.ndim > 1:
            return cls._tally_rows(unit, cell, count)
        width = int(cell.max(initial=0)) + 1
        keys = unit.astype(np.int64) * width + cell
        if len(keys) and 0 <= keys.min() <= keys.max() < len(keys):  # quicker than sorting
            keys = np.flatnonzero(sums := sum_by(keys, count.astype(np.int64), keys.max() + 1))
            return cls(*np.divmod(keys, width), sums[keys])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        sums = np.add.reduceat(count[order].astype(np.int64), firsts)
        units, cells = np.divmod(keys[firsts][sums != 0], width)
        return cls(units, cells, sums[sums != 0])

    @classmethod
    def _tally_rows(cls, unit: Array, cell: Array, count: Array) -> "Histogram":
        order, is_first = np.lexsort((*cell.T[::-1], unit)), np.arange(len(unit)) == 0
        for column in (unit, *cell.T):
            is_first[1:] |= np.diff(column[order]) != 0
        sums = np.add.reduceat(count[order].astype(np.int64), np.flatnonzero(is_first))
        kept = order[is_first][sums != 0]
        return cls(unit[kept].astype(np.int64), cell[kept].astype(np.int64), sums[sums != 0])

    @classmethod
    def merge(cls, pieces: Iterable[Iterable[Array]]) -> "Histogram":
        """Tally histograms, or pieces of (unit, cell, count), with few unmerged at a time."""
        waiting, size, most = [], 0, MERGED_AT_ONCE
        for piece in pieces:
            waiting.append(tuple(piece))
            if (size := size + len(waiting[-1][0])) > most:
                waiting = [tuple(cls.tally(*map(np.concatenate, zip(*waiting, strict=True))))]
                size, most = 0, len(waiting[0][0]) + MERGED_AT_ONCE
        if not waiting:
            return cls(*[np.zeros(0, np.int64)] * 3)
        return cls.tally(*map(np.concatenate, zip(*waiting, strict=True)))

    def __iter__(self) -> Iterator[Ints]:
        return iter((self.unit, self.cell, self.count))

    def regroup(self, new_unit: Array | None = None, new_cell: Array | None = None) -> "Histogram":
        """Merge units and cells by the given maps. A unit that maps to -1 is left out."""
        unit = self.unit if new_unit is None else new_unit[self.unit]
        cell = self.cell if new_cell is None else new_cell[self.cell]
        kept = unit >= 0
        return Histogram.tally(unit[kept], cell[kept], self.count[kept])

    def shifted(self, units: int) -> "Histogram":
        """Return the same counts, with `units` added to the number of each unit."""
        return Histogram(self.unit + units, self.cell, self.count)

    def between(self, first: int, stop: int) -> "Histogram":
        """Return the counts of the units from `first` up to `stop`, numbered from zero."""
        begin, end = np.searchsorted(self.unit, (first, stop))
        return Histogram(self.unit[begin:end] - first, self.cell[begin:end], self.count[begin:end])

    def at(self, unit: Ints, cell: Ints) -> Ints:
        """Return the count for each pair of a unit and a cell."""
        width = int(max(self.cell.max(initial=0), cell.max(initial=0))) + 1
        own, keys = np.append(self.unit * width + self.cell, 1 << 62), unit * width + cell
        places = np.searchsorted(own, keys)
        return np.where(own[places] == keys, np.append(self.count, 0)[places], 0)

    def dense(self, units: int, cells: int) -> Ints:
        """Return the counts as a full table of units by cells."""
        table = np.zeros((units, cells), np.int64)
        table[self.unit, self.cell] = self.count
        return table
