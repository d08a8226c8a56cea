"""The statistics that a query asks the kernel for, and the noisy values that come back.

Numbers are discretised on a public grid first, so that all sums and all noise are integers.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.statistics import LARGEST_POWER, STEP_BITS, Grid, Kind
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Term

EstimatedBounds = Mapping[Term, Range | None]  # None where too few people have a value

_MAX_CANDIDATES = 2**20
_MAX_FRACTIONAL_CANDIDATES = 2**16
_MIN_CANDIDATES = 2**8
_CANDIDATES_IN_ALL = 2**22


class QueryMeasurement(NamedTuple):
    """One statistic of every group. "keys" counts people, to select the groups that are shown."""

    statistic: Kind | Literal["keys"]
    argument: Term | None = None
    rank: Fraction | None = None

    @property
    def needs_bounds(self) -> bool:
        return self.statistic in ("sum", "centred", "squares", "quantile")

    def bounds(self, estimated: EstimatedBounds) -> Range | None:
        """Return the clamping bounds, or None if it needs none or they are not known."""
        if (term := self.argument) is None or not self.needs_bounds:
            return None
        return term.bounds if term.is_bounded else estimated.get(term)

    def grid(self, estimated: EstimatedBounds, groups: int = 1) -> Grid:
        """Return the grid to which values are rounded.

        A sum's step is a power of two. A quantile's candidates are round numbers, and there are
        fewer of them when there are many `groups`.
        """
        if self.argument is None or not self.needs_bounds:
            return Grid()
        (low, high), whole = self.bounds(estimated) or (0.0, 1.0), self.argument.whole
        step = 2.0 ** (math.ceil(math.log2(max(-low, high, 2.0**-LARGEST_POWER))) - STEP_BITS)
        step = max(step, 1.0) if whole else step
        if self.statistic == "quantile":
            most = _MAX_CANDIDATES if whole else _MAX_FRACTIONAL_CANDIDATES
            count = min(max(_CANDIDATES_IN_ALL // max(groups, 1), _MIN_CANDIDATES), most)
            least = max((high - low) / count, step)
            decade = 10.0 ** math.floor(math.log10(least))
            step = next(n * decade for n in (1, 2, 5, 10, 20) if n * decade >= least)
        first = math.floor(low / step)
        return Grid(step, first, max(math.ceil(high / step), first + 1))


KEYS = QueryMeasurement("keys")


class NoisyStatistic(NamedTuple):
    """A measurement's noisy values, with a row for each group, in the units of its grid.

    A value that is made of several draws has its own `variance`. A count by which its group was
    selected may be too high by a further `excess`.
    """

    measurement: QueryMeasurement
    values: Floats
    grid: Grid
    noise: Distribution
    variance: Floats | None = None
    excess: Floats | None = None

    @property
    def variances(self) -> Floats:
        if self.variance is None:
            return np.full(len(self.values), float(self.noise.variance))
        return self.variance


class NoisyResult(NamedTuple):
    """Everything of one query that crosses the noise wall."""

    keys: pl.DataFrame  # a row for each group
    statistics: Mapping[QueryMeasurement, NoisyStatistic]  # not those whose bounds are unknown
    bounds: EstimatedBounds


def rank_offsets(grid: Grid) -> Ints:
    """Return the steps from a quantile to the edges at which its rank is checked."""
    powers = 2 ** np.arange(grid.width.bit_length() + 1)
    return np.concatenate((-powers[::-1], [0], powers))
