"""Pooling: what a unit's own measurements and all those below it say together.

For each query, a unit's value is the inverse-variance mean of its own measurement and the sum of
its children's pooled values. This loses nothing where the children are alike in how their
precision is spread over the queries, and very little otherwise.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask
from noisewall.compute.compiled import kernel
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.evidence import TileEvidence
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.layout import LevelLayout
from noisewall.releases.strategy.plan import Query


@dataclass(frozen=True)
class LevelEvidence:
    """The dense evidence on one level: its stored measurements, or pooled values."""

    measurements: Measurements
    depth: int
    queries: tuple[Query, ...]
    layout: LevelLayout
    pooled: Pieces | None = None
    clipped: bool = False  # whether negative values are read as zero

    @property
    def is_coarse(self) -> Mask:
        """By query, whether it leaves out some attribute."""
        attributes = set(self.measurements.facts.spec.attributes)
        return np.array([not attributes <= set(query.attributes) for query in self.queries], bool)

    def read(self, units: range) -> TileEvidence:
        layout, plan = self.layout, self.measurements.plan
        if self.pooled is not None:
            stored = ((run, bundle["values"]) for run, bundle in self.pooled.overlapping(units))
            values, variance = layout.gather(units, stored), self.pooled.rows("variance", units).T
        else:
            values = self.measurements.read(self.depth, units) if self.queries else np.zeros(0)
            by_query = [plan.variance(query) for query in self.queries]
            variance = np.repeat(np.array(by_query, float)[:, None], len(units), axis=1)
        return TileEvidence(
            np.maximum(values, 0) if self.clipped else values,
            np.array(variance, order="C"),
            layout.offsets(units),
            layout.patterns(units),
            layout.rows,
            layout.query_of_row,
            layout.place,
        )


class Pooling:
    """The level above `below`: the sums of its children, joined with its `own` measurements."""

    def __init__(self, below: LevelEvidence, own: LevelEvidence | None) -> None:
        self._below, self._own = below, own if own and own.queries else None
        sources = filter(None, (self._own, below))
        self.queries = tuple({_key(q): q for source in sources for q in source.queries}.values())
        if own and [q.attributes for q in self.queries] == [q.attributes for q in own.queries]:
            self.layout = own.layout
        else:
            self.layout = LevelLayout.of(below.measurements.facts, below.depth - 1, self.queries)

    def of_parents(self, tile: Tile, children: TileEvidence, parent_of_unit: Ints) -> Bundle:
        """Return the pooled values of a tile's parents, and their variances."""
        offsets, parents = self.layout.offsets(tile.parents), np.arange(len(tile.parents))
        patterns = self.layout.patterns(tile.parents)
        weighted, precision = np.zeros(offsets[-1, -1]), np.zeros((len(self.queries), len(parents)))
        parts = [(self._below, children, parent_of_unit)]
        if self._own:
            parts.append((self._own, self._own.read(tile.parents), parents))
        for source, evidence, above in parts:
            target = np.array([[*map(_key, self.queries)].index(_key(q)) for q in source.queries])
            is_open, firsts = np.diff(evidence.offsets).any(axis=0), np.searchsorted(above, parents)
            variance = np.add.reduceat(evidence.variance * is_open, firsts, axis=1)
            weight = 1 / np.where(variance > 0, variance, evidence.variance[:, firsts])
            np.add.at(precision, target, weight)
            # The same table may list its attributes, and so its rows, in another order.
            row_above = np.zeros(len(evidence.query_of_row), np.int64)
            row_above[evidence.rows] = self.layout.rows[target]
            weights, starts = weight.take(above, axis=1), offsets[target[:, None], above]
            _add(evidence, weights, starts, patterns[above], row_above, self.layout.place, weighted)
        values = weighted / np.repeat(precision.ravel(), np.diff(offsets).ravel())
        return {"values": values, "variance": 1 / precision.T}


def _key(query: Query) -> frozenset[str]:
    return frozenset(query.attributes)


@kernel
def _add(
    evidence: TileEvidence,
    weights: Floats,
    starts: Ints,
    pattern: Ints,
    row_above: Ints,
    place: Array,
    sums: Floats,
) -> None:
    """Add each weighted value to its place in the unit above."""
    targets = np.zeros(len(row_above), np.int64)  # by value; they hold while the patterns do
    stop = 0
    for query in range(len(weights)):
        first, own_pattern, pattern_above = stop, -1, -1
        while stop < len(row_above) and evidence.query_of_row[stop] == query:
            stop += 1
        for unit in range(len(pattern)):
            begin, end = evidence.offsets[query, unit], evidence.offsets[query, unit + 1]
            is_new = own_pattern != evidence.pattern[unit] or pattern_above != pattern[unit]
            if begin < end and is_new:
                own_pattern, pattern_above = evidence.pattern[unit], pattern[unit]
                for row in range(first, stop):
                    own = evidence.place[own_pattern, row]
                    if own >= 0:
                        targets[own] = place[pattern_above, row_above[row]]
            start, weight = starts[query, unit], weights[query, unit]
            for index in range(end - begin):
                sums[start + targets[index]] += weight * evidence.values[begin + index]
