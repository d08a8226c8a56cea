"""Interval arithmetic, on single ranges and on arrays of them.

It gives an expression's bounds from those of its columns, and its margin of error from those of
its aggregates. Privacy never rests on it, because values are clipped to whatever it gives.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class Range(NamedTuple):
    low: Any
    high: Any


EVERYTHING = Range(-math.inf, math.inf)
NOTHING = Range(math.inf, -math.inf)


def hull(*ranges: Range) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(reduce(np.minimum, lows), reduce(np.maximum, highs))


def common(one: Range, other: Range) -> Range:
    return Range(np.maximum(one.low, other.low), np.minimum(one.high, other.high))


def add(one: Range, other: Range) -> Range:
    return Range(one.low + other.low, one.high + other.high)


def negate(one: Range) -> Range:
    return Range(-one.high, -one.low)


def subtract(one: Range, other: Range) -> Range:
    return add(one, negate(other))


def multiply(one: Range, other: Range) -> Range:
    with np.errstate(invalid="ignore"):
        return _corners(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), one, other)


def divide(one: Range, other: Range) -> Range:
    size = absolute(other)
    inverse = Range(np.divide(1.0, size.high), np.divide(1.0, size.low))
    signed = _where(other.low >= 0, inverse, _where(other.high <= 0, negate(inverse), EVERYTHING))
    return multiply(one, signed)


def remainder(one: Range, other: Range) -> Range:
    largest = absolute(other).high
    return Range(np.clip(one.low, -largest, 0), np.clip(one.high, 0, largest))


def absolute(one: Range) -> Range:
    nearest = np.maximum(np.maximum(one.low, -one.high), 0.0)
    return Range(nearest, np.maximum(-one.low, one.high))


def power(base: Range, exponent: Range) -> Range:
    is_natural = (exponent.low == exponent.high) & (exponent.low >= 0) & (exponent.low % 1 == 0)
    base = _where(is_natural & (exponent.low % 2 == 0), absolute(base), base)
    return _where(is_natural | (base.low >= 0), _corners(np.power, base, exponent), EVERYTHING)


def rising(function: Callable[[Any], Any], start: float = -math.inf) -> Callable[[Range], Range]:
    """Return the rule of a non-decreasing function that is defined from `start` up."""
    return lambda one: Range(*(function(np.maximum(end, start)) for end in one))


def settled(one: Range) -> Range:
    """Return the range with an infinite end in place of each that is NaN."""
    return Range(np.fmax(one.low, -math.inf), np.fmin(one.high, math.inf))


def _corners(function: Callable[[Any, Any], Any], one: Range, other: Range) -> Range:
    values = [function(a, b) for a in one for b in other]
    return hull(*map(Range, values, values))


def _where(condition: Any, one: Range, other: Range) -> Range:
    return Range(np.where(condition, one.low, other.low), np.where(condition, one.high, other.high))
