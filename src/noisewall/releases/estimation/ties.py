"""Orders that break ties in rounding.

They follow from the noisy values. So they are the same on every engine and on resuming, and over
many releases they favour no category and no unit.
"""

import zlib

import numpy as np

from noisewall.compute.arrays import Floats, Ints, scatter_key
from noisewall.releases.measurements.store import Measurements

_ENOUGH_VALUES = 1000


def seed_of(measurements: Measurements) -> int:
    """Return a hash of the first noisy values."""
    seed = count = 0
    for part in measurements.parts:
        if count < _ENOUGH_VALUES and measurements.plan.dense_queries(part.depth):
            values = measurements.read(part.depth, part.units)
            seed, count = zlib.crc32(values.astype("<i8").tobytes(), seed), count + len(values)
    return seed


def lots(numbers: Ints, seed: int) -> Floats:
    """Return a value from 0 to 1 for each number, which looks random and changes with the seed."""
    return scatter_key(scatter_key(np.array([seed])) + numbers.astype(np.uint64)) / 2.0**64
