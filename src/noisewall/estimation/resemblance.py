"""What a family's cells should look like before they are measured.

A child resembles its parent. Beyond that, a cell is likely to be large where related cells of the
same unit are (children of a group live with its adults), and where it is large next door.
"""

import math

import numpy as np

from noisewall.arrays import Array, Floats, Ints, classify
from noisewall.compiled import kernel
from noisewall.estimation.family import Family
from noisewall.spec.schema import Schema

_PADDING = 0.5  # records added to both sides of a ratio, so that small groups say little


def related_cells(schema: Schema) -> Array:
    """Layers that group cells with one category in common, and with all but one."""
    codes = [schema.codes(i) for i, attribute in enumerate(schema.attributes) if len(attribute) > 1]
    layers = list(codes) if len(codes) > 1 else []
    if len(codes) > 2:
        layers += [classify(codes[:i] + codes[i + 1 :], len(schema))[0] for i in range(len(codes))]
    return np.array(layers, np.int32).reshape(-1, len(schema))


def like_the_parent(family: Family, totals: Floats) -> Floats:
    """The parent's mix in every child, as far as the child's open cells allow."""
    table = family.is_open * family.column_sums.astype(float)
    for _ in range(0 if family.is_open.all() else 4):
        table *= (totals / np.maximum(table.sum(axis=1), 1e-12))[:, None]
        table *= family.column_sums / np.maximum(table.sum(axis=0), 1e-12)
    return table * (totals / np.maximum(table.sum(axis=1), 1e-12))[:, None]


def features(family: Family, related: Array, base: Floats, estimate: Floats) -> Floats:
    """[feature, row, column]: how far a cell's relatives lie above the parent's mix.

    The cell's own estimate is left out, so that its measurement does not count twice.
    """
    return _features(related, family.cells, np.argsort(family.units), base, estimate)


@kernel
def _features(related: Array, cells: Ints, order: Ints, base: Floats, estimate: Floats) -> Floats:
    rows, columns = base.shape
    result = np.zeros((len(related) + 3, rows, columns))
    for layer in range(len(related)):
        groups = np.zeros(columns, np.int64)
        largest = 0
        for column in range(columns):
            groups[column] = related[layer, cells[column]]
            largest = max(largest, groups[column])
        found, expected = np.zeros(largest + 1), np.zeros(largest + 1)
        for row in range(rows):
            for column in range(columns):
                found[groups[column]] += estimate[row, column]
                expected[groups[column]] += base[row, column]
            for column in range(columns):
                above = max(found[groups[column]] - estimate[row, column], 0.0) + _PADDING
                below = max(expected[groups[column]] - base[row, column], 0.0) + _PADDING
                result[layer, row, column] = math.log(above / below)
            for group in groups:
                found[group] = expected[group] = 0

    # Siblings that follow each other in the geography's order are usually neighbours.
    for place, row in enumerate(order):
        for column in range(columns):
            above = below = _PADDING
            for other in range(max(place - 2, 0), min(place + 3, rows)):
                if other != place:
                    above += estimate[order[other], column] / abs(other - place)
                    below += base[order[other], column] / abs(other - place)
            result[-3, row, column] = math.log(above / below)
            result[-2, row, column] = 1
            result[-1, row, column] = 1 / (1 + base[row, column])
    return result
