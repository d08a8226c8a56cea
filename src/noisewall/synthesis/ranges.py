"""Finding where in a wide range the records lie, by histograms that each refine the last."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.spec.column import Column
from noisewall.synthesis.columns import edges_of, round_edges, steps_of, ticks_in_a_day
from noisewall.synthesis.density import Axis, NoisyHistogram, estimate
from noisewall.synthesis.levels import Shape, Variable, denoised
from noisewall.synthesis.marginals import NoisyColumn
from noisewall.synthesis.meter import Meter, Quantity
from noisewall.synthesis.roundness import Roundness

# The parts of a range's share that go to a rough histogram, the main one and the roundness.
_ROUGH, _MAIN, _ROUNDNESS = Fraction(2, 5), Fraction(6, 5), Fraction(1, 4)
_MAX_HISTOGRAMS = 5
MOST_SPENT = _ROUGH * (_MAX_HISTOGRAMS - 1) + _MAIN + _ROUNDNESS

_FIRST_PARTS, _MAX_PARTS = 10, 20  # even ones: of the range, and of a cell that is split
_MAX_CELLS = 128  # of equal counts
_UNRESOLVED = 1 / 3  # a cell with this share of the records hides their shape
_CROWDED = 4  # times the count that a cell should hold
_WIDEST_MERGED = 0.7  # on the axis, where in the tails that is a factor of two
_RARE = {False: 4.3, True: 7.6}  # Gaussian and geometric noise pass these once in 100,000 times
_CLEAR = 3  # standard deviations


def measure_range(
    meter: Meter, quantity: Quantity, column: Column, cuts: Iterable[int], share: Fraction
) -> Variable:
    """Return a range of steps with cells that suit the records. The `cuts` are among its edges."""
    ticks, unit = steps_of(column).ticks, ticks_in_a_day(column) or 1
    points = () if column.is_time else (ticks[0], 0, ticks[-1])  # values heap up there
    kept = _within(ticks, [*cuts, *points, *(point + 1 for point in points)])
    found = _histograms(meter, quantity, column, kept, unit, share)
    histograms = [_ordered(marginal) for marginal in found]
    best, last = min(found, key=lambda own: own.variance), found[-1]
    rough, axis = denoised(last), _axis(last, kept)
    roundness, alone = Roundness.even(), _apart(edges_of(last.cells), kept)
    if not (column.is_time or steps_of(column).offset or alone.all()):
        roundness = Roundness.measured(
            meter, quantity, last.cells, rough, alone, 4 * axis.spread, share * _ROUNDNESS
        )
    edges = np.unique(np.hstack([axis.grid(kept[[0, -1]], unit), *(h.edges for h in histograms)]))
    counts = estimate(edges, roundness.exposure(edges), histograms, axis, _RARE[meter.pure])
    weights = [1 / own.deviation**2 for own in found]
    listed = np.average([own.counts[len(own.counts) - 1] for own in found], weights=weights)
    counts = np.append(counts, [max(listed, best.deviation / 100)] * len(column.listed))
    cells = column.in_runs(edges.tolist())
    # Each of the main histogram's cells brings its variance once.
    variances = best.variance * np.diff(
        np.interp(edges_of(cells), edges_of(best.cells), np.arange(len(best.cells) + 1))
    )
    alone = _apart(edges_of(cells), kept) & (counts > _CLEAR * best.deviation)
    sizes = np.sqrt(counts * np.diff(axis(edges_of(cells)))) * ~alone
    shape = Shape(roundness, alone, sizes * counts[~alone].sum() / max(sizes.sum(), 1e-9))
    return Variable(cells, quantity, counts, counts, variances, True, shape)


def _histograms(
    meter: Meter, quantity: Quantity, column: Column, kept: Ints, unit: int, share: Fraction
) -> list[NoisyColumn]:
    """Measure rough histograms until one shows the shape, then the main one, and then further
    rough ones while a cell is crowded."""
    ticks = range(kept[0], kept[-1])
    sizes = [] if column.is_time else [k * 10**power for power in range(16) for k in (1, 3)]
    sizes = [sign * size for size in sizes if size < len(ticks) / _FIRST_PARTS for sign in (1, -1)]
    edges = _within(ticks, [*kept, *sizes, *round_edges(ticks, _FIRST_PARTS, unit)])
    found, has_main = [meter.count(quantity, column.in_runs(edges.tolist()), share * _ROUGH)], False
    for left in reversed(range(_MAX_HISTOGRAMS - 1)):
        counts = denoised(found[-1])[: len(edges) - 1]
        total, deviation = counts.sum(), meter.deviation(share * _MAIN)
        usual = max(total / _MAX_CELLS, math.sqrt(total * deviation) / 2, _CLEAR * deviation, 1)
        fullest = counts[np.diff(edges) > unit].max(initial=0)
        if has_main and fullest < _CROWDED * usual:
            break
        is_main = not has_main and (not left or fullest < max(_UNRESOLVED * total, 2 * usual))
        has_main |= is_main
        merged = _merged(edges, counts, usual, deviation, _axis(found[-1], kept))
        edges = _within(ticks, [*kept, *merged, *_split(edges, counts / usual, unit, column)])
        cells = column.in_runs(edges.tolist())
        found.append(meter.count(quantity, cells, share * (_MAIN if is_main else _ROUGH)))
    return found


def _merged(edges: Ints, counts: Floats, usual: float, deviation: float, axis: Axis) -> list[int]:
    """Return the edges that are left when neighbours join, up to the `usual` count. A tail keeps
    narrower cells as long as they stand out from the noise."""
    places, left, start, held = axis(edges), [], 0, 0.0
    for cell, count in enumerate(counts):
        is_wide = places[cell + 1] - places[start] > _WIDEST_MERGED
        if held + count > usual or (is_wide and max(held, count) > deviation):
            left.append(int(edges[cell]))
            start, held = cell, 0.0
        held += count
    return left


def _split(edges: Ints, fullness: Floats, unit: int, column: Column) -> list[int]:
    """Return round edges within the cells that hold more than they should."""
    added: list[int] = []
    for (low, high), times in zip(pairwise(edges.tolist()), fullness, strict=True):
        if times > 1.5:
            added += round_edges(range(low, high), min(1.5 * times, _MAX_PARTS), unit)
        if times > _CROWDED and not column.is_time:
            added.append(low + 1)  # A heap would lie on the edge, which is round.
    return added


def _within(ticks: range, edges: Iterable[int]) -> Ints:
    return np.unique(np.clip([ticks.start, ticks.stop, *edges], ticks.start, ticks.stop))


def _apart(edges: Ints, kept: Ints) -> Mask:
    """Return which cells are a single value that is always counted alone, or the listed one."""
    return np.isin(edges[:-1], [*kept[:-1][np.diff(kept) == 1], kept[-1]])


def _ordered(marginal: NoisyColumn) -> NoisyHistogram:
    edges = np.array(marginal.cells.edges)
    return NoisyHistogram(
        edges, marginal.counts[: len(edges) - 1].astype(float), marginal.deviation
    )


def _axis(marginal: NoisyColumn, kept: Ints) -> Axis:
    """Return an axis for the bulk of the records, as far as it stands out from the noise."""
    own = _ordered(marginal)
    counts = np.maximum(own.counts - own.deviation, 0) * ~_apart(own.edges, kept)
    return Axis.of(own.edges, counts + 1e-9)
