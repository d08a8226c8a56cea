"""The allowed operators and functions of dates, date-times and intervals."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np
from sqlglot import exp

from noisewall.errors import listing, quoted
from noisewall.sql import ranges
from noisewall.sql.compiler import Compiler, Rules, needing, one_of, parts_of
from noisewall.sql.numbers import ADD, MULTIPLY, SUBTRACT, as_integer, exactly
from noisewall.sql.parsing import arguments, not_allowed, shown
from noisewall.sql.ranges import Range
from noisewall.sql.terms import (
    DAY,
    HOUR,
    TIMES,
    QueryError,
    Term,
    combined,
    in_hours,
    literal,
    may_read_as,
    run_sql,
    timestamp_sql,
)
from noisewall.sql.texts import check_pattern, text

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
_LONGEST_MONTH = 31 * DAY
_LENGTH = r" *([+-]?[0-9]{1,9}) +([A-Za-z]+)"
_YEAR = 365.2425  # days. The calendar is never two days from that pace.
_OF_A_TIME = {"second": (0, 59), "minute": (0, 59), "hour": (0, 23)}
_OF_A_DAY = {"day": (1, 31), "dow": (0, 6), "isodow": (1, 7), "doy": (1, 366), "week": (1, 53)}
_OF_A_DAY |= {"month": (1, 12), "quarter": (1, 4)}
_OTHER_NAMES = {"dayofweek": "dow", "weekday": "dow", "dayofyear": "doy", "dayofmonth": "day"}
_WEEKDAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_MONTH_NAMES = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTH_NAMES += ["September", "October", "November", "December"]


def _unit(node: exp.Expr | str, known: list[str]) -> str:
    """The standard's DAY (3) is parsed as a call, whose name is the unit."""
    name = node if isinstance(node, str) else node.key if isinstance(node, exp.Func) else node.name
    unit = _OTHER_NAMES.get(name.lower(), name.lower().removesuffix("s"))
    if unit not in known:
        raise QueryError(f"{quoted(name)} is no unit here.\nUse one of {listing(known, 20)}.")
    return unit


def _moment(read: Compiler, node: exp.Expr) -> Term:
    return _as_moment(read(node), node)


def _as_moment(term: Term, node: exp.Expr) -> Term:
    """Return a date or a date-time. Text is taken for one only if public facts show that it is."""
    is_public = term.is_literal_text or (term.column and term.column.texts)
    if term.kind == "text" and is_public and may_read_as(term, "datetime"):
        return term.as_kind("datetime")
    return term if term.kind == "date" else needing("datetime", term, node)


def _lengths(read: Compiler, node: exp.Expr) -> list[tuple[Term, str]]:
    """Return the numbers of an interval, each with its unit."""
    amount, unit = arguments(node, "this", "unit")
    if not amount.is_string:
        pairs = [(as_integer(read.of_kind("number", amount)), unit or "")]
    elif re.fullmatch(f"(?:{_LENGTH})+ *", written := f"{amount.name} {'unit' * bool(unit)}"):
        pairs = [(Term.constant(int(n)), unit or own) for n, own in re.findall(_LENGTH, written)]
    else:
        raise QueryError(f"{shown(node)} is no interval.\nWrite it like INTERVAL 90 DAY.")
    return [(count, _unit(own, [*_SECONDS, *_MONTHS])) for count, own in pairs]


def _interval(read: Compiler, node: exp.Expr) -> Term:
    total = Term.constant(0)
    for count, unit in _lengths(read, node):
        if unit in _MONTHS:
            raise QueryError(
                f"{shown(node)} has no fixed length.\nAdd it to a date, or write it in days."
            )
        total = ADD.of(total, MULTIPLY.of(count, Term.constant(_SECONDS[unit])))
    return _folded(replace(total, kind="interval"))


def _shifted(moment: Term, lengths: list[tuple[Term, str]], sign: int) -> Term:
    """Months are added first, as in DuckDB, and the result is always a date-time."""
    moment = moment.as_kind("datetime")
    for count, unit in sorted(lengths, key=lambda pair: pair[1] not in _MONTHS):
        steps = MULTIPLY.of(count, Term.constant(sign * (_MONTHS | _SECONDS)[unit]))
        if unit in _SECONDS:
            moment = replace(ADD.of(moment, steps), kind="datetime")
            continue

        def rule(start: Range, months: Range) -> Range:
            return ranges.add(start, ranges.multiply(months, Range(28 * DAY, _LONGEST_MONTH)))

        sql = f"epoch({timestamp_sql(moment)} + to_months(CAST({steps.sql} AS BIGINT)))"
        moment = combined(sql, "datetime", moment, steps, rule=rule, whole=True)
    return _folded(moment)


def _folded(term: Term) -> Term:
    """Work out a constant, so that its value can narrow the range of a column."""
    if term.columns:
        return term
    low, high = map(float, term.range())
    value = low if low == high else run_sql(f"SELECT TRY({term.sql})", {}).item()
    return Term.constant(value, term.kind) if value is not None and math.isfinite(value) else term


def _sum(read: Compiler, node: exp.Expr) -> Term:
    """Add or subtract numbers, or else dates and what lies between them."""
    parts, subtracts = parts_of(node, 2), isinstance(node, exp.Sub)
    for moment, length in (parts, parts[::-1])[: 2 - subtracts]:
        if isinstance(length.unnest(), exp.Interval) and not isinstance(moment, exp.Interval):
            start = read(moment)
            if start.kind != "interval":
                lengths = _lengths(read, length.unnest())
                return _shifted(_as_moment(start, moment), lengths, -1 if subtracts else 1)
    (a, b), operator = map(read, parts), SUBTRACT if subtracts else ADD
    if a.kind not in TIMES and b.kind not in TIMES:
        term = operator.of(needing("number", a, parts[0]), needing("number", b, parts[1]))
        return exactly(term, term.scale)
    if not subtracts and b.kind in ("date", "datetime"):
        a, b = b, a
    a, b = (t.as_kind(o.kind) if t.is_literal_text else t for t, o in ((a, b), (b, a)))
    match a.kind, b.kind:
        case "date", "number" if b.whole:
            return _folded(replace(operator.of(a, b), kind="date"))
        case "date", "date" if subtracts:
            return replace(operator.of(a, b), scale=0)
        case "date" | "datetime", "date" | "datetime" if subtracts:
            return replace(
                operator.of(a.as_kind("datetime"), b.as_kind("datetime")), kind="interval"
            )
        case "date" | "datetime", "interval":
            return replace(operator.of(a.as_kind("datetime"), b), kind="datetime")
        case "interval", "interval":
            return replace(operator.of(a, b), kind="interval")
    raise QueryError(
        f"{shown(node)} joins values of the kinds {a.kind} and {b.kind}.\n"
        "Add whole days or an INTERVAL to a date, or subtract one date from another."
    )


def _add_unit(read: Compiler, node: exp.Expr) -> Term:
    unit, count, moment = parts_of(node, 3)
    length = as_integer(read.of_kind("number", count)), _unit(unit, [*_SECONDS, *_MONTHS])
    return _shifted(_moment(read, moment), [length], 1)


def _down_to(unit: str, moment: Term) -> Term:
    """Return a moment without what a unit ignores, so that a key's values can be listed."""
    if unit == "hour" and moment.kind == "datetime":
        return replace(MULTIPLY.of(in_hours(moment), Term.constant(HOUR)), kind="datetime")
    return moment if unit in _OF_A_TIME else moment.as_kind("date")


def _part(unit: str, moment: Term) -> Term:
    if unit == "epoch":
        return replace(moment.as_kind("datetime"), kind="number", scale=None)
    moment = _down_to(unit, moment)

    def rule(days: Range) -> Range:
        if unit != "year":
            return Range(*map(float, (_OF_A_TIME | _OF_A_DAY)[unit]))
        return Range(*(1970 + np.floor(end / _YEAR) for end in (days.low - 2, days.high + 2)))

    sql = f"CAST(date_part('{unit}', {timestamp_sql(moment)}) AS DOUBLE)"
    return combined(sql, "number", moment, rule=rule, whole=True, scale=0)


def _extract(unit: str | None, read: Compiler, node: exp.Expr) -> Term:
    if unit is None:
        named, inner = parts_of(node, 2)
        unit = _unit(named, [*_OF_A_TIME, *_OF_A_DAY, "year", "epoch"])
    else:
        inner, _ = arguments(node, "this", "zero_based")
    if (term := read(inner)).kind == "interval" and unit == "epoch":
        return replace(term, kind="number", scale=None)
    return _part(unit, _as_moment(term, inner))


def _name(unit: str, names: list[str], read: Compiler, node: exp.Expr) -> Term:
    number = _part(unit, _moment(read, *parts_of(node, 1)))
    places = enumerate(names, _OF_A_DAY[unit][0])
    sql = f"CASE {number.sql} {' '.join(f'WHEN {n} THEN {literal(own)}' for n, own in places)} END"
    return one_of(sql, [*map(Term.constant, names)], [number], number.nullable)


def _truncated(read: Compiler, node: exp.Expr) -> Term:
    inner, named, _ = arguments(node, "this", "unit", "input_type_preserved")
    unit, moment = _unit(named, [*_SECONDS, *_MONTHS]), _moment(read, inner)
    moment = _down_to(unit, moment)
    longest = _SECONDS.get(unit) or _MONTHS[unit] * _LONGEST_MONTH
    size = DAY if moment.kind == "date" else 1

    def rule(ends: Range) -> Range:
        return Range(ends.low * size - longest, ends.high * size)

    sql = f"epoch(date_trunc('{unit}', {timestamp_sql(moment)}))"
    return combined(sql, "datetime", moment, rule=rule, whole=True)


def _last_day(read: Compiler, node: exp.Expr) -> Term:
    day = _moment(read, *parts_of(node, 1)).as_kind("date")
    sql, rule = f"epoch(last_day({timestamp_sql(day)})) / {DAY}", partial(ranges.add, Range(0, 30))
    return combined(sql, "date", day, rule=rule, whole=True)


def _difference(read: Compiler, node: exp.Expr) -> Term:
    """Count the boundaries of a unit that lie between two moments."""
    end, start, named, _ = arguments(node, "this", "expression", "unit", "date_part_boundary")
    unit = _unit(named or "day", [*_SECONDS, *_MONTHS])
    first, last = (_moment(read, part).as_kind("datetime") for part in (start, end))
    shortest = _SECONDS.get(unit) or _MONTHS[unit] * (28 if unit == "month" else 30) * DAY

    def rule(one: Range, other: Range) -> Range:
        low, high = ranges.hull(ranges.subtract(other, one), Range(0.0, 0.0))
        return Range(np.floor(low / shortest), np.ceil(high / shortest))

    sql = f"CAST(date_diff('{unit}', {timestamp_sql(first)}, {timestamp_sql(last)}) AS DOUBLE)"
    return combined(sql, "number", first, last, rule=rule, whole=True, scale=0)


def _formatted(read: Compiler, node: exp.Expr) -> Term:
    inner, given = arguments(node, "this", "format")
    moment, form = _moment(read, inner), text(given, node)
    check_pattern(f"strftime(make_timestamp(0), {form.sql})", node)
    if not re.search("%-?[MSTXcfgn]", form.text):
        moment = _down_to("hour" if re.search("%-?[HIp]", form.text) else "day", moment)
    return combined(f"strftime({timestamp_sql(moment)}, {form.sql})", "text", moment)


def _from_parts(read: Compiler, node: exp.Expr) -> Term:
    if None in (parts := arguments(node, "year", "month", "day")):
        raise not_allowed(node)
    terms = [read.of_kind("number", part) for part in parts]

    def rule(years: Range, *_: Range) -> Range:
        return Range((years.low - 1970) * _YEAR // 1 - 2, (years.high - 1969) * _YEAR // 1 + 2)

    numbers = ", ".join(f"CAST({term.sql} AS BIGINT)" for term in terms)
    sql = f"epoch(make_date({numbers})) / {DAY}"
    return _folded(combined(sql, "date", *terms, rule=rule, whole=True, nullable=True))


def _now(_: Compiler, node: exp.Expr) -> Term:
    raise QueryError(
        f"{shown(node)} changes, and a stored answer would not.\nWrite it like DATE '2019-12-31'."
    )


_PARTS: dict[type[exp.Expr], str] = {
    exp.Year: "year",
    exp.Quarter: "quarter",
    exp.Month: "month",
    **dict.fromkeys((exp.Week, exp.WeekOfYear), "week"),
    **dict.fromkeys((exp.Day, exp.DayOfMonth), "day"),
    exp.DayOfWeek: "dow",
    exp.DayOfWeekIso: "isodow",
    exp.DayOfYear: "doy",
    exp.Hour: "hour",
    exp.Minute: "minute",
    exp.Second: "second",
    exp.TimeToUnix: "epoch",
}

RULES: Rules = {
    **dict.fromkeys((exp.Add, exp.Sub, exp.DateAdd), _sum),
    exp.Interval: _interval,
    "DATEADD": _add_unit,
    **{node: partial(_extract, unit) for node, unit in _PARTS.items()},
    **dict.fromkeys((exp.Extract, "DATE_PART", "DATEPART"), partial(_extract, None)),
    exp.Dayname: partial(_name, "dow", _WEEKDAYS),
    exp.Monthname: partial(_name, "month", _MONTH_NAMES),
    **dict.fromkeys((exp.TimestampTrunc, exp.DateTrunc), _truncated),
    exp.LastDay: _last_day,
    exp.DateDiff: _difference,
    exp.TimeToStr: _formatted,
    exp.Date: lambda read, node: read(*parts_of(node, 1)).as_kind("date"),
    exp.DateFromParts: _from_parts,
    **dict.fromkeys((exp.CurrentDate, exp.CurrentTimestamp, "NOW"), _now),
}
