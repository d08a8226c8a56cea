"""What a value means in any format: its text, its number, or that it is missing."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Mask
from noisewall.errors import InputError
from noisewall.io.formats.request import how_to_set
from noisewall.io.table import Table

MISSING_MARKS = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})


def as_text(values: pl.Series) -> pl.Series:
    """Return values as a CSV file would have them, with null for an empty one."""
    text = values.fill_nan(None) if values.dtype.is_float() else values
    text = text.alias("").cast(pl.String)
    if values.dtype.is_float():
        text = text.str.strip_suffix(".0")
    elif values.dtype in (pl.Decimal, pl.Datetime):
        text = text.str.replace(r"(\.\d*[1-9])0+\b|\.0+\b", "$1").str.strip_suffix(" 00:00:00")
    else:
        text = text.str.strip_chars().replace("", None)
    return text.alias(values.name)


def is_missing(values: pl.Series) -> Mask:
    """Return which values are empty, or written as statistical programs write a missing one."""
    return (
        as_text(values.alias("")).fill_null("").str.to_lowercase().is_in(MISSING_MARKS).to_numpy()
    )


def read_numbers(table: Table, column: str) -> pl.Series:
    """Return a column as floats, with null for whatever is no number.

    Each value is read on its own. If one record could decide how the others are read, it could
    change more counts than the noise is made to hide.
    """
    values = table.codes(column)
    if values.dtype in (pl.Float32, pl.Decimal):  # 0.1 must stay 0.1, or it would miss its bin
        return values.cast(pl.String).cast(pl.Float64).fill_nan(None)
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64).fill_nan(None)
    # Bare digits mean the same in every country, and are read far faster than the rest.
    text = values.cast(pl.String)
    numbers = text.cast(pl.UInt32, strict=False).cast(pl.Float64)
    if numbers.null_count() > text.null_count() and table.decimal == ".":
        numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.null_count() == text.null_count():
        return numbers
    rest = (numbers.is_null() & text.is_not_null()).arg_true()
    text = text.gather(rest).str.normalize("NFKC").str.strip_chars()
    text = text.str.replace("\u2212", "-", literal=True)
    if table.decimal:
        return numbers.scatter(rest, _parse(text, table.decimal))

    by_point, by_comma = _parse(text, "."), _parse(text, ",")
    if (differ := (by_point != by_comma).fill_null(False)).any():
        raise unclear_mark(table.rows(rest), column, differ)
    return numbers.scatter(rest, by_point.fill_null(by_comma))


def unclear_mark(table: Table, column: str, rows: pl.Series) -> InputError:
    problem = "could have a decimal mark or a thousands separator"
    fix, option = how_to_set("decimal", '","'), " or else give --decimal where a command has it"
    return table.fault(column, rows, f"{problem}.\nTo say which, {fix},{option}.")


def read_counts(table: Table, column: str, whole: bool) -> pl.Series:
    """Return a column in which every value is a number from zero up."""
    numbers = read_numbers(table, column)
    values = numbers.to_numpy()
    good = (values >= 0) & (values <= 2**40)
    if whole:
        good &= values == np.floor(values)
    kind = "a whole number" if whole else "a number"
    fix = "Correct it, and write 0 where there are none."
    table.require(column, good, f"is not {kind} from 0 to a trillion.\n{fix}")
    return numbers


def _parse(text: pl.Series, decimal: str) -> pl.Series:
    separator = "[,' ]" if decimal == "." else "[.' ]"
    grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d*)?$")
    digits = text.str.replace_all(separator, "").zip_with(grouped.fill_null(False), text)
    if decimal == ",":
        digits = digits.str.replace_many([".", ","], ["?", "."])
    return digits.cast(pl.Float64, strict=False).fill_nan(None)
