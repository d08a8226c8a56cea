"""A whole file of records, with its columns as codes, as numbers or as dates."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask, classify
from noisewall.errors import InputError, log
from noisewall.io.dates import read_dates
from noisewall.io.formats.request import find_column
from noisewall.io.reading import PLAIN, as_public, is_path, read_rows, split_keys
from noisewall.io.table import ROW
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.protect.arguments import Names
from noisewall.protect.values import Coded
from noisewall.spec.base import Source

_Rule = TypeVar("_Rule")

_LARGEST = 1e100  # The squares of larger numbers could overflow.


class Microdata:
    """A table in memory. The columns that the options have `named` show which row is its header."""

    def __init__(self, data: Any, *named: Iterable[str] | None, source: Source = PLAIN) -> None:
        names = [name for own in named for name in _listed(own or ())]
        self.table = read_rows(data, None, source, names)
        self.name, self.header = self.table.name, self.table.frame.drop(ROW).columns
        self._is_mark_given = is_path(data) and split_keys(data)[1].decimal is not None

    def __len__(self) -> int:
        return self.table.frame.height

    def __getitem__(self, column: str) -> pl.Series:
        return self.table[column]

    def column(self, name: str) -> str:
        """Return a column's name as the file spells it."""
        return find_column(self.name, name, self.header)

    def columns(self, names: Names, needed_for: str | None = None) -> list[str]:
        """Return each named column once. An option that they are `needed_for` must name one."""
        if needed_for and not names:
            raise InputError(f"{needed_for} names no column.\nName one at least.")
        return list(dict.fromkeys(map(self.column, _listed(names))))

    def by_column(self, rules: Mapping[str, _Rule] | None) -> dict[str, _Rule]:
        """Return the rules under the file's names for their columns."""
        return {self.column(name): rule for name, rule in (rules or {}).items()}

    def coded(self, column: str, declared: Collection[str] = ()) -> Coded:
        """Return a column as codes. The `declared` texts are values, even if they are like NA."""
        return Coded.by_meaning(self[column], declared)

    def classes(self, columns: Iterable[str]) -> Ints:
        """Return labels that are equal for the records that agree on all the columns."""
        return classify((self.coded(column).codes for column in columns), len(self))[0]

    def spelt_alike(self, column: str, codes: Ints) -> pl.Series:
        """Return a column in its own type, with one spelling for each code and null for 0.

        Published side by side, 20 and 20.0 would tell the members of a class apart.
        """
        classes, firsts = classify([codes], len(self))
        return self[column].gather(pl.Series(firsts[classes]).set(pl.Series(codes == 0), None))

    def numbers(self, column: str) -> Floats:
        """Return a column that must hold numbers, with NaN where one is missing."""
        numbers, wrong = self.parse(column)
        self.table.require(column, ~wrong, "is not a number.\nCorrect it, or leave it empty.")
        return numbers

    def numbers_if_any(self, column: str, refusal: str | None = None) -> Floats | None:
        """Return a column as numbers, or None if it holds text, such as value labels.

        A few words among numbers may be typing errors. They give a warning, or the `refusal`.
        """
        values, start = self[column], as_text(self[column].head(1000))
        words = ~is_missing(start.filter(~start.str.contains(r"\d")))  # far quicker than to parse
        if values.dtype == pl.Boolean or (not refusal and 2 * words.sum() > len(start)):
            return None
        numbers, wrong = self.parse(column)
        if labels := self.table.label_codes.get(column):
            wrong |= values.is_in(list(labels)).fill_null(False).to_numpy()
        count = int((np.isfinite(numbers) & ~wrong).sum())
        if 0 < wrong.sum() <= max(count // 10, min(count - 1, 2)):
            advice = refusal or "So the whole column is taken as text."
            fault = self.table.fault(column, wrong, f"is not a number.\n{advice}")
            if refusal:
                raise fault
            log.warning("%s", fault)
        return numbers if count and not wrong.any() else None

    def dates_if_any(self, column: str) -> pl.Series | None:
        """Return a column as date-times, or None if it holds anything else.

        Whether the day or the month comes first is settled by the whole column.
        """
        is_given = ~is_missing(self[column])
        start = as_text(self[column].filter(is_given).head(1000))
        if not (len(start) and start.str.contains(r"\d{4}\W|[\WA-Za-z]\d{4}").all()):
            return None
        try:
            readings = [read_dates(self.table, column)]
        except InputError:
            readings = [read_dates(self.table, column, form) for form in ("%d/%m/%Y", "%m/%d/%Y")]
        whole = [dates for dates in readings if dates.count() == is_given.sum()]
        if len(whole) > 1:
            log.warning('The dates of "%s" are taken as text. Write them as 2019-12-31.', column)
        return whole[0] if len(whole) == 1 else None

    def ordered(self, column: str) -> pl.Series | None:
        """Return a column as floats or as date-times, or None if it holds text."""
        numbers = self.numbers_if_any(column)
        return self.dates_if_any(column) if numbers is None else pl.Series(numbers).fill_nan(None)

    def parse(self, column: str) -> tuple[Floats, Mask]:
        """Return a column's numbers, and which values are neither a number nor missing."""
        numbers = read_numbers(replace(self.table, decimal=self._mark(column)), column).to_numpy()
        wrong = ~(np.abs(numbers) <= _LARGEST)
        wrong[wrong] = ~is_missing(self[column].filter(wrong))
        return numbers, wrong

    def written(self, column: str, numbers: Floats) -> pl.Series:
        """Return new numbers for a column: as text with its decimal mark, if it is text."""
        values = pl.Series(numbers, nan_to_null=True)
        if self[column].dtype != pl.String:
            return values
        return as_text(values).str.replace(".", self._mark(column) or ".", literal=True)

    def changes(self, column: str, new: pl.Series) -> int:
        """Return how many of a column's values differ from the `new` ones in more than spelling."""
        old, new = as_text(self[column]), as_text(new)
        rows = old.ne_missing(new)
        codes = Coded.by_meaning(pl.concat([old.filter(rows), new.filter(rows)])).codes
        return int(np.not_equal(*np.split(codes, 2)).sum())

    def _mark(self, column: str) -> str | None:
        """Return the decimal mark that was given, or else the one that fits more of the column."""
        usual, values = self.table.decimal, self[column]
        if self._is_mark_given or values.dtype != pl.String:
            return usual
        marked = self.table.rows(values.str.contains("," if usual else "[.,]").arg_true())
        point, comma = (read_numbers(replace(marked, decimal=m), column).count() for m in ".,")
        return usual if point == comma else "." if point > comma else ","


def read_lookup(data: Any, *named: str) -> Microdata:
    """Read a hierarchy, a map or a matrix. Its first row is its header, even if it is like others.

    That row may be numbers or an entry itself, for which a file of records would be refused.
    """
    return Microdata(data, named, source=as_public())


def as_floats(ordered: pl.Series) -> Floats:
    """Return numbers or date-times as floats in the same order, with NaN for null."""
    return ordered.to_physical().cast(pl.Float64).to_numpy()


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
