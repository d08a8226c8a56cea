"""The mechanism: the only code that turns records into something that may be published."""

import numpy as np

from noisewall.arrays import Histogram, sum_by
from noisewall.measurements.store import Measurements, Part
from noisewall.privacy.noise import NoiseSource
from noisewall.progress import Workers


def take_measurements(
    records: Histogram, measurements: Measurements, source: NoiseSource, workers: Workers
) -> None:
    """Store the invariants exactly, and every planned count with noise.

    A record lies in one unit of a level, in at most one area of a column, and in one row of a
    query. So each query, over all its parts, satisfies its share of the budget, and the shares
    add up to one. Which counts are measured depends on the public facts alone.
    """
    facts, plan = measurements.facts, measurements.plan
    geography = facts.geography
    by_depth = [records.regroup(geography.ancestors(d, geography.lowest)) for d in geography.depths]

    for index, invariant in enumerate(facts.invariants):
        table = by_depth[invariant.depth].regroup(new_cell=invariant.marginal.row_of_cell)
        shape = geography.size(invariant.depth), len(invariant.marginal)
        measurements.write_invariant(index, table.dense(*shape))

    # Areas come before the parts, so that a run with all its parts has everything.
    for area, query in plan.areas.items():
        names, area_of_leaf = geography.area(area)
        located = records.regroup(area_of_leaf)
        totals = sum_by(located.unit, located.count, len(names))
        measurements.write_area(
            area, source.noisy_counts(totals, plan.budget_of(query), f"area/{area}")
        )

    def measure(part: Part) -> None:
        layout, queries = measurements.layouts[part.depth], plan.queries[part.depth]
        exact = layout.tabulate(by_depth[part.depth], part.first, part.stop)
        noisy = [
            source.noisy_counts(counts, plan.budget_of(query), f"{part.depth}/{part.first}/{index}")
            for index, (query, counts) in enumerate(zip(queries, exact, strict=True))
        ]
        measurements.write_part(part, np.concatenate(noisy))

    workers.map("Measuring", measure, measurements.missing_parts())
