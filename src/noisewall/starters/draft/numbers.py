"""Round ranges, bands and bins for a column of numbers."""

import math
import re
from itertools import count, takewhile

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.starters.draft.attribute import Attribute, Coarser, share_of_singletons

FEW_NUMBERS = 20  # So many need no bands.

_WIDEST_RANGE = 200  # of whole numbers that are kept one by one
_MOST_BANDS, _MOST_BINS = 25, 10
_TAIL = 0.02  # Bins follow the bulk of the values, and leave this share at each end to an open bin.
_SKEWED = 4  # times the median, at the upper tail
_LARGEST = 2**53  # A spec has no larger whole numbers.


def numeric(numbers: pl.Series) -> Attribute:
    """Return a range for whole numbers such as ages, a list for a few, and otherwise bins."""
    distinct = numbers.unique().sort()
    low, high = distinct[0], distinct[-1]
    if not -_LARGEST < low <= high < _LARGEST:
        return _binned(numbers.to_numpy())
    is_whole, span = (distinct % 1 == 0).all(), high - low + 1
    if is_whole and 2 < len(distinct) <= span <= min(FEW_NUMBERS + 4, 1.5 * len(distinct)):
        return Attribute({"from": int(low), "to": int(high)}, int(span))
    is_complete = len(distinct) <= 2 or share_of_singletons(numbers) < 0.2
    if is_complete and len(distinct) <= (FEW_NUMBERS if is_whole else _MOST_BINS):
        return Attribute({"values": [int(n) if is_whole else n for n in distinct]}, len(distinct))
    if is_whole and span <= _WIDEST_RANGE:
        return _banded(int(low), int(high))
    return _binned(numbers.to_numpy())


def sentinel(numbers: pl.Series) -> int | None:
    """Return a code for "unknown" that lies far from the other values, as an age of 999 does."""
    distinct = numbers.unique().sort()
    if len(distinct) <= FEW_NUMBERS:
        return None
    if re.fullmatch(r"9{2,15}", f"{distinct[-1]:.15g}") and distinct[-1] > 2 * distinct[-2]:
        return int(distinct[-1])
    if re.fullmatch(r"-(1|9{1,15})", f"{distinct[0]:.15g}") and distinct[1] >= 0:
        return int(distinct[0])
    return None


def are_codes(numbers: pl.Series) -> bool:
    """Return whether numbers recur, have about one length, and leave gaps, as codes do."""
    distinct = numbers.unique().sort()
    low, high = distinct[0], distinct[-1]
    if not (10 <= low <= high < _LARGEST and (distinct % 1 == 0).all()):
        return False
    step = np.gcd.reduce(distinct.cast(pl.Int64).to_numpy())  # Amounts are often rounded.
    filled = len(distinct) / ((high - low) / step + 1)
    extra_digits = len(str(int(high))) - len(str(int(low)))
    has_gaps = filled < 0.5 if extra_digits == 0 else filled < 0.05 and extra_digits == 1
    return bool(has_gaps and share_of_singletons(numbers) < 0.02)


def _banded(low: int, high: int) -> Attribute:
    width = 5 if high - low < 5 * _MOST_BANDS else 10
    first, last = low // width * width, high // width * width + width - 1
    size = last - first + 1
    bands = Coarser("band", size // width, {"width": width})
    return Attribute({"from": first, "to": last}, size, (bands,))


def _binned(numbers: Floats) -> Attribute:
    """Return bins with open ends, so that no edge gives away the largest or the smallest value."""
    bulk = np.clip(numbers, -_LARGEST, _LARGEST)
    low, high = np.quantile(bulk, [_TAIL, 1 - _TAIL], method="nearest").tolist()
    positive = bulk[bulk > 0]
    if (
        low >= 0
        and len(positive)
        and np.quantile(positive, 1 - _TAIL) > _SKEWED * np.median(positive)
    ):
        least, most = np.quantile(positive, [5 * _TAIL, 1 - _TAIL / 2]).tolist()
        edges = [0, *round_numbers(least / 2, most)[-_MOST_BINS - 2 :]]
    else:
        edges = _even_edges(*((low, high) if low < high else (bulk.min(), bulk.max())))
    if edges[0] != 0 or numbers.min() < 0:
        edges.insert(0, 0 if edges[0] > 0 and numbers.min() >= 0 else -math.inf)
    return Attribute({"bins": [*edges, math.inf]}, len(edges))


def _even_edges(low: float, high: float) -> list[float]:
    least = max((high - low) / _MOST_BINS, abs(high) * 1e-9, 1e-12)
    step = round_numbers(least, 10 * least)[0]
    places = range(math.floor(low / step), math.floor(high / step) + 1)
    return [_tidy(place * step) for place in places]


def round_numbers(least: float, most: float) -> list[float]:
    """Return those of 1, 2, 5, 10, 20 and so on, in both directions, that lie in a range."""
    powers = count(math.floor(math.log10(max(least, 1e-12))))
    series = (_tidy(digit * 10.0**power) for power in powers for digit in (1, 2, 5))
    return [number for number in takewhile(lambda own: own <= most, series) if number >= least]


def _tidy(number: float) -> float:
    rounded = float(f"{number:.12g}")
    return int(rounded) if rounded.is_integer() else rounded
