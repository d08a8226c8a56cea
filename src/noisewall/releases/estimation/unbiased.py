"""The linear unbiased estimate of a table, from all measurements, in two passes over the tree.

No prior, no clipping and no rounding enter it, so it may be negative, and its errors average out.
Each row is estimated from the queries that refine the table. The unit's total, which all queries
and the areas tell of, is estimated on its own, and the rows then share out their gap to it.
"""

from typing import Protocol

import numpy as np

from noisewall.compute.arrays import Floats, Ints, add_by
from noisewall.compute.job import Job
from noisewall.errors import InputError
from noisewall.releases.estimation.ascent import ascend, linear_tree
from noisewall.releases.estimation.marginals.evidence import lattice_of, pool_upwards
from noisewall.releases.estimation.marginals.levels import runs_of
from noisewall.releases.estimation.totals import UNKNOWN, AreaTotals, Tree
from noisewall.releases.estimation.uncertainty import SparseValues, Variances
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.schema import Marginal


class _Pooled(Protocol):
    """The measurements, pooled up the geography."""

    def totals(self) -> tuple[Tree, list[Floats]]:
        """Return the Gaussian model of the units' totals, and each level's estimates."""

    def is_measured(self, table: Marginal, depth: int) -> bool:
        """Return whether a query at the level, or below it, sums to the table."""

    def rows(self, table: Marginal, depth: int) -> tuple[Floats, Floats]:
        """Return estimates by unit and row, from the unit and those below, and their variances."""


class Unbiased:
    """The linear unbiased estimator for one histogram's measurements."""

    def __init__(self, measurements: Measurements, job: Job) -> None:
        self.measurements, geography = measurements, measurements.facts.geography
        kind = _PooledTables if measurements.plan.by_tables else _PooledCells
        self.pooled: _Pooled = kind(measurements, job.within("unbiased"))
        self.tree, totals = self.pooled.totals()
        areas = AreaTotals.stored(measurements).over(geography, range(len(totals[-1])))
        tilts = self.tree.tilts(areas.by_leaf(areas.pulls(self.tree, self.tree.consistent(totals))))
        # By depth: each unit's total from itself and below, with the pull of the areas.
        self.totals = [t + v * p for t, v, p in zip(totals, self.tree.variance, tilts, strict=True)]

    def areas(self, table: Marginal, area_of_leaf: Ints) -> tuple[Floats, Floats]:
        """Return the estimates and their variances, by area and row."""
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
            parents = self.tree.parents[depth - 1] if depth else None
            alone.append(Variances(len(table), SparseValues(keys, variance.ravel()[keys]), parents))

        sums = np.zeros((int(area_of_leaf.max()) + 2, len(table)))
        np.add.at(sums, area_of_leaf, estimate)  # leaves in no area go to the last row
        added, shares = alone[-1].leaves_in(area_of_leaf)
        for level in alone[-2::-1]:
            more, shares = level.lift(shares)
            added = SparseValues.joined((added, more))
        variances = np.maximum(added.at(np.arange(sums[:-1].size)), 0)
        return sums[:-1], variances.reshape(-1, len(table))

    def _rows(self, table: Marginal, depth: int) -> tuple[Floats, Floats]:
        """Return estimates by unit and row, from the unit and those below, and their variances."""
        facts, is_measured = self.measurements.facts, self.pooled.is_measured(table, depth)
        if len(table) == 1:
            if self.tree.variance[depth].max() >= UNKNOWN and not is_measured:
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
        if not is_measured:
            raise self._unmeasured(depth)
        return self.pooled.rows(table, depth)

    def _unmeasured(self, depth: int) -> InputError:
        level = self.measurements.facts.geography.levels[depth]
        return InputError(
            f'no measurement at level "{level}" gives this table, so it has no unbiased estimate.\n'
            "Leave out --unbiased, or choose another --table."
        )


class _PooledCells:
    """Those of a plan that measures the histogram."""

    def __init__(self, measurements: Measurements, job: Job) -> None:
        self.facts, self.levels = measurements.facts, ascend(measurements, job, keep_earlier=False)

    def totals(self) -> tuple[Tree, list[Floats]]:
        return linear_tree(self.levels)

    def is_measured(self, table: Marginal, depth: int) -> bool:
        queries = self.levels[depth].source.queries
        return any(self.facts.schema.marginal(own.attributes).refines(table) for own in queries)

    def rows(self, table: Marginal, depth: int) -> tuple[Floats, Floats]:
        facts, source = self.facts, self.levels[depth].source
        shape = facts.geography.size(depth), len(table)
        weighted, precision = np.zeros(shape), np.zeros(shape)
        marginals = [facts.schema.marginal(query.attributes) for query in source.queries]
        useful = [index for index, marginal in enumerate(marginals) if marginal.refines(table)]
        for tile in self.levels[depth].tiles:
            first, stop = tile.units.start, tile.units.stop
            evidence, size = source.read(tile.units), len(tile.units) * len(table)
            for query in useful:
                places = evidence.place[:, evidence.query_of_row == query][evidence.pattern]
                units, own_rows = np.nonzero(places >= 0)
                keys = units * len(table) + table.row_of_cell[marginals[query].first_cell][own_rows]
                values = evidence.values[evidence.offsets[query, 0] : evidence.offsets[query, -1]]
                terms = np.bincount(keys, minlength=size).reshape(-1, len(table))
                weight = (terms > 0) / (np.maximum(terms, 1) * evidence.variance[query][:, None])
                weighted[first:stop] += weight * add_by(keys, values, size).reshape(terms.shape)
                precision[first:stop] += weight
        variance = np.divide(1, precision, np.zeros(shape), where=precision > 0)
        return weighted * variance, variance


class _PooledTables:
    """Those of a plan of tables."""

    def __init__(self, measurements: Measurements, job: Job) -> None:
        self.facts, self.lattice = measurements.facts, lattice_of(measurements)
        self.levels = pool_upwards(measurements, self.lattice, job)

    def totals(self) -> tuple[Tree, list[Floats]]:
        geography, total = self.facts.geography, self.facts.schema.marginal(())
        parents = [geography.ancestors(depth - 1, depth) for depth in geography.depths[1:]]
        means, variances = zip(*(self.rows(total, d) for d in geography.depths), strict=True)
        return Tree(parents, [own[:, 0] for own in variances]), [own[:, 0] for own in means]

    def is_measured(self, table: Marginal, depth: int) -> bool:
        node = self.lattice.spanned(table.attributes)
        return any(node <= fine for fine in self.levels[depth].columns)

    def rows(self, table: Marginal, depth: int) -> tuple[Floats, Floats]:
        level, dimensions = self.levels[depth], self.facts.schema.dimensions
        names = [dimensions[index].name for index in table.attributes]
        node, rows = self.lattice.node(names), self.lattice.rows_of(names)
        runs = runs_of(self.facts.geography, depth, level.columns.width)
        by_run = (level.tables([run.units]).summed(node) for run in runs)
        estimate, variance = map(np.concatenate, zip(*by_run, strict=True))
        return estimate[:, rows], np.minimum(variance[:, rows], UNKNOWN)
