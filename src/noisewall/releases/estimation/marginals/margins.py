"""Making tables agree with their margins. Arrays have a row for each unit."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation.marginals.levels import TINY

_ROUNDS = 4


class Margin(NamedTuple):
    rows: Ints  # that each of the table's rows adds to
    counts: Floats
    variance: Floats = np.zeros((0, 0))


@kernel
def row_sums(table: Floats, rows: Ints, size: int) -> Floats:
    """Return the margin of each unit's table."""
    sums = np.zeros((len(table), size))
    for unit in range(len(table)):
        for row in range(len(rows)):
            sums[unit, np.uint64(rows[row])] += table[unit, row]
    return sums


def raked(table: Floats, margins: list[Margin]) -> Floats:
    """Return the table with the same odds ratios and these margins, by proportional fitting."""
    table = np.maximum(table, TINY)
    for rows, wanted, _ in margins * (_ROUNDS if len(margins) > 1 else 1):
        _scale(table, rows, wanted)
    return np.maximum(table, TINY, out=table)


@kernel
def _scale(table: Floats, rows: Ints, wanted: Floats) -> None:
    sums = row_sums(table, rows, wanted.shape[1])
    for unit in range(len(table)):
        for row in range(wanted.shape[1]):
            sums[unit, row] = (wanted[unit, row] + TINY) / sums[unit, row]
        for row in range(len(rows)):
            table[unit, row] *= sums[unit, np.uint64(rows[row])]


def agreeing(mean: Floats, variance: Floats, margins: list[Margin]) -> Floats:
    """Return means that have these margins. The gaps go to the counts with the most variance."""
    mean, variance = mean + TINY, variance + TINY
    spreads = [row_sums(variance, own.rows, own.counts.shape[1]) for own in margins]
    for (rows, wanted, _), spread in [*zip(margins, spreads, strict=True)] * _ROUNDS:
        pull = (wanted - row_sums(mean, rows, wanted.shape[1])) / spread
        _tilt(mean, variance, pull, rows)
    return raked(mean, margins)


def variances_given(mean: Floats, variance: Floats, margins: list[Margin]) -> Floats:
    """Return the variances of counts that must add up to margins with their own errors."""
    free, inherited = variance + TINY, np.zeros_like(variance)
    for rows, sums, error in margins:
        share = (variance + TINY) / row_sums(variance + TINY, rows, error.shape[1])[:, rows]
        inherited = (
            inherited * (1 - share)
            + np.maximum(share, np.minimum(mean / (sums[:, rows] + TINY), 1)) ** 2 * error[:, rows]
        )
        free *= 1 - share
    return free + inherited


def tilted(mean: Floats, variance: Floats, pull: Floats) -> Floats:
    """Return means that have moved by about their variance times the pull, and stay above zero."""
    mean = mean + TINY
    _tilt(mean, variance, np.array(pull, order="C"), np.arange(mean.shape[1]))
    return mean


@kernel
def _tilt(mean: Floats, variance: Floats, pull: Floats, rows: Ints) -> None:
    for unit in range(len(mean)):
        for row in range(len(rows)):
            own, moved = mean[unit, row], variance[unit, row] * pull[unit, np.uint64(rows[row])]
            mean[unit, row] = own + moved if moved >= 0 else own * own / (own - moved)
