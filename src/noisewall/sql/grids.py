"""The public grids to which numbers are rounded, so that all sums are of whole numbers."""

import math

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.privacy.statistics import LARGEST_POWER, STEP_BITS, Grid
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Term

_MAX_CANDIDATES = 2**20
_MAX_FRACTIONAL_CANDIDATES = 2**16
_MIN_CANDIDATES = 2**8
_CANDIDATES_IN_ALL = 2**22


def declared_bounds(term: Term) -> Range:
    """They are infinite on a side that the spec and the query leave open."""
    low, high = map(float, term.range())
    if low > high:  # it is always NULL
        return Range(0.0, 0.0)
    far = 2.0**LARGEST_POWER
    return Range(low if abs(low) <= far else -math.inf, high if abs(high) <= far else math.inf)


def is_bounded(bounds: Range) -> bool:
    return math.isfinite(bounds.high - bounds.low)


def for_sums(bounds: Range, whole: bool) -> Grid:
    largest = max(-bounds.low, bounds.high, 2.0**-LARGEST_POWER)
    step = 2.0 ** (math.ceil(math.log2(largest)) - STEP_BITS)
    return _covering(bounds, max(step, 1.0) if whole else step)


def for_quantiles(bounds: Range, whole: bool, groups: int) -> Grid:
    """Return round numbers, and fewer of them when there are many groups."""
    most = _MAX_CANDIDATES if whole else _MAX_FRACTIONAL_CANDIDATES
    count = min(max(_CANDIDATES_IN_ALL // max(groups, 1), _MIN_CANDIDATES), most)
    least = max((bounds.high - bounds.low) / count, for_sums(bounds, whole).step)
    decade = 10.0 ** math.floor(math.log10(least))
    return _covering(bounds, next(n * decade for n in (1, 2, 5, 10, 20) if n * decade >= least))


def offsets(grid: Grid) -> Ints:
    """Return the steps from a quantile to the edges at which its rank is checked."""
    powers = 2 ** np.arange(grid.width.bit_length() + 1)
    return np.concatenate((-powers[::-1], [0], powers))


def _covering(bounds: Range, step: float) -> Grid:
    low = math.floor(bounds.low / step)
    return Grid(step, low, max(math.ceil(bounds.high / step), low + 1))
