"""What a stage left for each tile of a level, read back for any run of units."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Histogram, narrow
from noisewall.compute.storage import ArrayStore, Bundle
from noisewall.compute.tiles import Tile


@dataclass(frozen=True)
class Pieces:
    array_store: ArrayStore
    stage: str
    tiles: tuple[Tile, ...]
    of_parents: bool = False  # whether runs of units refer to the level above the tiles

    @property
    def by_parent(self) -> "Pieces":
        return replace(self, of_parents=True)

    def name(self, tile: Tile) -> str:
        return f"{self.stage}/{tile.name}"

    def __getitem__(self, tile: Tile) -> Bundle:
        return self.array_store.get(self.name(tile))

    def __iter__(self) -> Iterator[Bundle]:
        return (self[tile] for tile in self.tiles)

    def run_of(self, tile: Tile) -> range:
        return tile.parents if self.of_parents else tile.units

    @property
    def all_units(self) -> range:
        return range(self.run_of(self.tiles[-1]).stop)

    def overlapping(self, units: range) -> Iterator[tuple[range, Bundle]]:
        """The bundles that hold any of the units, each with its own run."""
        first = bisect_right(self.tiles, units.start, key=lambda tile: self.run_of(tile).stop)
        for tile in self.tiles[first:]:
            if self.run_of(tile).start >= units.stop:
                break
            yield self.run_of(tile), self[tile]

    def rows(self, key: str, units: range | None = None) -> Array:
        """An array that has a row for each unit."""
        units = self.all_units if units is None else units
        found = self.overlapping(units)
        return np.concatenate([bundle[key][slice(*within(units, run))] for run, bundle in found])


def within(units: range, run: range) -> tuple[int, int]:
    """Where the units start and end in a run."""
    return max(units.start - run.start, 0), min(units.stop, run.stop) - run.start


@dataclass(frozen=True)
class StoredCounts:
    """The histogram of a whole level."""

    pieces: Pieces
    key: str = "counts"

    @property
    def runs(self) -> list[range]:
        """All units, in runs that fit into memory."""
        return [*map(self.pieces.run_of, self.pieces.tiles)]

    def read(self, units: range | None = None) -> Histogram:
        """The units are numbered from zero."""
        units = self.pieces.all_units if units is None else units
        sizes, cells, counts = [], [], []
        for run, bundle in self.pieces.overlapping(units):
            first, stop = within(units, run)
            starts = bundle[f"{self.key}.starts"][first : stop + 1]
            sizes.append(np.diff(starts))
            cells.append(bundle[f"{self.key}.cell"][starts[0] : starts[-1]])
            counts.append(bundle[f"{self.key}.count"][starts[0] : starts[-1]])
        return Histogram(
            np.repeat(np.arange(len(units)), np.concatenate(sizes)),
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
        ((run, bundle),) = self.pieces.overlapping(range(unit, unit + 1))
        first, stop = bundle[f"{self.key}.starts"][unit - run.start :][:2]
        return int(stop - first)


def stored_counts(counts: Histogram, units: int, key: str = "counts") -> dict[str, Array]:
    """The arrays that `StoredCounts` reads."""
    return {
        f"{key}.starts": np.searchsorted(counts.unit, np.arange(units + 1)),
        f"{key}.cell": narrow(counts.cell),
        f"{key}.count": narrow(counts.count),
    }


def keep_counts(
    array_store: ArrayStore, stage: str, tiles: tuple[Tile, ...], counts: Histogram
) -> StoredCounts:
    """Put a whole level on a shelf."""
    pieces = Pieces(array_store, stage, tiles)
    for tile in tiles:
        own = counts.between(tile.units.start, tile.units.stop)
        array_store.put(pieces.name(tile), stored_counts(own, len(tile.units)))
    return StoredCounts(pieces)


def stored_entries(counts: Histogram, key: str) -> dict[str, Array]:
    """For counts whose units form no run."""
    return {f"{key}.{name}": narrow(array) for name, array in zip(_ENTRY, counts, strict=True)}


def read_entries(bundle: Bundle, key: str) -> Histogram:
    return Histogram(*(bundle[f"{key}.{name}"].astype(np.int64) for name in _ENTRY))


_ENTRY = ("unit", "cell", "count")
