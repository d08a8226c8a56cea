"""Where all records together lie between the knots, from their histogram on finer ones."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from noisewall.compute.arrays import Floats, Ints, owners
from noisewall.releases.estimation.amounts.cells import knot_posteriors

STEEPEST = 24  # slope of a log density across one gap. Every whole one up to it is tabulated.

_TINY = 1e-30
_HEAP = 2.0  # times the mass that its neighbours suggest, and two deviations more
_NEIGHBOURS = 3
_MOST_KNOTS_TO_REGRESS_ON = 300


class Shape(NamedTuple):
    """Each gap between two knots is a run of segments, of which a heap has no length.

    A slope multiplies the density by exp(slope * place), where the place runs from 0 to 1.
    """

    knots: Floats
    masses: Floats  # by knot
    starts: Ints  # of each gap's segments
    ends: Floats  # by segment: its lowest and its highest value
    logs: Floats  # by gap and slope: the log of its mass
    middles: Floats  # by gap and slope: its mean place
    running: Floats  # by slope and segment: the share of its gap up to its end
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
    heaps += 1e-3 * density * widths * np.isin(fine, knots)  # A cell may have a heap of its own.
    # Each fine gap has a heap at its start, and two halves. The last heap comes at the end.
    lows, highs, held = (
        np.append(np.column_stack(three), last)
        for *three, last in (
            (fine[:-1], fine[:-1], fine[:-1] + halves, fine[-1]),
            (fine[:-1], fine[:-1] + halves, fine[1:], fine[-1]),
            (heaps[:-1], density[:-1] * halves, density[1:] * halves, heaps[-1]),
        )
    )
    starts = 3 * np.searchsorted(fine, knots) + (knots == knots[-1])
    gap = owners(np.diff(starts))
    places = ((lows + highs) / 2 - knots[gap]) / np.diff(knots)[gap]
    tilted = held * np.exp(np.arange(-STEEPEST, STEEPEST + 1)[:, None] * places)
    totals = np.add.reduceat(tilted, starts[:-1], axis=1)
    middles = np.add.reduceat(tilted * places, starts[:-1], axis=1) / totals
    running = (np.cumsum(tilted / totals[:, gap], axis=1) - gap).clip(0, 1)
    upper = totals[STEEPEST] * middles[STEEPEST]
    by_knot = np.append(totals[STEEPEST] - upper, 0) + np.append(0, upper)
    tables = np.log(totals).T.copy(), middles.T.copy(), running, np.zeros((1, len(knots)))
    return Shape(knots, by_knot, starts, np.column_stack([lows, highs]), *tables)


def leverage(shape: Shape, rank: float) -> float:
    """Return how much more a quantile's rank varies than the sum of the knots below it does.

    That is much where the records are narrower than a gap, since few of them then reach the knots
    that tell where they lie. The rank is regressed on the knots, under the shape of all records.
    """
    if len(shape.knots) > _MOST_KNOTS_TO_REGRESS_ON:
        return 1.0
    gap = owners(np.diff(shape.starts))
    shares = np.diff(shape.running[STEEPEST] + gap, prepend=0).clip(0) * np.exp(
        shape.logs[gap, STEEPEST]
    )
    shares, masses = shares / shares.sum(), shape.masses / shape.masses.sum()
    hats = np.array(
        [np.interp(shape.ends.mean(axis=1), shape.knots, own) for own in np.eye(len(masses))]
    )

    def below(own: Floats) -> Floats:
        return ((rank - own.cumsum() + own) / (own + _TINY)).clip(0, 1) - rank

    fitted = np.linalg.solve(
        hats * shares @ hats.T + np.diag(0.01 * masses + 1e-12), hats @ (shares * below(shares))
    )
    return max(
        float(np.sqrt(masses) @ fitted**2 / (np.sqrt(masses) @ below(masses) ** 2 + 1e-3)), 1.0
    )


def _widths(knots: Floats) -> Floats:
    return np.convolve(np.diff(knots), [0.5, 0.5])
