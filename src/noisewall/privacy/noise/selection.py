"""Exact sampling for the exponential mechanism.

Floating point only makes proposals. Each is then accepted with a chance that is worked out as
finely as the draw needs, so no candidate is ever rounded away (Ilvento 2020 shows the danger).
"""

import decimal
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.privacy.noise.rejection import uniform_below
from noisewall.privacy.noise.stream import Stream

_TICKETS = 2**36  # of the likeliest candidate
_ROUNDING_MARGIN = 1 + 1e-6


def draw(scores: Ints, rate: Fraction, stream: Stream) -> int:
    """Return an index, with a probability proportional to exp(rate * score)."""
    gaps = scores.max() - scores
    tickets = (np.exp(-gaps * float(rate)) * (_TICKETS * _ROUNDING_MARGIN)).astype(np.int64) + 1
    ends = np.cumsum(tickets)
    while True:
        index = int(np.searchsorted(ends, uniform_below(int(ends[-1]), stream), "right"))
        if _happens(Fraction(_TICKETS, int(tickets[index])), rate * int(gaps[index]), stream):
            return index


def _happens(factor: Fraction, exponent: Fraction, stream: Stream) -> bool:
    """True with the chance factor * exp(-exponent), which is at most 1."""
    uniform, bits = 0, 0
    while True:
        uniform, bits = uniform << 32 | int.from_bytes(stream.next_bytes(4)), bits + 32
        step, slack = Fraction(1, 2**bits) / factor, Fraction(1, 2**bits)
        if _logarithm((uniform + 1) * step, bits) + slack < -exponent:
            return True
        if uniform and _logarithm(uniform * step, bits) - slack > -exponent:
            return False


def _logarithm(number: Fraction, digits: int) -> Fraction:
    context = decimal.Context(prec=digits)
    return Fraction(context.ln(context.divide(number.numerator, number.denominator)))
