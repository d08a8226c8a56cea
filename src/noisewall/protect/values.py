"""When two records have the same value, whatever format they came in."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, classify
from noisewall.io.values import as_text, is_missing
from noisewall.spec.spelling import value_key


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values in order, after a null, and each record's place there."""

    values: pl.Series
    codes: Ints

    @classmethod
    def of(cls, column: pl.Series) -> "Coded":
        """Code a column in which only identical values are equal."""
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            column = column.fill_nan(None) if column.dtype.is_float() else column
            values, places = column.drop_nulls().unique().sort(), column.rank("dense")
        else:
            text = column.cast(pl.String)
            values = text.drop_nulls().unique().sort()
            places = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64) + 1
        return cls(values.clear(1).append(values), places.fill_null(0).cast(pl.Int64).to_numpy())

    @classmethod
    def by_meaning(cls, column: pl.Series, declared: Collection[str] = ()) -> "Coded":
        """Code a column so that the codes do not depend on its format. The values are text.

        A mark such as NA is missing, unless it is `declared`. In a column of numbers, 20.0 is 20,
        and the order is that of size. Digits with leading zeros are codes, so 007 is not 7.
        """
        written = cls.of(column)
        text = as_text(written.values)
        if column.dtype.is_numeric():
            return cls(text, written.codes)
        keys = _without_marks(text, declared).str.normalize("NFKC")
        if keys.str.contains(r"^-?(0|[1-9]\d*)([.,]\d+)?$").all():
            keys = keys.str.replace(r"[.,]0{1,2}$", "").str.replace(",", ".", literal=True)
        numbers = keys.cast(pl.Float64, strict=False)
        order = [numbers] if numbers.count() == keys.count() else []
        if not order or numbers.n_unique() < keys.n_unique():  # Sorting text is slow.
            order.append(keys)
        codes, firsts = classify((cls.of(key).codes for key in order), len(keys))
        return cls(text.gather(firsts), codes[written.codes])


def find_rows(values: pl.Series, listed: pl.Series) -> Ints:
    """Return the row in which each text is listed, or -1.

    Another spelling of it counts if no other row fits. A missing value finds a row such as NA.
    """
    exact = {text: row for own in (_without_marks(listed), listed) for row, text in enumerate(own)}
    keys = {text: value_key(text or "") for text in exact}
    uses = Counter(keys.values())
    loose = {key: exact[text] for text, key in keys.items() if uses[key] == 1}
    rows = [
        exact[text] if text in exact else loose.get(value_key(text or ""), -1) for text in values
    ]
    return np.array(rows, np.int64)


def _without_marks(text: pl.Series, declared: Collection[str] = ()) -> pl.Series:
    """Return text with null for the marks of a missing value.

    No spec lists the categories here, so what looks like one stays: a name such as Nan, and NA
    among other abbreviations, where it may be Namibia or North America.
    """
    is_mark = pl.Series(is_missing(text))
    others = text.filter(~is_mark)
    if len(others) and others.str.contains("^[A-Z]{2,5}$").all():
        declared = [*declared, "NA"]
    is_name = text.str.contains("^[A-Z][a-z]+$") | text.is_in(list(declared))
    return text.set(is_mark & ~is_name, None)
