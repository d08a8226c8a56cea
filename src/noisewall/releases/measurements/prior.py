"""The prior as it is stored with the measurements, and its tables."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, starmap

import numpy as np

from noisewall.compute.arrays import Array, Histogram, Ints, narrow, split_runs
from noisewall.compute.pieces import within
from noisewall.releases.measurements.values import ValueFiles
from noisewall.spec.facts import Facts
from noisewall.spec.prior import CodedPrior, packing_of
from noisewall.spec.schema import Marginal

_ENTRIES_IN_A_PART = 1 << 18
_ENTRIES_OF_ANY_UNIT = 8  # so that a part's units fit in 16 bits


@dataclass(frozen=True)
class PriorLayout:
    """What the manifest says of the prior."""

    attributes: tuple[int, ...]
    depth: int
    parts: tuple[int, ...]  # the first unit of each, and then the number of units
    entries: int  # the distinct records of all units
    digest: str  # of the counts, so that a resumed run notices another prior

    @classmethod
    def of(cls, prior: CodedPrior, facts: Facts) -> "PriorLayout":
        entries = np.bincount(prior.counts.unit, minlength=facts.geography.size(prior.depth))
        parts = split_runs(entries + _ENTRIES_OF_ANY_UNIT, _ENTRIES_IN_A_PART)
        digest = hashlib.sha256()
        for column in prior.counts:
            digest.update(np.ascontiguousarray(column, "<i8").data)
        return cls(
            prior.attributes, prior.depth, tuple(parts), int(entries.sum()), digest.hexdigest()
        )

    @property
    def rough_bytes(self) -> int:
        return 4 * self.entries * (len(self.attributes) + 2)


@dataclass(frozen=True)
class PriorCounts:
    """The counts of `[estimate] prior`, which are public and exact."""

    layout: PriorLayout
    files: ValueFiles
    facts: Facts = field(compare=False, repr=False)

    @property
    def attributes(self) -> tuple[int, ...]:
        """The places of the schema's attributes that it has."""
        return self.layout.attributes

    @property
    def depth(self) -> int:
        """The lowest depth of the geography whose units it tells apart."""
        return self.layout.depth

    def table(self, depth: int, units: range, marginal: Marginal) -> Histogram:
        """Return the counts of a run of units, which are numbered from zero, by a marginal's row.

        Raises:
            ValueError: If the depth is below its own, or it lacks an attribute of the marginal.
        """
        schema = self.facts.schema.wide if marginal.first_cell.ndim > 1 else self.facts.schema
        if depth > self.depth or not {*map(schema.source, marginal.attributes)} <= {
            *self.attributes
        }:
            raise ValueError("the prior does not have this table")
        unit, codes, count = _entries(self, depth, units)
        # The rows are in the order of these keys, and every entry is a possible combination.
        keys, key_of_row = np.zeros(len(unit), np.int64), np.zeros(len(marginal), np.int64)
        for index in marginal.attributes:
            size, own = len(schema.dimensions[index]), self.attributes.index(schema.source(index))
            keys = keys * size + schema.groups(index)[codes[own]]
            key_of_row = key_of_row * size + schema.codes(index, marginal.first_cell)
        has_every_row = key_of_row[-1] == len(marginal) - 1
        rows = keys if has_every_row else np.searchsorted(key_of_row, keys)
        return Histogram.tally(unit, rows, count)

    def write(self, prior: CodedPrior) -> None:
        """Store the counts that the layout was made for."""
        packing = packing_of(self.facts.schema, self.attributes)
        for first, stop in pairwise(self.layout.parts):
            unit, cell, count = prior.counts.between(first, stop)
            codes = (packing.field(cell, place) for place in range(len(self.attributes)))
            self.files.write(f"prior-from-{first}", np.array([unit, *codes, count]))

    def stored(self, units: range) -> Iterator[tuple[Ints, Array, Array]]:
        """Yield each part's entries for a run of units of its own depth: units, codes, counts."""
        edges = self.layout.parts
        first, last = bisect_right(edges, units.start) - 1, bisect_left(edges, units.stop)
        for run in starmap(range, pairwise(edges[first : last + 1])):
            rows = self.files.read(f"prior-from-{run.start}", (len(self.attributes) + 2, None))
            unit = rows[0].astype(np.int64)
            inside = slice(*np.searchsorted(unit, within(units, run)))
            yield unit[inside] + run.start, rows[1:-1, inside], rows[-1, inside]


@lru_cache(maxsize=2)  # Callers ask for many tables of some units, and of their parents.
def _entries(prior: PriorCounts, depth: int, units: range) -> tuple[Ints, list[Array], Ints]:
    """Return each distinct record's unit, its code of each attribute, and its count."""
    starts = prior.facts.geography.starts(depth, prior.depth, units)
    packing = packing_of(prior.facts.schema, prior.attributes)
    nothing = np.zeros(0, np.int64), packing.pack({}, 0), np.zeros(0, np.int64)

    def pieces() -> Iterator[tuple[Array, Array, Array]]:
        yield nothing
        for unit, codes, count in prior.stored(range(starts[0], starts[-1])):
            cells = packing.pack(dict(enumerate(codes)), len(unit))
            yield np.searchsorted(starts, unit, "right") - 1, cells, count

    unit, cell, count = Histogram.merge(pieces())
    return unit, [narrow(packing.field(cell, n)) for n in range(len(prior.attributes))], count
