"""Finding each value's category in an attribute's public domain."""

from collections import Counter

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.io.names import distinct_names
from noisewall.io.table import Table
from noisewall.io.values import read_numbers
from noisewall.spec.column import Column, as_text
from noisewall.spec.spelling import plain, value_key

MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})

_ROWS_WORTH_A_LIST = 1000  # of the distinct values, which are then looked up once
_TRUTHS = {"true": "1", "false": "0", "1": "true", "0": "false"}


def find_categories(table: Table, attribute: Column) -> Ints:
    """Each row's code, or -1 for a value outside the domain."""
    if attribute.edges or table.frame.height < _ROWS_WORTH_A_LIST:
        return _look_up(table, attribute)
    names, places = distinct_names(table, attribute.name)
    rows = np.zeros(len(names), np.int64)
    rows[places] = np.arange(len(places))
    return _look_up(table.rows(rows), attribute)[places]


def _look_up(table: Table, attribute: Column) -> Ints:
    values = table[attribute.name]
    codes = np.full(len(values), -1)
    numeric = {
        float(value): code
        for code, value in enumerate(attribute.categories)
        if type(value) is int or type(value) is float
    }
    if attribute.edges or numeric:
        numbers = read_numbers(table, attribute.name)
        codes = numbers.replace_strict(numeric, default=-1, return_dtype=pl.Int64).to_numpy().copy()
    if attribute.edges:
        bins = np.searchsorted(attribute.edges, numbers.to_numpy(), "right") - 1
        codes = np.where((codes < 0) & (bins < len(attribute.edges) - 1), bins, codes)

    unplaced = np.flatnonzero(codes < 0)
    text = values.gather(unplaced).cast(pl.String).fill_null("")
    by_text = _codes_of_text(text.unique().to_list(), attribute, values.dtype.is_numeric())
    codes[unplaced] = text.replace_strict(by_text, return_dtype=pl.Int64).to_numpy()
    return codes


def _codes_of_text(texts: list[str], attribute: Column, were_numbers: bool) -> dict[str, int]:
    """An exact spelling wins; a loose one counts only if a single category fits it."""
    exact = {
        plain(as_text(value)): code
        for code, value in enumerate(attribute.categories)
        if value is not None
    }
    uses = Counter(map(value_key, exact))
    loose = {value_key(name): code for name, code in exact.items() if uses[value_key(name)] == 1}
    if were_numbers:  # 1 may have been "01" or "1"
        exact = {}

    def code_of(text: str) -> int:
        key = value_key(text)
        if plain(text) in exact:
            return exact[plain(text)]
        if key in uses:
            return loose.get(key, -1)
        if key in MISSING_MARKS and attribute.missing is not None:
            return attribute.missing
        return loose.get(_TRUTHS.get(key, ""), -1)

    return {text: code_of(text) for text in texts}
