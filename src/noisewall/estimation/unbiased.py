"""The linear unbiased estimate of a table, from all measurements, in two passes over the tree.

No prior, no clipping and no rounding enter it, so it may be negative, and its errors average out.
Each row is estimated from the queries that refine the table. The unit's total, which all queries
and the areas tell of, is estimated on its own, and the rows then share out their gap to it.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.arrays import Floats, Ints
from noisewall.errors import InputError
from noisewall.estimation.limits import limits_by_depth
from noisewall.estimation.pooling import Source, pooled_sources
from noisewall.estimation.sizes import linear_totals
from noisewall.estimation.totals import UNKNOWN, AreaTotals, Tree
from noisewall.estimation.uncertainty import Sparse, TableVariances
from noisewall.measurements.store import Measurements
from noisewall.spec.schema import Marginal


@dataclass(frozen=True)
class Unbiased:
    measurements: Measurements
    sources: list[Source]
    tree: Tree
    totals: list[Floats]  # by depth: each unit's from itself and below, with the areas' pull

    @classmethod
    def of(cls, measurements: Measurements) -> "Unbiased":
        sources, areas = pooled_sources(measurements), AreaTotals.stored(measurements)
        tree, totals = linear_totals(sources, limits_by_depth(measurements))
        tilts = tree.tilts(areas.leaf_tilts(tree, tree.consistent(totals)))
        moved = [
            total + v * tilt for total, v, tilt in zip(totals, tree.variance, tilts, strict=True)
        ]
        return cls(measurements, sources, tree, moved)

    def areas(self, table: Marginal, area_of_leaf: Ints) -> tuple[Floats, Floats]:
        """[area, row]: the estimates and their variances."""
        geography = self.measurements.facts.geography
        estimate, alone = np.zeros((0, 0)), []
        for depth in geography.depths:
            rows, variance = self._rows(table, depth)
            if depth:
                gaps = estimate - geography.add_up(rows, depth - 1, depth)
                summed = np.maximum(geography.add_up(variance, depth - 1, depth), 1e-300)
                rows += variance * (gaps / summed)[self.tree.parents[depth - 1]]
            totals = Tree(self.tree.parents[:depth], self.tree.variance[: depth + 1])
            share = variance / np.maximum(variance.sum(axis=1, keepdims=True), 1e-300)
            gaps = totals.consistent(self.totals[: depth + 1]) - rows.sum(axis=1)
            estimate = rows + share * gaps[:, None]
            variance = variance * (1 - share) + share**2 * self.tree.variance[depth][:, None]
            keys = np.flatnonzero(variance)
            alone.append(Sparse(keys, variance.ravel()[keys]))

        sums = np.zeros((int(area_of_leaf.max()) + 2, len(table)))
        np.add.at(sums, area_of_leaf, estimate)  # leaves in no area go to the last row
        variances = TableVariances(geography, len(table), alone).areas(area_of_leaf)
        return sums[:-1], variances.at(np.arange(sums[:-1].size)).reshape(-1, len(table))

    def _rows(self, table: Marginal, depth: int) -> tuple[Floats, Floats]:
        """[unit, row]: from the unit and those below it, and the variance."""
        facts, source = self.measurements.facts, self.sources[depth]
        if len(table) == 1:
            if self.tree.variance[depth].max() >= UNKNOWN and not source.queries:
                raise self._unmeasured(depth)
            return self.totals[depth][:, None].copy(), self.tree.variance[depth][:, None]
        shape = facts.geography.size(depth), len(table)
        for index, invariant in enumerate(facts.invariants):
            if invariant.depth >= depth and invariant.marginal.refines(table):
                exact = self.measurements.read_invariant(index)
                rows = np.zeros(shape)
                by_unit = facts.geography.add_up(exact, depth, invariant.depth)
                np.add.at(rows.T, table.row_of_cell[invariant.marginal.first_cell], by_unit.T)
                return rows, np.zeros(shape)

        weighted, precision = np.zeros(shape), np.zeros(shape)
        marginals = [facts.schema.marginal(query.attributes) for query in source.queries]
        useful = [index for index, marginal in enumerate(marginals) if marginal.refines(table)]
        if not useful:
            raise self._unmeasured(depth)
        for first, stop in source.runs():
            evidence, size = source.read(first, stop), (stop - first) * len(table)
            for query in useful:
                places = evidence.place[:, evidence.query_of_row == query][evidence.pattern]
                units, own_rows = np.nonzero(places >= 0)
                keys = units * len(table) + table.row_of_cell[marginals[query].first_cell][own_rows]
                values = evidence.values[evidence.offsets[query, 0] : evidence.offsets[query, -1]]
                terms = np.bincount(keys, minlength=size).reshape(-1, len(table))
                weight = (terms > 0) / (np.maximum(terms, 1) * evidence.variance[query][:, None])
                weighted[first:stop] += weight * np.bincount(keys, values, size).reshape(
                    terms.shape
                )
                precision[first:stop] += weight
        variance = np.divide(1, precision, np.zeros(shape), where=precision > 0)
        return weighted * variance, variance

    def _unmeasured(self, depth: int) -> InputError:
        level = self.measurements.facts.geography.levels[depth]
        return InputError(
            f'no measurement at level "{level}" gives this table, so it has no unbiased estimate.\n'
            "Leave out --unbiased, or choose another --table."
        )
