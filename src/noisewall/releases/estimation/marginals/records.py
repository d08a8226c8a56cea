"""The records of all leaves, fitted run by run to the posterior's tables.

A unit whose leaves lie in several runs is fitted in parts. The runs go in waves, and each wave
makes up for what the earlier ones have missed of such a unit. Its last run gets all that is left.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, owners, split_runs, sum_by
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces, StoredCounts, stored_counts
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals import schedule
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.fitting import Records
from noisewall.releases.estimation.marginals.levels import tile_of
from noisewall.releases.estimation.marginals.targets import Targets, split_units, targets_of
from noisewall.releases.strategy.lattice import Node
from noisewall.spec.facts import Facts

_LARGEST_RUN = 3_000_000  # in counts of its tables, or else in categories of its records
_LEAST_WEIGHT = 4  # of a record that stands for many

_ByUnit = dict[tuple[int, int], Floats]  # by depth and unit: counts, by column of the level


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
    geography, width = facts.geography, posterior.levels[-1].columns.width
    sizes = sum_by(skeleton.counts.unit, skeleton.counts.count, geography.size(geography.lowest))
    fitted = np.minimum(sizes, _LEAST_WEIGHT * schedule.RECORDS_A_COUNT * width)
    runs = split_runs(np.maximum(fitted * len(facts.schema.attributes), width), _LARGEST_RUN)
    tiles = tuple(tile_of(geography, geography.lowest, range(*run)) for run in pairwise(runs))
    job.workers.share(posterior, skeleton)
    fitter = _Fitter(facts, posterior, skeleton, _published(facts, posterior), seed)
    split = {tile: split_units(geography, tile.units) for tile in tiles}
    waiting = Counter(unit for units in split.values() for unit in units)
    missed: _ByUnit = {}
    made: _ByUnit = {}
    for wave in range(len(tiles).bit_length()):
        # Of any consecutive runs, exactly one is in the last wave that has any of them.
        own = tiles[2**wave - 1 :: 2 ** (wave + 1)]
        takers = Counter(unit for tile in own for unit in split[tile])
        shares = {unit: missed.pop(unit) / takers[unit] for unit in takers if unit in missed}
        elsewhere = {unit: made.pop(unit) for unit in takers if waiting[unit] == 1}
        work = replace(fitter, missed=shares, elsewhere=elsewhere).fit
        done = job.stage("records", "Fitting records", work, own)
        waiting -= takers
        for tile, unit in [(run, unit) for run in own for unit in split[run] if waiting[unit]]:
            for sums, key in ((missed, "missed"), (made, "made")):
                sums[unit] = sums.get(unit, 0) + done[tile][f"{key} {unit}"]
    return StoredCounts(Pieces(job.array_store, f"{job.group}/records", tiles))


def _published(facts: Facts, posterior: Posterior) -> dict[Node, int]:
    """Return the number of levels at which each table is published, or invariant."""
    tables = [(by, facts.deepest(name)) for name, by in facts.spec.tables.items()]
    tables += [([*own.attributes], own.depth) for own in facts.invariants]
    return {posterior.lattice.node(by): d + 1 for by, d in sorted(tables, key=lambda own: own[1])}


@dataclass(frozen=True)
class _Fitter:
    facts: Facts
    posterior: Posterior
    skeleton: Skeleton
    published: dict[Node, int]
    seed: int
    missed: _ByUnit = field(default_factory=dict)  # what each run of a wave makes up for
    elsewhere: _ByUnit = field(default_factory=dict)  # what a unit has outside its last run

    def fit(self, tile: Tile) -> Bundle:
        geography, levels, leaves = self.facts.geography, self.posterior.levels, tile.units
        targets = targets_of(self.posterior, leaves)
        published = {node: targets[node][:count] for node, count in self.published.items()}
        parts = {
            (depth, unit): [
                (node, own[depth], unit - geography.ancestors(depth, tile.depth, leaves[:1])[0])
                for node, own in published.items()
                if depth < len(own)
            ]
            for depth, unit in split_units(geography, leaves)
        }
        wanted = {}
        for (depth, unit), own in parts.items():
            columns, key = levels[depth].columns, (depth, unit)
            wanted[key] = np.zeros(columns.width)
            for node, target, place in own:
                if key in self.elsewhere:
                    whole = levels[depth].read(range(unit, unit + 1), node)[0][0]
                    target.counts[place] = whole - self.elsewhere[key][columns[node]]
                elif key in self.missed:
                    target.counts[place] += self.missed[key][columns[node]]
                wanted[key][columns[node]] = target.counts[place]
        atoms, pieces = self.skeleton.counts.between(leaves.start, leaves.stop), []
        cells = sum(target.counts.size for own in published.values() for target in own)
        enough = max(schedule.RECORDS_A_COUNT * cells, schedule.ENOUGH_RECORDS)
        weight = int(atoms.count.sum()) // enough
        while weight >= _LEAST_WEIGHT:
            atoms, piece = self._fit_bulk(atoms, leaves, targets, weight)
            pieces.append(piece)
            weight = min(weight // _LEAST_WEIGHT, int(atoms.count.sum()) // enough)
        records = self._fitted(atoms, leaves, targets)
        pieces.append(self._entries(records, np.ones_like(records.leaf)))

        bundle = stored_counts(Histogram.merge(pieces), len(leaves))
        for key, own in parts.items():
            columns = levels[key[0]].columns
            bundle[f"missed {key}"] = missed = np.zeros(columns.width)
            for node, target, place in own:
                missed[columns[node]] = (target.counts - records.counts(node, target))[place]
            bundle[f"made {key}"] = wanted[key] - missed
        return bundle

    def _fit_bulk(
        self, atoms: Histogram, leaves: range, targets: Targets, weight: int
    ) -> tuple[Histogram, Histogram]:
        """Fit records that each stand for many, and take most of those off the atoms and targets.

        No count gets more than its target, so the records that are left can make up the rest.
        """
        scaled = {
            node: [replace(target, counts=target.counts / weight) for target in own]
            for node, own in targets.items()
        }
        records = self._fitted(replace(atoms, count=atoms.count // weight), leaves, scaled)
        room = np.ones(len(records.leaf))
        for node, count in self.published.items():
            for target in scaled[node][:count]:
                ratios = target.counts / np.maximum(records.counts(node, target), 1)
                room = np.minimum(room, ratios.ravel()[records.entries(node, target)])
        copies = (schedule.BULK * weight * room.clip(0)).astype(np.int64)
        for node, own in targets.items():
            for target in own:
                target.counts[:] -= records.counts(node, target, copies)
        taken = sum_by(owners(atoms.count // weight), copies, len(atoms.count))
        return replace(atoms, count=atoms.count - taken), self._entries(records, copies)

    def _fitted(self, atoms: Histogram, leaves: range, targets: Targets) -> Records:
        codes = np.zeros((atoms.count.sum(), len(self.facts.schema.attributes)), np.int32)
        for attribute, examples in self.skeleton.examples.items():
            codes[:, attribute] = np.repeat(examples[atoms.cell], atoms.count)
        sizes, seed = sum_by(atoms.unit, atoms.count, len(leaves)), [self.seed, leaves.start]
        records = Records(self.posterior.lattice, sizes, codes, self.skeleton.classes, seed)
        # A smaller job gets more sweeps, since its rounding matters more and costs less.
        terms = sum(len(records.sources(node)) * count for node, count in self.published.items())
        work = (terms + schedule.OVERHEAD * codes.shape[1]) * int(self.skeleton.counts.count.sum())
        published = {node: targets[node][:count] for node, count in self.published.items()}
        records.fit(
            targets, published, int(np.clip(schedule.WORK / max(work, 1), *schedule.SWEEPS))
        )
        return records

    def _entries(self, records: Records, copies: Ints) -> Histogram:
        cells = self.facts.schema.cells_of([*records.codes.T], len(records.leaf))[0]
        return Histogram(records.leaf, cells, copies)
