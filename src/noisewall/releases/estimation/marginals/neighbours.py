"""What neighbouring categories and units say of a count, beyond its margins and its parent."""

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.posterior import ratios
from noisewall.releases.strategy.lattice import Lattice, Node


def adjacent_rows(lattice: Lattice, node: Node) -> list[Ints]:
    """Return, for each ordered axis, each row's nearest rows along it, by step and row.

    The steps are 1, -1, 2, -2 and so on. The number of rows stands for none.
    """
    schema, table, found = lattice.schema, lattice.tables[node], []
    codes = [schema.codes(axis, table.first_cell) for axis in table.attributes]
    for place, axis in enumerate(table.attributes):
        if (count := _ordered(lattice, axis)) < tuning.NEIGHBOURS - 1:
            continue
        others = [own for index, own in enumerate(codes) if index != place]
        order = np.lexsort((codes[place], *others))
        rows = np.full((tuning.NEIGHBOURS, len(table)), len(table))
        for step in range(1, tuning.NEIGHBOURS // 2 + 1):
            low, high = order[:-step], order[step:]
            is_pair = np.all(
                [codes[place][high] < count, *(o[low] == o[high] for o in others)], axis=0
            )
            rows[2 * step - 2, low[is_pair]] = high[is_pair]
            rows[2 * step - 1, high[is_pair]] = low[is_pair]
        found.append(rows)
    return found


def _ordered(lattice: Lattice, axis: int) -> int:
    """Return how many of a dimension's first categories are steps, bins or runs of them."""
    schema = lattice.schema
    groups = schema.groups(axis)[: schema.attributes[schema.source(axis)].ordered]
    return int(groups[-1]) + 1 if len(groups) and (np.diff(groups) >= 0).all() else 0


def neighbour_features(
    adjacent: list[Ints], nearest: Ints | None, values: Floats, noise: Floats, expected: Floats
) -> list[Floats]:
    """Return the logarithm of how far each count's near and farther neighbours exceed theirs.

    The neighbours are the `adjacent` rows in its own unit, and its row in the `nearest` units.
    """
    axes = [(1, rows) for rows in adjacent] + ([] if nearest is None else [(0, nearest)])
    if not axes:
        return []
    # These are the weights of a Bayes estimate of a shared ratio, which starts at 1 ± 1.
    weight = expected / (noise + expected * ratios(expected, tuning.FIRST_DISPERSION))
    found, known = (np.pad(weight * own, (0, 1)) for own in (values, expected))
    features, units, rows = [], *values.shape
    for axis, steps in axes:
        above, below = np.ones((2, units, rows))
        for step, own in enumerate(steps, 1):
            above += found[:units, own] if axis else found[own, :rows]
            below += known[:units, own] if axis else known[own, :rows]
            if step in (2, len(steps)):
                features.append(np.log(np.maximum(above, 0.5) / below))
    return features
