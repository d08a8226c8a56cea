"""Finding each value's category in a column's public domain. No value affects another."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.io.dates import read_dates
from noisewall.io.names import distinct_names
from noisewall.io.table import Table
from noisewall.io.values import MISSING_MARKS, as_text, read_numbers
from noisewall.spec.column import Column
from noisewall.spec.spelling import plain, value_key

_ROWS_WORTH_A_LIST = 1000  # of the distinct values, which are then looked up once
_FEW_CATEGORIES = 10_000
_TRUTHS = {"true": "1", "false": "0", "1": "true", "0": "false"}


def find_categories(table: Table, column: Column) -> Ints:
    """Return each row's code, or -1 for a value outside the domain."""
    has_many_values = column.edges or column.ordered > _FEW_CATEGORIES
    if has_many_values or table.frame.height < _ROWS_WORTH_A_LIST:
        return _by_label_or_code(table, column)
    names, places = distinct_names(table, column.name)
    rows = np.zeros(len(names), np.int64)
    rows[places] = np.arange(len(places))
    return _by_label_or_code(table.rows(rows), column)[places]


def numbers_of(table: Table, column: Column) -> Floats:
    """Return a column's numbers, which for dates are seconds since 1970, and otherwise NaN."""
    if column.is_time:
        return read_dates(table, column.name, column.format).dt.epoch("s").cast(float).to_numpy()
    return read_numbers(table, column.name).to_numpy()


def numbers_or_missing(table: Table, column: Column) -> tuple[Floats, Mask]:
    """Return a column's numbers, with NaN for the values that it lists, and which are neither."""
    numbers = read_numbers(table, column.name).to_numpy()
    if (is_odd := np.isnan(numbers) | np.isin(numbers, column.numbers)).any():
        numbers, rows = np.where(is_odd, np.nan, numbers), np.flatnonzero(is_odd)
        is_odd[rows] = find_categories(table.rows(rows), column) < 0
    return numbers, is_odd


def _by_label_or_code(table: Table, column: Column) -> Ints:
    """Return each row's category. A labelled value is tried by its label, and then by its code."""
    codes = _look_up(replace(table, label_codes={}), column)
    if table.label_codes.get(column.name):
        frame = table.frame.with_columns(table.codes(column.name).alias(column.name))
        codes = np.where(
            codes < 0, _look_up(replace(table, frame=frame, label_codes={}), column), codes
        )
    return np.where(codes < 0, column.missing or 0, codes) if column.takes_others else codes


def _look_up(table: Table, column: Column) -> Ints:
    values, codes = table[column.name], np.full(table.frame.height, -1)
    listed = {
        float(value): code
        for code, value in enumerate(column.listed, column.ordered)
        if type(value) is int or type(value) is float
    }
    if column.ordered:
        codes = column.codes_of_numbers(numbers_of(table, column))
    if listed:
        numbers = read_numbers(table, column.name)
        own = numbers.replace_strict(listed, default=-1, return_dtype=pl.Int64).to_numpy()
        codes = np.where(own < 0, codes, own)

    unplaced = np.flatnonzero(codes < 0)
    text = as_text(values.gather(unplaced)).fill_null("")
    by_text = _codes_of_text(text.unique(), column, values.dtype.is_numeric())
    codes[unplaced] = text.replace_strict(by_text, return_dtype=pl.Int64).to_numpy()
    return codes


def _codes_of_text(texts: Iterable[str], column: Column, were_numbers: bool) -> dict[str, int]:
    """Return the code of each text, or -1.

    An exact spelling wins. A loose one, or a label, counts only if one category fits it.
    """
    exact = {} if were_numbers else column.code_of_text  # 1 may have been "01" or "1"
    loose = _by_key((label, code) for code, label in enumerate(column.labels))
    if column.steps and not column.is_time:  # True and false are 1 and 0.
        loose |= dict(zip(("false", "true"), column.codes_of_numbers(np.arange(2.0)), strict=True))
    loose |= _by_key(column.code_of_text.items())

    def code_of(text: str) -> int:
        key = value_key(text)
        if plain(text) in exact:
            return exact[plain(text)]
        if key in loose:
            return int(loose[key])
        if key in MISSING_MARKS and column.missing is not None:
            return column.missing
        return int(loose.get(_TRUTHS.get(key, ""), -1))

    return {text: code_of(text) for text in texts}


def _by_key(spellings: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Return the code of each loose spelling, or -1 if several share it."""
    pairs = [(value_key(text), code) for text, code in spellings]
    uses = Counter(key for key, _ in pairs)
    return {key: code if uses[key] == 1 else -1 for key, code in pairs}
