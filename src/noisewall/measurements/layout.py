"""Which counts of a level are measured, and where each one is stored.

A count is left out when a public bound forces it to zero. Units that leave out the same counts
share a pattern. The values of a run of units are stored query by query, then unit by unit, then
row by row.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.arrays import Array, Histogram, Ints, classify, running_starts, sum_by
from noisewall.errors import InputError
from noisewall.measurements.plan import Query
from noisewall.spec.facts import Facts

_MOST_PLACES = 200_000_000


@dataclass(frozen=True)
class Layout:
    rows: Array  # [query, cell]: the row that counts the cell, numbered across all queries
    query_of_row: Ints
    pattern: Ints  # by unit
    place: Array  # [pattern, row]: its place among a unit's values for the query, or -1
    width: Ints  # [query, pattern]: a unit's number of values

    @classmethod
    def of(cls, facts: Facts, depth: int, queries: tuple[Query, ...]) -> "Layout":
        geography, cells = facts.geography, len(facts.schema)
        closed = [geography.add_up(b.high, depth, geography.lowest) == 0 for b in facts.bounds]
        pattern, first_units = classify(closed, geography.size(depth))
        marginals = [facts.schema.marginal(query.attributes) for query in queries]
        starts = running_starts(np.array([len(marginal) for marginal in marginals], int))
        if len(first_units) * max(int(starts[-1]), cells) > _MOST_PLACES:
            raise InputError(
                f'the histogram is too large to measure at level "{geography.levels[depth]}".\n'
                "Use fewer attributes, queries or bounds."
            )
        rows = np.empty((len(queries), cells), np.int32)
        place = np.empty((len(first_units), starts[-1]), np.int32)
        width = np.empty((len(queries), len(first_units)), np.int64)
        for query, marginal in enumerate(marginals):
            rows[query] = starts[query] + marginal.row_of_cell
        for index, unit in enumerate(first_units):
            is_open = np.ones(cells, bool)
            for bound, closed_units in zip(facts.bounds, closed, strict=True):
                is_open &= ~(bound.cells & closed_units[unit])
            for query, marginal in enumerate(marginals):
                kept = np.bincount(marginal.row_of_cell[is_open], minlength=len(marginal)) > 0
                place[index, starts[query] : starts[query + 1]] = np.cumsum(kept) * kept - 1
                width[query, index] = kept.sum()
        return cls(rows, np.repeat(np.arange(len(queries)), np.diff(starts)), pattern, place, width)

    def unit_sizes(self) -> Ints:
        return self.width.sum(axis=0)[self.pattern]

    def offsets(self, first: int, stop: int) -> Ints:
        """[query, unit]: where its values start among those of the run; at last, where they end."""
        widths = self.width[:, self.pattern[first:stop]]
        starts = running_starts(widths.ravel())
        return starts[
            np.arange(len(widths))[:, None] * (stop - first) + np.arange(stop - first + 1)
        ]

    @cached_property
    def all_offsets(self) -> Ints:
        return self.offsets(0, len(self.pattern))

    def tabulate(self, histogram: Histogram, first: int, stop: int) -> list[Ints]:
        """Each query's counts for a run of units."""
        run, offsets = histogram.between(first, stop), self.offsets(first, stop)
        pattern = self.pattern[first + run.unit]
        return [
            sum_by(
                starts[run.unit] - starts[0] + self.place[pattern, rows[run.cell]],
                run.count,
                starts[-1] - starts[0],
            )
            for rows, starts in zip(self.rows, offsets, strict=True)
        ]
