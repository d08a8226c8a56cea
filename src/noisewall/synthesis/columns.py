"""One column's public cells, which for a wide range of numbers are runs of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.spec.column import Column
from noisewall.spec.grouping import Grouping
from noisewall.spec.model import Spec
from noisewall.spec.spelling import as_text

MAX_CATEGORIES = 10_000
WIDEST_EXACT_RANGE = 128

_LARGEST_NUMBER = 10**15  # floats still hold every whole number
_EVEN_STEPS = 40
_ROUND_NUMBERS = (10, 15, 20, 25, 30, 40, 50, 60, 80)


@dataclass(frozen=True)
class BinnedColumn:
    attribute: Column  # whose categories are the cells

    @classmethod
    def declared(cls, name: str, spec: Spec) -> "BinnedColumn":
        column = Column.declared(name, spec.attributes[name])
        if (steps := column.steps) and len(steps) > WIDEST_EXACT_RANGE:
            first, last = steps.ticks[0], steps.ticks[-1]
            if max(-first, last) > _LARGEST_NUMBER:
                raise InputError(
                    f"[attributes] {name}: the range reaches beyond {_LARGEST_NUMBER:,}, which is "
                    "the limit.\nUse larger units, or bins."
                )
            cuts = [first + place for place in _cuts(column, spec) if place <= len(steps)]
            column = column.in_runs(sorted({*_grid(first, last), *cuts}))
        if len(column) > MAX_CATEGORIES + 1:
            raise InputError(
                f"[attributes] {name}: there are more than {MAX_CATEGORIES:,} categories, "
                "which is the limit.\nGroup them, or give numbers as from and to."
            )
        return cls(column)

    @property
    def name(self) -> str:
        return self.attribute.name

    @property
    def ordered(self) -> bool:
        """Whether neighbouring cells hold neighbouring numbers."""
        return self.attribute.ordered > 0

    def __len__(self) -> int:
        return len(self.attribute)

    def values(self, cells: Ints, labels: bool, random: np.random.Generator) -> pl.Series:
        """Return what is published for some cells. Among numbers, a missing value has no text."""
        attribute, steps = self.attribute, self.attribute.steps
        if not self.ordered or (labels and not steps):
            return attribute.column().alias("").gather(cells).alias(self.name)
        published = pl.Series(attribute.numbers[cells], nan_to_null=True)
        rows = np.flatnonzero(cells < attribute.ordered)
        if steps is None:
            return published.scatter(rows, self._numbers_within(cells[rows], random)).alias(
                self.name
            )
        ticks = cells[rows].astype(np.int64) + steps.ticks.start
        if attribute.edges:
            edges = np.array(attribute.edges, np.int64)
            ticks = random.integers(edges[cells[rows]], edges[cells[rows] + 1])
        values = steps.series(ticks)
        kind = pl.Float64 if float in map(type, attribute.listed) else values.dtype
        published = values.clear(len(cells)) if steps.is_time else published.cast(kind)
        return published.scatter(rows, values).alias(self.name)

    def _numbers_within(self, bins: Ints, random: np.random.Generator) -> pl.Series:
        """Spread numbers evenly. A bin without an end gets the number nearest to its neighbour."""
        edges = np.array(self.attribute.edges)
        lows, highs = edges[:-1], np.nextafter(edges[1:], -np.inf)
        lows = np.where(np.isfinite(lows), lows, np.where(np.isfinite(edges[1:]), highs, 0))
        highs = np.where(np.isfinite(edges[1:]), highs, lows)
        low, high, along = lows[bins], highs[bins], random.random(len(bins))
        return pl.Series((low * (1 - along) + high * along).clip(low, high))


def _cuts(column: Column, spec: Spec) -> Iterator[int]:
    """Yield the places before which a rule, a grouping or the missing value needs a new cell."""
    matched = [value for where in spec.impossible for value in where.get(column.name, ())]
    named = [end for own in matched for end in (own.values() if isinstance(own, dict) else [own])]
    for name, section in spec.groupings.items():
        if section.of == column.name and section.groups:
            named += (
                v for own in section.groups.values() for v in own.values or (own.first, own.last)
            )
        elif section.of == column.name:
            groups = Grouping.declared(name, section, column, 0).group_of_category
            yield from (np.flatnonzero(np.diff(groups)) + 1).tolist()
    places = [column.steps.place_of(as_text(value)) for value in named] if column.steps else []
    for place in (*places, column.missing):
        if place is not None and place >= 0:
            yield from (place, place + 1)


def _grid(first: int, last: int) -> set[int]:
    """Return round edges that are even in the large, and closer towards zero, where amounts crowd.

    Zero and the two ends have cells of their own, since values heap up there.
    """
    least = (last - first) / _EVEN_STEPS
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    edges = set(range(first // step * step, last + 1, step))
    sizes = [number * 10**power // 10 for power in range(16) for number in _ROUND_NUMBERS]
    sizes = [size for size in sizes if step / 100 <= size < 4 * step]
    edges |= {sign * size for size in sizes for sign in (1, -1)}
    edges |= {number + after for number in (first, 0, last) for after in (0, 1)}
    return {edge for edge in edges if first <= edge <= last + 1}
