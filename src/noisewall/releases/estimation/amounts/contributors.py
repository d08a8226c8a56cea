"""Records for the cells whose split sums show that they have some."""

import numpy as np

from noisewall.compute.arrays import Histogram, sum_by
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts, keep_counts
from noisewall.releases.estimation.amounts.evidence import Evidence
from noisewall.releases.measurements.store import Measurements

_CLEAR = 4.0  # deviations of a sum's noise


def with_contributors(measurements: Measurements, people: StoredCounts, job: Job) -> StoredCounts:
    """Return the counts, with enough records in each cell to hold its sum of a split amount.

    Such a sum can be accurate where the count of a few businesses is lost in its noise. Counts that
    must keep invariants, bounds or an earlier release stay as they are.
    """
    facts, geography = measurements.facts, measurements.facts.geography
    plans = [plan for plan in measurements.amounts.values() if plan.amount.piece]
    has_rules = facts.schema.is_wide and facts.spec.impossible  # that a row's first cell may break
    if not plans or facts.invariants or facts.bounds or facts.earlier or has_rules:
        return people
    counts = people.read()
    for evidence in (Evidence(measurements, plan) for plan in plans):
        for (depth, node), (sums, precision) in evidence.pooled("sum").items():
            table = facts.schema.marginal(evidence.lattice.names(node))
            least = np.abs(sums[..., 0]) - _CLEAR / np.sqrt(precision)
            needed = np.ceil(least / evidence.plan.amount.reach).astype(np.int64)
            units = geography.ancestors(depth, geography.lowest)[counts.unit]
            found = sum_by(
                units * len(table) + table.row_of_cell[counts.cell], counts.count, needed.size
            )
            units, rows = np.nonzero((lacking := needed - found.reshape(needed.shape)) > 0)
            leaves = geography.starts(depth, geography.lowest)[units]
            counts = Histogram.merge(
                [counts, (leaves, table.first_cell[rows], lacking[units, rows])]
            )
    return keep_counts(job.array_store, f"{job.group}/contributors", people.pieces.tiles, counts)
