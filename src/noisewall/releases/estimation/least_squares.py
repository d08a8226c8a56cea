"""Non-negative least squares for a table whose rows are a family's children.

The problem is to minimise, over x ≥ 0,

    Σ (x[i, j] - mean[i, j])² / variance[i, j]  +  Σ (S[i, g] - measured[i, g])² / softness[i, g]

where S[i, g] is row i's sum over a group g of columns, subject to limits on such sums and to
given column sums. At the optimum x = max(0, mean + variance * m), where m adds up one multiplier
for each group and column that holds the cell. With the other multipliers fixed, each one solves
a piecewise linear equation in one unknown. So the solver sweeps over them (dual coordinate
ascent, with momentum), and a sweep is linear in the size of the table: no matrix is ever formed.
"""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import inner_kernel, kernel

CLOSED = -1e30  # the mean of a cell that must stay zero

TOLERANCE = 2e-3  # in records; rounding moves each cell a hundred times as far
MAX_SWEEPS = 400

_LOOSEST = 0.02  # a cell's least precision, relative to that of a group


class PenaltyTerms(NamedTuple):
    """For each row and group, an interval for its sum: a limit, or a measurement if soft."""

    starts: Ints  # of each group in `members`
    members: Ints
    low: Floats  # [row, group]
    high: Floats
    softness: Floats  # the variance of a measurement, or 0 for a limit


class Problem(NamedTuple):
    mean: Floats  # [row, column]
    precision: Floats  # 1 / variance, and 0 for a cell that is not measured by itself
    terms: PenaltyTerms
    column_sums: Floats  # empty where the columns are free


def solve(problem: Problem, guess: Floats, least: float = 0.0) -> Floats:
    """Return the fitted table. `guess` decides only what the measurements leave open.

    Sweeps crawl if a cell is measured far more loosely than its groups. Such a cell is pulled
    towards the guess, and the guess moves to the solution until it stays there: a proximal
    point method. With a `least` below zero, an empty cell shows how far it is held up to zero.
    """
    mean, precision, terms, column_sums = problem
    sharpest = terms.softness.min(initial=np.inf, where=terms.softness > 0)
    multipliers = np.zeros(terms.low.shape)
    if precision.min() > _LOOSEST / sharpest:
        state = mean.copy()
        _ascend(state, 1 / precision, multipliers, terms, column_sums)
        return np.maximum(state, least)

    floor = _LOOSEST * max(1 / sharpest, precision.max()) or 1.0
    variance = 1 / np.maximum(precision, floor)
    pull = np.where(mean > CLOSED, 1 - precision * variance, 0)
    state = mean + pull * (guess - mean)
    for _ in range(MAX_SWEEPS // 10):
        _ascend(state, variance, multipliers, terms, column_sums)
        fitted = np.maximum(state, 0)
        move, guess = pull * (fitted - guess), fitted
        if np.abs(move).max() < TOLERANCE:
            break
        state += move
    return np.where(guess > 0, guess, state.clip(least, 0))


@kernel
def _ascend(
    state: Floats, variance: Floats, multipliers: Floats, terms: PenaltyTerms, column_sums: Floats
) -> None:
    """Sweep until the table stands still. The table is max(0, state)."""
    rows, columns = state.shape
    column_members = np.arange(rows) * columns
    cells, spreads, duals = state.ravel(), variance.ravel(), multipliers.ravel()
    start, last, last_duals = cells.copy(), cells.copy(), duals.copy()
    run = 0
    for sweep in range(MAX_SWEEPS):
        _sweep_groups(cells, spreads, columns, multipliers, terms)
        for column in range(len(column_sums)):
            shift = _shift(cells, spreads, column_members, column, column_sums[column], 0.0)
            _apply(cells, spreads, column_members, column, shift)

        moved, progress = 0.0, 0.0
        for k in range(len(cells)):
            step = max(cells[k], 0.0) - max(start[k], 0.0)
            moved = max(moved, abs(step))
            progress += step * (cells[k] - last[k]) / spreads[k]
        is_solved = moved < TOLERANCE and _breach(cells, spreads, columns, terms) < TOLERANCE
        if is_solved or sweep == MAX_SWEEPS - 1:
            break
        run = run + 1 if progress > 0 else 0  # momentum that works against the sweep is dropped
        momentum = max(run - 1, 0) / (run + 2)
        _extrapolate(cells, last, momentum)
        _extrapolate(duals, last_duals, momentum)
        for k in range(len(cells)):
            start[k] = cells[k]


@inner_kernel
def _sweep_groups(
    cells: Floats, spreads: Floats, columns: int, multipliers: Floats, terms: PenaltyTerms
) -> None:
    """Make each group's multiplier optimal in turn."""
    starts, members, low, high, softness = terms
    for row in range(len(multipliers)):
        base = row * columns
        for group in range(len(starts) - 1):
            own, soft = multipliers[row, group], softness[row, group]
            inside = members[starts[group] : starts[group + 1]]
            target = low[row, group] - soft * own
            if low[row, group] == high[row, group]:
                shift = _shift(cells, spreads, inside, base, target, soft)
            else:
                free = _sum(cells, spreads, inside, base, -own)[0]
                shift = -own
                if free < low[row, group] or free > high[row, group]:
                    target = min(max(free, low[row, group]), high[row, group])
                    shift = _shift(cells, spreads, inside, base, target, 0.0)
            if shift != 0:
                multipliers[row, group] += shift
                _apply(cells, spreads, inside, base, shift)


@inner_kernel
def _breach(cells: Floats, spreads: Floats, columns: int, terms: PenaltyTerms) -> float:
    """Return how far any sum lies outside its limits, at most."""
    starts, members, low, high, softness = terms
    breach = 0.0
    for row in range(len(low)):
        for group in range(len(starts) - 1):
            if softness[row, group] == 0:
                inside = members[starts[group] : starts[group + 1]]
                total = _sum(cells, spreads, inside, row * columns, 0.0)[0]
                breach = max(breach, low[row, group] - total, total - high[row, group])
    return breach


@inner_kernel
def _sum(
    cells: Floats, spreads: Floats, inside: Ints, base: int, shift: float
) -> tuple[float, float]:
    """Return a group's sum after a shift of its multiplier, and the slope of that sum."""
    total, slope = 0.0, 0.0
    for member in inside:
        value = cells[base + member] + spreads[base + member] * shift
        total += max(value, 0.0)
        slope += spreads[base + member] * (value > 0)
    return total, slope


@inner_kernel
def _shift(
    cells: Floats, spreads: Floats, inside: Ints, base: int, target: float, soft: float
) -> float:
    """Solve sum(shift) + soft * shift = target.

    The left side is convex and piecewise linear, so Newton's method ends on the root.
    """
    shift = 0.0
    total, slope = _sum(cells, spreads, inside, base, shift)
    if slope + soft == 0:
        shift = np.inf  # the least that any one cell needs to reach the target alone
        for member in inside:
            shift = min(shift, (target - cells[base + member]) / spreads[base + member])
        if target <= 0 or shift > 1e20:
            return 0.0
        total, slope = _sum(cells, spreads, inside, base, shift)
    for _ in range(len(inside) + 1):
        if slope + soft == 0:
            break
        shift += (target - total - soft * shift) / (slope + soft)
        previous = slope
        total, slope = _sum(cells, spreads, inside, base, shift)
        if slope == previous:
            break
    return shift


@inner_kernel
def _apply(cells: Floats, spreads: Floats, inside: Ints, base: int, shift: float) -> None:
    for member in inside:
        cells[base + member] += spreads[base + member] * shift


@inner_kernel
def _extrapolate(values: Floats, last: Floats, momentum: float) -> None:
    for k in range(len(values)):
        step = values[k] - last[k]
        last[k] = values[k]
        values[k] += momentum * step
