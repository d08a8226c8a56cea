"""Reports as bytes and as lines: a survey's tag, an id, a whole number and bits."""

import binascii
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask
from noisewall.privacy.local.places import Places
from noisewall.privacy.local.protocols import Protocol, Reports

TAG_BYTES = 4

_ID = slice(TAG_BYTES, TAG_BYTES + 8)
_RUN_BYTES = 1 << 22


@dataclass(frozen=True)
class ReportFormat:
    """All reports of a survey have one length. As bytes, each is a row of an array."""

    tag: bytes
    protocol: Protocol

    @property
    def width(self) -> int:
        return self._number.stop + -(-self.protocol.bits // 8)

    def pack(self, ids: Ints, reports: Reports) -> Array:
        tags = np.broadcast_to(np.frombuffer(self.tag, np.uint8), (len(ids), TAG_BYTES))
        numbers = _as_bytes(reports.numbers)[:, 8 - self._number_bytes :]
        return np.hstack([tags, _as_bytes(ids), numbers, reports.bits])

    def unpack(self, rows: Array) -> Reports:
        numbers = np.zeros(len(rows), np.int64)
        for column in rows[:, self._number].T:
            numbers = numbers << 8 | column
        return Reports(numbers, rows[:, self._number.stop :])

    def is_tagged(self, rows: Array) -> Mask:
        return rows[:, :TAG_BYTES].view(">u4")[:, 0] == int.from_bytes(self.tag)

    def is_in_range(self, rows: Array) -> Mask:
        numbers, spare_bits = self.unpack(rows).numbers, -self.protocol.bits % 8
        good = (numbers < self.protocol.outcomes) & (rows[:, -1] & (1 << spare_bits) - 1 == 0)
        return good & self.protocol.is_cell(numbers) if isinstance(self.protocol, Places) else good

    @property
    def _number_bytes(self) -> int:
        return -(-(self.protocol.outcomes - 1).bit_length() // 8)

    @property
    def _number(self) -> slice:
        return slice(_ID.stop, _ID.stop + self._number_bytes)


def as_lines(rows: Array) -> bytes:
    return binascii.hexlify(rows.data, b"\n", rows.shape[1]) + b"\n" * bool(len(rows))


def in_order(batches: Iterable[Array], width: int) -> Iterator[Array]:
    """Reports sorted by id, with one of each id, by way of a temporary file.

    The result depends on the set of reports alone, so it keeps no trace of their order.
    """
    with tempfile.TemporaryFile() as file:
        starts = []  # in each sorted run, of the ids with each first byte
        for run in map(_sorted, _runs(batches)):
            starts.append(file.tell() + width * np.searchsorted(run[:, _ID.start], np.arange(257)))
            file.write(run.data)
        for first, stop in pairwise(np.linspace(0, 256, min(len(starts), 256) + 1, dtype=int)):
            parts = []
            for start in starts:
                file.seek(start[first])
                parts.append(file.read(start[stop] - start[first]))
            yield _sorted(np.frombuffer(b"".join(parts), np.uint8).reshape(-1, width))


def _runs(batches: Iterable[Array]) -> Iterator[Array]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= _RUN_BYTES:
            yield np.concatenate(waiting)
            waiting, size = [], 0
    if size:
        yield np.concatenate(waiting)


def _sorted(rows: Array) -> Array:
    ids = rows[:, _ID].view(">u8")[:, 0].astype(np.uint64)
    if (ids[:-1] < ids[1:]).all():
        return rows
    order = np.argsort(ids)
    ids = ids[order]
    is_first = np.append(True, ids[:-1] != ids[1:])
    if not is_first.all():  # of the reports with one id, keep the least
        order = np.argsort(rows.view(f"V{rows.shape[1]}")[:, 0])[is_first]
    return rows.take(order, axis=0)


def _as_bytes(numbers: Ints) -> Array:
    return numbers.astype(">i8").view(np.uint8).reshape(-1, 8)
