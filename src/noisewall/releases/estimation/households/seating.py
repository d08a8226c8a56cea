"""Households whose sizes add up to each leaf's residents, and who sits in which."""

import numpy as np

from noisewall.compute.arrays import (
    Floats,
    Histogram,
    Ints,
    add_by,
    classify,
    owners,
    rank,
    ranks,
    scatter_key,
    sum_by,
)
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation.households.pairing import pair
from noisewall.releases.estimation.result import PartEstimate
from noisewall.spec.households import ANY_SIZE, Households
from noisewall.spec.population import Homes, People

_SMALL = 16
_CANDIDATES = 64


def fitted_sizes(households: Households, homes: Homes, residents: Ints, by_class: bool) -> Homes:
    """Return the households with sizes that add up to each leaf's residents.

    Members are added or taken one by one, where that best undoes what earlier leaves did to the
    counts by size. So those counts hardly change in the levels above. Sizes that are known only
    `by_class` give way in proportion to themselves.
    """
    order = np.lexsort((scatter_key(np.arange(len(homes.leaf))), homes.leaf))
    leaves, cells = homes.leaf[order], homes.cell[order]
    limits = households.smallest[cells], households.largest[cells]
    sizes = homes.size[order].clip(*limits)
    starts = np.searchsorted(leaves, np.arange(len(residents) + 1))
    index, distinct = rank(sizes)
    give = np.where((sizes > _SMALL) & by_class, sizes, 1)
    ease = add_by(np.array([*map(_edge, distinct.tolist())], int)[index], give, _SMALL + 32) + 0.5
    occupied = np.sign(limits[1])
    for least, most in (limits, (occupied, occupied * ANY_SIZE)):  # the second rarely has work
        gaps = residents - sum_by(leaves, sizes, len(residents))
        flows = np.zeros((len(households.smallest) + 1, len(ease)))
        _fit(sizes, least, most, cells, starts, gaps, ease, flows)
    order = np.lexsort((sizes, cells, leaves))
    return Homes(leaves[order], cells[order], sizes[order])


@kernel
def _edge(size: int) -> int:
    """Return where a move from this size to the next is tallied. Large sizes share a place."""
    return size if size <= _SMALL else _SMALL + int(np.log2(size / _SMALL))


@kernel
def _fit(
    sizes: Ints,
    least: Ints,
    most: Ints,
    cells: Ints,
    starts: Ints,
    gaps: Ints,
    ease: Floats,
    flows: Floats,
) -> None:
    """Close each leaf's gap by changing `sizes` in place.

    `flows` has the net moves from each size to the next, by cell and at last for all.
    """
    for leaf in range(len(gaps)):
        step, count, turn = 1 if gaps[leaf] > 0 else -1, starts[leaf + 1] - starts[leaf], 0
        for _ in range(abs(gaps[leaf])):
            best, best_edge, lowest = -1, 0, np.inf
            for tried in range(count):
                if tried >= _CANDIDATES and best >= 0:
                    break
                home = starts[leaf] + (turn + tried) % count
                if least[home] <= sizes[home] + step <= most[home]:
                    edge = _edge(sizes[home] + min(step, 0))
                    cost = (step * (flows[cells[home], edge] + flows[-1, edge]) + 1) / ease[edge]
                    if cost < lowest:
                        best, best_edge, lowest = home, edge, cost
            if best < 0:
                break
            sizes[best] += step
            flows[cells[best], best_edge] += step
            flows[-1, best_edge] += step
            turn = best - starts[leaf] + 1


def seated(
    households: Households, counts: Histogram, homes: Homes, joined: PartEstimate | None
) -> People:
    """Return an entry for each person, with a household. The first seats are kept for the rules."""
    leaves, cells = np.repeat(counts.unit, counts.count), np.repeat(counts.cell, counts.count)
    residents, rules = np.flatnonzero(households.residents[cells]), households.rules
    of_person, of_home = households.joined_parts
    kind_of_cell, cell_of_kind = classify([of_person, *(r.cells for r in rules)], len(of_person))

    home, seat = owners(homes.size), ranks(homes.size)
    roles = len(rules) + 1
    role = np.searchsorted(np.cumsum([rule.seats for rule in rules]), seat, "right")
    kind_of_seat = of_home[homes.sized_cells(households)][home] * roles + role
    sides = (leaves[residents], kind_of_cell[cells[residents]]), (homes.leaf[home], kind_of_seat)
    rows, columns = (Histogram.tally(leaf, kind, np.ones_like(kind)) for leaf, kind in sides)

    # By role and kind: who may take a rule's seats, and at last any other seat.
    may_take = np.array([*(rule.cells for rule in rules), households.residents])[:, cell_of_kind]
    for index, rule in enumerate(rules):
        may_take[index + 1 :] &= ~(rule.cells[cell_of_kind] & rule.exact)
    *entries, made = pair(
        rows,
        columns,
        lambda row, column: may_take[column % roles, row],
        columns.cell % roles,
        joined,
        lambda row, column: of_person[cell_of_kind[row]] + column // roles,
    )
    person, taken = (
        _items(leaf, kind, np.repeat(entry, made))
        for (leaf, kind), entry in zip(sides, entries, strict=True)
    )
    of_people = np.full(len(cells), -1)
    of_people[residents[person]] = home[taken]
    return People(leaves, cells, np.ones_like(cells), of_people)


def _items(leaves: Ints, kinds: Ints, entries: Ints) -> Ints:
    """Return a different item for each of the `entries` of the items' histogram, in mixed order."""
    items = np.empty(len(entries), np.int64)
    shuffled = np.lexsort((scatter_key(np.arange(len(kinds))), kinds, leaves))
    items[np.argsort(entries, kind="stable")] = shuffled
    return items
