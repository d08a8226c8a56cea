"""From a cell's histogram to its quantiles, and to the values of its records.

Its density is that of all records, times a function whose log is linear between the knots. The one
that has the cell's histogram is the nearest to all records that does, in relative entropy.
"""

import math

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation.amounts.shape import STEEPEST, Shape

_TINY = 1e-30
_NEWTON_STEPS, _LONGEST_STEP, _RIDGE = 8, 3.0, 0.01
_MOST_KNOTS_TO_FIT = 300  # Closer ones leave little room between them.
_EXACT_ENOUGH = 0.002  # a share of the records
_WITHIN_CHANCE = 0.1  # of the root of their number


@inner_kernel
def _gap(shape: Shape, gap: int, slope: float) -> tuple[float, float, float]:
    """Return the log of a gap's mass under a slope, and the mean and the variance of its places."""
    bounded = min(max(slope, -STEEPEST), STEEPEST - 1e-9)
    step = int(bounded + STEEPEST)
    part, middle = bounded + STEEPEST - step, shape.middles[gap, step]
    variance = shape.middles[gap, step + 1] - middle
    log = shape.logs[gap, step] + part * (middle + part * variance / 2)
    # Beyond the tables, the mass stays with the end that it has gone to.
    return log + max(slope - bounded, 0.0), middle + part * variance, variance


@inner_kernel
def _fit(
    shape: Shape, masses: Array, records: float, running: Array, slopes: Array, work: Floats
) -> None:
    """Fill in the share of the records before each gap, and its slope, by Newton's method."""
    count, whole = len(shape.knots), _TINY
    logs, left, right, diagonal, beside, step = work[0], work[1], work[2], work[3], work[4], work[5]
    for k in range(count):
        whole += masses[k]
    for k in range(count):
        logs[k] = math.log((masses[k] / whole + 1e-12) / shape.masses[k])
    for attempt in range(_NEWTON_STEPS if count <= _MOST_KNOTS_TO_FIT else 1):
        for k in range(count if attempt else 0):
            logs[k] += min(max(step[k], -_LONGEST_STEP), _LONGEST_STEP)
        left[0] = right[count - 1] = diagonal[0] = misfit = 0.0
        for k in range(count - 1):
            slopes[k] = logs[k + 1] - logs[k]
            log, middle, variance = _gap(shape, k, slopes[k])
            mass = math.exp(logs[k] + log) + _TINY
            right[k], left[k + 1] = mass * (1 - middle), mass * middle
            beside[k] = mass * max(middle - middle * middle - variance, 0.0)
            diagonal[k], diagonal[k + 1] = (
                diagonal[k] + right[k] - beside[k],
                left[k + 1] - beside[k],
            )
        for k in range(count):
            misfit += abs(left[k] + right[k] - masses[k] / whole)
        if misfit < _EXACT_ENOUGH + _WITHIN_CHANCE / math.sqrt(records + 1e-9):
            break
        for k in range(count):  # The equations are tridiagonal.
            fitted = left[k] + right[k]
            diagonal[k] += _RIDGE * fitted
            step[k] = fitted * math.log((masses[k] / whole + 1e-12) / fitted)
            if k:
                diagonal[k] -= beside[k - 1] ** 2 / diagonal[k - 1]
                step[k] -= step[k - 1] * beside[k - 1] / diagonal[k - 1]
        for k in range(count - 1, -1, -1):
            step[k] = (step[k] - (beside[k] * step[k + 1] if k < count - 1 else 0)) / diagonal[k]
    # However near the fit has come, each knot gives all its mass to the gaps beside it.
    passed = 0.0
    for k in range(count):
        own = masses[k] / whole if whole > _TINY else 1 / count
        running[k], passed = passed + own * left[k] / (left[k] + right[k]), passed + own


@inner_kernel
def _quantile(
    shape: Shape, running: Array, slopes: Array, rank: float, gap: int, warp: int
) -> tuple[float, int]:
    """Return the value of a rank, and its gap, which is sought from `gap` on."""
    while gap < len(shape.knots) - 2 and rank > running[gap + 1]:
        gap += 1
    rank = min(max((rank - running[gap]) / (running[gap + 1] - running[gap] + _TINY), 0.0), 1.0)
    rank *= 1 + 4 * shape.warps[warp, gap] * (1 - rank)
    slope = min(max(slopes[gap], -STEEPEST), STEEPEST - 1e-6) + STEEPEST
    one, two, part = shape.running[int(slope)], shape.running[int(slope) + 1], slope - int(slope)
    first = segment = shape.starts[gap]
    count = shape.starts[gap + 1] - first
    while count > 1:
        half = count >> 1
        before = segment + half - 1
        segment += half * (one[before] + part * (two[before] - one[before]) < rank)
        count -= half
    upto = one[segment] + part * (two[segment] - one[segment])
    below = (one[segment - 1] + part * (two[segment - 1] - one[segment - 1])) * (segment > first)
    share = min(max((rank - below) / (upto - below + _TINY), 0.0), 1.0)
    return shape.ends[segment, 0] + share * (shape.ends[segment, 1] - shape.ends[segment, 0]), gap


@kernel
def fit_gaps(shape: Shape, histograms: Array, records: Floats) -> Array:
    """Return two rows for each cell: the share of its records before each gap, and the slopes."""
    found = np.zeros((len(histograms), 2, len(shape.knots)), np.float32)
    work = np.empty((6, len(shape.knots)))
    for cell in range(len(histograms)):
        _fit(shape, histograms[cell], records[cell], found[cell, 0], found[cell, 1], work)
    return found


@kernel
def quantiles(shape: Shape, gaps: Array, ranks: Floats) -> Floats:
    """Return four figures for each cell and each of its ranks: the value, and of the gap that it
    lies in, the share of the records, the width and the slope. On a knot, the share is zero."""
    found = np.zeros((4, *ranks.shape))
    for cell in range(len(ranks)):
        running, slopes = gaps[cell, 0], gaps[cell, 1]
        for column in range(ranks.shape[1]):
            value, gap = _quantile(shape, running, slopes, ranks[cell, column], 0, 0)
            is_inside = shape.knots[gap] < value < shape.knots[gap + 1]
            found[0, cell, column] = value
            found[1, cell, column] = (running[gap + 1] - running[gap]) * is_inside
            found[2, cell, column] = shape.knots[gap + 1] - shape.knots[gap]
            found[3, cell, column] = abs(slopes[gap])
    return found


@inner_kernel
def _product(factors: Array, rows: Ints, masses: Floats) -> None:
    whole = 0.0
    for k in range(len(masses)):
        masses[k] = 1.0
        for row in rows:
            masses[k] *= factors[row, k]
        whole += masses[k]
    for k in range(len(masses)):
        masses[k] = masses[k] / whole if whole > 0 else factors[rows[0], k]


@kernel
def fitted(factors: Array, rows: Ints, sizes: Floats, cells: Ints, count: int) -> Floats:
    """Return the masses of `count` cells, if each atom's shape is the product of its factors."""
    sums, masses = np.zeros((count, factors.shape[1])), np.empty(factors.shape[1])
    for atom in range(len(rows)):
        _product(factors, rows[atom], masses)
        for k in range(len(masses)):
            sums[cells[atom], k] += sizes[atom] * masses[k]
    return sums


@kernel
def deal(
    shape: Shape,
    factors: Array,
    rows: Ints,
    kinds: Ints,
    starts: Ints,
    order: Ints,
    weights: Floats,
    offsets: Floats,
) -> Floats:
    """Return a value for each record, or NaN: even steps through its atom's distribution.

    `order` has the records by atom. What rounding leaves of the missing ones is carried on to the
    next atom of the same kind.
    """
    values, carried = np.empty(len(order)), np.zeros(kinds.max() + 1)
    masses, work = np.empty(factors.shape[1]), np.empty((8, len(shape.knots)))
    running, slopes = work[6], work[7]
    for atom in range(len(rows)):
        _product(factors, rows[atom], masses)
        _fit(shape, masses, float(starts[atom + 1] - starts[atom]), running, slopes, work)
        first, whole, passed, gap = starts[atom], 0.0, 0.0, 0
        for place in range(first, starts[atom + 1]):
            whole += weights[order[place]] if len(weights) else 1.0
        due = carried[kinds[atom]] + whole * masses[-1]
        for place in range(first, starts[atom + 1]):
            weight = weights[order[place]] if len(weights) else 1.0
            if not passed and weight < 2 * due and (weight or masses[-1] > 0.5):
                values[order[place]], due, whole = np.nan, due - weight, whole - weight
                continue
            rank = (passed + offsets[atom] * weight) / whole if whole > 0 else offsets[atom]
            values[order[place]], gap = _quantile(
                shape, running, slopes, rank, gap, atom % len(shape.warps)
            )
            passed += weight
        carried[kinds[atom]] = due
    return values
