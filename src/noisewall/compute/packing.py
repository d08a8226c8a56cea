"""Records of many small codes, each packed into a row of 64-bit words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Array, Ints

_BITS = 62


@dataclass(frozen=True)
class Packing:
    """Earlier fields lie in earlier words and higher bits, so rows sort as their codes do."""

    fields: tuple[tuple[int, int, int], ...]  # each one's word, lowest bit and number of bits
    words: int

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "Packing":
        """Return the packing of fields with so many codes each."""
        placed, word, shift = [], 0, 0
        for bits in ((size - 1).bit_length() for size in reversed(sizes)):
            word, shift = (word + 1, 0) if shift + bits > _BITS else (word, shift)
            placed.append((word, shift, bits))
            shift += bits
        return cls(tuple((word - own, *rest) for own, *rest in reversed(placed)), word + 1)  # type: ignore[misc]

    def pack(self, codes: Mapping[int, Array], records: int) -> Ints:
        """Return a row for each record. A field that is not given has the code 0."""
        rows = np.zeros((records, self.words), np.int64)
        for index, own in codes.items():
            word, shift, _ = self.fields[index]
            rows[:, word] |= own.astype(np.int64) << shift
        return rows

    def field(self, rows: Ints, index: int) -> Ints:
        """Return each row's code in one field."""
        word, shift, bits = self.fields[index]
        return rows[:, word] >> shift & (1 << bits) - 1


@dataclass(frozen=True)
class Lookup:
    """Stands in for an array with an entry for every packed row, which would be too long.

    Each field's code adds an offset, and their sum is the place of the row's entry in `values`.
    """

    packing: Packing
    offsets: Mapping[int, Ints]  # by field and code
    values: Array

    def __getitem__(self, rows: Ints) -> Array:
        places = np.zeros(len(rows), np.int64)
        for index, offsets in self.offsets.items():
            places += offsets[self.packing.field(rows, index)]
        return self.values[places]

    @property
    def definition(self) -> Ints:
        """Return all its numbers as one array."""
        fields = [(*self.packing.fields[index], len(own)) for index, own in self.offsets.items()]
        return np.concatenate([[len(fields)], *fields, *self.offsets.values(), self.values])
