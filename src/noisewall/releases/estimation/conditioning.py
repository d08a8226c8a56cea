"""Making a table of independent draws add up, one random record at a time.

A cell gains and loses records at the rates of the birth and death process that keeps its
posterior's mean and variance. So records gather where they tend to cluster, and an empty cell
mostly stays empty, which a correction in proportion to the variances would not do.
"""

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import inner_kernel, kernel

_STEPS = 16  # a larger gap is closed in moves of several records


@kernel
def condition(
    table: Ints, mean: Floats, variance: Floats, totals: Ints, column_sums: Ints, seed: int
) -> bool:
    """Change `table` until it has these row and column sums, and return whether it could.

    A cell with the mean zero stays empty. Empty `column_sums` leave the columns free.
    """
    np.random.seed(seed)
    rows, columns = table.shape
    rates, gaps = np.zeros(max(rows, columns)), totals.copy()
    for column in range(len(column_sums)):
        if not _fill(
            table[:, column], mean[:, column], variance[:, column], column_sums[column], rates
        ):
            return False
    if len(column_sums) == 0:
        return _fill(table[0], mean[0], variance[0], totals[0], rates)
    for row in range(rows):
        for column in range(columns):
            gaps[row] -= table[row, column]

    taker = 0
    for giver in range(rows):
        refusals = 0
        while gaps[giver] < 0:
            taker, total = (taker + 1) % rows, 0.0
            for column in range(columns if gaps[taker] > 0 else 0):
                death = _rate(
                    table[giver, column], mean[giver, column], variance[giver, column], -1
                )
                birth = _rate(table[taker, column], mean[taker, column], variance[taker, column], 1)
                rates[column] = total = total + death * birth / (death + birth + 1e-300)
            if total == 0:
                if (refusals := refusals + 1) > rows:
                    return False
                continue
            column, refusals = _choose(rates, total), 0
            amount = min(min(-gaps[giver], gaps[taker]) // _STEPS + 1, table[giver, column])
            table[giver, column] -= amount
            table[taker, column] += amount
            gaps[giver], gaps[taker] = gaps[giver] + amount, gaps[taker] - amount
    return True


@kernel
def _fill(counts: Ints, mean: Floats, variance: Floats, wanted: int, rates: Floats) -> bool:
    """Add or remove records until the counts have the wanted sum."""
    for count in counts:
        wanted -= count
    while wanted:
        sign, total = 1 if wanted > 0 else -1, 0.0
        for at in range(len(counts)):
            rates[at] = total = total + _rate(counts[at], mean[at], variance[at], sign)
        if total == 0:
            return False
        at = _choose(rates, total)
        amount = max(sign * (abs(wanted) // max(_STEPS, len(counts) // _STEPS) + 1), -counts[at])
        counts[at] += amount
        wanted -= amount
    return True


@inner_kernel
def _rate(count: int, mean: float, variance: float, sign: int) -> float:
    """Return the rate of births or of deaths. At the mean, both equal the variance."""
    if mean <= 0:
        return 0.0
    ratio = variance / mean + 1e-9
    return count * ratio if sign < 0 else max(mean + (ratio - 1) * count, 1e-3 * mean * ratio)


@inner_kernel
def _choose(cumulative: Floats, total: float) -> int:
    lot, at = np.random.random() * total, 0
    while cumulative[at] <= lot:
        at += 1
    return at
