"""Columns that are worked out from the synthetic rows: sums, and groupings. They cost no budget."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array
from noisewall.errors import InputError, check_among, quoted
from noisewall.spec.column import Column
from noisewall.spec.grouping import Grouping
from noisewall.spec.model import Spec
from noisewall.spec.synthesis import DerivedSection

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_YEAR = 366 * 86_400
_FURTHEST_YEARS = 1000  # that numbers may move a time
_DIGITS = 12  # after the point, in a sum of numbers that have no step


class _Term(NamedTuple):
    sign: int
    column: Column
    values: pl.Expr

    def numbers(self, kind: type[pl.DataType]) -> pl.Expr:
        """Return the signed numbers. A mark of a missing value is none, unless it is in range."""
        numbers, missing = self.values.cast(pl.Float64, strict=False), self.column.missing
        if missing is not None and 0 < self.column.ordered <= missing:
            mark = self.column.listed[0]
            numbers = numbers.replace(mark, None) if type(mark) in (int, float) else numbers
        return self.sign * numbers.cast(kind)


@dataclass(frozen=True)
class PublishedGrouping:
    grouping: Grouping
    by: str | None

    def values(self, source: pl.Series, cells: Array) -> pl.Series:
        """Return the group of each value, which comes with its cell in the schema."""
        if self.by == "hour":
            values = source.cast(pl.Datetime).dt.hour().cast(pl.Int64)
        elif self.by == "weekday":
            values = source.dt.strftime("%A")
        else:
            values = self.grouping.coarse.column().gather(self.grouping.group_of_category[cells])
        return values.alias(self.grouping.coarse.name)


def published_groupings(spec: Spec, ways: dict[str, Grouping]) -> tuple[PublishedGrouping, ...]:
    for name in spec.synth.groupings:
        problem = f"[synth] groupings: {quoted(name)} is not in [groupings]"
        check_among(name, [*spec.groupings], problem)
    return tuple(PublishedGrouping(ways[n], spec.groupings[n].by) for n in spec.synth.groupings)


def sums(spec: Spec, columns: dict[str, Column]) -> tuple[pl.Expr, ...]:
    """Return an expression for each derived column, or refuse one that could not be worked out."""
    found = []
    for name, section in spec.synth.derived.items():
        place = f"[synth.derived] {name}"
        if name in spec.dimensions:
            raise InputError(
                f"{place}: an attribute or a grouping has this name too.\n"
                "A derived column is not read from the records, so leave it out of [attributes]."
            )
        if not name.strip() or "*" in name or (name.startswith("^") and name.endswith("$")):
            raise InputError(f"{place}: this cannot name a column.\nRename it.")
        terms = []
        for sign, names in ((1, section.add), (-1, section.subtract)):
            for term in names:
                check_among(term, [*columns], f"{place}: {quoted(term)} is not in [attributes]")
                _check_term(columns[term], spec.synth.bins == "labels", place)
                # By place, since Polars takes some names for patterns.
                terms.append(_Term(sign, columns[term], pl.nth([*columns].index(term))))
        found.append(_sum(terms, section, place).alias(name))
    return tuple(found)


def _check_term(column: Column, labels: bool, place: str) -> None:
    listed = [
        own for code, own in enumerate(column.listed, column.ordered) if code != column.missing
    ]
    has_text = any(type(own) not in (int, float) for own in listed)
    if has_text or (labels and column.edges):
        raise InputError(
            f"{place}: {quoted(column.name)} has labels, which cannot be added.\n"
            "Name columns of numbers or times."
        )


def _sum(terms: list[_Term], section: DerivedSection, place: str) -> pl.Expr:
    times = [own for own in terms if own.column.is_time]
    numbers = [own for own in terms if not own.column.is_time]
    digits = max((_digits(own.column) for own in numbers), default=0)
    kind = pl.Float64 if digits else pl.Int64
    total = sum((own.numbers(kind) for own in numbers), pl.lit(0, kind))
    if not times and section.unit:
        raise InputError(f"{place}: unit goes with times, and there is none.\nRemove it.")
    if not times:
        return total.round(digits) if digits else total
    if (moments := sum(own.sign for own in times)) not in (0, 1):
        raise InputError(
            f"{place}: this is neither a time nor a length of time.\n"
            "Add one time, and subtract at most one."
        )
    if section.unit is None:
        raise InputError(
            f"{place}: the unit of its lengths of time is missing.\n"
            'Give unit as "second", "minute", "hour" or "day".'
        )
    unit = _SECONDS[section.unit]
    if sum(_largest(own.column) for own in numbers) * unit > _FURTHEST_YEARS * _YEAR:
        raise InputError(
            f"{place}: its numbers can reach beyond {_FURTHEST_YEARS:,} years.\n"
            "Narrow their ranges, or correct unit."
        )
    seconds = sum((own.sign * own.values.dt.epoch("s") for own in times), total * unit)
    steps = [own.column.steps for own in times if own.column.steps]
    is_whole = not digits and all(own.step % unit == own.offset % unit == 0 for own in steps)
    if not moments:
        return seconds // unit if is_whole else seconds / unit
    moment = (seconds.round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us"))
    is_date = is_whole and section.unit == "day" and all(own.kind == "date" for own in steps)
    return moment.dt.date() if is_date else moment


def _digits(column: Column) -> int:
    """Return how many digits a column's numbers have after the point."""
    if column.edges:
        return _DIGITS
    numbers = [Fraction(str(own)) for own in column.listed if type(own) in (int, float)]
    numbers += [column.steps.step, column.steps.offset] if column.steps else []
    fitting = (n for n in range(_DIGITS) if all(own * 10**n % 1 == 0 for own in numbers))
    return next(fitting, _DIGITS)


def _largest(column: Column) -> float:
    steps = column.steps
    ends = steps.numbers(np.array([steps.ticks[0], steps.ticks[-1]])) if steps else column.edges
    numbers = np.abs(
        np.append(
            ends, np.array([own for own in column.listed if type(own) in (int, float)], float)
        )
    )
    return float(numbers[np.isfinite(numbers)].max(initial=0))
