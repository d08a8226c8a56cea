"""What the records must keep exactly: each leaf's total, and the invariants and bounds."""

from dataclasses import dataclass, replace

import numpy as np

from noisewall.compute.arrays import Floats, Histogram
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.records import Skeleton
from noisewall.releases.estimation.topdown import estimate_plainly
from noisewall.releases.estimation.totals import AreaTotals, Tree, largest_remainders
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.atoms import Atoms
from noisewall.releases.strategy.lattice import TOTAL


def of_totals(measurements: Measurements, posterior: Posterior, seed: int) -> Skeleton:
    """Return each leaf's whole number of records, rounded from the root down."""
    geography, random = measurements.facts.geography, np.random.default_rng(seed)
    parents = [geography.ancestors(depth - 1, depth) for depth in geography.depths[1:]]
    leaves = posterior.levels[-1].read(posterior.levels[-1].all_units, TOTAL)[0][:, 0]
    if measurements.plan.areas:
        variances = [own.read_alone(own.all_units, TOTAL)[1][:, 0] for own in posterior.levels]
        tree, areas = Tree(parents, variances), AreaTotals.stored(measurements)
        areas = areas.over(geography, range(len(leaves)))
        leaves = np.maximum(
            leaves + tree.covariance_times(areas.by_leaf(areas.pulls(tree, leaves))), 0
        )
    whole = np.round(leaves.sum(keepdims=True))
    for depth, above in enumerate(parents, 1):
        own = geography.add_up(leaves, depth, geography.lowest)
        whole = largest_remainders(own, above, whole, random.random(len(own)))
    counts = Histogram.tally(np.arange(len(whole)), np.zeros(len(whole), int), whole)
    return Skeleton(counts, {}, {})


@dataclass(frozen=True, kw_only=True)
class _Draft(Measurements):
    """A draft's counts of the atoms, as if they had been measured at the lowest level."""

    counts: Histogram

    def read(self, depth: int, units: range) -> Floats:
        layout = self.layouts[depth]
        if not layout.attributes:
            return np.zeros(0)
        table = self.counts.between(units.start, units.stop).dense(
            len(units), len(self.facts.schema)
        )
        return table[layout.place[layout.patterns(units)] >= 0].astype(float)


def within_limits(
    measurements: Measurements, draft: StoredCounts, job: Job
) -> tuple[Skeleton | None, list[int]]:
    """Return the counts nearest to a draft's that keep the limits, or None if the draft does.

    The second result is, by depth, the number of families that had no feasible solution.
    """
    atoms = Atoms.of(measurements.facts)
    counts = Histogram.merge(
        draft.read(run).regroup(new_cell=atoms.atom_of_cell).shifted(run.start)
        for run in draft.runs
    )
    planned = Measurements.planned(
        measurements.folder.parent, atoms.facts, atoms.plan(measurements.plan), None
    )
    stand_in = _Draft(**vars(replace(planned, format=measurements.format)), counts=counts)
    job.workers.share(atoms.facts, stand_in)
    levels = [*estimate_plainly(stand_in, job.within("atoms"), "own")]
    found, fallbacks = levels[-1].counts.read(), [level.fallbacks for level in levels]
    if all(map(np.array_equal, found, counts)):
        return None, fallbacks
    return Skeleton(found, atoms.classes, atoms.examples), fallbacks
