"""What the records must keep exactly: each leaf's total, and the invariants and bounds."""

from dataclasses import replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, add_by
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts, keep_counts
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation.ascent import ascend
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import (
    Family,
    Unrounded,
    fit_cells,
    fit_totals,
    solve_family,
)
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.records import Skeleton
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.estimation.ties import seed_of
from noisewall.releases.estimation.totals import AreaTotals, Tree, largest_remainders
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.atoms import Atoms
from noisewall.releases.strategy.lattice import TOTAL
from noisewall.releases.strategy.plan import Plan


def of_totals(
    measurements: Measurements, posterior: Posterior, seed: int, is_draw: bool = False
) -> Skeleton:
    """Return each leaf's whole number of records, rounded from the root down."""
    geography, random = measurements.facts.geography, np.random.default_rng(seed)
    parents = [geography.ancestors(depth - 1, depth) for depth in geography.depths[1:]]
    leaves = posterior.levels[-1].read(posterior.levels[-1].all_units, TOTAL)[0][:, 0]
    if measurements.plan.areas:
        variances = [own.read_alone(own.all_units, TOTAL)[1][:, 0] for own in posterior.levels]
        tree, areas = Tree(parents, variances), AreaTotals.stored(measurements)
        areas = (areas.perturbed(random) if is_draw else areas).over(geography, range(len(leaves)))
        leaves = np.maximum(
            leaves + tree.covariance_times(areas.by_leaf(areas.pulls(tree, leaves))), 0
        )
    whole = np.round(leaves.sum(keepdims=True))
    for depth, above in enumerate(parents, 1):
        own = geography.add_up(leaves, depth, geography.lowest)
        whole = largest_remainders(own, above, whole, random.random(len(own)))
    counts = Histogram.tally(np.arange(len(whole)), np.zeros(len(whole), int), whole)
    return Skeleton(counts, {}, {})


def within_limits(
    measurements: Measurements, draft: StoredCounts, job: Job
) -> tuple[Skeleton | None, list[int]]:
    """Return the counts nearest to a draft's that keep the limits, or None if the draft does.

    The atoms are divided from the root down, and each unit stays near its own part of the draft.
    The second result is, by depth, the number of families that had no feasible solution.
    """
    atoms, geography = Atoms.of(measurements.facts), measurements.facts.geography
    leaves = Histogram.merge(
        draft.read(run).regroup(new_cell=atoms.atom_of_cell).shifted(run.start)
        for run in draft.runs
    )
    # These measurements have no queries, and serve only to read the invariants.
    plan = Plan(measurements.plan.budget, ((),) * len(geography.depths), {})
    exact = Measurements.planned(measurements.folder.parent, atoms.facts, plan, None)
    exact, job = replace(exact, format=measurements.format), job.within("atoms")
    job.workers.share(atoms.facts, exact)
    seed, parents, fallbacks = seed_of(measurements), None, []
    for depth, pooled in enumerate(ascend(exact, job)):
        own = leaves.regroup(new_unit=geography.ancestors(depth, geography.lowest))
        wanted = keep_counts(job.array_store, f"{job.group}/draft", pooled.tiles, own)
        level = LevelEstimate(Step(pooled, parents, seed=seed).solve(job, partial(_near, wanted)))
        parents = level.counts
        fallbacks.append(level.fallbacks)
    found = level.counts.read()
    if all(map(np.array_equal, found, leaves)):
        return None, fallbacks
    return Skeleton(found, atoms.classes, atoms.examples), fallbacks


def _near(draft: StoredCounts, batch: Batch) -> Bundle:
    """Return a tile's counts. The draft stands in for measurements whose variance is their size."""
    counts = draft.read(batch.tile.units)
    sizes = add_by(counts.unit, counts.count, len(batch.tile.units))

    def solve(family: Family) -> Ints | Unrounded:
        if family.is_trivial:
            return solve_family(family, fit_cells, None)
        first, totals = family.units.min(), sizes[family.units]
        own = counts.between(first, family.units.max() + 1)
        table = own.at(*np.meshgrid(family.units - first, family.cells, indexing="ij"))
        adds_up = not len(family.column_sums) or (table.sum(axis=0) == family.column_sums).all()
        if adds_up and (table.sum(axis=1) == totals).all() and family.allows(table):
            return table
        chosen = table.astype(float), 1 / (table + 1)
        family = replace(family, totals=totals, total_precision=1 / (totals + 1), chosen=chosen)
        return solve_family(family, fit_cells, fit_totals(family))

    return batch.solve(solve)
