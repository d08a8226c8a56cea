"""Rigorous bounds on P(|X| ≤ m), to any number of bits.

Numbers are integers over a power of two. Every lower bound is rounded down and every upper bound
up, so the true value always lies between them.
"""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from itertools import accumulate

from noisewall.privacy.distributions import Distribution

_GUARD_BITS = 96  # absorbs the rounding of the longest table's recurrence


def thresholds(noise: Distribution, bits: int) -> tuple[list[int], list[int]]:
    """Lower and upper bounds on 2^bits P(|X| ≤ m), from m = 0 until the tail is below 2^-bits."""
    precision = bits + _GUARD_BITS
    one = 1 << precision
    ratio_low, ratio_high = _exp_of_minus(noise.decay[0], precision)
    step_low, step_high = _exp_of_minus(noise.decay[1], precision)

    lows, highs = [one], [one]
    low = high = 2 * one  # a magnitude above zero has two signs
    # Ratios never rise, so all later masses add up to at most high * ratio / (1 - ratio).
    while (tail := _divide_up(high * ratio_high, one - ratio_high)) >> (_GUARD_BITS - 2):
        low, high = low * ratio_low >> precision, _divide_up(high * ratio_high, one)
        ratio_low = ratio_low * step_low >> precision
        ratio_high = _divide_up(ratio_high * step_high, one)
        lows.append(low)
        highs.append(high)

    total_low, total_high = sum(lows), sum(highs) + tail
    return (
        [(mass << bits) // total_high for mass in accumulate(lows)],
        [min(_divide_up(mass << bits, total_low), 1 << bits) for mass in accumulate(highs)],
    )


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _exp_of_minus(x: Fraction, precision: int) -> tuple[int, int]:
    """Bounds on 2^precision exp(-x), for x ≥ 0."""
    if x > precision:
        return 0, 1
    down, up = Context(precision, ROUND_FLOOR), Context(precision, ROUND_CEILING)
    # Decimal's exp is correctly rounded, so the true value lies between its neighbours.
    low = down.next_minus(down.exp(down.divide(-x.numerator, x.denominator)))
    high = up.next_plus(up.exp(up.divide(-x.numerator, x.denominator)))
    one = 1 << precision
    return math.floor(Fraction(low) * one), min(math.ceil(Fraction(high) * one), one)
