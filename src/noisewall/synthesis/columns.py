"""One column's public cells, which for a wide range of numbers are runs of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.errors import InputError
from noisewall.spec.column import Column
from noisewall.spec.domains import GroupingSection
from noisewall.spec.grouping import MAX_GROUPED, Grouping
from noisewall.spec.model import Spec
from noisewall.spec.spelling import as_text
from noisewall.spec.steps import Steps

MAX_CATEGORIES = 10_000
WIDEST_EXACT_RANGE = 128

_LARGEST_NUMBER = 10**15  # floats still hold every whole number
_DAY = 86_400  # seconds
_LEAST_DAYS = 3
_EVEN_STEPS = 40
_ROUND_NUMBERS = (10, 15, 20, 25, 30, 40, 50, 60, 80)


@dataclass(frozen=True)
class BinnedColumn:
    whole: Column  # as it is declared
    attribute: Column  # whose categories are the cells
    cuts: tuple[int, ...] = ()  # the edges that rules, groupings and the missing value need

    @classmethod
    def declared(cls, name: str, spec: Spec) -> "BinnedColumn":
        column = whole = Column.declared(name, spec.attributes[name])
        cuts: list[int] = []
        if (steps := column.steps) and len(steps) > WIDEST_EXACT_RANGE:
            first, last = steps.ticks[0], steps.ticks[-1]
            if max(-first, last) > _LARGEST_NUMBER:
                raise InputError(
                    f"[attributes] {name}: the range reaches beyond {_LARGEST_NUMBER:,}, which is "
                    "the limit.\nUse larger units, or bins."
                )
            cuts = [first + place for place in _cuts(column, spec) if place <= len(steps)]
            column = column.in_runs(sorted({*_grid(steps.ticks), *cuts}))
        if len(column) > MAX_CATEGORIES + 1:
            raise InputError(
                f"[attributes] {name}: there are more than {MAX_CATEGORIES:,} categories, "
                "which is the limit.\nGroup them, or give numbers as from and to."
            )
        return cls(whole, column, tuple(cuts))

    @property
    def name(self) -> str:
        return self.attribute.name

    @property
    def ordered(self) -> bool:
        """Whether neighbouring cells hold neighbouring numbers."""
        return self.attribute.ordered > 0

    @property
    def is_wide(self) -> bool:
        """Whether it is a range with too many steps to count each."""
        return self.attribute is not self.whole

    def __len__(self) -> int:
        return len(self.attribute)


def steps_of(column: Column) -> Steps:
    """Return the steps of a column that is known to be a range."""
    return cast(Steps, column.steps)


def edges_of(cells: Column) -> Ints:
    """Return where each category starts, and where the last one ends.

    That is in ticks for a range, whose listed value follows its last tick, and otherwise in codes.
    """
    if cells.steps is None:
        return np.arange(len(cells) + 1)
    ticks = cells.steps.ticks
    edges = np.array(cells.edges or range(ticks.start, ticks.stop + 1), np.int64)
    return np.append(edges, ticks.stop + 1 + np.arange(len(cells.listed)))


def values_of(
    column: Column, cells: Array, ticks: Ints | None, labels: bool, random: np.random.Generator
) -> pl.Series:
    """Return what is published for some cells, which in a range come with their ticks.

    Among numbers, a missing value has no text.
    """
    if not column.ordered or (labels and not column.steps):
        return column.column().alias("").gather(cells).alias(column.name)
    published = pl.Series(column.numbers[cells], nan_to_null=True)
    rows = np.flatnonzero(cells < column.ordered)
    if column.steps is None or ticks is None:
        values = _numbers_within(np.array(column.edges), cells[rows], random)
        return published.scatter(rows, values).alias(column.name)
    values = column.steps.series(ticks[rows])
    kind = pl.Float64 if float in map(type, column.listed) else values.dtype
    published = values.clear(len(cells)) if column.is_time else published.cast(kind)
    return published.scatter(rows, values).alias(column.name)


def _numbers_within(edges: Floats, bins: Array, random: np.random.Generator) -> pl.Series:
    """Spread numbers evenly. A bin without an end gets the number nearest to its neighbour."""
    lows, highs = edges[:-1], np.nextafter(edges[1:], -np.inf)
    lows = np.where(np.isfinite(lows), lows, np.where(np.isfinite(edges[1:]), highs, 0))
    highs = np.where(np.isfinite(edges[1:]), highs, lows)
    low, high, along = lows[bins], highs[bins], random.random(len(bins))
    return pl.Series((low * (1 - along) + high * along).clip(low, high))


def ticks_in_a_day(column: Column) -> int | None:
    """Return how many steps make a day, if the column is a time that is best cut at midnight."""
    if not (column.steps and column.is_time):
        return None
    day, rest = divmod(_DAY, column.steps.step)
    is_long = len(column.steps) > max(_LEAST_DAYS * day, WIDEST_EXACT_RANGE * (day > 1))
    return day if is_long and not rest else None


def round_edges(ticks: range, parts: float, unit: int = 1) -> range:
    """Return round multiples of `unit` that cut a range into about so many parts, or fewer."""
    least = max(len(ticks) / unit / parts, 1)
    power = 10 ** math.floor(math.log10(least))
    step = unit * next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return range(-(-ticks.start // step) * step, ticks.stop, step)


def cutting_groupings(spec: Spec) -> dict[str, GroupingSection]:
    """Return the groupings that need cells of their own. Hours and weekdays are kept without."""
    ruled = {name for where in spec.impossible for name in where}
    return {
        name: section
        for name, section in spec.groupings.items()
        if name in ruled or section.by not in ("hour", "weekday")
    }


def _cuts(column: Column, spec: Spec) -> Iterator[int]:
    """Yield the places before which a rule, a grouping or the missing value needs a new cell."""
    steps = steps_of(column)
    matched = [value for where in spec.impossible for value in where.get(column.name, ())]
    named = [end for own in matched for end in (own.values() if isinstance(own, dict) else [own])]
    for name, section in cutting_groupings(spec).items():
        if section.of == column.name and section.groups:
            named += (
                v for own in section.groups.values() for v in own.values or (own.first, own.last)
            )
        elif section.of == column.name:
            runs = _in_periods(column, 3600 if section.by == "hour" else _DAY)
            changes = np.diff(Grouping.declared(name, section, runs, 0).group_of_category)
            starts = runs.edges or range(steps.ticks.start, steps.ticks.stop + 1)
            yield from (
                int(starts[cell + 1]) - steps.ticks.start for cell in np.flatnonzero(changes)
            )
    for place in (*(steps.place_of(as_text(value)) for value in named), column.missing):
        if place is not None and place >= 0:
            yield from (place, place + 1)


def _in_periods(column: Column, seconds: int) -> Column:
    """Return a time with more steps than can be grouped in runs of hours or days."""
    steps = column.steps
    if not (
        steps and steps.is_time and MAX_GROUPED < len(steps) < MAX_GROUPED * seconds / steps.step
    ):
        return column
    first, last = (int(steps.offset + steps.ticks[end] * steps.step) for end in (0, -1))
    moments = np.arange(first // seconds + 1, last // seconds + 1) * seconds
    starts = -((int(steps.offset) - moments) // int(steps.step))
    marks = (
        [] if column.missing is None else [steps.ticks.start + column.missing + n for n in (0, 1)]
    )
    edges = {steps.ticks.start, *starts.tolist(), *marks, steps.ticks.stop}
    return column.in_runs(sorted(edge for edge in edges if edge <= steps.ticks.stop))


def _grid(ticks: range) -> set[int]:
    """Return round edges that are even in the large, and closer towards zero, where amounts crowd.

    Zero and the two ends have cells of their own, since values heap up there.
    """
    even = round_edges(ticks, _EVEN_STEPS)
    sizes = [number * 10**power // 10 for power in range(16) for number in _ROUND_NUMBERS]
    sizes = [size for size in sizes if even.step / 100 <= size < 4 * even.step]
    edges = {*even, *(sign * size for size in sizes for sign in (1, -1))}
    edges |= {number + after for number in (ticks[0], 0, ticks[-1]) for after in (0, 1)}
    return {edge for edge in edges if ticks.start <= edge <= ticks.stop}
