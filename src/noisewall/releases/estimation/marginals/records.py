"""The records of all leaves, fitted run by run to the posterior's tables.

A unit whose leaves lie in several runs is fitted in parts. The runs go in waves, and each wave
makes up for what the earlier ones have missed of such a unit.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, running_starts, split_runs, sum_by
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces, StoredCounts, stored_counts
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.fitting import Records, Target, Targets
from noisewall.releases.estimation.marginals.levels import add_rows, tile_of
from noisewall.releases.estimation.marginals.margins import raked
from noisewall.releases.strategy.lattice import Node
from noisewall.spec.facts import Facts

_COUNTS_IN_A_RUN, _CODES_IN_A_RUN = 4_000_000, 4_000_000
_COUNTS_A_CODE = _COUNTS_IN_A_RUN / _CODES_IN_A_RUN

Missed = dict[tuple[int, int], Floats]  # by depth and unit: the counts of its published tables


@dataclass(frozen=True)
class Skeleton:
    """What the records must keep: each leaf's count of each atom.

    Attributes:
        counts: By leaf and atom.
        classes: For some attributes, each category's class.
        examples: For those attributes, a category of each atom's class.
    """

    counts: Histogram
    classes: dict[int, Ints]
    examples: dict[int, Ints]


def fit_records(
    facts: Facts, posterior: Posterior, skeleton: Skeleton, seed: int, job: Job
) -> StoredCounts:
    """Return the records by leaf and cell."""
    geography, attributes = facts.geography, max(len(facts.schema.attributes), 1)
    sizes = sum_by(skeleton.counts.unit, skeleton.counts.count, geography.size(geography.lowest))
    costs = np.maximum(sizes * attributes * _COUNTS_A_CODE, posterior.levels[-1].columns.width)
    runs = pairwise(split_runs(costs, _COUNTS_IN_A_RUN))
    tiles = tuple(tile_of(geography, geography.lowest, range(*run)) for run in runs)
    job.workers.share(posterior, skeleton, sizes)
    fitter = _Fitter(facts, posterior, skeleton, sizes, seed, _level_weights(facts, posterior), {})
    missed: Missed = {}
    for wave in range(len(tiles).bit_length()):
        # Of any consecutive runs, exactly one is in the last wave that they take part in.
        own = tiles[2**wave - 1 :: 2 ** (wave + 1)]
        takers = [key for tile in own for key in fitter.shared_units(tile)]
        shares = {key: missed.pop(key) / takers.count(key) for key in set(takers) & set(missed)}
        done = job.stage("records", "Fitting records", replace(fitter, missed=shares).fit, own)
        for tile in own:
            for key in fitter.shared_units(tile):
                missed[key] = missed.get(key, 0) + done[tile][f"missed {key}"]
    return StoredCounts(Pieces(job.array_store, f"{job.group}/records", tiles))


def _level_weights(facts: Facts, posterior: Posterior) -> list[float]:
    """Return more for a level with less error, so that every level loses a like part to rounding."""
    errors = []
    for level in posterior.levels:
        units = level.alone.tiles[0].units
        mean, variance = level.read(units)
        error = np.minimum(np.sqrt(variance), 2 * mean).sum() + 1
        errors.append(error / (mean[:, 0].sum() + 1) / len(level.columns))
    return [
        min((errors[-1] / own) ** tuning.LEVEL_POWER, tuning.MOST_LEVEL_WEIGHT) for own in errors
    ]


@dataclass(frozen=True)
class _Fitter:
    facts: Facts
    posterior: Posterior
    skeleton: Skeleton
    sizes: Ints  # by leaf
    seed: int
    level_weights: list[float]
    missed: Missed  # what each of the wave's runs makes up for

    def shared_units(self, tile: Tile) -> list[tuple[int, int]]:
        """Return the depth and the number of each unit that has leaves both in and outside a run."""
        geography, found = self.facts.geography, []
        for depth in geography.depths[:-1]:
            for unit in {*geography.ancestors(depth, tile.depth, tile.units)[[0, -1]].tolist()}:
                first, stop = geography.starts(depth, tile.depth, range(unit, unit + 1))
                found += [(depth, unit)] * bool(first < tile.units.start or stop > tile.units.stop)
        return sorted(found)

    def _published(self, depth: int) -> list[Node]:
        facts, lattice = self.facts, self.posterior.lattice
        exact = [own.attributes for own in facts.invariants if own.depth >= depth]
        return [*dict.fromkeys(map(lattice.node, [*facts.tables_at(depth).values(), *exact]))]

    def fit(self, tile: Tile) -> Bundle:
        geography, schema, skeleton = self.facts.geography, self.facts.schema, self.skeleton
        sizes, atoms = (
            self.sizes[tile.units.start : tile.units.stop],
            skeleton.counts.between(tile.units.start, tile.units.stop),
        )
        codes = np.zeros((sizes.sum(), len(schema.attributes)), np.int32)
        for attribute, examples in skeleton.examples.items():
            codes[:, attribute] = np.repeat(examples[atoms.cell], atoms.count)
        records = Records(
            self.posterior.lattice, sizes, codes, skeleton.classes, [self.seed, tile.units.start]
        )
        targets, shared = self._targets(tile), self.shared_units(tile)

        def own_parts(depth: int, unit: int) -> list[tuple[Node, Target, int]]:
            first = geography.ancestors(depth, tile.depth, tile.units[:1])[0]
            return [(node, targets[node][depth], unit - first) for node in self._published(depth)]

        for key in set(shared) & set(self.missed):
            starts = running_starts(
                np.array([own.counts.shape[1] for _, own, _ in own_parts(*key)], int)
            )
            for (_, target, unit), run in zip(own_parts(*key), pairwise(starts), strict=True):
                target.counts[unit] += self.missed[key][slice(*run)]
        published: Targets = {}
        for depth in geography.depths:
            for node in self._published(depth):
                published.setdefault(node, []).append(targets[node][depth])
        work = max(
            int(self.sizes.sum())
            * sum(len(records.sources(n)) * len(own) for n, own in published.items()),
            1,
        )
        records.fit(targets, published, int(np.clip(tuning.WORK / work, *tuning.SWEEPS)))

        bundle = {}
        for key in shared:
            gaps = [
                (own.counts - records.counts(node, own))[unit]
                for node, own, unit in own_parts(*key)
            ]
            bundle[f"missed {key}"] = np.concatenate([np.zeros(0), *gaps])
        cells = schema.cells_of([*codes.T], len(codes))[0]
        counts = Histogram.tally(records.leaf, cells, np.ones(len(codes), np.int64))
        return bundle | stored_counts(counts, len(tile.units))

    def _targets(self, tile: Tile) -> Targets:
        """Return every table at every level, for the parts of units that lie in a run."""
        geography, lattice = self.facts.geography, self.posterior.lattice
        targets: Targets = {}
        below: dict[Node, Target] = {}
        for level in reversed(self.posterior.levels):
            ancestors = geography.ancestors(level.depth, tile.depth, tile.units)
            units, unit_of_leaf = range(ancestors[0], ancestors[-1] + 1), ancestors - ancestors[0]
            is_part = np.isin(
                units, [unit for depth, unit in self.shared_units(tile) if depth == level.depth]
            )
            means, variances = level.read(units)
            weights = self.level_weights[level.depth] / np.sqrt(1 + tuning.SOFTENING * variances)
            own: dict[Node, Target] = {}
            for node, columns in level.columns.items():
                counts = means[:, columns].copy()
                if is_part.any() and node in below:
                    sums, lower = np.zeros_like(counts), below[node]
                    add_rows(
                        sums,
                        unit_of_leaf[np.unique(lower.unit_of_leaf, return_index=True)[1]],
                        lower.counts,
                    )
                    counts[is_part] = sums[is_part]
                elif is_part.any():
                    margins = [
                        (lattice.rows(node, n), own[n].counts[is_part])
                        for n in lattice.margins[node]
                    ]
                    counts[is_part] = raked(counts[is_part], margins)
                own[node] = Target(counts, weights[:, columns], unit_of_leaf)
                targets.setdefault(node, []).insert(0, own[node])
            below = own
        return {node: targets[node] for node in lattice.nodes if node in targets}
