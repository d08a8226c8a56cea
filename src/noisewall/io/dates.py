"""Dates and date-times as people write them."""

import polars as pl

from noisewall.io.table import Table
from noisewall.io.values import as_text

_TIME = (
    r"(?:[T ,:]+(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9])(?:[.,]\d+)?)? ?(?P<half>[AP]M)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY = r"\d{1,2}"
_UNAMBIGUOUS = {
    rf"\d{{4}}-{_DAY}-{_DAY}": "%Y-%m-%d",
    r"\d{8}": "%Y%m%d",
    rf"{_DAY}-?[A-Z]+-?\d{{4}}": "%d-%B-%Y",
    rf"[A-Z]+-{_DAY}-\d{{4}}": "%B-%d-%Y",
}


def read_dates(table: Table, column: str, spelling: str | None = None) -> pl.Series:
    """Return a column as date-times on the clock that it shows, and null for whatever is none.

    Each value is read on its own, so 13/01/2019 never settles what 01/02/2019 means. That takes a
    `spelling`, such as "%d/%m/%Y". ISO dates, and dates that name their month, need none.
    """
    values = table[column]
    if values.dtype in (pl.Date, pl.Datetime):
        moments = values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values
        return moments.dt.replace_time_zone(None).dt.cast_time_unit("us")
    if (text := as_text(values)).is_empty():
        return text.cast(pl.Datetime("us"))
    distinct = text.unique()
    moments, is_unclear = _parsed(distinct, spelling)
    if is_unclear.any():
        raise table.fault(
            column,
            text.is_in(distinct.filter(is_unclear).implode()).fill_null(False),
            "could have the day or the month first.\nGive the column or the period format = "
            '"%d/%m/%Y" or "%m/%d/%Y", or write dates like 2019-12-31.',
        )
    return text.replace_strict(distinct, moments, return_dtype=pl.Datetime("us"))


def _parsed(text: pl.Series, spelling: str | None) -> tuple[pl.Series, pl.Series]:
    """Return the date-times, and which values are left unclear."""
    parts = text.str.to_uppercase().str.extract_groups(f"^(?P<day>.+?){_TIME}$").struct.unnest()
    written = pl.col("day")
    day = written.str.replace_all(r"^(\d+)([A-Z]{3,})(\d+)$", "$1-$2-$3")
    day = day.str.replace_all(r"[-/., ]+", "-")

    def as_date(form: str, pattern: str) -> pl.Expr:
        return pl.when(day.str.contains(f"^{pattern}$")).then(day.str.to_date(form, strict=False))

    # With full stops, the day comes first in every country.
    day_first = as_date("%d-%m-%Y", rf"{_DAY}-{_DAY}-\d{{4}}")
    month_first = as_date("%m-%d-%Y", rf"{_DAY}-{_DAY}-\d{{4}}")
    month_first = pl.when(~written.str.contains(".", literal=True)).then(month_first)
    dates = [as_date(form, pattern) for pattern, form in _UNAMBIGUOUS.items()]
    if spelling is None:
        dates += [day_first, month_first]
    elif not any(code in spelling for code in ("%H", "%I", "%T", "%R")):
        dates.insert(0, written.str.to_date(spelling, strict=False))
    hour, minute, second = (pl.col(unit).cast(int).fill_null(0) for unit in parts.columns[1:4])
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    time = pl.duration(hours=hour, minutes=minute, seconds=second)
    moments, is_unclear = parts.select(
        moment=pl.coalesce(dates).cast(pl.Datetime("us")) + time,
        unclear=(day_first != month_first).fill_null(False) & (spelling is None),
    )
    if spelling is not None:
        named = text.str.to_datetime(spelling, time_unit="us", strict=False)
        moments = named.dt.replace_time_zone(None).fill_null(moments)
    return moments, is_unclear
