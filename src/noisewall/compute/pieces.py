"""The results of a stage for each tile of a level, read back for any run of units."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Histogram, narrow, owners
from noisewall.compute.storage import ArrayStore, Bundle
from noisewall.compute.tiles import Tile


@dataclass(frozen=True)
class Pieces:
    """Finds the bundles that one stage stored, one for each tile."""

    array_store: ArrayStore
    stage: str
    tiles: tuple[Tile, ...]
    of_parents: bool = False  # whether runs of units refer to the level above the tiles

    @property
    def by_parent(self) -> "Pieces":
        """Return the same bundles, as results for the tiles' parents."""
        return replace(self, of_parents=True)

    def name(self, tile: Tile) -> str:
        """Return the name under which a tile's bundle is stored."""
        return f"{self.stage}/{tile.name}"

    def __getitem__(self, tile: Tile) -> Bundle:
        return self.array_store.get(self.name(tile))

    def __iter__(self) -> Iterator[Bundle]:
        return (self[tile] for tile in self.tiles)

    def run_of(self, tile: Tile) -> range:
        """Return the units that a tile's bundle describes."""
        return tile.parents if self.of_parents else tile.units

    @property
    def all_units(self) -> range:
        return range(self.run_of(self.tiles[-1]).stop)

    def overlapping(self, units: range) -> Iterator[tuple[range, Bundle]]:
        """Return the bundles that hold any of the units, each with its own run of units."""
        first = bisect_right(self.tiles, units.start, key=lambda tile: self.run_of(tile).stop)
        stop = bisect_left(self.tiles, units.stop, key=lambda tile: self.run_of(tile).start)
        return ((self.run_of(tile), self[tile]) for tile in self.tiles[first:stop])

    def rows(self, key: str, units: range | None = None) -> Array:
        """Return the units' rows of an array that has a row for each unit."""
        units = self.all_units if units is None else units
        found = self.overlapping(units)
        return np.concatenate([bundle[key][slice(*within(units, run))] for run, bundle in found])


def within(units: range, run: range) -> tuple[int, int]:
    """Return where the units start and end in a run."""
    return max(units.start - run.start, 0), min(units.stop, run.stop) - run.start


@dataclass(frozen=True)
class StoredCounts:
    """The histogram of a whole level, stored tile by tile."""

    pieces: Pieces
    key: str = "counts"

    @property
    def runs(self) -> list[range]:
        """Return all units, in runs that fit into memory."""
        return [*map(self.pieces.run_of, self.pieces.tiles)]

    def read(self, units: range | None = None) -> Histogram:
        """Return the counts of some units, which are numbered from zero."""
        units = self.pieces.all_units if units is None else units
        sizes, cells, counts = [], [], []
        for run, bundle in self.pieces.overlapping(units):
            first, stop = within(units, run)
            starts = bundle[f"{self.key}.starts"][first : stop + 1]
            sizes.append(np.diff(starts))
            cells.append(bundle[f"{self.key}.cell"][starts[0] : starts[-1]])
            counts.append(bundle[f"{self.key}.count"][starts[0] : starts[-1]])
        return Histogram(
            owners(np.concatenate(sizes)),
            np.concatenate(cells, dtype=np.int64),
            np.concatenate(counts, dtype=np.int64),
        )

    def columns(self) -> list[Callable[[], Iterator[bytes]]]:
        """Return the units, the cells and the counts, each as bytes in slices, for a digest."""

        def slices(column: int) -> Iterator[bytes]:
            for run in self.runs:
                own = [*self.read(run).shifted(run.start)][column]
                yield own.astype("<i8", copy=False).tobytes()

        return [partial(slices, column) for column in range(3)]

    def occupied_cells(self, unit: int) -> int:
        """Return how many of a unit's cells are not zero."""
        ((run, bundle),) = self.pieces.overlapping(range(unit, unit + 1))
        first, stop = bundle[f"{self.key}.starts"][unit - run.start :][:2]
        return int(stop - first)


def stored_counts(counts: Histogram, units: int, key: str = "counts") -> dict[str, Array]:
    """Return the arrays that `StoredCounts` reads."""
    return {
        f"{key}.starts": np.searchsorted(counts.unit, np.arange(units + 1)),
        f"{key}.cell": narrow(counts.cell),
        f"{key}.count": narrow(counts.count),
    }


def keep_counts(
    array_store: ArrayStore, stage: str, tiles: tuple[Tile, ...], counts: Histogram
) -> StoredCounts:
    """Store the histogram of a whole level, tile by tile."""
    pieces = Pieces(array_store, stage, tiles)
    for tile in tiles:
        if array_store.has(pieces.name(tile)):  # A resumed job has stored it already.
            continue
        own = counts.between(tile.units.start, tile.units.stop)
        array_store.put(pieces.name(tile), stored_counts(own, len(tile.units)))
    return StoredCounts(pieces)


def stored_entries(counts: Histogram, key: str) -> dict[str, Array]:
    """Return the arrays to store for counts whose units form no run."""
    return {f"{key}.{name}": narrow(array) for name, array in vars(counts).items()}


def read_entries(bundle: Bundle, key: str) -> Histogram:
    """Return the counts that `stored_entries` stored."""
    return Histogram(*(bundle[f"{key}.{n}"].astype(np.int64) for n in ("unit", "cell", "count")))
