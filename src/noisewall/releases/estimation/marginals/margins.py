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
    variance: Floats


@kernel
def row_sums(table: Floats, rows: Ints, size: int) -> Floats:
    """Return the margin of each unit's table."""
    sums = np.zeros((len(table), size))
    for unit in range(len(table)):
        for row in range(len(rows)):
            sums[unit, rows[row]] += table[unit, row]
    return sums


def raked(table: Floats, margins: list[Margin]) -> Floats:
    """Return the table with the same odds ratios and these margins, by proportional fitting."""
    table = np.maximum(table, TINY)
    for rows, wanted, _ in margins * (_ROUNDS if len(margins) > 1 else 1):
        _scale(table, rows, wanted)
    return np.maximum(table, TINY)


@kernel
def _scale(table: Floats, rows: Ints, wanted: Floats) -> None:
    sums = row_sums(table, rows, wanted.shape[1])
    for unit in range(len(table)):
        for row in range(wanted.shape[1]):
            sums[unit, row] = (wanted[unit, row] + TINY) / sums[unit, row]
        for row in range(len(rows)):
            table[unit, row] *= sums[unit, rows[row]]


def conditioned(mean: Floats, variance: Floats, margins: list[Margin]) -> tuple[Floats, Floats]:
    """Return a posterior's means and variances, given those of its margins."""
    mean, variance = mean + TINY, variance + TINY
    for rows, wanted, _ in margins * (_ROUNDS if len(margins) > 1 else 2):
        _tilt(mean, variance, rows, wanted)
    free, inherited = variance.copy(), np.zeros_like(variance)
    for rows, _, error in margins:
        share = variance / row_sums(variance, rows, error.shape[1])[:, rows]
        inherited = inherited * (1 - share) + share**2 * error[:, rows]
        free *= 1 - share
    return mean, free + inherited


@kernel
def _tilt(mean: Floats, variance: Floats, rows: Ints, wanted: Floats) -> None:
    """Share out each row's gap by variance, as `tilted` does."""
    sums, spread = row_sums(mean, rows, wanted.shape[1]), row_sums(variance, rows, wanted.shape[1])
    for unit in range(len(mean)):
        for row in range(len(rows)):
            own, above = mean[unit, row], rows[row]
            moved = (
                (wanted[unit, above] - sums[unit, above])
                * variance[unit, row]
                / spread[unit, above]
            )
            mean[unit, row] = own + moved if moved >= 0 else own * own / (own - moved)
