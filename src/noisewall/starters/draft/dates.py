"""Whole months or years for a column of dates, with its spelling and its periods."""

import calendar
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.io.dates import read_dates
from noisewall.io.table import Table
from noisewall.io.values import as_text
from noisewall.spec.spelling import plain
from noisewall.starters.draft.attribute import Attribute, Coarser, LeftOut
from noisewall.starters.draft.ranges import with_times

_YEARS = (1800, 2200)  # Any other is a mark for "unknown", or no date at all.
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?!\d)")
_NAMED_MONTH = re.compile(r"\d\d?([-/ ]?)[A-Za-z]{3}\1\d\d(?!\d)")
_MONTHS_OF_A_YEAR = 7  # So many stand for whole years.
_MOST_DAYS_BY_HOUR = 731
_MOST_DAYS_BY_WEEK, _MOST_DAYS_BY_MONTH = 124, 1096
_ROWS_TRIED = 200


def dated(table: Table, column: str, keeps_times: bool = False) -> Attribute | LeftOut | None:
    """Draft a column of dates without missing values, or return None if it holds no dates."""
    texts = as_text(table[column])
    table = table.rows(texts.arg_unique())
    texts = as_text(table[column])
    readings = {
        spelling: _moments(table, column, spelling)
        for spelling in _spellings(texts)
        if _moments(table.rows(slice(_ROWS_TRIED)), column, spelling).count()
    }
    if not readings:
        return None
    spelling = max(readings, key=lambda own: readings[own].count())
    moments = readings[spelling]
    marks = texts.filter(moments.is_null())
    if len(marks) > moments.count():
        return None
    if len(marks) > 1:
        if marks.str.contains(r"^\d+$").all():  # Some numbers of eight digits read as dates.
            return None
        return LeftOut("some of its dates cannot be read. Correct them, or make them empty")
    found = _calendar(moments.drop_nulls())
    found = with_times(found, moments.drop_nulls()) if keeps_times else found
    keys = {"format": spelling} if spelling else {}
    keys |= {"missing": plain(marks[0])} if len(marks) else {}
    is_unclear = sum(own.count() == moments.count() for own in readings.values()) > 1
    note = "The day or the month could come first, so check the format." * is_unclear
    return replace(found, domain=found.domain | keys, note=note)


def _spellings(texts: pl.Series) -> list[str | None]:
    """Return the formats that dates of this look may need. None stands for those that need none."""
    for text in texts.head(2):  # One of them may be a mark.
        if found := _DAY_OR_MONTH_FIRST.match(text):
            mark, year = found[1], "%Y" if len(found[2]) == 4 else "%y"
            orders = [("%d", "%m"), ("%m", "%d")][: 1 if mark == "." else 2]
            return [mark.join((*order, year)) for order in orders]
        if found := _NAMED_MONTH.match(text):
            return [found[1].join(("%d", "%b", "%y"))]
    return [None]


def _moments(table: Table, column: str, spelling: str | None) -> pl.Series:
    with suppress(InputError):
        moments = read_dates(table, column, spelling)
        return moments.set(~moments.dt.year().is_between(*_YEARS).fill_null(False), None)
    return pl.repeat(None, table.frame.height, dtype=pl.Datetime, eager=True)


def _calendar(moments: pl.Series) -> Attribute:
    earliest, latest = moments.sort().gather([0, -1])
    months = 12 * (latest.year - earliest.year) + latest.month - earliest.month + 1
    first_month, last_month = earliest.month, latest.month
    if months >= _MONTHS_OF_A_YEAR and (earliest.year == latest.year or months > 24):
        first_month, last_month, months = 1, 12, 12 * (latest.year - earliest.year + 1)
    first = date(earliest.year, first_month, 1)
    last = date(latest.year, last_month, calendar.monthrange(latest.year, last_month)[1])
    days = (last - first).days + 1
    if days <= _MOST_DAYS_BY_WEEK:
        period, size = "week", (first.weekday() + days + 6) // 7
    elif days <= _MOST_DAYS_BY_MONTH:
        period, size = "month", months
    else:
        period, size = "year", last.year - first.year + 1
    periods = Coarser(period, size, {"by": period})
    if days > _MOST_DAYS_BY_HOUR or (moments.dt.time() == time()).all():
        return Attribute({"from": first, "to": last}, days, (periods,))
    domain: dict[str, Any] = {
        "from": datetime.combine(first, time()),
        "to": datetime.combine(last, time(23)),
        "step": "hour",
    }
    return Attribute(domain, 24 * days, (periods, Coarser("hour", 24, {"by": "hour"})))
