"""A finished release that fits the Bureau's layouts, and its people as a stream."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from noisewall.census.attributes import SHAPE, VALUES, Recoding, recoding
from noisewall.census.units import Units, names_of
from noisewall.compute.arrays import Array, Ints
from noisewall.compute.workers import workers
from noisewall.errors import InputError
from noisewall.releases.measurements.folder import check_finished
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.geography import Geography, codes

_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class PersonBatch:
    """Runs of like people, in order of block. A block and cell may have several runs."""

    leaf: Ints
    cell: Ints  # in `SHAPE`
    count: Ints

    def __getitem__(self, runs: slice) -> "PersonBatch":
        return PersonBatch(self.leaf[runs], self.cell[runs], self.count[runs])


@dataclass(frozen=True)
class CensusRelease:
    microdata: Path
    units: Units
    recodings: dict[str, Recoding]
    private: bool

    @classmethod
    def open(cls, release: Path) -> "CensusRelease":
        measurements = Measurements.completed(release)
        check_finished(release)
        units = Units.of(measurements.facts.geography)
        recodings = {name: recoding(measurements.facts.schema, name) for name in VALUES}
        return cls(release / "microdata.parquet", units, recodings, measurements.private)

    def people(self, progress: bool) -> Generator[PersonBatch]:
        """A batch of the microdata at a time. A block may go on in the next batch."""
        index, last_leaf = _LeafIndex(self.units.geography), 0
        try:
            for batch in self._batches(progress):
                leaf, cell = index.leaves(batch), self._cells(batch)
                if (np.diff(leaf, prepend=last_leaf) < 0).any():
                    raise ValueError("its rows are not sorted")
                last_leaf = leaf[-1]
                firsts, sizes = _runs([leaf, cell])
                yield PersonBatch(leaf[firsts], cell[firsts], sizes)
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            reason = str(error).strip().rstrip(".")
            raise InputError(
                f"cannot read {self.microdata}: {reason}.\nRestore it from a copy."
            ) from None

    def _batches(self, progress: bool) -> Iterator[pa.RecordBatch]:
        levels = list(self.units.geography.columns)
        columns = {*levels, *(found.categories.name for found in self.recodings.values())}
        with (
            pq.ParquetFile(self.microdata, read_dictionary=levels, pre_buffer=False) as file,
            workers(progress) as pool,
        ):
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=list(columns))
            yield from pool.track("Exporting", batches, -(-file.metadata.num_rows // _ROWS_AT_ONCE))

    def _cells(self, batch: pa.RecordBatch) -> Ints:
        cells = np.zeros(len(batch), np.int64)
        for (name, found), size in zip(self.recodings.items(), SHAPE, strict=True):
            column = found.categories.name
            category = _places(batch[column], found.categories.to_arrow(), column)
            cells = cells * size + (found.values - VALUES[name].start)[category]
        return cells


class _LeafIndex:
    """Finds blocks by their paths, each packed into one number that keeps their order."""

    def __init__(self, geography: Geography) -> None:
        self._names = {name: names_of(geography, name).to_arrow() for name in geography.columns}
        self._keys = self._packed([codes(geography.leaves[name]) for name in self._names])

    def leaves(self, batch: pa.RecordBatch) -> Ints:
        if any(batch[name].null_count for name in self._names):
            raise ValueError("a row lies in no block")
        # Text is slow to look up, so only a block's first row is.
        firsts, sizes = _runs([batch[name].indices.to_numpy() for name in self._names])
        keys = self._packed(
            [
                _places(batch[name].take(firsts).dictionary_decode(), known, name)
                for name, known in self._names.items()
            ]
        )
        leaves = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        if (self._keys[leaves] != keys).any():
            raise ValueError("it has a block that the release's geography lacks")
        return np.repeat(leaves, sizes)

    def _packed(self, columns: list[Array]) -> Ints:
        return np.ravel_multi_index(columns, [len(known) for known in self._names.values()])


def _places(values: pa.Array, known: pa.Array, column: str) -> Ints:
    places = pc.index_in(values, value_set=known)
    if places.null_count:
        raise ValueError(f'column "{column}" has a value that the release does not declare')
    return places.to_numpy()


def _runs(columns: list[Array]) -> tuple[Ints, Ints]:
    """Where each run of equal rows starts, and its length."""
    begins = np.zeros(len(columns[0]), bool)
    begins[0] = True
    for column in columns:
        begins[1:] |= column[1:] != column[:-1]
    firsts = np.flatnonzero(begins)
    return firsts, np.diff(firsts, append=len(begins))
