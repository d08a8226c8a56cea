"""Where values lie between the knots: from a histogram to quantiles, and to the values of records.

All records together were measured on finer knots, which show the heaps on round numbers. Each knot
of a cell gives its mass to a heap on itself and to the gaps on either side, as all records do, but
leaning towards its fuller neighbour.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation.amounts.cells import knot_posteriors

_TINY = 1e-30
_HEAP = 2.0  # times the mass that its neighbours suggest, and two deviations more
_NEIGHBOURS = 3


class Shape(NamedTuple):
    """Each gap between two knots is a run of segments, of which a heap has no length."""

    knots: Floats
    parts: Floats  # by knot: the mass of all records to its left, on it, and to its right
    starts: Ints  # of each gap's segments
    ends: Floats  # by segment: its lowest and its highest value
    running: Floats  # by segment: the share so far of what its left and its right knot give
    warps: Floats  # by gap, in several rows: the share of its records that its middle moves by


def fine_masses(knots: Floats, masses: Floats, fine: Floats, seen: Floats, noise: float) -> Floats:
    """Return the masses of the fine knots, from their noisy values and the coarse histogram."""
    density = np.interp(fine, knots, np.log(masses / _widths(knots) + _TINY))
    expected = np.exp(density) * _widths(fine)
    excess = ((seen - expected) ** 2 - noise - expected).sum() / (expected**2).sum()
    return knot_posteriors(expected, expected + max(excess, 0.01) * expected**2, seen, noise)


def shape_of(knots: Floats, fine: Floats, masses: Floats) -> Shape:
    """Return the shape of records that have these masses on the fine knots."""
    widths, halves = _widths(fine), np.diff(fine) / 2
    around = sliding_window_view(
        np.pad(masses / widths, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1
    )
    adjacent = around[:, [_NEIGHBOURS - 1, _NEIGHBOURS + 1]].mean(axis=1)
    usual = np.maximum(np.median(around, axis=1), adjacent) * widths
    smooth = np.where(masses > _HEAP * usual + 2 * np.sqrt(usual), usual, masses)
    density, heaps = smooth / widths + 1e-9 * masses.sum() / len(fine) / widths, masses - smooth
    # Each fine gap has a heap at its start, and two halves.
    lows = np.column_stack([fine[:-1], fine[:-1], fine[:-1] + halves]).ravel()
    highs = np.column_stack([fine[:-1], fine[:-1] + halves, fine[1:]]).ravel()
    inner = np.where(np.isin(fine, knots), 0, heaps)[:-1]
    held = np.column_stack([inner, density[:-1] * halves, density[1:] * halves]).ravel()
    starts = 3 * np.searchsorted(fine, knots)
    gap = np.repeat(np.arange(len(knots) - 1), np.diff(starts))
    upper = ((lows + highs) / 2 - knots[gap]) / np.diff(knots)[gap]
    given = held[:, None] * np.column_stack([1 - upper, upper])
    totals = np.add.reduceat(given, starts[:-1])
    running = np.cumsum(given / totals[gap], axis=0) - gap[:, None]
    parts = np.column_stack(
        [np.append(0, totals[:, 1]), heaps[starts // 3], np.append(totals[:, 0], 0)]
    )
    parts[:, 1] += 1e-3 * parts.sum(axis=1)
    return Shape(
        knots,
        parts,
        starts,
        np.column_stack([lows, highs]),
        running.clip(0, 1),
        np.zeros((1, len(knots))),
    )


def _widths(knots: Floats) -> Floats:
    return np.convolve(np.diff(knots), [0.5, 0.5])


@inner_kernel
def _spread(shape: Shape, masses: Array, leans: Floats, running: Floats) -> None:
    """Fill in the running share of each knot's three parts: left of it, on it and right of it."""
    parts, count, whole = shape.parts, len(shape.knots), 0.0
    for k in range(count):
        leans[k] = np.cbrt(masses[k] / (parts[k, 0] + parts[k, 1] + parts[k, 2]))
    for k in range(count):
        left, on = parts[k, 0] * leans[max(k - 1, 0)], parts[k, 1] * leans[k]
        right = parts[k, 2] * leans[min(k + 1, count - 1)]
        scale = masses[k] / (left + on + right + _TINY)
        running[3 * k], running[3 * k + 1] = whole + left * scale, whole + (left + on) * scale
        running[3 * k + 2] = whole = whole + masses[k]
    for place in range(3 * count):
        running[place] = running[place] / whole if whole > 0 else (place + 1) / (3 * count)


@inner_kernel
def _quantile(
    shape: Shape, running: Floats, rank: float, knot: int, warp: int
) -> tuple[float, int]:
    """Return the value of a rank, and the last knot that is not above it. It starts from `knot`."""
    last = len(shape.knots) - 1
    while knot < last and rank > running[3 * knot + 3]:
        knot += 1
    if knot == last or rank <= running[3 * knot + 1]:
        return shape.knots[knot], knot
    rank -= running[3 * knot + 1]
    left, right = (
        running[3 * knot + 2] - running[3 * knot + 1],
        running[3 * knot + 3] - running[3 * knot + 2],
    )
    rank *= 1 + 4 * shape.warps[warp, knot] * (1 - rank / (left + right))
    first = segment = shape.starts[knot]
    count = shape.starts[knot + 1] - first
    while count > 1:
        half = count >> 1
        before = segment + half - 1
        segment += half * (
            left * shape.running[before, 0] + right * shape.running[before, 1] < rank
        )
        count -= half
    upto = left * shape.running[segment, 0] + right * shape.running[segment, 1]
    below = (left * shape.running[segment - 1, 0] + right * shape.running[segment - 1, 1]) * (
        segment > first
    )
    share = min(max((rank - below) / (upto - below + _TINY), 0.0), 1.0)
    return shape.ends[segment, 0] + share * (shape.ends[segment, 1] - shape.ends[segment, 0]), knot


@kernel
def quantiles(shape: Shape, histograms: Array, ranks: Floats) -> Floats:
    """Return four figures for each cell and each of its ranks: the value, and of the gap that it
    lies in, the share of the records, the width and the slope. On a heap, the share is zero."""
    found = np.zeros((4, *ranks.shape))
    values, shares, widths, slopes = found[0], found[1], found[2], found[3]
    leans, running = np.empty(len(shape.knots)), np.empty(3 * len(shape.knots))
    for cell in range(len(ranks)):
        _spread(shape, histograms[cell], leans, running)
        for column in range(ranks.shape[1]):
            values[cell, column], knot = _quantile(shape, running, ranks[cell, column], 0, 0)
            gap = min(knot, len(leans) - 2)
            widths[cell, column] = shape.knots[gap + 1] - shape.knots[gap]
            slopes[cell, column] = 3 * abs(np.log((leans[gap + 1] + _TINY) / (leans[gap] + _TINY)))
            if values[cell, column] > shape.knots[knot]:
                shares[cell, column] = running[3 * knot + 3] - running[3 * knot + 1]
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
    masses, leans, running = (
        np.empty(factors.shape[1]),
        np.empty(len(shape.knots)),
        np.empty(3 * len(shape.knots)),
    )
    for atom in range(len(rows)):
        _product(factors, rows[atom], masses)
        _spread(shape, masses, leans, running)
        first, whole, passed, knot = starts[atom], 0.0, 0.0, 0
        for place in range(first, starts[atom + 1]):
            whole += weights[order[place]] if len(weights) else 1.0
        due = carried[kinds[atom]] + whole * masses[-1]
        for place in range(first, starts[atom + 1]):
            weight = weights[order[place]] if len(weights) else 1.0
            if not passed and weight < 2 * due and (weight or masses[-1] > 0.5):
                values[order[place]], due, whole = np.nan, due - weight, whole - weight
                continue
            rank = (passed + offsets[atom] * weight) / whole if whole > 0 else offsets[atom]
            values[order[place]], knot = _quantile(
                shape, running, rank, knot, atom % len(shape.warps)
            )
            passed += weight
        carried[kinds[atom]] = due
    return values
