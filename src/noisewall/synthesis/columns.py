"""One column's public cells, which for a wide range of numbers are runs of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.spec.base import Value
from noisewall.spec.column import Column, as_text
from noisewall.spec.model import ColumnSection

MAX_CATEGORIES = 10_000
WIDEST_EXACT_RANGE = 128

_LARGEST_NUMBER = 10**15  # floats still hold every whole number
_EVEN_STEPS = 40
_ROUND_NUMBERS = (10, 15, 20, 25, 30, 40, 50, 60, 80)


@dataclass(frozen=True)
class BinnedColumn:
    attribute: Column  # whose categories are the cells
    ordered: bool  # neighbouring cells hold neighbouring numbers
    wide: bool = False  # its bins hold whole numbers

    @classmethod
    def declared(
        cls, name: str, domain: ColumnSection, named: Iterable[Value | None]
    ) -> "BinnedColumn":
        """The `named` values are those that a rule must be able to tell from all others."""
        first, last = domain.first, domain.last
        if first is None or last is None or last - first < WIDEST_EXACT_RANGE:
            if len(domain.values or domain.bins or ()) > MAX_CATEGORIES:
                raise InputError(
                    f"[attributes] {name}: there are more than {MAX_CATEGORIES:,} categories, "
                    "which is the limit.\nGroup them, or give numbers as from and to."
                )
            return cls(Column.declared(name, domain), ordered=domain.values is None)
        if max(-first, last) > _LARGEST_NUMBER:
            raise InputError(
                f"[attributes] {name}: the range reaches beyond {_LARGEST_NUMBER:,}, which is the "
                "limit.\nUse larger units, or bins."
            )
        missing = _whole_numbers([domain.missing], first, last)
        edges = _grid(first, last, [*missing, *_whole_numbers(named, first, last)])
        binned = ColumnSection.model_validate(
            {"bins": edges, "missing": None if missing else domain.missing}
        )
        attribute = Column.declared(name, binned)
        if missing:
            attribute = replace(attribute, missing=edges.index(missing[0]))
        return cls(attribute, ordered=True, wide=True)

    @property
    def name(self) -> str:
        return self.attribute.name

    def __len__(self) -> int:
        return len(self.attribute)

    def values(self, cells: Ints, labels: bool, random: np.random.Generator) -> pl.Series:
        """What is published for some cells. In a column of numbers, a missing one has no text."""
        attribute = self.attribute
        if not self.ordered or (labels and attribute.edges and not self.wide):
            return attribute.column().gather(cells)
        numbers = [value if type(value) in (int, float) else None for value in attribute.categories]
        published = pl.Series(self.name, numbers, pl.Float64).gather(cells)
        if attribute.edges:
            binned = np.flatnonzero(cells < len(attribute.edges) - 1)
            published = published.scatter(binned, self._numbers_within(cells[binned], random))
        whole = (self.wide or not attribute.edges) and float not in map(type, numbers)
        return published.cast(pl.Int64) if whole else published

    def _numbers_within(self, bins: Ints, random: np.random.Generator) -> pl.Series:
        """Spread evenly. A bin without an end gets the number nearest to its neighbour."""
        edges = np.array(self.attribute.edges)
        if self.wide:
            whole = edges.astype(np.int64)
            return pl.Series(random.integers(whole[bins], whole[bins + 1]), dtype=pl.Float64)
        lows, highs = edges[:-1], np.nextafter(edges[1:], -np.inf)
        lows = np.where(np.isfinite(lows), lows, np.where(np.isfinite(edges[1:]), highs, 0))
        highs = np.where(np.isfinite(edges[1:]), highs, lows)
        low, high, along = lows[bins], highs[bins], random.random(len(bins))
        return pl.Series((low * (1 - along) + high * along).clip(low, high))


def _whole_numbers(values: Iterable[Value | None], first: int, last: int) -> list[int]:
    texts = (as_text(value) for value in values if value is not None)
    numbers = (int(text) for text in texts if text.removeprefix("-").isdecimal())
    return [number for number in numbers if first <= number <= last]


def _grid(first: int, last: int, alone: list[int]) -> list[float]:
    """Round edges that are even in the large, and closer towards zero, where amounts crowd.

    Zero and the two ends have cells of their own, since values heap up there.
    """
    least = (last - first) / _EVEN_STEPS
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    edges = set(range(first // step * step, last + 1, step))
    sizes = [number * 10**power // 10 for power in range(16) for number in _ROUND_NUMBERS]
    sizes = [size for size in sizes if step / 100 <= size < 4 * step]
    edges |= {sign * size for size in sizes for sign in (1, -1)}
    edges |= {number + after for number in (first, 0, last, *alone) for after in (0, 1)}
    return sorted(float(edge) for edge in edges if first <= edge <= last + 1)
