"""Every table's posterior in every unit, from the root down and from coarse tables to fine ones.

A table is expected to be its parent's, scaled to the unit's own margins, and corrected by
neighbouring categories and by distance. Its evidence comes from every measured table that sums to
it. How far counts stray from what is expected is learned for each table and level.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.estimation.marginals.distances import Distances
from noisewall.releases.estimation.marginals.evidence import Evidence, lattice_of, pool_upwards
from noisewall.releases.estimation.marginals.families import reconciled
from noisewall.releases.estimation.marginals.levels import (
    Columns,
    Level,
    parents_in,
    runs_of,
    tile_of,
)
from noisewall.releases.estimation.marginals.margins import Margin
from noisewall.releases.estimation.marginals.neighbours import adjacent_rows
from noisewall.releases.estimation.marginals.prior import Known, Prior
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.lattice import TOTAL, Lattice, Node
from noisewall.spec.facts import Facts

_RUNS_IN_A_SAMPLE = 12
_LARGEST_IN_FULL_PRECISION = 20_000_000  # counts of a level


@dataclass(frozen=True)
class Posterior:
    """What the measurements say of every published table, at each level where it is published."""

    lattice: Lattice
    levels: list[Level]


def posterior_of(measurements: Measurements, job: Job) -> Posterior:
    facts, geography = measurements.facts, measurements.facts.geography
    lattice = lattice_of(measurements)
    job.workers.share(lattice)
    coordinates, levels = measurements.read_coordinates(), list[Level]()
    for depth, evidence in enumerate(pool_upwards(measurements, lattice, job)):
        tops = [TOTAL, *evidence.columns, *map(lattice.node, facts.tables_at(depth).values())]
        columns = Columns.of(lattice, (n for n in lattice.nodes if any(n <= top for top in tops)))
        above, name = levels[-1] if levels else None, geography.levels[depth]
        step = _Step(facts, evidence, columns, above)
        if above and (distances := Distances.of(facts, coordinates, depth)):
            usual = job.stage("distances", "Distances", distances.of_families, above.alone.tiles)
            step = replace(step, flows=(distances, usual))
        tiles = runs_of(geography, depth, columns.width)
        step = replace(step, priors=step.learn(step.sample(tiles)))
        alone = job.stage("posterior", f"Estimating {name}", step.stored, tiles)
        level = Level(geography, depth, columns, alone)
        levels.append(reconciled(level, above, lattice, job) if above else level)
    return Posterior(lattice, levels)


@dataclass(frozen=True)
class _Step:
    """The units of one level, given their parents."""

    facts: Facts
    evidence: Evidence
    columns: Columns
    above: Level | None
    flows: tuple[Distances, Pieces] | None = None  # with what is usual in each family
    priors: Mapping[Node, Prior] = field(default_factory=dict)

    def sample(self, tiles: list[Tile]) -> list[Tile]:
        """Return runs from all over the level, to learn the priors from."""
        units, length = tiles[-1].units.stop, max(len(tiles[0].units) // _RUNS_IN_A_SAMPLE, 2)
        if len(tiles) == 1 or length * _RUNS_IN_A_SAMPLE >= units:
            return tiles
        firsts = np.linspace(0, units - length, _RUNS_IN_A_SAMPLE).astype(int).tolist()
        runs = (range(first, first + length) for first in firsts)
        return [tile_of(self.facts.geography, tiles[0].depth, run) for run in runs]

    def learn(self, tiles: list[Tile]) -> dict[Node, Prior]:
        priors, found = dict[Node, Prior](), dict[Node, tuple[Floats, Floats]]()
        for node, known in self._tables(tiles, found):
            priors[node] = Prior.learned(known)
            if any(node < other for other in self.columns):
                found[node] = priors[node].posterior(known)
        return priors

    def stored(self, tile: Tile) -> Bundle:
        """Return the means and variances of a tile's units, each taken alone."""
        found: dict[Node, tuple[Floats, Floats]] = {}
        for node, known in self._tables([tile], found):
            found[node] = self.priors[node].posterior(known)
        counts = self.facts.geography.size(tile.depth) * self.columns.width
        kind = np.float32 if counts > _LARGEST_IN_FULL_PRECISION else np.float64
        mean, variance = (np.hstack(own, dtype=kind) for own in zip(*found.values(), strict=True))
        return {"mean": mean, "variance": variance}

    def _tables(
        self, tiles: list[Tile], found: dict[Node, tuple[Floats, Floats]]
    ) -> Iterator[tuple[Node, Known]]:
        """Yield each table in turn, once the caller has put its margins' posteriors in `found`."""
        lattice, measured = self.evidence.lattice, self.evidence.tables([t.units for t in tiles])
        inherited = np.concatenate([*map(self._inherited, tiles)])
        expected = None
        for node, columns in self.columns.items():
            if self.above and found and expected is None:
                scale = (found[TOTAL][0] + 1) / inherited[:, :1]
                expected = {own: inherited[:, self.columns[own]] * scale for own in measured.counts}
            values, noise = measured.summed(node, expected)
            if node == TOTAL and self.above is None:  # Nothing is expected of it.
                found[node] = np.maximum(values, 0), noise
                continue
            margins = [
                Margin(lattice.rows(node, own), *found[own]) for own in lattice.margins[node]
            ]
            features = [*self._by_distance(node, tiles)], adjacent_rows(lattice, node)
            yield node, Known(values, noise, inherited[:, columns], margins, *features)

    def _inherited(self, tile: Tile) -> Floats:
        """Return the parent's tables, in proportion to each unit's size hint."""
        facts, lattice = self.facts, self.evidence.lattice
        if self.above is None:
            return np.concatenate([_categories_in(lattice, node) for node in self.columns])[None]
        parents, tables = parents_in(facts.geography, tile), self.above.read(tile.parents)[0]
        own = np.hstack([tables[:, self.above.columns[node]] for node in self.columns])
        children = np.diff(facts.geography.starts(tile.depth - 1, tile.depth, tile.parents))
        whole = facts.size_hints(tile.depth - 1, tile.parents) + tuning.LEAST_HINT * children
        shares = (facts.size_hints(tile.depth, tile.units) + tuning.LEAST_HINT) / whole[parents]
        return (own[parents] + tuning.LEAST_INHERITED) * shares[:, None]

    def _by_distance(self, node: Node, tiles: list[Tile]) -> Iterator[Floats]:
        if self.flows is None:
            return
        (distances, usual), lattice = self.flows, self.evidence.lattice
        for axis in distances.places.keys() & lattice.axes(node):
            places, by_tile = lattice.schema.codes(axis, lattice.tables[node].first_cell), []
            for tile in tiles:
                own = usual.rows(f"{axis}", tile.parents)[parents_in(self.facts.geography, tile)]
                by_tile.append(distances.features(tile.units, axis, own, places))
            yield from map(np.concatenate, zip(*by_tile, strict=True))


def _categories_in(lattice: Lattice, node: Node) -> Floats:
    """Return how many of the attributes' categories each row has. The root expects them alike."""
    schema, table = lattice.schema, lattice.tables[node]
    sizes = np.ones(len(table))
    for axis in table.attributes:
        sizes *= np.bincount(schema.groups(axis))[schema.codes(axis, table.first_cell)]
    return sizes
