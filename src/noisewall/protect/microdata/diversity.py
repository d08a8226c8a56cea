"""How varied a sensitive column is within each class: l-diversity and t-closeness.

The measures are those of Machanavajjhala et al. (2007) and of Li, Li and Venkatasubramanian (2007).
Each takes a histogram of classes by values, in which no class is empty.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Histogram, Ints, add_by, rank, running_starts
from noisewall.io.values import is_missing
from noisewall.protect.microdata.records import Coded, Microdata, spelt


@dataclass(frozen=True)
class Sensitive:
    """A sensitive column. Missing is one more value, and the lowest."""

    name: str
    codes: Ints
    values: pl.Series  # as text
    is_number: bool

    @classmethod
    def read(cls, records: Microdata, name: str) -> "Sensitive":
        """Two spellings of one value must not pass for diversity."""
        if (numbers := records.numbers_if_any(name)) is not None:
            column = Coded.of(pl.Series(numbers))
            return cls(name, column.codes, spelt(column.values.to_numpy()), True)
        column = records.coded(name)
        text = column.values.cast(pl.String).scatter(
            np.flatnonzero(is_missing(column.values)), None
        )
        codes = Coded.of(folded(text)).codes
        firsts = np.unique(codes, return_index=True)[1]
        return cls(name, codes[column.codes], text.gather(firsts), False)


def folded(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars()


def distinct_l(counts: Histogram) -> Ints:
    return np.bincount(counts.unit)


def entropy_l(counts: Histogram) -> Floats:
    """The number of equally common values that would be as hard to guess."""
    shares = _shares(counts)
    return np.exp(-add_by(counts.unit, shares * np.log(shares)))


def recursive_c(counts: Histogram, diversity: int) -> Floats:
    """The commonest value's count, over that of all but the `diversity` - 1 commonest.

    A class is recursively diverse for every c above this.
    """
    ordered = counts.count[np.lexsort((-counts.count, counts.unit))]
    starts = running_starts(distinct_l(counts))[:-1]
    in_tail = np.arange(len(ordered)) - starts[counts.unit] >= diversity - 1
    with np.errstate(divide="ignore"):
        return ordered[starts] / add_by(counts.unit, ordered * in_tail)


def equal_t(counts: Histogram, overall: Ints) -> Floats:
    """The distance from the counts `overall`, if all values are equally far apart."""
    excess = _shares(counts) - overall[counts.cell] / overall.sum()
    return add_by(counts.unit, excess.clip(0))


def ordered_t(counts: Histogram, overall: Ints) -> Floats:
    """The same if values are as far apart as their ranks: the area between two step curves."""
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
