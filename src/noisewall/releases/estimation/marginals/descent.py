"""Every table's posterior in every unit, from the root down and from coarse tables to fine ones.

A table is expected to be its parent's, scaled to the unit's own margins, and corrected by
neighbouring categories and by distance. Its evidence comes from every measured table that sums to
it. How far counts stray from what is expected is learned for each table and level.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, scatter_key
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.estimation.marginals.distances import Distances
from noisewall.releases.estimation.marginals.evidence import EXACT, Evidence, pool_upwards
from noisewall.releases.estimation.marginals.levels import (
    TINY,
    Columns,
    Level,
    add_rows,
    children_of,
    parents_in,
    runs_of,
    tile_of,
    tilted,
)
from noisewall.releases.estimation.marginals.margins import Margin, conditioned, raked, row_sums
from noisewall.releases.estimation.marginals.mixture import Mixture
from noisewall.releases.estimation.marginals.neighbours import (
    Regression,
    adjacent_rows,
    neighbour_features,
)
from noisewall.releases.estimation.totals import UNKNOWN
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.lattice import TOTAL, Lattice, Node

_RUNS_IN_A_SAMPLE = 12
_LARGEST_IN_FULL_PRECISION = 20_000_000


@dataclass(frozen=True)
class Posterior:
    """What the measurements say of every published table, at each level where it is published."""

    lattice: Lattice
    levels: list[Level]


@dataclass
class _Prior:
    """What is learned of one table at one level."""

    by_distance: Regression | None = None
    by_neighbours: Regression | None = None
    mixture: Mixture | None = None


def posterior_of(measurements: Measurements, job: Job) -> Posterior:
    facts, geography = measurements.facts, measurements.facts.geography
    measured = [query.attributes for level in measurements.plan.queries for query in level]
    exact = [invariant.attributes for invariant in facts.invariants]
    lattice = Lattice(facts.schema, [*facts.spec.tables.values(), *measured, *exact])
    job.workers.share(lattice)
    coordinates, levels = measurements.read_coordinates(), list[Level]()
    for depth, evidence in enumerate(pool_upwards(measurements, lattice, job)):
        tops = [TOTAL, *evidence.columns, *map(lattice.node, facts.tables_at(depth).values())]
        columns = Columns.of(lattice, (n for n in lattice.nodes if any(n <= top for top in tops)))
        above, name = levels[-1] if levels else None, geography.levels[depth]
        step = _Step(evidence, columns, above, Distances.of(facts, coordinates, depth))
        if above and step.distances:
            usual = job.stage(
                "distances", "Distances", step.distances.of_families, above.alone.tiles
            )
            step = replace(step, usual_attraction=usual)
        tiles = runs_of(geography, depth, columns.width)
        step.solve(step.sample(tiles), learn=True)
        alone = job.stage("posterior", f"Estimating {name}", step.stored, tiles)
        level = Level(geography, depth, columns, alone)
        if above:
            work = partial(_reconcile, level, above)
            families = job.stage("families", f"Reconciling {name}", work, above.alone.tiles)
            level = replace(level, families=families)
        levels.append(level)
    return Posterior(lattice, levels)


@dataclass(frozen=True)
class _Step:
    """The units of one level, given their parents."""

    evidence: Evidence
    columns: Columns
    above: Level | None
    distances: Distances | None
    usual_attraction: Pieces | None = None
    priors: dict[Node, _Prior] = field(default_factory=dict)

    def sample(self, tiles: list[Tile]) -> list[Tile]:
        """Return runs from all over the level, to learn the priors from."""
        geography, units = self.evidence.measurements.facts.geography, tiles[-1].units.stop
        length = max(len(tiles[0].units) * tuning.RUNS_TO_LEARN_FROM // _RUNS_IN_A_SAMPLE, 1)
        if length * _RUNS_IN_A_SAMPLE >= units:
            return tiles
        firsts = np.linspace(0, units - length, _RUNS_IN_A_SAMPLE).astype(int).tolist()
        return [tile_of(geography, tiles[0].depth, range(at, at + length)) for at in firsts]

    def stored(self, tile: Tile) -> Bundle:
        geography = self.evidence.measurements.facts.geography
        is_large = geography.size(tile.depth) * self.columns.width > _LARGEST_IN_FULL_PRECISION
        mean, variance = self.solve([tile])
        kind = np.float32 if is_large else float
        return {"mean": mean.astype(kind), "variance": variance.astype(kind)}

    def solve(self, tiles: list[Tile], learn: bool = False) -> tuple[Floats, Floats]:
        """Return the means and variances of the tiles' units, each taken alone."""
        lattice = self.evidence.lattice
        by_tile = zip(*(self.evidence.read(tile.units) for tile in tiles), strict=True)
        values, noise = map(np.concatenate, by_tile)
        inherited = np.concatenate([*map(self._inherited, tiles)])
        sources = {
            node: _Source(np.ascontiguousarray(values[:, columns]), noise[:, [index]])
            for index, (node, columns) in enumerate(self.evidence.columns.items())
        }
        means: dict[Node, Floats] = {}
        variances: dict[Node, Floats] = {}
        for node, columns in self.columns.items():
            prior = self.priors.setdefault(node, _Prior())
            found, spread = _combined(lattice, node, sources, len(values))
            margins = [(lattice.rows(node, own), means[own]) for own in lattice.margins[node]]
            if node == TOTAL and self.above is None:
                means[node], variances[node] = np.maximum(found, 0), spread
                continue
            expected = raked(inherited[:, columns], margins)
            chosen = _teaching(expected, spread) if learn else None

            def corrected(
                features: list[Floats], fit: Regression | None
            ) -> tuple[Floats, Regression | None]:
                if not features:
                    return expected, None  # noqa: B023
                if chosen is not None:  # noqa: B023
                    sample = [own.ravel()[chosen] for own in (found, spread, expected, *features)]  # noqa: B023
                    fit = Regression.fitted(sample[3:], *sample[:3])
                return raked(fit.applied(features, expected), margins), fit  # noqa: B023

            expected, prior.by_distance = corrected(
                [*self._by_distance(node, tiles)], prior.by_distance
            )
            features = neighbour_features(adjacent_rows(lattice, node), found, spread, expected)
            expected, prior.by_neighbours = corrected(features, prior.by_neighbours)
            errors = [variances[own] for own in lattice.margins[node]]
            if chosen is not None:
                left = _unexplained(found, spread, expected, margins, errors)
                prior.mixture = Mixture.fitted(*(own.ravel()[chosen] for own in (*left, expected)))
            mean, variance = prior.mixture.posterior(found, spread, expected)
            is_exact = spread < 100 * EXACT
            mean, variance = np.where(is_exact, found, mean), np.where(is_exact, 0, variance)
            means[node], variances[node] = conditioned(mean, variance, margins, errors)
        return np.hstack([*means.values()]), np.hstack([*variances.values()])

    def _inherited(self, tile: Tile) -> Floats:
        """Return the parent's tables, in proportion to each unit's size hint."""
        facts, lattice = self.evidence.measurements.facts, self.evidence.lattice
        if self.above is None:
            return np.concatenate([_categories_in(lattice, node) for node in self.columns])[None]
        parents, tables = parents_in(facts.geography, tile), self.above.read(tile.parents)[0]
        own = np.hstack([tables[:, self.above.columns[node]] for node in self.columns])
        hints, whole = (
            facts.size_hints(tile.depth, tile.units),
            facts.size_hints(tile.depth - 1, tile.parents),
        )
        children = np.diff(facts.geography.starts(tile.depth - 1, tile.depth, tile.parents))
        shares = (hints + tuning.LEAST_HINT) / (whole + tuning.LEAST_HINT * children)[parents]
        return (own[parents] + tuning.LEAST_INHERITED) * shares[:, None]

    def _by_distance(self, node: Node, tiles: list[Tile]) -> Iterator[Floats]:
        lattice, geography = self.evidence.lattice, self.evidence.measurements.facts.geography
        if self.distances is None or self.usual_attraction is None:
            return
        for axis in self.distances.axes(node, lattice):
            places, by_tile = lattice.schema.codes(axis, lattice.tables[node].first_cell), []
            for tile in tiles:
                usual = self.usual_attraction.rows(f"{axis}", tile.parents)[
                    parents_in(geography, tile)
                ]
                by_tile.append(self.distances.features(tile.units, axis, usual, places))
            yield from map(np.concatenate, zip(*by_tile, strict=True))


@dataclass(frozen=True)
class _Source:
    values: Floats
    noise: Floats


def _combined(
    lattice: Lattice, node: Node, sources: dict[Node, _Source], units: int
) -> tuple[Floats, Floats]:
    """Return a table's counts from all measured tables that sum to it, and their variances."""
    size = len(lattice.tables[node])
    weighted, precision = np.zeros((units, size)), np.full((units, size), 1 / UNKNOWN**2)
    for fine, source in sources.items():
        if node <= fine:
            rows = lattice.rows(fine, node)
            weight = 1 / (source.noise * np.bincount(rows))
            weighted += weight * row_sums(source.values, rows, size)
            precision += weight
    return weighted / precision, 1 / precision


def _categories_in(lattice: Lattice, node: Node) -> Floats:
    """Return how many of the attributes' categories each row has. The root expects them alike."""
    schema, table = lattice.schema, lattice.tables[node]
    sizes = np.ones(len(table))
    for axis in table.attributes:
        sizes *= np.bincount(schema.groups(axis))[schema.codes(axis, table.first_cell)]
    return sizes


def _teaching(expected: Floats, noise: Floats) -> Ints:
    """Return a sample of the counts, in which those that stand out of the noise come oftener."""
    if expected.size <= tuning.SAMPLE:
        return np.arange(expected.size)
    signal = np.sqrt(np.minimum((expected**2 + expected) / noise, 1)).ravel() + TINY
    uniform = (scatter_key(np.arange(expected.size)) >> np.uint64(11)) / 2**53
    return np.argpartition(uniform / signal, tuning.SAMPLE)[: tuning.SAMPLE]


def _unexplained(
    values: Floats, noise: Floats, expected: Floats, margins: list[Margin], errors: list[Floats]
) -> tuple[Floats, Floats]:
    """Return the values and their noise as if the margins had not been fitted to them.

    A count that is much of its row lies near its expected value whatever the prior's spread.
    """
    free, own = np.ones_like(values), np.ones_like(values)
    for (rows, sums), error in zip(margins, errors, strict=True):
        share = np.minimum(expected / (sums[:, rows] + TINY), 1)
        followed = np.minimum(error / row_sums(noise, rows, sums.shape[1]), 1)
        free *= 1 - share
        own *= 1 - share * followed[:, rows]
    free = np.maximum(free, tuning.LEAST_FREE)
    return expected + (values - expected) / np.sqrt(free), noise * np.maximum(own, free) / free


def _reconcile(level: Level, above: Level, tile: Tile) -> Bundle:
    """Return what makes the children of a run of parents add up to them."""
    wanted, error = (
        np.hstack([own[:, above.columns[node]] for node in level.columns])
        for own in above.read(tile.units)
    )

    def summed(work: Callable[[Floats, Floats, Ints], Array]) -> Floats:
        sums = None
        for run, parents in children_of(level.geography, tile, level.columns.width):
            rows = work(*level.read_alone(run.units), parents)
            sums = np.zeros((len(tile.units), rows.shape[1])) if sums is None else sums
            add_rows(sums, parents, rows)
        return sums + TINY  # type: ignore[operator]

    mean, variance = np.hsplit(summed(lambda mean, variance, _: np.hstack((mean, variance))), 2)
    pull = (wanted - mean) / variance
    scale = wanted / summed(lambda mean, variance, parents: tilted(mean, variance, pull[parents]))
    return {"pull": pull, "scale": scale, "inherited": (error - variance) / variance**2}
