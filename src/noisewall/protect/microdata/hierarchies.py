"""Generalisation hierarchies, from the steward's files or from round numbers and dates."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing, log
from noisewall.io.values import as_text, is_missing
from noisewall.protect.microdata.labels import ANY
from noisewall.protect.microdata.records import Microdata, read_lookup
from noisewall.protect.values import Coded, find_rows
from noisewall.spec.spelling import column_key

Hierarchies = str | Path | Mapping[str, Any] | None

_BAND_WIDTHS = (1, 5, 10, 20, 100)
_PERIODS = ("1d", "1mo", "1y", "5y", "10y")
# A spreadsheet counts only if no plain file has its name, since it may be that file's original.
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet"), (".xlsx", ".xls", ".ods", ".sav", ".dta")


@dataclass(frozen=True)
class Hierarchy:
    """A column's distinct values at each level: first as they are, and last all alike."""

    codes: Ints  # each record's place among the distinct values
    levels: list[pl.Series]

    @classmethod
    def read(cls, records: Microdata, name: str, source: Any) -> "Hierarchy":
        """Read a table that has a row for each value, and a column for each level."""
        lookup = read_lookup(source, name)
        column, rows, levels = match_lookup(records, name, lookup)
        listed, *above = levels.values()
        for heading, level in levels.items():
            is_filled = (level.is_not_null() | listed.is_null()).to_numpy()[: len(lookup)]
            problem = "is no group.\nFill every level: repeat a value that stays as it is."
            lookup.table.require(heading, is_filled, problem)
        is_known = ((rows >= 0) | is_missing(column.values))[column.codes]
        problem = f"is not in its hierarchy, {lookup.name}.\nAdd a row for it there."
        records.table.require(name, is_known, problem)
        return cls._with_top(column, [own.extend_constant(None, 1).gather(rows) for own in above])

    @classmethod
    def automatic(cls, records: Microdata, name: str) -> "Hierarchy":
        """Return bands of round widths for numbers and dates. Text is either shown or hidden."""
        column, ordered = records.coded(name), records.ordered(name)
        if ordered is None:
            return cls._with_top(column, [])
        distinct = ordered.clear(len(column.values)).scatter(column.codes, ordered)
        bands = _number_bands(distinct) if ordered.dtype.is_float() else _date_bands(distinct)
        labels = ["[" + as_text(low) + ", " + as_text(high) + ")" for low, high in bands]
        return cls._with_top(column, labels)

    @classmethod
    def _with_top(cls, column: Coded, above: list[pl.Series]) -> "Hierarchy":
        if not above or above[-1].gather(np.unique(column.codes)).n_unique() > 1:
            above.append(pl.repeat(ANY, len(column.values), eager=True))
        return cls(column.codes, [column.values, *above])


def read_hierarchies(
    records: Microdata, quasi: Sequence[str], given: Hierarchies
) -> dict[str, Hierarchy]:
    """Return the hierarchies that are given for the quasi-identifiers, by column."""
    if given is None or isinstance(given, Mapping):
        sources = records.by_column(given)
    else:
        sources = _files_in(Path(given), quasi)
    return {name: Hierarchy.read(records, name, sources[name]) for name in quasi if name in sources}


def match_lookup(
    records: Microdata, name: str, lookup: Microdata
) -> tuple[Coded, Ints, dict[str, pl.Series]]:
    """Match a column to a table whose first column lists its values. It need not have a header.

    Return the coded column, the row of each of its values or -1, and the table's columns as text.
    """
    # A spreadsheet may add columns with no name and no values.
    used = (n for n in lookup.header if lookup[n].count() or not re.fullmatch(r"column \d+", n))
    if len(levels := {heading: as_text(lookup[heading]) for heading in used}) < 2:
        raise InputError(f"{lookup.name} has one column.\nAdd a column of the new values.")
    listed = levels[first := next(iter(levels))].drop_nulls().to_list()
    column = records.coded(name, [first, *listed])
    if first not in listed and (find_rows(column.values, pl.Series([first])) >= 0).any():
        levels = {heading: own.extend_constant(heading, 1) for heading, own in levels.items()}
    for below, above in itertools.pairwise(levels):
        pairs = pl.DataFrame({"below": levels[below], "above": levels[above]})
        has_one = pairs.select(pl.col("above").n_unique().over("below") == 1).to_series()
        problem = "has more than one value in the next column.\nGive it one, or name them apart."
        lookup.table.require(below, has_one.to_numpy()[: len(lookup)], problem)
    return column, find_rows(column.values, levels[first]), levels


def _files_in(folder: Path, quasi: Sequence[str]) -> dict[str, Path]:
    """Return the file of each column that has one, such as age.csv or hierarchy_age.csv."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.\nName the folder that holds the hierarchies.")
    stems = {path: column_key(path.stem).rpartition("hierarchy")[2] for path in folder.iterdir()}
    found: dict[str, Path] = {}
    for name in quasi:
        own = sorted(path for path, stem in stems.items() if stem == column_key(name))
        plain, others = ([p for p in own if p.suffix.lower() in kinds] for kinds in _SUFFIXES)
        for path in plain or others:
            if found.setdefault(name, path) != path:
                raise InputError(
                    f'both {found[name]} and {path} could be the hierarchy of "{name}".\n'
                    "Move one of them away."
                )
    if not found:
        raise InputError(
            f"{folder} has no hierarchy for any of the columns.\n"
            f"Name each file after its column, such as {quasi[0]}.csv or hierarchy_{quasi[0]}.csv."
        )
    if without := [name for name in quasi if name not in found]:
        log.warning("%s has no hierarchy for: %s.", folder, listing(without))
    return found


def _number_bands(values: pl.Series) -> list[list[pl.Series]]:
    """Return, for each round width, the lower and the upper end of each value's band."""
    numbers = values.to_numpy()
    span = float(np.nanmax(numbers) - np.nanmin(numbers))
    is_whole = not (numbers % 1 > 0).any()
    exponent = max(math.floor(math.log10(span or 1) - math.log10(20)), 0 if is_whole else -100)
    unit, digits = 10.0**exponent, max(-exponent, 0)
    units = np.floor((numbers / unit).round(9))  # Unrounded, 0.3 would fall below 3 tenths.
    return [
        [pl.Series(((units // width + end) * width * unit).round(digits)) for end in (0, 1)]
        for width in _BAND_WIDTHS
        if width * unit < span and not (is_whole and width * unit == 1)
    ]


def _date_bands(dates: pl.Series) -> list[list[pl.Series]]:
    """Return, for each period that joins some dates but not all, where each date's period lies."""
    starts = {period: dates.dt.truncate(period) for period in _PERIODS}
    return [
        [start, start.dt.offset_by(period)]
        for period, start in starts.items()
        if start.drop_nulls().n_unique() > 1 and not start.equals(dates)
    ]
