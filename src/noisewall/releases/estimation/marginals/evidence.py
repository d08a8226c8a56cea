"""Each measured table's noisy counts, pooled up the geography."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals.levels import Columns, add_rows, children_of, runs_of
from noisewall.releases.estimation.marginals.summing import Measured
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.lattice import Lattice

EXACT = 1e-9  # the variance of an invariant


@dataclass(frozen=True)
class Evidence:
    """The tables that are measured at one level or below it."""

    measurements: Measurements
    lattice: Lattice
    depth: int
    columns: Columns
    pooled: Pieces | None = None  # None at the lowest level

    def read(self, units: range) -> tuple[Floats, Floats]:
        """Return unbiased counts by unit and column, and their variance by unit and table."""
        if self.pooled:
            return self.pooled.rows("values", units), self.pooled.rows("variance", units)
        return _averaged(self, *self.own(units))

    def tables(self, runs: list[range]) -> Measured:
        """Return the measured tables of some runs of units."""
        values, noise = map(np.concatenate, zip(*map(self.read, runs), strict=True))
        counts = {node: np.ascontiguousarray(values[:, own]) for node, own in self.columns.items()}
        return Measured(self.lattice, counts, noise)

    def own(self, units: range) -> tuple[Floats, Floats]:
        """Return the level's own measurements times their precisions, and those precisions."""
        store, lattice, nodes = self.measurements, self.lattice, [*self.columns]
        weighted = np.zeros((len(units), self.columns.width))
        precision = np.zeros((len(units), len(nodes)))

        def add(names: tuple[str, ...], counts: Array, variance: float) -> None:
            node = lattice.node(names)
            weighted[:, self.columns[node]] += (
                counts[:, np.argsort(lattice.rows_of(names))] / variance
            )
            precision[:, nodes.index(node)] += 1 / variance

        if queries := store.plan.queries[self.depth]:
            layout, values = store.layouts[self.depth], store.read(self.depth, units)
            offsets, patterns = layout.offsets(units), layout.patterns(units)
            for index, query in enumerate(queries):
                # A count that a bound forces to zero is not stored.
                is_stored = layout.place[:, slice(*layout.starts[index : index + 2])] >= 0
                counts = np.zeros((len(units), is_stored.shape[1]))
                counts[is_stored[patterns]] = values[offsets[index, 0] : offsets[index, -1]]
                add(query.attributes, counts, max(store.plan.variance(query), EXACT * 1e3))
        for index, invariant in enumerate(store.facts.invariants):
            if invariant.depth == self.depth:
                add(invariant.attributes, store.read_invariant(index, units), EXACT)
        return weighted, precision


def lattice_of(measurements: Measurements) -> Lattice:
    """Return the lattice of every table that is published, measured or invariant."""
    facts = measurements.facts
    measured = [query.attributes for level in measurements.plan.queries for query in level]
    exact = [invariant.attributes for invariant in facts.invariants]
    return Lattice(facts.schema, [*facts.spec.tables.values(), *measured, *exact])


def pool_upwards(measurements: Measurements, lattice: Lattice, job: Job) -> list[Evidence]:
    """Return each level's evidence: its own measurements averaged with its children's sums."""
    facts, geography = measurements.facts, measurements.facts.geography
    levels: list[Evidence] = []
    for depth in reversed(geography.depths):
        tables = [query.attributes for own in measurements.plan.queries[depth:] for query in own]
        tables += [own.attributes for own in facts.invariants if own.depth >= depth]
        level = Evidence(
            measurements, lattice, depth, Columns.of(lattice, map(lattice.node, tables))
        )
        if levels:
            work, tiles = (
                partial(_pool, level, levels[0]),
                runs_of(geography, depth, level.columns.width),
            )
            pooled = job.stage("pooled", f"Pooling {geography.levels[depth]}", work, tiles)
            level = replace(level, pooled=pooled)
        levels.insert(0, level)
    return levels


def _pool(level: Evidence, below: Evidence, tile: Tile) -> Bundle:
    geography, width = level.measurements.facts.geography, below.columns.width
    sums, variances = (np.zeros((len(tile.units), size)) for size in (width, len(below.columns)))
    for run, parents in children_of(geography, tile, width):
        for total, rows in zip((sums, variances), below.read(run.units), strict=True):
            add_rows(total, parents, rows)
    (weighted, precision), nodes = level.own(tile.units), [*level.columns]
    for index, (node, columns) in enumerate(below.columns.items()):
        weighted[:, level.columns[node]] += sums[:, columns] / variances[:, [index]]
        precision[:, nodes.index(node)] += 1 / variances[:, index]
    return dict(zip(("values", "variance"), _averaged(level, weighted, precision), strict=True))


def _averaged(level: Evidence, weighted: Floats, precision: Floats) -> tuple[Floats, Floats]:
    for index, columns in enumerate(level.columns.values()):
        weighted[:, columns] /= precision[:, [index]]
    return weighted, 1 / precision
