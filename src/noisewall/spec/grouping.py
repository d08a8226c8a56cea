"""Coarser categories of an attribute: listed groups, even bands, or periods of the calendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.base import Value
from noisewall.spec.column import Column
from noisewall.spec.domains import Group, GroupingSection
from noisewall.spec.spelling import as_text

MAX_GROUPED = 4_000_001

# A key that puts the periods in order, and their label. Weeks are those of ISO 8601.
_CALENDAR = {
    "hour": ("%H", "%-H"),
    "day": ("%F", "%F"),
    "weekday": ("%u", "%A"),
    "week": ("%G%V", "%G-W%V"),
    "month": ("%Y%m", "%Y-%m"),
    "quarter": ("%Y%q", "%Y-Q%q"),
    "year": ("%Y", "%Y"),
}


@dataclass(frozen=True)
class Grouping:
    coarse: Column
    source: int  # the attribute's place
    group_of_category: Ints

    @classmethod
    def declared(cls, name: str, section: GroupingSection, fine: Column, source: int) -> "Grouping":
        place = f"[groupings] {name}"
        if len(fine) > MAX_GROUPED:
            raise InputError(
                f'{place}: "{fine.name}" has more than {MAX_GROUPED:,} values.\n'
                "Give it bins or a larger step."
            )
        if section.groups:
            names, group_of = [*section.groups], _listed(section.groups, fine, place)
        elif section.by:
            names, group_of = _periods(section.by, fine, place)
        else:
            names, group_of = _bands(Fraction(str(section.width)), fine, place)
        are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) for label in names)
        labels: list[Value] = [*map(int, names)] if are_whole else [*names]
        coarse = Column(name, tuple(labels))
        if fine.missing is not None and group_of[fine.missing] < 0:
            group_of[fine.missing], coarse = len(coarse), coarse.with_missing(None)
        if len(left := np.flatnonzero(group_of < 0)):
            raise InputError(
                f"{place}: no group holds {listing(fine.categories[code] for code in left[:20])}.\n"
                f'Put each category of "{fine.name}" in one group.'
            )
        return cls(coarse, source, group_of)


def _listed(groups: Mapping[str, Group], fine: Column, place: str) -> Ints:
    group_of = np.full(len(fine), -1)
    for number, (label, group) in enumerate(groups.items()):
        if group.values is None:
            first, last = (fine.code_in_spec(end, place) for end in (group.first, group.last))
            codes = list(range(first, last + 1))
        else:
            codes = [fine.code_in_spec(value, place) for value in group.values]
        if not codes or (group_of[codes] >= 0).any():
            raise InputError(
                f"{place}: the group {quoted(label)} is empty, or overlaps another.\n"
                f'Put each category of "{fine.name}" in one group.'
            )
        group_of[codes] = number
    return group_of


def _periods(period: str, fine: Column, place: str) -> tuple[list[str], Ints]:
    if not fine.is_time:
        raise InputError(
            f'{place}: by groups dates, and "{fine.name}" has none.\n'
            "Give the attribute from and to as dates, such as 2019-01-01."
        )
    seconds = pl.Series(fine.numbers[: fine.ordered]).cast(pl.Int64)
    moments, (key, label) = (seconds * 1000).cast(pl.Datetime("ms")), _CALENDAR[period]
    groups = moments.dt.strftime(key).rank("dense").to_numpy().astype(np.int64) - 1
    firsts = np.unique(groups, return_index=True)[1]
    labels = moments.gather(firsts).dt.strftime(label).to_list()
    return labels, np.append(groups, np.full(len(fine.listed), -1))


def _bands(width: Fraction, fine: Column, place: str) -> tuple[list[str], Ints]:
    """Return the bands' labels, and each category's band.

    Bands start at the multiples of the width, and are cut to the attribute's range.
    """
    is_number = ~np.isnan(fine.numbers)
    if fine.steps:
        is_number[fine.ordered :] = False
    if fine.is_time or (fine.edges and not fine.steps) or not is_number.any():
        raise InputError(
            f'{place}: width groups numbers, and "{fine.name}" has none, or has bins.\n'
            "Give the attribute from and to as numbers, or use groups or by."
        )
    numbers, group_of = fine.numbers[is_number], np.full(len(fine), -1)
    multiples = np.floor(np.round(numbers / float(width), 9))
    bands, group_of[is_number] = np.unique(multiples, return_inverse=True)
    ends = [(int(band) * width, (int(band) + 1) * width) for band in bands]
    if width.denominator > 1 or (numbers % 1).any():
        return [f"[{as_text(float(a))}, {as_text(float(b))})" for a, b in ends], group_of
    least, most = int(numbers.min()), int(numbers.max())
    if fine.steps:  # whose last bin may hold several
        most = int(fine.steps.offset + fine.steps.ticks[-1] * fine.steps.step)
    spans = [(max(int(low), least), min(int(high) - 1, most)) for low, high in ends]
    dash = "-" if least >= 0 else " to "
    return [f"{low}{dash}{high}" if high > low else f"{low}" for low, high in spans], group_of
