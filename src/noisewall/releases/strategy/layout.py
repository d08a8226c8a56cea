"""Which counts of a level are measured, and where each one is stored.

A count is left out when a public bound forces it to zero. Units that leave out the same counts
share a pattern. The values of a run of units are stored query by query, then unit by unit, then
row by row.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, owners, running_starts
from noisewall.compute.pieces import within
from noisewall.errors import InputError
from noisewall.releases.strategy.plan import Query
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Schema

_MAX_PLACES = 200_000_000


@dataclass(frozen=True)
class LevelLayout:
    schema: Schema
    attributes: tuple[tuple[str, ...], ...]  # by query
    starts: Ints  # of each query's rows, which are numbered across all queries
    pattern: Array  # by unit
    place: Array  # [pattern, row]: its place among a unit's values for the query, or -1
    width: Ints  # [query, pattern]: a unit's number of values

    @classmethod
    def of(cls, facts: Facts, depth: int, queries: tuple[Query, ...]) -> "LevelLayout":
        pattern, closed = facts.closures[depth]
        if facts.schema.is_wide:  # Every row is measured.
            pattern, closed = np.zeros_like(pattern), closed[:1]
        marginals = [facts.schema.marginal(query.attributes) for query in queries]
        starts = running_starts(np.array([len(marginal) for marginal in marginals], int))
        if len(closed) * int(starts[-1]) > _MAX_PLACES:
            raise InputError(
                "the histogram is too large to measure at level "
                f'"{facts.geography.levels[depth]}".\nUse fewer attributes, queries or bounds.'
            )
        place = np.empty((len(closed), starts[-1]), np.int32)
        width = np.empty((len(queries), len(closed)), np.int64)
        open_cells = [None] if facts.schema.is_wide else facts.open_cells(depth)
        for index, is_open in enumerate(open_cells if queries else ()):
            for query, marginal in enumerate(marginals):
                kept = np.zeros(len(marginal), bool)
                kept[slice(None) if is_open is None else marginal.row_of_cell[is_open]] = True
                place[index, starts[query] : starts[query + 1]] = np.cumsum(kept) * kept - 1
                width[query, index] = kept.sum()
        attributes = tuple(query.attributes for query in queries)
        return cls(facts.schema, attributes, starts, pattern, place, width)

    @cached_property
    def rows(self) -> Array:
        """Return the row that counts each cell, by query and cell."""
        rows = np.empty((len(self.attributes), len(self.schema)), np.int32)
        for query, names in enumerate(self.attributes):
            rows[query] = self.starts[query] + self.schema.marginal(names).row_of_cell
        return rows

    @cached_property
    def query_of_row(self) -> Array:
        return owners(np.diff(self.starts)).astype(np.int32)

    def patterns(self, units: range) -> Ints:
        return self.pattern[units.start : units.stop].astype(np.int64)

    def unit_sizes(self, units: range | None = None) -> Array:
        pattern = self.pattern if units is None else self.patterns(units)
        return self.width.sum(axis=0).astype(np.int32)[pattern]

    def offsets(self, units: range) -> Ints:
        """Return where each query's values for each unit start in a run, and at last end."""
        starts = running_starts(self.width[:, self.patterns(units)].ravel())
        return starts[
            np.arange(len(self.attributes))[:, None] * len(units) + np.arange(len(units) + 1)
        ]

    def gather(self, units: range, stored: Iterable[tuple[range, Array]]) -> Floats:
        """Return the values of a run of units, from those of the stored runs that overlap it."""
        by_query: list[list[Array]] = [[] for _ in self.attributes]
        for run, values in stored:
            spans = self.offsets(run)[:, within(units, run)]
            for pieces, (low, high) in zip(by_query, spans, strict=True):
                pieces.append(values[low:high])
        return np.concatenate([piece for pieces in by_query for piece in pieces], dtype=float)
