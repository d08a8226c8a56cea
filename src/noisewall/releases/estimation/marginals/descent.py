"""Every table's posterior in every unit, from the root down and from coarse tables to fine ones.

A table is expected to be its parent's, scaled to the unit's own margins, and corrected by
neighbouring categories and by distance. Its evidence comes from every measured table that sums to
it. How far counts stray from what is expected is learned for each table and level.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.hints import EARLIER_FEATURES, Hints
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
from noisewall.releases.estimation.marginals.prior import Known, learned_together
from noisewall.releases.estimation.prior import Prior
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.lattice import TOTAL, Lattice, Node
from noisewall.spec.facts import Facts

_RUNS_IN_A_SAMPLE = 12
_NEVER_NOTHING = 0.01  # is added to a parent's count, which may have been taken for zero
_LARGEST_IN_FULL_PRECISION = 20_000_000  # counts of a level


@dataclass(frozen=True)
class Posterior:
    """What the measurements say of every published table, at each level where it is published."""

    lattice: Lattice
    levels: list[Level]
    steps: list["_Step"]

    def drawn(self, random: np.random.Generator, error: float, job: Job) -> "Posterior":
        """Return a draw of all tables in place of their means. The priors are drawn too."""
        levels: list[Level] = []
        for step in self.steps:
            priors = {node: prior.drawn(random, error) for node, prior in step.priors.items()}
            above, seed = levels[-1] if levels else None, int(random.integers(2**63))
            levels.append(replace(step, above=above, priors=priors, seed=seed).level(job))
        return replace(self, levels=levels)


def posterior_of(measurements: Measurements, job: Job) -> Posterior:
    facts, lattice = measurements.facts, lattice_of(measurements)
    job.workers.share(lattice)
    coordinates = measurements.read_coordinates() if facts.places else None
    levels, steps, trust = list[Level](), list[_Step](), np.zeros(EARLIER_FEATURES)
    for depth, evidence in enumerate(pool_upwards(measurements, lattice, job)):
        tops = [TOTAL, *evidence.columns, *map(lattice.node, facts.tables_at(depth).values())]
        columns = Columns.of(lattice, (n for n in lattice.nodes if any(n <= top for top in tops)))
        step = _Step(facts, evidence, columns, above := levels[-1] if levels else None)
        if above and (distances := Distances.of(facts, coordinates, depth)):
            usual = job.stage("distances", "Distances", distances.of_families, above.alone.tiles)
            step = replace(step, flows=(distances, usual))
        priors, trust = step.learn(trust)
        steps.append(replace(step, priors=priors))
        levels.append(steps[-1].level(job))
    return Posterior(lattice, levels, steps)


@dataclass(frozen=True)
class _Step:
    """The units of one level, given their parents."""

    facts: Facts
    evidence: Evidence
    columns: Columns
    above: Level | None
    flows: tuple[Distances, Pieces] | None = None  # with what is usual in each family
    priors: Mapping[Node, Prior] = field(default_factory=dict)
    seed: int | None = None  # of a draw

    @property
    def tiles(self) -> list[Tile]:
        return runs_of(self.facts.geography, self.evidence.depth, self.columns.width)

    def level(self, job: Job) -> Level:
        geography, depth = self.facts.geography, self.evidence.depth
        alone = job.stage(
            "posterior", f"Estimating {geography.levels[depth]}", self._stored, self.tiles
        )
        level = Level(geography, depth, self.columns, alone)
        return reconciled(level, self.above, self.evidence.lattice, job) if self.above else level

    def _sample(self) -> list[Tile]:
        """Return runs from all over the level, to learn the priors from."""
        tiles = self.tiles
        units, length = tiles[-1].units.stop, max(len(tiles[0].units) // _RUNS_IN_A_SAMPLE, 2)
        if len(tiles) == 1 or length * _RUNS_IN_A_SAMPLE >= units:
            return tiles
        firsts = np.linspace(0, units - length, _RUNS_IN_A_SAMPLE).astype(int).tolist()
        runs = (range(first, first + length) for first in firsts)
        return [tile_of(self.facts.geography, tiles[0].depth, run) for run in runs]

    def learn(self, trust: Floats) -> tuple[dict[Node, Prior], Floats]:
        """Return the tables' priors, and the effects of [estimate] prior in the finest of them."""
        priors, found = dict[Node, Prior](), dict[Node, tuple[Floats, Floats]]()
        for tables in self._tables(self._sample(), found):
            learned, trust = learned_together([*tables.values()], trust)
            for (node, known), prior in zip(tables.items(), learned, strict=True):
                priors[node] = prior
                if any(node < other for other in self.columns):
                    found[node] = known.posterior(prior)
        return priors, trust

    def _stored(self, tile: Tile) -> Bundle:
        """Return the means and variances of a tile's units, each taken alone."""
        found: dict[Node, tuple[Floats, Floats]] = {}
        random = None if self.seed is None else np.random.default_rng([self.seed, tile.units.start])
        for tables in self._tables([tile], found, random):
            for node, known in tables.items():
                lots = random.random(known.values.shape) if random else None
                found[node] = known.posterior(self.priors[node], lots)
        counts = self.facts.geography.size(tile.depth) * self.columns.width
        kind = np.float32 if counts > _LARGEST_IN_FULL_PRECISION else np.float64
        mean, variance = (np.hstack(own, dtype=kind) for own in zip(*found.values(), strict=True))
        return {"mean": mean, "variance": variance}

    def _tables(
        self,
        tiles: list[Tile],
        found: dict[Node, tuple[Floats, Floats]],
        random: np.random.Generator | None = None,
    ) -> Iterator[dict[Node, Known]]:
        """Yield the tables with equally many dimensions, once `found` has their margins."""
        lattice, measured = self.evidence.lattice, self.evidence.tables([t.units for t in tiles])
        inherited, expected = np.concatenate([*map(self._inherited, tiles)]), None
        hints = [Hints(self.evidence.measurements, tile.depth, tile.units) for tile in tiles]
        nearest = self._nearest(tiles, hints)

        def known(node: Node) -> Known:
            margins = [
                Margin(lattice.rows(node, own), *found[own]) for own in lattice.margins[node]
            ]
            return Known(
                *measured.summed(node, expected),
                inherited[:, self.columns[node]],
                margins,
                [*self._by_distance(node, tiles)],
                adjacent_rows(lattice, node),
                nearest,
                self._earlier(node, hints),
            )

        for size, nodes in groupby(self.columns, len):
            if size == 0 and self.above is None:  # Nothing is expected of the root's total.
                values, noise = measured.summed(TOTAL)
                values = random.normal(values, np.sqrt(noise)) if random else values
                found[TOTAL] = np.maximum(values, 0), noise
                continue
            if self.above and size and expected is None:
                scale = (found[TOTAL][0] + 1) / inherited[:, :1]
                expected = {own: inherited[:, self.columns[own]] * scale for own in measured.counts}
            yield {node: known(node) for node in nodes}

    def _nearest(self, tiles: list[Tile], hints: list[Hints]) -> Ints | None:
        """Return by step and unit its nearest siblings in its run, if they have coordinates."""
        if self.above is None or not self.evidence.measurements.has_coordinates:
            return None
        units, first = sum(len(tile.units) for tile in tiles), 0
        found = np.full((tuning.NEIGHBOURS, units), units)
        for tile, own in zip(tiles, hints, strict=True):
            edges = np.flatnonzero(np.diff(parents_in(self.facts.geography, tile))) + 1
            for siblings in np.split(np.arange(len(tile.units)), edges):
                near = first + siblings[own.nearest(siblings)].T
                found[: len(near), first + siblings] = near
            first += len(tile.units)
        return found

    def _earlier(self, node: Node, hints: list[Hints]) -> Floats | None:
        """Return the counts of [estimate] prior, if it has this table at this level."""
        prior, lattice = self.evidence.measurements.prior, self.evidence.lattice
        sources, table = {*map(lattice.schema.source, node)}, lattice.tables[node]
        if prior is None or prior.depth < self.evidence.depth or not sources <= {*prior.attributes}:
            return None
        own = (prior.table(h.depth, h.units, table).dense(len(h.units), len(table)) for h in hints)
        return np.concatenate([*own], dtype=float)

    def _inherited(self, tile: Tile) -> Floats:
        """Return the parent's tables, in proportion to each unit's size hint."""
        facts, lattice = self.facts, self.evidence.lattice
        if self.above is None:
            return np.concatenate([_categories_in(lattice, node) for node in self.columns])[None]
        parents, tables = parents_in(facts.geography, tile), self.above.read(tile.parents)[0]
        own = np.hstack([tables[:, self.above.columns[node]] for node in self.columns])
        children = np.diff(facts.geography.starts(tile.depth - 1, tile.depth, tile.parents))
        whole = facts.size_hints(tile.depth - 1, tile.parents) + tuning.PADDING * children
        shares = (facts.size_hints(tile.depth, tile.units) + tuning.PADDING) / whole[parents]
        return (own[parents] + _NEVER_NOTHING) * shares[:, None]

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
