"""The knots of an amount's histogram: round numbers that grow geometrically away from zero.

Loose bounds then add only a few knots, and values that are heaped on round numbers lie on one.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

from noisewall.spec.amounts import AmountColumn

# The knots from 100 to 999, which repeat in every power of ten, from the fewest to the most.
LADDERS = (
    (100, 200, 500),
    (100, 150, 200, 300, 500, 700),
    (100, 120, 150, 200, 250, 300, 400, 500, 600, 700, 800, 900),
    (*range(100, 200, 5), *range(200, 1000, 10)),
    tuple(range(100, 1000)),
)
OF_THE_SHAPE = 3  # the ladder that shows where values lie between the knots of a coarser one

_SKEWED = 10**6  # steps
_TOP = 10  # The top is what lies above this part of the bound.


def knots_of(amount: AmountColumn, ladder: int) -> tuple[int, ...]:
    """Return them in steps. Bounds that are close together get even knots as well."""
    low, high, rungs = amount.low, amount.high, LADDERS[ladder]
    round_numbers = (sign * own for own in _rungs(rungs, max(-low, high)) for sign in (1, -1))
    knots = {low, high, *(own for own in (0, *round_numbers) if low < own < high)}
    if has_a_sparse_top(amount, ladder):
        kept = {*_rungs(LADDERS[0], largest := max(-low, high)), -low, high}
        knots = {own for own in knots if _TOP * abs(own) <= largest or abs(own) in kept}
    even = max(_rungs(LADDERS[0], (high - low) // (len(rungs) + 1)), default=1)
    for first, last in () if has_a_sparse_top(amount, ladder) else pairwise(sorted(knots)):
        if last - first > 3 * even:
            knots.update(range(first // even * even + even, last, even))
    return tuple(sorted(knots))


def has_a_sparse_top(amount: AmountColumn, ladder: int) -> bool:
    """Return whether the knots are few near the bounds, since those suggest a skewed amount.

    The noise of its largest knots swamps that of all others in a sum, and few quantiles lie there.
    """
    largest = max(-amount.low, amount.high)
    return ladder < OF_THE_SHAPE and min(largest, amount.high - amount.low) >= max(
        _SKEWED, largest * 0.9
    )


def _rungs(rungs: tuple[int, ...], most: int) -> Iterator[int]:
    for power in range(int(math.log10(max(most, 1))) + 1):
        scaled = (rung * 10**power for rung in rungs)
        yield from (own // 100 for own in scaled if own % 100 == 0 and own <= 100 * most)
