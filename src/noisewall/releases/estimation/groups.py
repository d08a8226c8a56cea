"""Groups of cells, as one family sees them: only the cells that its parent has."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import kernel


class Groups(NamedTuple):
    """Group k is called `ids[k]`, and holds the columns `members[starts[k] : starts[k + 1]]`."""

    ids: Ints
    starts: Ints
    members: Ints


def restrict(layers: Array, cells: Ints) -> Groups:
    """Return the groups that hold any of `cells`, layer by layer."""
    return Groups(*_restrict(layers, cells))


@kernel
def _restrict(layers: Array, cells: Ints) -> tuple[Ints, Ints, Ints]:
    max_groups, largest = layers.shape[0] * len(cells), 0
    for layer in layers:
        for cell in cells:
            largest = max(largest, layer[cell])
    index_of = np.zeros(largest + 1, np.int64)  # from 1, so that 0 means not seen
    ids, starts = np.zeros(max_groups, np.int64), np.zeros(max_groups + 2, np.int64)
    found = 0
    for layer in layers:
        for cell in cells:
            group = layer[cell]
            if group >= 0:
                if index_of[group] == 0:
                    ids[found] = group
                    found += 1
                    index_of[group] = found
                starts[index_of[group] + 1] += 1
    for index in range(found + 1):
        starts[index + 1] += starts[index]
    members = np.zeros(starts[found + 1], np.int64)
    for layer in layers:
        for column in range(len(cells)):
            if layer[cells[column]] >= 0:
                index = index_of[layer[cells[column]]]
                members[starts[index]] = column
                starts[index] += 1
    return ids[:found], starts[: found + 1], members


@kernel
def satisfies(table: Ints, groups: Groups, low: Floats, high: Floats) -> bool:
    """Return whether every row's group sums are within limits. A group with no column sums to 0."""
    sums = np.zeros(low.shape)
    for row in range(len(table)):
        for index, group in enumerate(groups.ids):
            total = 0
            for member in range(groups.starts[index], groups.starts[index + 1]):
                total += table[row, groups.members[member]]
            sums[row, group] = total
        for group in range(low.shape[1]):
            if not low[row, group] <= sums[row, group] <= high[row, group]:
                return False
    return True
