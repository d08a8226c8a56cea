"""The fallback for a family that has no feasible solution.

The parent's estimate was made without full knowledge of its children's limits, so it is changed
as little as possible. The published tables are sums of the lowest level, and follow that change.
Invariants are never touched, and a bound is broken only where they leave no other way.
"""

import numpy as np

from noisewall.arrays import Array, Histogram, Ints, classify, sum_by
from noisewall.errors import InputError
from noisewall.estimation.integer import Program
from noisewall.estimation.limits import Limits
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Schema

_BOUND_PENALTY = 1000.0  # for each record, against 1 for each record moved in a parent


def repair(
    facts: Facts, limits: Limits, depth: int, parents: Histogram, failed: int
) -> tuple[range, Histogram]:
    """The run of parents that were revised so that their families are feasible, and all parents.

    `limits`, of the children at `depth`, is widened in place where a bound must give way. The
    search starts with the failed parent alone. Where invariants of higher levels forbid that,
    it takes in the parent's siblings, then its cousins. It ends at the root at the latest,
    because the true counts are a solution there.
    """
    geography = facts.geography
    for scope in reversed(range(depth)):
        ancestor = geography.ancestors(scope, depth - 1)[failed]
        first, stop = map(int, geography.starts(scope, depth - 1)[ancestor : ancestor + 2])
        revised = _repair_run(
            facts, limits, depth, first, parents.between(first, stop), stop - first
        )
        if revised is not None:
            kept = (parents.unit < first) | (parents.unit >= stop)
            others = parents.unit[kept], parents.cell[kept], parents.count[kept]
            changed = revised.unit + first, revised.cell, revised.count
            return range(first, stop), Histogram.merge((others, changed))
    raise InputError("the invariants in the measurements contradict each other.\nRestore them.")


def _repair_run(
    facts: Facts, limits: Limits, depth: int, first: int, parents: Histogram, count: int
) -> Histogram | None:
    geography = facts.geography
    begin, end = geography.starts(depth - 1, depth)[[first, first + count]]
    parent_of_child = geography.ancestors(depth - 1, depth)[begin:end] - first
    higher = [invariant for invariant in facts.invariants if invariant.depth < depth]
    # The children's atoms are too coarse to see the invariants above them.
    piece_of_cell, cell_of_piece = classify(
        [limits.layers[-1], *(invariant.marginal.row_of_cell for invariant in higher)],
        len(facts.schema),
    )
    pieces = len(cell_of_piece)
    current = parents.regroup(new_cell=piece_of_cell).dense(count, pieces)

    program = Program(end - begin, pieces)
    layers, low, high = (
        limits.layers[:, cell_of_piece],
        limits.low[begin:end],
        limits.high[begin:end],
    )
    program.limit_groups(layers, limits.invariant, low, high, _BOUND_PENALTY)
    program.limit(parent_of_child[:, None] * pieces + np.arange(pieces), current, current, 1.0)
    for invariant in higher:
        holders = geography.ancestors(invariant.depth, depth - 1)[first : first + count]
        rows = invariant.marginal.row_of_cell[cell_of_piece]
        labels = (holders - holders[0])[:, None] * len(invariant.marginal) + rows
        kept = sum_by(labels, current, labels.max() + 1)
        program.limit(labels[parent_of_child], kept, kept)
    table = program.solve()
    if table is None:
        return None

    sums = np.zeros(low.shape)
    for layer in layers:
        np.add.at(sums.T, layer[layer >= 0], table.T[layer >= 0])
    np.minimum(low, sums, out=low)
    np.maximum(high, sums, out=high)
    changes = -current
    np.add.at(changes, parent_of_child, table)
    revised = parents.dense(count, len(facts.schema))
    for parent, piece in zip(*np.nonzero(changes), strict=True):
        _change(revised[parent], piece_of_cell == piece, changes[parent, piece], facts.schema)
    units, cells = np.nonzero(revised)
    return Histogram(units, cells, revised[units, cells])


def _change(counts: Ints, within: Array, change: int, schema: Schema) -> None:
    """Take records from the largest cells, or add them to the cell most like the largest."""
    cells = np.flatnonzero(within)
    if change > 0:
        codes = [schema.codes(index) for index in range(len(schema.attributes))]
        agreement = sum((of[cells] == of[counts.argmax()] for of in codes), np.zeros(len(cells)))
        counts[cells[agreement.argmax()]] += change
    for cell in cells[np.argsort(-counts[cells], kind="stable")]:
        if change >= 0:
            break
        taken = min(counts[cell], -change)
        counts[cell] -= taken
        change += taken
