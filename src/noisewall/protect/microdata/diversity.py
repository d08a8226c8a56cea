"""How varied a sensitive column is within each class: l-diversity and t-closeness.

The measures are those of Machanavajjhala et al. (2007) and of Li, Li and Venkatasubramanian (2007).
Each takes a histogram of classes by values, in which no class is empty.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Histogram, Ints, add_by, rank, running_starts
from noisewall.io.values import as_text, is_missing
from noisewall.protect.microdata.records import Microdata
from noisewall.protect.values import Coded


@dataclass(frozen=True)
class Sensitive:
    """A sensitive column. Missing is one more value, and the lowest."""

    name: str
    codes: Ints
    values: pl.Series  # as text
    kind: str  # "numbers", "dates" or "text"

    @classmethod
    def read(cls, records: Microdata, name: str) -> "Sensitive":
        """Read a column so that two spellings of one value do not pass for diversity."""
        if (ordered := records.ordered(name)) is not None:
            column, kind = Coded.of(ordered), "numbers" if ordered.dtype.is_float() else "dates"
            return cls(name, column.codes, as_text(column.values), kind)
        column = records.coded(name)
        text = column.values.set(pl.Series(is_missing(column.values)), None)
        codes = Coded.of(folded(text)).codes
        firsts = np.unique(codes, return_index=True)[1]
        return cls(name, codes[column.codes], text.gather(firsts), "text")


def folded(text: pl.Series) -> pl.Series:
    """Return text without differences of letter case or of Unicode form."""
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars()


def distinct_l(counts: Histogram) -> Ints:
    """Return the number of distinct values in each class."""
    return np.bincount(counts.unit)


def entropy_l(counts: Histogram) -> Floats:
    """Return, for each class, the number of equally common values that has the same entropy."""
    shares = _shares(counts)
    return np.exp(-add_by(counts.unit, shares * np.log(shares)))


def recursive_c(counts: Histogram, diversity: int) -> Floats:
    """Return the count of each class's commonest value, over that of its rarer values.

    These are all but the `diversity` - 1 commonest. A class is recursively diverse for every c
    above the result.
    """
    ordered = counts.count[np.lexsort((-counts.count, counts.unit))]
    starts = running_starts(distinct_l(counts))[:-1]
    in_tail = np.arange(len(ordered)) - starts[counts.unit] >= diversity - 1
    with np.errstate(divide="ignore"):
        return ordered[starts] / add_by(counts.unit, ordered * in_tail)


def equal_t(counts: Histogram, overall: Ints) -> Floats:
    """Return each class's distance from the counts `overall`, with all values equally far apart."""
    excess = _shares(counts) - overall[counts.cell] / overall.sum()
    return add_by(counts.unit, excess.clip(0))


def ordered_t(counts: Histogram, overall: Ints) -> Floats:
    """Return the same with values as far apart as their ranks: the area between two step curves."""
    places, present = rank(np.concatenate((counts.cell, np.flatnonzero(overall))))
    places = places[: len(counts.cell)]
    curve = np.cumsum(overall[present]) / overall.sum()
    area = np.concatenate(([0], np.cumsum(curve)))

    starts = running_starts(distinct_l(counts))
    running = running_starts(counts.count)
    height = (running[1:] - running[starts[counts.unit]]) / np.diff(running[starts])[counts.unit]
    # The class's curve is level from one of its values to the next, and the other crosses it once.
    ends = np.roll(places, -1)
    ends[starts[1:] - 1] = len(present)
    crossing = np.searchsorted(curve, height).clip(places, ends)
    between = (
        height * (2 * crossing - places - ends) + area[places] + area[ends] - 2 * area[crossing]
    )
    total = add_by(counts.unit, between) + area[places[starts[:-1]]]
    return total.clip(0) / max(len(present) - 1, 1)


def _shares(counts: Histogram) -> Floats:
    return counts.count / add_by(counts.unit, counts.count)[counts.unit]
