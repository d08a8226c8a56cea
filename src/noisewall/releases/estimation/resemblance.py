"""What a family's cells should look like before they are measured.

A child resembles its parent. Beyond that, a cell is likely to be large where related cells of the
same unit are (children of a group live with its adults), and where it is large next door.
"""

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, add_by, classify
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.family import Family
from noisewall.spec.schema import Schema

OWN_FEATURES = 3  # after one for each layer of related cells


def related_cells(schema: Schema) -> Array:
    """Return layers that group cells with one category in common, and with all but one."""
    codes = [schema.codes(i) for i, attribute in enumerate(schema.attributes) if len(attribute) > 1]
    layers = list(codes) if len(codes) > 1 else []
    if len(codes) > 2:
        layers += [classify(codes[:i] + codes[i + 1 :], len(schema))[0] for i in range(len(codes))]
    return np.array(layers, np.int32).reshape(-1, len(schema))


def alike_in_rarity(root_counts: Ints) -> Array:
    """Return layers that set common cells apart from rare ones, which often occur together.

    The common ones are the largest that hold half of the records, or 99% of them.
    """
    order = np.argsort(-root_counts, kind="stable")
    before = (root_counts[order].cumsum() - root_counts[order])[np.argsort(order)]
    return np.array([before < share * root_counts.sum() for share in (0.5, 0.99)], np.int32)


def independent_mix(schema: Schema, cells: Ints, measured: Floats, noise: Floats) -> Floats:
    """Return the cells' shares if the attributes were independent.

    A category that is lost in its noise keeps a part of that noise as its size.
    """
    mix = np.ones(len(cells))
    for index in range(len(schema.attributes)):
        codes = schema.codes(index)[cells]
        least = np.sqrt(add_by(codes, noise)) / tuning.CLEAR
        sizes = np.maximum(add_by(codes, measured), least) + tuning.PADDING
        mix *= sizes[codes] / sizes.sum()
    return mix / mix.sum()


def like_the_parent(family: Family, totals: Floats) -> Floats:
    """Return the parent's mix in every child, as far as the child's open cells allow."""
    if family.is_open.all():
        return totals[:, None] * (family.mix / max(family.mix.sum(), 1e-12))
    return _raked(family.is_open, totals, family.mix)


@kernel
def _raked(is_open: Mask, totals: Floats, mix: Floats) -> Floats:
    """Fit the rows' and the columns' sums in turn, and end with the rows."""
    table, factors, sums = np.zeros(is_open.shape), mix.copy(), np.zeros(len(mix))
    for _ in range(5):
        sums[:] = 0
        for row, total in enumerate(totals):
            found = 0.0
            for column, factor in enumerate(factors):
                found += is_open[row, column] * factor
            scale = total / max(found, 1e-12)
            for column, factor in enumerate(factors):
                table[row, column] = is_open[row, column] * factor * scale
                sums[column] += table[row, column]
        for column, wanted in enumerate(mix):
            factors[column] *= wanted / max(sums[column], 1e-12)
    return table


def features(family: Family, related: Array, near: Ints, base: Floats, estimate: Floats) -> Floats:
    """Return how far each cell's relatives lie above the parent's mix, by feature, row and column.

    The cell's own estimate is left out, so that its measurement does not count twice. Each ratio
    is taken against that of the whole row or column, because the fit uses their sums again.
    """
    found = _features(related, family.cells, near, base, estimate, tuning.PADDING)
    np.log(found[:-2], out=found[:-2])  # NumPy's logarithm is the faster one
    return found


@kernel
def _features(
    related: Array, cells: Ints, near: Ints, base: Floats, estimate: Floats, pad: float
) -> Floats:
    rows, columns = base.shape
    result = np.zeros((len(related) + OWN_FEATURES, rows, columns))
    found, expected = np.zeros((2, max(rows, columns))), np.zeros((2, max(rows, columns)))
    for row in range(rows):
        for column in range(columns):
            found[0, row] += estimate[row, column]
            found[1, column] += estimate[row, column]
            expected[0, row] += base[row, column]
            expected[1, column] += base[row, column]

    for layer in range(len(related)):
        groups, largest = np.zeros(columns, np.int64), 0
        for column in range(columns):
            groups[column] = related[layer, cells[column]]
            largest = max(largest, groups[column])
        sums = np.zeros((2, largest + 1))
        for row in range(rows):
            for column in range(columns):
                sums[0, groups[column]] += estimate[row, column]
                sums[1, groups[column]] += base[row, column]
            for column, group in enumerate(groups):
                own, due = estimate[row, column], base[row, column]
                result[layer, row, column] = _ratio(
                    sums[0, group] - own,
                    sums[1, group] - due,
                    found[0, row] - own,
                    expected[0, row] - due,
                    pad,
                )
            for group in groups:
                sums[0, group] = sums[1, group] = 0

    for row in range(rows):
        for column in range(columns):
            above = below = 0.0
            for rank in range(near.shape[1]):
                above += estimate[near[row, rank], column] / (rank + 2)
                below += base[near[row, rank], column] / (rank + 2)
            own, due = estimate[row, column], base[row, column]
            result[-3, row, column] = _ratio(
                2 * above, 2 * below, found[1, column] - own, expected[1, column] - due, pad
            )
            result[-2, row, column] = 1  # these two let the prior lean towards small or large cells
            result[-1, row, column] = 1 / (1 + due)
    return result


@inner_kernel
def _ratio(
    found: float, expected: float, all_found: float, all_expected: float, pad: float
) -> float:
    scale = (max(all_found, 0.0) + pad) / (max(all_expected, 0.0) + pad)
    return (max(found, 0.0) + pad) / (max(expected, 0.0) * scale + pad)
