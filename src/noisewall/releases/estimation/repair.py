"""The fallback for a family that has no feasible solution.

The parent's estimate was made without full knowledge of its children's limits, so it is changed
as little as possible. The published tables are sums of the lowest level, and follow that change.
Invariants are never touched, and a bound is broken only where they leave no other way.
"""

import numpy as np

from noisewall.compute.arrays import Array, Histogram, Ints, classify, sum_by
from noisewall.compute.pieces import within
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.integer import IntegerProgram
from noisewall.releases.estimation.limits import Limits, Ranges
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Schema

_BOUND_PENALTY = 1000.0  # for each record, against 1 for each record moved in a parent


def repair(
    facts: Facts, limits: Limits, tile: Tile, ranges: Ranges, parents: Histogram, failed: int
) -> tuple[range, Histogram] | None:
    """Return the run of parents that were revised to make their families feasible, and all parents.

    Parents count from the tile's first. The children's `ranges` are widened in place where a
    bound must give way. The search starts with the failed parent alone. Where invariants of higher
    levels forbid that, it takes in the parent's siblings, then its cousins, as far as the tile
    reaches. None if that is not enough; a whole level is, as the true counts are a solution.
    """
    geography, tried = facts.geography, range(0)
    for scope in reversed(range(tile.depth)):
        ancestor = geography.ancestors(scope, tile.depth - 1, tile.parents)[failed]
        kin = geography.descendants(scope, tile.depth - 1, range(ancestor, ancestor + 1))
        run = range(*within(kin, tile.parents))
        if run == tried:
            continue
        part, tried = Tile.under(geography, tile.depth, tile.parents[run.start : run.stop]), run
        own = Ranges(*(side[slice(*within(part.units, tile.units))] for side in ranges))
        revised = _repair_run(facts, limits, part, own, parents.between(run.start, run.stop))
        if revised is not None:
            kept = (parents.unit < run.start) | (parents.unit >= run.stop)
            others = parents.unit[kept], parents.cell[kept], parents.count[kept]
            return run, Histogram.merge((others, revised.shifted(run.start)))
    return None


def _repair_run(
    facts: Facts, limits: Limits, tile: Tile, ranges: Ranges, parents: Histogram
) -> Histogram | None:
    """Return the nearest counts of a tile's parents that their children can have, or None."""
    geography, depth, count = facts.geography, tile.depth, len(tile.parents)
    parent_of_child = tile.parent_of_unit(geography)
    higher = [invariant for invariant in facts.invariants if invariant.depth < depth]
    # The children's atoms are too coarse to see the invariants above them.
    piece_of_cell, cell_of_piece = classify(
        [limits.layers[-1], *(invariant.marginal.row_of_cell for invariant in higher)],
        len(facts.schema),
    )
    pieces = len(cell_of_piece)
    current = parents.regroup(new_cell=piece_of_cell).dense(count, pieces)

    program = IntegerProgram(len(tile.units), pieces)
    layers, (low, high) = limits.layers[:, cell_of_piece], ranges
    program.limit_groups(layers, limits.invariant, low, high, _BOUND_PENALTY)
    program.limit(parent_of_child[:, None] * pieces + np.arange(pieces), current, current, 1.0)
    for invariant in higher:
        holders = geography.ancestors(invariant.depth, depth - 1, tile.parents)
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
