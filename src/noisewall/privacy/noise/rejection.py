"""Exact sampling of noise too wide for a table, in integers alone.

These are algorithms 1 to 3 of Canonne, Kamath and Steinke (2020), "The Discrete Gaussian for
Differential Privacy".
"""

import math
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.privacy.distributions import DiscreteGaussian, Distribution
from noisewall.privacy.noise.stream import Stream


def draw(noise: Distribution, size: int, stream: Stream) -> Ints:
    if isinstance(noise, DiscreteGaussian):
        draws = (_gaussian(noise.sigma_squared, stream) for _ in range(size))
    else:
        draws = (_geometric(*noise.scale.as_integer_ratio(), stream) for _ in range(size))
    return np.fromiter(draws, np.int64, size)


def uniform_below(limit: int, stream: Stream) -> int:
    bits = (limit - 1).bit_length()
    while True:
        candidate = int.from_bytes(stream.next_bytes((bits + 7) // 8)) >> (-bits % 8)
        if candidate < limit:
            return candidate


def _survives(numerator: int, denominator: int, stream: Stream) -> bool:
    """True with probability exp(-numerator / denominator)."""
    while numerator > denominator:
        if not _survives(1, 1, stream):
            return False
        numerator -= denominator
    trials = 1
    while uniform_below(denominator * trials, stream) < numerator:
        trials += 1
    return trials % 2 == 1


def _geometric(numerator: int, denominator: int, stream: Stream) -> int:
    """Two-sided geometric noise of scale numerator / denominator."""
    while True:
        steps = uniform_below(numerator, stream)
        if not _survives(steps, numerator, stream):
            continue
        while _survives(1, 1, stream):
            steps += numerator
        magnitude = steps // denominator
        if uniform_below(2, stream):
            return magnitude
        if magnitude:  # zero must not be drawn under both signs
            return -magnitude


def _gaussian(sigma_squared: Fraction, stream: Stream) -> int:
    top, bottom = sigma_squared.as_integer_ratio()
    scale = math.isqrt(top // bottom) + 1
    while True:
        candidate = _geometric(scale, 1, stream)
        # (|x| - σ² / scale)² / (2 σ²), over one denominator
        distance = abs(candidate) * bottom * scale - top
        if _survives(distance**2, 2 * top * bottom * scale**2, stream):
            return candidate
