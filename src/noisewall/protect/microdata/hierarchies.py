"""Ladders of ever more general values, from the steward's files or from round numbers."""

import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints
from noisewall.errors import InputError, listing
from noisewall.io.values import as_text, is_missing
from noisewall.protect.microdata.labels import ANY
from noisewall.protect.microdata.records import Coded, Microdata, spelt
from noisewall.spec.spelling import column_key, value_key

_log = logging.getLogger("noisewall")

Hierarchies = str | Path | Mapping[str, Any] | None

_BAND_WIDTHS = (1, 5, 10, 20, 100)


@dataclass(frozen=True)
class Hierarchy:
    """A column's distinct values at each level: first as they are, and last all alike."""

    codes: Ints  # each record's distinct value
    levels: list[pl.Series]

    @classmethod
    def read(cls, records: Microdata, name: str, source: Any) -> "Hierarchy":
        """From a table with a row for each value, and a column for each level."""
        column, ladder = records.coded(name), Microdata.read(source)
        levels = lookup_columns(ladder, column.values)
        for level in levels[1:]:
            if (is_empty := (level.is_null() & levels[0].is_not_null()).to_numpy()).any():
                advice = "Fill every level: repeat a value that stays as it is."
                raise ladder.fault(level.name, is_empty[: len(ladder)], "is no group", advice)
        rows = find_rows(column.values, levels[0])
        if (lacking := ((rows < 0) & ~is_missing(column.values))[column.codes]).any():
            raise records.fault(
                name, lacking, f"is not in its hierarchy, {ladder.name}", "Add a row for it there."
            )
        above = [level.extend_constant(None, 1).gather(rows) for level in levels[1:]]
        return cls._topped(column, above)

    @classmethod
    def made_up(cls, records: Microdata, name: str) -> "Hierarchy":
        """Bands of round widths for numbers. Text is either shown or hidden."""
        column, numbers = records.coded(name), records.numbers_if_any(name)
        if numbers is None:
            return cls._topped(column, [])
        distinct = np.full(len(column.values), np.nan)
        distinct[column.codes] = numbers
        return cls._topped(column, _bands(distinct))

    @classmethod
    def _topped(cls, column: Coded, above: list[pl.Series]) -> "Hierarchy":
        if above and above[-1].gather(np.unique(column.codes)).n_unique() == 1:
            return cls(column.codes, [column.values, *above])
        top = pl.repeat(ANY, len(column.values), eager=True)
        return cls(column.codes, [column.values, *above, top])


def find_hierarchies(
    records: Microdata, quasi: Sequence[str], given: Hierarchies
) -> dict[str, Any]:
    """The table or the path of each hierarchy that is given, by column."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return records.by_column(given)
    if not Path(given).is_dir():
        raise InputError(f"{given} is not a folder.\nName the folder that holds the hierarchies.")
    found: dict[str, Path] = {}
    for path in sorted(Path(given).iterdir()):
        if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".parquet"):
            continue
        stem = column_key(path.stem).rpartition("hierarchy")[2]
        for name in quasi:
            if stem == column_key(name) and found.setdefault(name, path) != path:
                raise InputError(
                    f'both {found[name]} and {path} could be the hierarchy of "{name}".\n'
                    "Move one of them away."
                )
    if not found:
        raise InputError(
            f"{given} has no hierarchy for any of the columns.\n"
            f"Name each file after its column, such as {quasi[0]}.csv or hierarchy_{quasi[0]}.csv."
        )
    if without := [name for name in quasi if name not in found]:
        _log.warning("%s has no hierarchy for: %s.", given, listing(without))
    return found


def lookup_columns(lookup: Microdata, values: pl.Series) -> list[pl.Series]:
    """The columns of a table whose first lists `values`, as text. It need not have a header."""
    # A spreadsheet may add columns with no name and no values.
    used = (c for c in lookup.frame if c.count() or not re.fullmatch(r"column \d+", c.name))
    columns = list(map(as_text, used))
    if len(columns) < 2:
        raise InputError(f"{lookup.name} has one column.\nAdd a column of the new values.")
    if columns[0].name in as_text(values) and columns[0].name not in columns[0]:
        columns = [column.extend_constant(column.name, 1) for column in columns]
    for below, above in itertools.pairwise(columns):
        pairs = pl.DataFrame({"below": below, "above": above})
        forks = pairs.select(pl.col("above").n_unique().over("below") > 1).to_series()
        if forks.any():
            problem = "has more than one value in the next column"
            advice = "Give it one, or name its uses apart."
            raise lookup.fault(below.name, forks.to_numpy()[: len(lookup)], problem, advice)
    return columns


def find_rows(values: pl.Series, listed: pl.Series) -> Ints:
    """Where each value is listed, or -1. A loose spelling counts if a single one fits it."""
    exact = {text: row for row, text in enumerate(listed)}
    keys = {text: value_key(text or "") for text in exact}
    uses = Counter(keys.values())
    loose = {key: exact[text] for text, key in keys.items() if uses[key] == 1}
    rows = [
        exact[text] if text in exact else loose.get(value_key(text or ""), -1)
        for text in as_text(values)
    ]
    return np.array(rows, np.int64)


def _bands(numbers: Floats) -> list[pl.Series]:
    span = float(np.nanmax(numbers) - np.nanmin(numbers))
    exponent = math.floor(math.log10(span or 1) - math.log10(20))
    is_whole = not (numbers % 1 > 0).any()
    exponent = max(exponent, 0 if is_whole else -100)
    units = np.floor((numbers / 10.0**exponent).round(9))  # or 0.3 would fall below 3 tenths
    levels = []
    for width in _BAND_WIDTHS:
        if width * 10.0**exponent < span and not (is_whole and width * 10**exponent == 1):
            low, high = (
                spelt(((units // width + end) * width * 10.0**exponent).round(max(-exponent, 0)))
                for end in (0, 1)
            )
            levels.append("[" + low + ", " + high + ")")
    return levels
