"""Which records make up a change to the counts of atoms."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, Mask, add_by
from noisewall.spec.facts import Facts

_MAX_CANDIDATES = 1000  # cells of an atom, among which the most alike is sought
_STEPS = 16  # a large change is taken in parts of what is left


def changed(facts: Facts, estimate: Histogram, atom_of_cell: Ints, wanted: Ints) -> Histogram:
    """Return the estimate, changed to have the `wanted` counts by leaf and atom.

    Where a unit has too many of one atom and too few of another, a record is altered as little as
    can be. Any other record that leaves goes to a sibling that needs one, so the parent keeps it.
    """
    geography, schema = facts.geography, facts.schema
    family = geography.ancestors(max(geography.lowest - 1, 0), geography.lowest)
    change = wanted - estimate.regroup(new_cell=atom_of_cell).dense(*wanted.shape)
    starts = np.searchsorted(estimate.unit, np.arange(len(family) + 1))
    overall = add_by(estimate.cell, estimate.count, len(schema))
    by_size, counts = np.argsort(-overall, kind="stable"), estimate.count.copy()

    @cache
    def commonest(atom: int) -> Ints:
        return by_size[atom_of_cell[by_size] == atom][:_MAX_CANDIDATES]

    @cache
    def twin(cell: int, atom: int) -> int:
        cells = np.append(commonest(atom), cell)
        codes = [schema.codes(index, cells) for index in range(len(schema.attributes))]
        return int(cells[np.sum([own[:-1] == own[-1] for own in codes], axis=0).argmax()])

    def take(leaf: int, atom: int, number: int, becomes: int | None) -> Iterator[tuple[int, int]]:
        """Yield cells and amounts: the largest, or those with common twins in `becomes`."""
        own = np.arange(starts[leaf], starts[leaf + 1])
        own = own[atom_of_cell[estimate.cell[own]] == atom]
        cells, weights = estimate.cell[own], np.ones(len(own))
        if becomes is not None:
            twins = overall[[twin(cell, becomes) for cell in cells]]
            weights = np.minimum((twins + 0.1) / overall[cells], 1)
        while number:
            chosen = (counts[own] * weights).argmax()
            amount = min(counts[own[chosen]], number // _STEPS + 1)
            counts[own[chosen]] -= amount
            number -= amount
            yield cells[chosen], amount

    spare: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    added = []
    for leaf in _where(np.abs(change).sum(axis=1) > 0):
        own = change[leaf]
        for old, new in product(_where(own < 0), _where(own > 0)):
            number = min(-own[old], own[new])
            added += [(leaf, twin(cell, new), n) for cell, n in take(leaf, old, number, new)]
            own[[old, new]] += number, -number
        for atom in _where(own < 0):
            spare[family[leaf], atom] += take(leaf, atom, -own[atom], None)
    for leaf, atom in np.argwhere(change > 0).tolist():
        lacking, moved = change[leaf, atom], spare[family[leaf], atom]
        while lacking:
            cell, number = moved.pop() if moved else (commonest(atom)[0], lacking)
            added.append((leaf, cell, min(number, lacking)))
            moved += [(cell, number - lacking)] * int(number > lacking)
            lacking -= added[-1][2]
    arrivals = np.array(added, np.int64).reshape(-1, 3).T
    return Histogram.merge(((estimate.unit, estimate.cell, counts), arrivals))


def _where(mask: Mask) -> list[int]:
    return np.flatnonzero(mask).tolist()
