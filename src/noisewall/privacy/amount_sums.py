"""The exact sums of an amount, beside their sensitivity.

A record has a mass of at most one: its weight over the cap, if it has a weight. In a histogram it
shares that mass between the two knots around its value, which is linear binning, or gives it to a
last column if it has no value. In a sum it adds its mass times its distance from the centre.
Each part is a whole number that depends on the record alone, so the totals are exact in any order.
A total is then divided and rounded, which moves it by at most one more for each record in it.
"""

import math

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import kernel
from noisewall.errors import KernelError
from noisewall.privacy.budget import Sensitivities, Sensitivity, count_sensitivities
from noisewall.spec.amounts import AmountColumn

ONE = 2**35  # the mass of a record
MAX_RECORDS = 100_000_000  # so that no total overflows


def gain(amount: AmountColumn) -> float:
    """Return the power of two by which a sum's values become whole numbers up to `ONE`."""
    return ONE / 2.0 ** math.ceil(math.log2(amount.reach))


def sensitivities(amount: AmountColumn, is_sum: bool, divisor: int, rows: int) -> Sensitivities:
    """Return those of one query, for a unit with so many rows.

    The sum of a split amount is scaled to one piece of a unit's total. A unit of k pieces moves
    it k times as far, and so loses k times the epsilon, or k² times the rho (Seeman et al. 2023).
    """
    if not 1 <= divisor <= ONE or (amount.piece and not amount.low <= 0 <= amount.high):
        raise KernelError("sums need a divisor, and clamping must not add to a unit's pieces")
    if not is_sum:
        return count_sensitivities(rows * (ONE // divisor + 2))
    size = float(amount.piece) if amount.piece else rows * amount.reach
    most = (math.ceil(size * gain(amount)) + rows) // divisor + rows
    signs = 2 if amount.low < amount.centre else 1
    return {
        "add-remove": Sensitivity.of_one(most),
        "replace": Sensitivity(2 * most, 2 * signs * most**2),
    }


@kernel
def add_records(
    sums: Ints, groups: Array, counts: Array, masses: Floats, values: Floats, knots: Floats
) -> None:
    """Add to each group's histogram. Where `sums` has one column, `knots` are a centre and gain."""
    for row in range(len(groups)):
        group, value, mass = groups[row], values[row], masses[row] if len(masses) else 1.0
        if sums.shape[1] == 1:
            if value == value:
                sums[group, 0] += counts[row] * np.int64(
                    np.rint(mass * (value - knots[0]) * knots[1])
                )
        elif value != value:
            sums[group, -1] += counts[row] * np.int64(mass * ONE)
        else:
            knot, left = np.uint64(0), np.uint64(len(knots) - 1)
            while left > 1:
                half = left >> np.uint64(1)
                knot, left = knot + half if knots[knot + half] <= value else knot, left - half
            above = knot + np.uint64(1)
            upper = np.int64(mass * ONE * ((value - knots[knot]) / (knots[above] - knots[knot])))
            sums[group, knot] += counts[row] * (np.int64(mass * ONE) - upper)
            sums[group, above] += counts[row] * upper
