"""The upward pass: what a unit's own measurements and all those below it say together.

For each query, a unit's value is the inverse-variance mean of its own measurement and the sum of
its children's pooled values. This loses nothing where the children are alike in how their
precision is spread over the queries, and very little otherwise.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noisewall.arrays import Array, Floats, Ints, split_runs
from noisewall.compiled import kernel
from noisewall.estimation.evidence import Evidence
from noisewall.measurements.layout import Layout
from noisewall.measurements.plan import Query
from noisewall.measurements.store import Measurements

_VALUES_AT_ONCE = 500_000


@dataclass(frozen=True)
class Source:
    """The evidence on one level: its stored measurements, unless it holds values of its own."""

    measurements: Measurements
    depth: int
    queries: tuple[Query, ...]
    layout: Layout
    variance: Floats  # [query, unit]
    values: Floats | None = None
    clipped: bool = False  # whether negative values are read as zero

    @classmethod
    def stored(cls, measurements: Measurements, depth: int, clipped: bool = False) -> "Source":
        plan, layout = measurements.plan, measurements.layouts[depth]
        queries = plan.queries[depth]
        by_query = np.array([plan.budget_of(query).noise.nominal_variance for query in queries])
        variance = np.broadcast_to(by_query[:, None], (len(queries), len(layout.pattern)))
        return cls(measurements, depth, queries, layout, variance, clipped=clipped)

    def runs(self) -> list[tuple[int, int]]:
        """The level's units in runs that fit into memory."""
        return list(pairwise(split_runs(self.layout.unit_sizes(), _VALUES_AT_ONCE)))

    def read(self, first: int, stop: int) -> Evidence:
        layout, values = self.layout, np.zeros(0)
        if self.queries and self.values is None:
            values = self.measurements.read(self.depth, first, stop)
        elif self.queries and self.values is not None:
            spans = layout.all_offsets[:, [first, stop]]
            values = np.concatenate([self.values[begin:end] for begin, end in spans])
        return Evidence(
            np.maximum(values, 0) if self.clipped else values,
            np.array(self.variance[:, first:stop], order="C"),
            layout.offsets(first, stop),
            layout.pattern[first:stop],
            layout.rows,
            layout.query_of_row,
            layout.place,
        )


def pooled_sources(measurements: Measurements) -> list[Source]:
    """The evidence on every level, by depth."""
    geography = measurements.facts.geography
    sources = [Source.stored(measurements, geography.lowest)]
    for depth in reversed(geography.depths[:-1]):
        sources.append(pool(sources[-1], Source.stored(measurements, depth)))
    return sources[::-1]


def pool(below: Source, own: Source | None = None) -> Source:
    """The level above `below`: the sums of its children, joined with its own measurements."""
    measurements, depth = below.measurements, below.depth - 1
    geography = measurements.facts.geography
    if not below.queries:
        return own or Source(measurements, depth, (), *_blank(measurements, depth, ())[:2])
    sources = [below, own] if own and own.queries else [below]
    queries = tuple({_key(q): q for source in sources[::-1] for q in source.queries}.values())
    layout, precision, weighted = _blank(measurements, depth, queries)
    for source in sources:
        target = np.array([list(map(_key, queries)).index(_key(q)) for q in source.queries])
        is_open = source.layout.unit_sizes() > 0
        variance = geography.add_up((source.variance * is_open).T, depth, source.depth).T
        weight = 1 / np.where(variance > 0, variance, source.variance.max())
        np.add.at(precision, target, weight)
        # The same table may list its attributes, and so its rows, in another order.
        row_above = np.zeros(len(source.layout.query_of_row), np.int64)
        row_above[source.layout.rows] = layout.rows[target]
        ancestors = geography.ancestors(depth, source.depth)
        for first, stop in source.runs():
            above = ancestors[first:stop]
            starts, pattern = layout.all_offsets[target[:, None], above], layout.pattern[above]
            weights = np.ascontiguousarray(weight[:, above])
            _add(
                source.read(first, stop),
                weights,
                starts,
                pattern,
                row_above,
                layout.place,
                weighted,
            )
    widths = np.diff(layout.all_offsets)
    values = weighted / np.repeat(precision.ravel(), widths.ravel())
    return Source(measurements, depth, queries, layout, 1 / precision, values)


def _key(query: Query) -> frozenset[str]:
    return frozenset(query.attributes)


def _blank(
    measurements: Measurements, depth: int, queries: tuple[Query, ...]
) -> tuple[Layout, Floats, Floats]:
    layout = Layout.of(measurements.facts, depth, queries)
    by_unit = np.zeros((len(queries), len(layout.pattern)))
    return layout, by_unit, np.zeros(layout.unit_sizes().sum())


@kernel
def _add(
    evidence: Evidence,
    weights: Floats,
    starts: Ints,
    pattern: Ints,
    row_above: Ints,
    place: Array,
    sums: Floats,
) -> None:
    """Add each weighted value to its place in the unit above."""
    for unit in range(len(pattern)):
        for row, query in enumerate(evidence.query_of_row):
            own = evidence.place[evidence.pattern[unit], row]
            if own >= 0:
                value = evidence.values[evidence.offsets[query, unit] + own]
                position = starts[query, unit] + place[pattern[unit], row_above[row]]
                sums[position] += weights[query, unit] * value
