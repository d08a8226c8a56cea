"""The noisy measurements of a run of units, and the least-squares problem that they pose."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from noisewall.arrays import Array, Floats, Ints, Mask, split_runs, sum_by
from noisewall.compiled import kernel
from noisewall.estimation.groups import Groups
from noisewall.estimation.least_squares import CLOSED
from noisewall.measurements.layout import Layout
from noisewall.measurements.store import Measurements

_VALUES_AT_ONCE = 2_000_000


class Evidence(NamedTuple):
    """Arrays by unit count from the run's first unit. See `Layout` for the others."""

    values: Ints
    variance: Floats  # [query, unit]
    offsets: Ints
    pattern: Ints
    rows: Array
    query_of_row: Ints
    place: Array

    def totals(self) -> tuple[Floats, Floats]:
        """Each unit's total, as the weighted mean of what its queries say, and its precision."""
        sums = np.diff(np.concatenate(([0], np.cumsum(self.values)))[self.offsets])
        widths = np.diff(self.offsets)
        precision = (widths > 0) / (self.variance * np.maximum(widths, 1))
        whole = precision.sum(axis=0)
        return (precision * sums).sum(axis=0) / np.where(whole > 0, whole, 1), whole


class EvidenceReader:
    """Reads one level. A level that was not measured borrows the sums of the next that was."""

    def __init__(self, measurements: Measurements, depth: int) -> None:
        plan, facts = measurements.plan, measurements.facts
        self._measurements, self._depth = measurements, depth
        self._source = next((d for d in facts.geography.depths[depth:] if plan.queries[d]), depth)
        queries = plan.queries[self._source]
        self._variance = np.array([plan.budget_of(q).noise.nominal_variance for q in queries])
        self.layout = measurements.layouts[depth]
        if self._source != depth:
            self.layout = Layout.of(facts, depth, queries)

    def read(self, first: int, stop: int) -> Evidence:
        layout, offsets = self.layout, self.layout.offsets(first, stop)
        values, summed = np.zeros(0, np.int64), np.ones(stop - first)
        if self._source != self._depth:
            values, summed = self._sum_descendants(first, stop, offsets)
        elif len(self._variance):
            values = self._measurements.read(self._depth, first, stop)
        variance = np.outer(self._variance, np.maximum(summed, 1))
        pattern = layout.pattern[first:stop]
        return Evidence(
            values, variance, offsets, pattern, layout.rows, layout.query_of_row, layout.place
        )

    def _sum_descendants(self, first: int, stop: int, offsets: Ints) -> tuple[Ints, Floats]:
        geography, below = (
            self._measurements.facts.geography,
            self._measurements.layouts[self._source],
        )
        begin, end = geography.starts(self._depth, self._source)[[first, stop]]
        ancestor = geography.ancestors(self._depth, self._source)[begin:end]
        sizes = below.unit_sizes()[begin:end]
        sums = np.zeros(offsets[-1, -1], np.int64)
        for low, high in pairwise(split_runs(sizes, _VALUES_AT_ONCE)):
            values = self._measurements.read(self._source, begin + low, begin + high)
            starts = below.offsets(begin + low, begin + high)
            for pattern in np.unique(below.pattern[begin + low : begin + high]):
                units = np.flatnonzero(below.pattern[begin + low : begin + high] == pattern)
                rows = np.flatnonzero(below.place[pattern] >= 0)
                queries, above = below.query_of_row[rows], ancestor[low + units, None]
                source = starts[queries, units[:, None]] + below.place[pattern, rows]
                places = self.layout.place[self.layout.pattern[above], rows]
                np.add.at(sums, offsets[queries, above - first] + places, values[source])
        return sums, sum_by(ancestor - first, sizes > 0, stop - first).astype(float)


@kernel
def pose(
    evidence: Evidence,
    units: Ints,
    is_open: Mask,
    measured: Groups,
    limited: Groups,
    low: Floats,
    high: Floats,
    column_sums: Ints,
) -> tuple[Floats, Floats, Ints, Ints, Floats, Floats, Floats]:
    """The mean, the precision and the terms of a family's `Problem`.

    A measured group of one column joins that column's mean. A measured total is left out where
    the totals are fixed, and so is a limit that cannot bind.
    """
    rows, columns = is_open.shape
    mean, precision = np.zeros((rows, columns)), np.zeros((rows, columns))
    most = len(measured.ids) + len(limited.ids)
    starts = np.zeros(most + 1, np.int64)
    members = np.zeros(len(measured.members) + len(limited.members), np.int64)
    table = np.zeros((3, most, rows))  # low, high and softness
    totals_fixed = True
    for row in range(rows):
        totals_fixed &= low[row, 0] == high[row, 0]

    terms = 0
    for index, group in enumerate(measured.ids):
        inside = measured.members[measured.starts[index] : measured.starts[index + 1]]
        if len(inside) == columns > 1 and totals_fixed:
            continue
        query = evidence.query_of_row[group]
        for row, unit in enumerate(units):
            place = evidence.place[evidence.pattern[unit], group]
            value = evidence.values[evidence.offsets[query, unit] + place] if place >= 0 else 0
            variance = evidence.variance[query, unit]
            if len(inside) == 1:
                mean[row, inside[0]] += value / variance
                precision[row, inside[0]] += 1 / variance
            else:
                table[0, terms, row] = table[1, terms, row] = value
                table[2, terms, row] = variance
        if len(inside) > 1:
            terms = _append(starts, members, terms, inside)

    for index in range(len(limited.ids) - 1, -1, -1):  # the total last, as it matters most
        group = limited.ids[index]
        inside = limited.members[limited.starts[index] : limited.starts[index + 1]]
        available = 0 if len(column_sums) else 1 << 39
        for column in inside[: len(column_sums)]:
            available += column_sums[column]
        binds = False
        for row in range(rows):
            binds |= low[row, group] > 0 or 0 < high[row, group] < available
            table[0, terms, row], table[1, terms, row] = low[row, group], high[row, group]
        if binds:
            terms = _append(starts, members, terms, inside)

    for row in range(rows):
        for column in range(columns):
            if not is_open[row, column]:
                mean[row, column] = CLOSED
            elif precision[row, column]:
                mean[row, column] /= precision[row, column]
    kept = np.zeros((3, rows, terms))
    for part in range(3):
        for row in range(rows):
            for term in range(terms):
                kept[part, row, term] = table[part, term, row]
    return mean, precision, starts[: terms + 1], members, kept[0], kept[1], kept[2]


@kernel
def _append(starts: Ints, members: Ints, terms: int, inside: Ints) -> int:
    for offset, column in enumerate(inside):
        members[starts[terms] + offset] = column
    starts[terms + 1] = starts[terms] + len(inside)
    return terms + 1
