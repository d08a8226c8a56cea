"""Columns of categories and numbers from a user's file or data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.errors import InputError, counted, quoted
from noisewall.io.names import check_letter_case, place_names
from noisewall.io.reading import read_rows
from noisewall.io.table import Table
from noisewall.spec.base import Source
from noisewall.spec.spelling import column_key

MISSING = "(missing)"
LARGEST = 1e15


def source_of(encoding: str | None, decimal: str | None) -> Source:
    if decimal not in (None, ".", ","):
        raise InputError(f'the decimal mark {quoted(decimal)} is unknown.\nUse "." or ",".')
    return Source.model_validate({"encoding": encoding, "decimal": decimal})


def load(data: Any, columns: Sequence[str] | None, source: Source) -> Table:
    """A table with at least one row, from a path or a data frame."""
    if columns and len({*map(column_key, columns)}) < len(columns):
        raise InputError(
            f"one of the columns {', '.join(columns)} is used twice.\nGive each column one role."
        )
    return read_rows(data, columns, source)


def refuse(table: Table, column: str, rows: Mask | pl.Series, problem: str, fix: str) -> None:
    """Raise if any row is at fault, and cite the first."""
    if rows.any():
        others = f" ({counted(int(rows.sum()), 'row')} in all)" * bool(rows.sum() > 1)
        raise table.fault(column, rows, f"{problem}{others}.\n{fix}")


def categories(table: Table, column: str) -> pl.Series:
    """Text, with null where the value is missing."""
    names = place_names(table, column)
    check_letter_case(table, names.to_frame(), [], column)
    return names.cast(pl.String)


def encoded(text: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct names, numbers first and by size, and each row's place among them or -1."""
    names = text.drop_nulls().unique().to_frame("name")
    number = pl.col("name").cast(pl.Float64, strict=False)
    ordered = names.sort(pl.col("name") == MISSING, number, "name", nulls_last=True).to_series()
    return ordered, text.cast(pl.Enum(ordered)).to_physical().cast(pl.Int64).fill_null(
        -1
    ).to_numpy()


def check_amounts(table: Table, column: str, numbers: Floats) -> None:
    refuse(
        table,
        column,
        numbers < 0,
        "is negative",
        "The rules and the ranges need amounts from zero up: tabulate gains and losses apart.",
    )
    refuse(table, column, numbers > LARGEST, "is above 1e15", "Give the amounts in larger units.")


def number_column(name: str, values: Floats, whole: bool) -> pl.Series:
    """Numbers without the dust that adding fractions leaves, and null for NaN."""
    column = pl.Series(name, values).fill_nan(None)
    return column.round().cast(pl.Int64) if whole else column.round_sig_figs(13)


def all_whole(values: Floats) -> bool:
    return bool((values == np.floor(values)).all())
