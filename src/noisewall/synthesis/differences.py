"""Differences of columns that are alike, such as the start and the end of a trip.

A duration or a distance is invisible in the marginals of its two ends, so it becomes a variable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.spec.column import Column
from noisewall.spec.steps import Steps
from noisewall.synthesis.columns import edges_of, steps_of
from noisewall.synthesis.density import quantiles
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.levels import Variable
from noisewall.synthesis.meter import Meter
from noisewall.synthesis.ranges import measure_range

MAX_DIFFERENCES = 3

_ALIKE = 0.12  # the Kolmogorov-Smirnov distance of two columns
# The spread of a difference, as a share of what it would be between independent columns:
_RELATED = 0.85  # below this it is worth a variable
_TIGHT = 0.1  # and below this the levels of the columns are too coarse to show it
_SHARES = ((np.arange(200) + 0.5) / 200).tolist()


@dataclass(frozen=True)
class Difference:
    """The places of three variables: `own` is `second` less `first`, in ticks."""

    first: int
    second: int
    own: int
    is_tight: bool  # If so, the second is made by adding. Otherwise rows are changed to fit.


def measure_differences(
    meter: Meter, layout: SynthesisSchema, columns: Sequence[Variable], share: Fraction
) -> Iterator[tuple[Difference, Variable]]:
    """Yield the differences of wide ranges that matter. Their places follow the columns'."""
    ranges = {n: own for n, own in enumerate(columns) if own.shape and not layout.is_ruled(n)}
    start = len(columns)
    pairs = {
        (first, second): _distance(ranges[first], ranges[second])
        for first, second in combinations(ranges, 2)
        if _scale(ranges[first].cells) == _scale(ranges[second].cells)
        and layout.wants((first, second))
    }
    used: set[int] = set()
    for first, second in sorted(pairs, key=pairs.__getitem__):
        is_free = used.isdisjoint((first, second)) and len(used) < 2 * MAX_DIFFERENCES
        if not is_free or pairs[first, second] > _ALIKE:
            continue
        used |= {first, second}
        one, other = ranges[first], ranges[second]
        variable = _measure(meter, one, other, share)
        apart = np.subtract.outer(_quantiles(other), _quantiles(one))
        if (ratio := _spread(_quantiles(variable)) / _spread(apart)) < _RELATED:
            yield Difference(first, second, start, ratio < _TIGHT or one.cells.is_time), variable
            start += 1


def _measure(meter: Meter, first: Variable, second: Variable, share: Fraction) -> Variable:
    """Measure a difference, which is missing if either column is."""
    one, other = steps_of(first.cells), steps_of(second.cells)
    ticks = range(other.ticks[0] - one.ticks[-1], other.ticks[-1] - one.ticks[0] + 1)
    steps = Steps("decimal" if one.kind == "decimal" else "whole", ticks, one.step)
    column = Column(f"{second.cells.name} - {first.cells.name}", steps=steps)
    quantity = second.quantity.plus(first.quantity, -1)
    for own in (first, second):
        if own.cells.missing is not None:
            flag = meter.cut(own.quantity, edges_of(own.cells), own.is_missing)
            quantity = quantity.plus(flag, len(ticks) + 1)
            column = column if column.listed else column.with_missing(None)
    return measure_range(meter, quantity, column, (), share)


def _scale(column: Column) -> tuple[bool, Fraction, Fraction]:
    steps = steps_of(column)
    return steps.is_time, steps.step, steps.offset


def _quantiles(variable: Variable) -> Floats:
    """Return evenly spaced quantiles of the values that are present."""
    cells = variable.cells
    counts = variable.counts * ~variable.is_missing
    return quantiles(np.array(cells.edges), counts[: cells.ordered] + 1e-9, _SHARES)


def _distance(first: Variable, second: Variable) -> float:
    one, other = _quantiles(first), _quantiles(second)
    both = np.append(one, other)
    return float(np.abs(np.searchsorted(one, both) - np.searchsorted(other, both)).max() / len(one))


def _spread(values: Floats) -> float:
    return float(max(np.quantile(np.abs(values - np.median(values)), 0.6), 1e-9))
