"""A whole file of records, with its columns as codes or as numbers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask, classify
from noisewall.errors import InputError, quoted, suggestion
from noisewall.io.reading import PLAIN, read_rows
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.spec.spelling import column_key

_log = logging.getLogger("noisewall")

Names = str | Sequence[str]
_Rule = TypeVar("_Rule")

_LARGEST = 1e100  # squares of larger numbers could overflow


@dataclass(frozen=True)
class Coded:
    """A column's distinct values in order, after a null, and each record's place among them."""

    values: pl.Series
    codes: Ints

    @classmethod
    def of(cls, column: pl.Series) -> "Coded":
        if column.dtype.is_numeric():
            column = column.fill_nan(None) if column.dtype.is_float() else column
            values, places = column.drop_nulls().unique().sort(), column.rank("dense")
        else:
            text = column.cast(pl.String)
            values = text.drop_nulls().unique().sort()
            places = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64) + 1
        return cls(values.clear(1).append(values), places.fill_null(0).cast(pl.Int64).to_numpy())


@dataclass(frozen=True)
class Microdata:
    table: Table

    @classmethod
    def read(cls, data: Any) -> "Microdata":
        """From a path, or from a pandas, Polars or Arrow table."""
        table = read_rows(data, None, PLAIN)
        for name in table.frame.columns:
            if name.startswith("^") and name.endswith("$"):  # Polars would take it for a pattern
                raise InputError(f"{table.name} has a column named {quoted(name)}.\nRename it.")
        return cls(table)

    def __len__(self) -> int:
        return self.table.frame.height

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def frame(self) -> pl.DataFrame:
        return self.table.frame.drop(ROW)

    def find(self, name: str) -> str | None:
        """A column's name as the file spells it."""
        present = self.frame.columns
        alike = [other for other in present if column_key(other) == column_key(name)]
        return name if name in present else alike[0] if len(alike) == 1 else None

    def column(self, name: str) -> str:
        if (found := self.find(name)) is None:
            advice = suggestion(name, self.frame.columns)
            raise InputError(f"{self.name} has no column {quoted(name)}.\n{advice}")
        return found

    def columns(self, names: Names, needed_for: str | None = None) -> list[str]:
        """Each column once. There must be one at least if they are `needed_for` an option."""
        if needed_for and not names:
            raise InputError(f"{needed_for} names no column.\nName one at least.")
        return list(dict.fromkeys(map(self.column, [names] if isinstance(names, str) else names)))

    def by_column(self, rules: Mapping[str, _Rule] | None) -> dict[str, _Rule]:
        return {self.column(name): rule for name, rule in (rules or {}).items()}

    def coded(self, column: str) -> Coded:
        return Coded.of(self.table.frame[column])

    def classes(self, columns: Iterable[str]) -> Ints:
        """Equal for records that agree on all the columns. An empty value equals only its like."""
        return classify((self.coded(column).codes for column in columns), len(self))[0]

    def numbers(self, column: str) -> Floats:
        """A column that must hold numbers, with NaN where one is missing."""
        numbers, wrong = self.parse(column)
        if wrong.any():
            raise self.fault(column, wrong, "is not a number", "Correct it, or leave it empty.")
        return numbers

    def numbers_if_any(self, column: str) -> Floats | None:
        """The same for a column that may just as well hold text."""
        values = self.table.frame[column]
        if values.dtype == pl.Boolean or _is_mostly_words(values.head(1000)):  # quick to tell
            return None
        numbers, wrong = self.parse(column)
        if has_slips(numbers, wrong):
            advice = "So the whole column is taken as text."
            _log.warning("%s", self.fault(column, wrong, "is not a number", advice))
        return None if wrong.any() or np.isnan(numbers).all() else numbers

    def parse(self, column: str) -> tuple[Floats, Mask]:
        """The numbers, and which values are neither a number nor missing.

        The decimal mark is the one that fits the whole column.
        """
        values = self.table.frame[column]
        numbers, wrong = self._parse(column, ".")
        if values.dtype != pl.String or (self.table.decimal == "." and not wrong.any()):
            return numbers, wrong
        by_comma, wrong_by_comma = self._parse(column, ",")
        if wrong.any() or wrong_by_comma.any():
            fits_better = wrong_by_comma.sum() < wrong.sum()
            return (by_comma, wrong_by_comma) if fits_better else (numbers, wrong)
        if (differ := np.abs(numbers - by_comma) > 0).any():
            raise self.fault(
                column,
                differ,
                "could have a decimal mark or a thousands separator",
                "Save the file with commas between the columns, and with decimal points.",
            )
        return numbers, wrong

    def _parse(self, column: str, decimal: str) -> tuple[Floats, Mask]:
        numbers = read_numbers(replace(self.table, decimal=decimal), column).to_numpy()
        wrong = ~(np.abs(numbers) <= _LARGEST)
        wrong[wrong] = ~is_missing(self.table.frame[column].filter(wrong))
        return numbers, wrong

    def written(self, column: str, numbers: Floats) -> pl.Series:
        """New numbers for a column: as text if it is text, and then with its decimal mark."""
        values = self.table.frame[column]
        if values.dtype != pl.String:
            return pl.Series(numbers, nan_to_null=True)
        has_commas = values.str.contains(",", literal=True).any()
        if has_commas and self._parse(column, ".")[1].any():
            return spelt(numbers).str.replace(".", ",", literal=True)
        return spelt(numbers)

    def changes(self, new: Mapping[str, pl.Series]) -> dict[str, int]:
        """How many values differ in the new form of each column."""
        return {
            name: int(as_text(column).ne_missing(as_text(self.table.frame[name])).sum())
            for name, column in new.items()
        }

    def fault(self, column: str, rows: Mask, problem: str, advice: str) -> InputError:
        """An error that cites the first of some records."""
        return self.table.fault(column, rows, f"{problem}.\n{advice}")


def has_slips(numbers: Floats, wrong: Mask) -> bool:
    """Whether a column is numbers but for a few values."""
    count = int((np.isfinite(numbers) & ~wrong).sum())
    return bool(0 < wrong.sum() <= max(count // 10, min(count - 1, 2)))


def _is_mostly_words(values: pl.Series) -> bool:
    without_digits = values.filter(~values.cast(pl.String).str.contains(r"\d"))
    return bool(2 * (~is_missing(without_digits)).sum() > len(values))


def spelt(numbers: Floats) -> pl.Series:
    """Numbers in their shortest spelling, and null for NaN."""
    return pl.Series(numbers, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")


def check_apart(**options: Sequence[str]) -> None:
    """No column may be named by two of the options."""
    seen: dict[str, str] = {}
    for option, columns in options.items():
        for column in columns:
            if seen.setdefault(column, option) != option:
                raise InputError(
                    f'the column "{column}" is named by both --{seen[column]} and --{option}.\n'
                    "Leave it out of one."
                )


def check_share(option: str, share: float) -> None:
    if not 0 <= share <= 1:
        raise InputError(f"{option} is {share:g}.\nGive a share from 0 to 1, such as 0.05 for 5%.")


def check_choice(option: str, word: str, choices: Sequence[str]) -> None:
    if word not in choices:
        raise InputError(f"{option} cannot be {quoted(word)}.\n{suggestion(word, choices)}")


def check_k(k: int, records: Microdata) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"--k is {k}.\nGive a whole number from 1 up.")
    if k > len(records):
        raise InputError(
            f"--k is {k:,}, but {records.name} has no more records than {len(records):,}.\n"
            "No group can be that large: choose a smaller k."
        )
