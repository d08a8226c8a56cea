"""Pairing two lists in every leaf, such as people and seats, so that the pairs fit an estimate.

The pairs are those of greatest entropy, with a penalty for straying from the estimate at each level
that follows the level's noise. Rounding carries its errors on to the next leaves, so that they
cancel in the levels above.
"""

from collections.abc import Callable, Iterator

import numpy as np

from noisewall.compute.arrays import (
    Floats,
    Histogram,
    Ints,
    Mask,
    add_by,
    rank,
    ranks,
    running_starts,
)
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation.result import PartEstimate

_SWEEPS, _LAST_RAKINGS = 20, 10
_FORBIDDEN = 1e-9  # the weight of a pair that is made only if nothing else is left


def pair(
    rows: Histogram,
    columns: Histogram,
    allowed: Callable[[Ints, Ints], Mask],
    turn: Ints,
    guide: PartEstimate | None,
    cell_in_guide: Callable[[Ints, Ints], Ints],
) -> tuple[Ints, Ints, Ints]:
    """Return for each pair that is made its entry in `rows`, its entry in `columns`, and its count.

    Both have the same total in each leaf. Entries of `columns` with an earlier `turn` pick first.
    `allowed` and `cell_in_guide` take the cells of both sides.
    """
    first, stop = (np.searchsorted(rows.unit, columns.unit, side) for side in ("left", "right"))
    order = np.lexsort((turn, columns.unit))
    starts = running_starts((stop - first)[order])
    column = np.repeat(order, np.diff(starts))
    row = ranks(np.diff(starts), first[order])
    kinds = rows.cell[row], columns.cell[column]
    is_allowed = allowed(*kinds)
    weights = np.where(is_allowed, 1, _FORBIDDEN)

    def rake() -> None:
        for entry, counts in ((row, rows.count), (column, columns.count)):
            weights[:] *= (counts / np.maximum(add_by(entry, weights, len(counts)), 1e-200))[entry]

    rake()
    targets = [*_targets(guide, rows.unit[row], cell_in_guide(*kinds))] if guide else []
    for sweep in range(_SWEEPS + _LAST_RAKINGS):
        for index, wanted, variance, multipliers in targets if sweep < _SWEEPS else ():
            sums = add_by(index, weights, len(wanted))
            # A damped Newton step towards the estimate at one level.
            step = (wanted - sums - variance * multipliers) / (np.maximum(sums, wanted) + variance)
            multipliers[:] += step
            weights *= np.exp(step)[index]
        rake()
    kind = rank(kinds[0] * (kinds[1].max(initial=0) + 1) + kinds[1])[0]
    made = _round(weights, is_allowed, kind, row, starts, rows.count.copy(), columns.count[order])
    return row[made > 0], column[made > 0], made[made > 0]


def _targets(
    guide: PartEstimate, leaves: Ints, cells: Ints
) -> Iterator[tuple[Ints, Floats, float, Floats]]:
    """Yield for each measured level: the count that each pair adds to, the guide's values of those
    counts, the variance of their noise, and their multipliers, which start at zero."""
    facts, plan = guide.measurements.facts, guide.measurements.plan
    geography, width, counts = facts.geography, len(facts.schema), guide.counts.read()
    for depth in reversed(geography.depths):
        if precision := sum(1 / plan.variance(q) for q in plan.queries[depth] if q.attributes):
            units = geography.ancestors(depth, geography.lowest)
            index, keys = rank(units[leaves] * width + cells)
            wanted = counts.regroup(units).at(*np.divmod(keys, width)).astype(float)
            yield index, wanted, max(1 / precision, 1e-9), np.zeros(len(keys))


@kernel
def _round(
    weights: Floats, allowed: Mask, kind: Ints, row: Ints, starts: Ints, left: Ints, needs: Ints
) -> Ints:
    """Round column by column: take the whole parts, and then the pairs that are owed most."""
    made, owed = np.zeros(len(weights), np.int64), np.zeros(len(weights))
    promised = np.zeros(len(left), np.int64)  # whole parts that later columns will want
    for entry in range(len(weights)):
        promised[row[entry]] += int(weights[entry])
    for column in range(len(needs)):
        need, first, stop = needs[column], starts[column], starts[column + 1]
        for entry in range(first, stop):
            promised[row[entry]] -= int(weights[entry])
            made[entry] = min(int(weights[entry]), need, left[row[entry]]) * allowed[entry]
            need, left[row[entry]] = need - made[entry], left[row[entry]] - made[entry]
        for _ in range(need):
            best, highest = first, -1.0
            for entry in range(first, stop):
                claim = max(weights[entry] - made[entry], 1e-6 * weights[entry])
                claim *= np.exp(min(max(2 * owed[kind[entry]], -8), 8))
                claim = claim / (claim + 1e3) + (left[row[entry]] > promised[row[entry]])
                if left[row[entry]] > 0 and claim + 2 * allowed[entry] > highest:
                    best, highest = entry, claim + 2 * allowed[entry]
            made[best] += 1
            left[row[best]] -= 1
        for entry in range(first, stop):
            owed[kind[entry]] += weights[entry] - made[entry]
    return made
