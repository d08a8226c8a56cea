"""Checked expressions: the SQL that we write for them, and what is known of their values.

No kind of value is inferred from the records. Every number is a DOUBLE, whose arithmetic cannot
raise an error. So is a date, in days since 1970, and a date-time or an interval, in seconds. The
analyst's own text reaches DuckDB only as a literal.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from noisewall.compute.database import database_of
from noisewall.errors import InputError, quoted
from noisewall.privacy.statistics import LARGEST_POWER
from noisewall.spec.fields import Scalar
from noisewall.sql.ranges import EVERYTHING, NOTHING, Range, rising, settled

Kind = Literal["number", "text", "truth", "null", "date", "datetime", "interval"]
Known = Mapping["SqlColumn", Range]  # ranges to use in place of the columns' own

TIMES: tuple[Kind, ...] = ("date", "datetime", "interval")
HOUR, DAY = 3600, 86_400
PERSON = "person"  # what the key of the unit of privacy identifies
SHEET = "found"  # the name in DuckDB of an answer so far

_TYPES = dict.fromkeys(("number", "null", *TIMES), "DOUBLE") | {
    "text": "VARCHAR",
    "truth": "BOOLEAN",
}


class QueryError(InputError):
    """A query is refused. The message holds only public facts, so anyone may see it."""


@dataclass(frozen=True, eq=False)
class SqlColumn:
    """A column that SQL may name, with the public facts about its values."""

    name: str
    stored: str  # its name in DuckDB, which no other column has
    kind: Kind
    range: Range = EVERYTHING
    whole: bool = False
    nullable: bool = True
    domain: pl.DataFrame | None = None  # public rows that hold all its values, under `stored`
    bins: "SqlColumn | None" = None  # each value's place among `labels`
    labels: tuple[str | None, ...] = ()
    identifies: str | None = None  # the person, or the table whose rows it tells apart
    link: "SqlColumn | None" = None  # the same key as the kernel matches it
    is_opaque: bool = False  # whether it is a key that has no value to show
    is_noisy: bool = False
    likely: Range | None = None  # its range for a person within the contribution bound

    @property
    def table(self) -> str:
        return self.stored.partition("_")[0] if "_" in self.stored else SHEET

    @cached_property
    def texts(self) -> frozenset[str]:
        """The public values of a column of text, if it has any."""
        if self.domain is None or self.kind != "text":
            return frozenset()
        return frozenset(self.domain[self.stored].unique().drop_nulls().to_list())


@dataclass(frozen=True)
class Term:
    """A compiled scalar expression. Two terms are equal if their SQL is.

    `rule` gives the range of its values from those of its `columns`. `scale` is its number of
    decimals if DuckDB would compute it exactly, and so 0 for an integer. A condition `implies`
    that some columns are not NULL, and lie in those ranges.
    """

    sql: str
    kind: Kind
    columns: frozenset[SqlColumn] = field(default=frozenset(), compare=False)
    rule: Callable[[Known], Range] = field(default=lambda _: EVERYTHING, compare=False)
    whole: bool = field(default=False, compare=False)
    nullable: bool = field(default=True, compare=False)
    choices: tuple[str, ...] | None = field(default=None, compare=False)  # all it can be, as SQL
    text: str = field(default="", compare=False)  # as the analyst wrote it
    scale: int | None = field(default=None, compare=False)
    parts: tuple["Term", ...] = field(default=(), compare=False)  # that it is a function of
    implies: Known = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, column: SqlColumn) -> "Term":
        def rule(known: Known) -> Range:
            return known.get(column, column.range)

        kind, sql = column.kind, f"CAST({column.stored} AS {_TYPES[column.kind]})"
        term = cls(sql, kind, frozenset([column]), rule, column.whole, column.nullable)
        return replace(term, scale=0) if column.whole else term

    @classmethod
    def constant(cls, value: bool | float | str | None, kind: Kind = "number") -> "Term":
        if value is None:
            sql = "CAST(NULL AS DOUBLE)"
            return cls(sql, "null", rule=lambda _: NOTHING, whole=True, choices=(), scale=0)
        sql = literal(value)
        term = cls(sql, "truth", nullable=False, choices=(sql,))
        if isinstance(value, bool):
            return term
        if isinstance(value, str):
            return replace(term, kind="text", text=value)
        point, whole = Range(float(value), float(value)), value % 1 == 0
        return replace(
            term, kind=kind, rule=lambda _: point, whole=whole, scale=0 if whole else None
        )

    @property
    def column(self) -> SqlColumn | None:
        """The column, if the term is a bare column."""
        return next((column for column in self.columns if Term.of(column) == self), None)

    @property
    def scalar(self) -> Scalar:
        return Scalar(self.sql, _TYPES[self.kind])

    @property
    def is_numeric(self) -> bool:
        return self.kind == "number" or self.kind in TIMES

    @property
    def is_noisy(self) -> bool:
        return any(column.is_noisy for column in self.columns)

    @property
    def is_literal_text(self) -> bool:
        return self.kind == "text" and self.sql == literal(self.text)

    @property
    def tables(self) -> set[str]:
        return {column.table for column in self.columns}

    @property
    def bounds(self) -> Range:
        """Its public bounds. They are infinite on a side that the spec and the query leave open."""
        low, high = map(float, self.range())
        if low > high:  # it is always NULL
            return Range(0.0, 0.0)
        far = 2.0**LARGEST_POWER
        return Range(low if abs(low) <= far else -math.inf, high if abs(high) <= far else math.inf)

    @property
    def is_bounded(self) -> bool:
        return all(map(math.isfinite, self.bounds))

    def range(self, known: Known | None = None) -> Range:
        """Return the range of its values, by interval arithmetic."""
        with np.errstate(all="ignore"):
            return settled(self.rule(known or {}))

    def within(self, ranges: Known) -> "Term":
        """Return it for rows whose columns lie in narrower ranges."""
        return replace(self, rule=lambda known: self.rule({**ranges, **known}))

    def likely(self) -> "Term":
        """Return it for people within the contribution bound."""
        return self.within({column: column.likely for column in self.columns if column.likely})

    def as_kind(self, kind: Kind) -> "Term":
        """Return it cast to another kind. A value that does not fit becomes NULL."""
        if kind == self.kind:
            return self
        if self.kind == "null":
            return replace(self, sql=f"CAST(NULL AS {_TYPES[kind]})", kind=kind)
        if kind in TIMES or self.kind in TIMES:
            return _time_cast(self, kind)
        inner = f"TRY_CAST({self.sql} AS BIGINT)" if self.whole and kind == "text" else self.sql
        sql = f"TRY_CAST({inner} AS {_TYPES[kind]})"
        if self.kind == "truth" and kind == "number":
            return combined(sql, kind, self, rule=lambda _: Range(0.0, 1.0), whole=True, scale=0)
        return combined(sql, kind, self, nullable=True)

    def finite(self) -> "Term":
        """Return it as a group's key: NaN and infinity are NULL, and -0 is 0.

        Otherwise the spelling of a key could show whose row came first.
        """
        sql = f"CASE WHEN {self.sql} = 0 THEN 0 WHEN isfinite({self.sql}) THEN {self.sql} END"
        return replace(self, sql=sql) if self.is_numeric else self

    def finite_column(self) -> pl.Expr | None:
        """Return `finite` of a bare column in Polars, which is quicker for a small query."""
        if (column := self.column) is None or self.kind == "null":
            return None
        if not self.is_numeric:
            return pl.col(column.stored).cast(pl.String if self.kind == "text" else pl.Boolean)
        value = pl.col(column.stored).cast(pl.Float64)
        return pl.when(value == 0).then(0.0).when(value.is_finite()).then(value)


def combined(
    sql: str, kind: Kind, *parts: Term, rule: Callable[..., Range] | None = None, **facts: Any
) -> Term:
    """Return a term made of `parts`, whose ranges `rule` takes. By default NULL propagates."""
    columns = frozenset().union(*(part.columns for part in parts))
    facts.setdefault("nullable", any(part.nullable for part in parts))
    if rule is not None:
        facts["rule"] = lambda known: rule(*(part.range(known) for part in parts))
    return Term(f"({sql})", kind, columns, parts=parts, **facts)


def alike(*terms: Term) -> list[Term]:
    """Return the terms cast to one kind. Text that meets a number or a date is read as one."""
    kinds = {term.kind for term in terms}
    order: tuple[Kind, ...] = ("interval", "datetime", "date", "number", "truth", "text", "null")
    kind = next(kind for kind in order if kind in kinds)
    if kind == "date" and any(t.is_literal_text and _seconds(t.text) % DAY for t in terms):
        kind = "datetime"
    for term in terms:
        if term.kind == "text" != kind and not may_read_as(term, kind):
            name = term.column.name if term.column else term.text
            raise QueryError(
                f"{quoted(name)} is text, and stands beside a {kind} value.\n"
                "Write a value of the same kind, or use CAST."
            )
    return [term.as_kind(kind) for term in terms]


def timestamp_sql(term: Term) -> str:
    """Return SQL for a date or a date-time in DuckDB's own type."""
    seconds = DAY if term.kind == "date" else 1
    return f"make_timestamp(CAST({term.sql} AS BIGINT) * {seconds * 10**6})"


def in_hours(moment: Term) -> Term:
    """Return the whole hours since 1970. They decide the day too, and are few enough to list."""
    rule = rising(lambda seconds: np.floor(seconds / HOUR))
    return combined(f"floor({moment.sql} / {HOUR})", "number", moment, rule=rule, whole=True)


def _time_cast(term: Term, kind: Kind) -> Term:
    match term.kind, kind:
        case "text", "date" | "datetime" if term.is_literal_text:
            return Term.constant(_seconds(term.text) // (DAY if kind == "date" else 1), kind)
        case "text", "date" | "datetime":
            sql = f"floor(epoch(TRY_CAST({term.sql} AS TIMESTAMP)))"
            return combined(sql, "datetime", term, whole=True, nullable=True).as_kind(kind)
        case "date", "datetime":
            rule = rising(lambda days: days * DAY)
            return combined(f"{term.sql} * {DAY}", kind, term, rule=rule, whole=True)
        case "datetime", "date":
            hours, rule = in_hours(term), rising(lambda hours: np.floor(hours / 24))
            return combined(f"floor({hours.sql} / 24)", kind, hours, rule=rule, whole=True)
        case "date" | "datetime", "text":
            form = "%Y-%m-%d" + " %H:%M:%S" * (term.kind == "datetime")
            return combined(f"strftime({timestamp_sql(term)}, '{form}')", kind, term)
    raise QueryError(
        f"a value of the kind {term.kind} stands where one of the kind {kind} is needed.\n"
        "Write DATE '2019-12-31' or INTERVAL 3 DAY. YEAR, EPOCH and DATE_DIFF give numbers."
    )


def _seconds(text: str) -> int:
    try:
        padded = re.sub(r"(?<=-)(\d)\b", r"0\1", text.strip())
        return math.floor(datetime.fromisoformat(padded).replace(tzinfo=UTC).timestamp())
    except ValueError:
        raise QueryError(
            f"{quoted(text)} is no date.\nWrite it like '2019-12-31' or '2019-12-31 08:30:00'."
        ) from None


def run_sql(sql: str, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Run our own SQL on public or noisy values, in a DuckDB that the kernel does not share."""
    return database_of(__name__).run(sql, frames)


def conjunction(conditions: Iterable[Term]) -> str:
    return " AND ".join(["TRUE", *(term.sql for term in conditions)])


def literal(value: bool | float | str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def may_read_as(term: Term, kind: Kind) -> bool:
    """Return False if public facts show that the cast of this text would always be NULL."""
    texts = pl.Series([term.text])
    if (column := term.column) and column.domain is not None:
        texts = column.domain[column.stored].cast(pl.String)
    elif term.columns:
        return True
    if kind in TIMES:
        return term.is_literal_text or texts.str.contains(r"^\d{4}-\d").any()
    if kind == "truth":
        return texts.str.to_lowercase().is_in(["true", "false"]).any()
    return texts.cast(pl.Float64, strict=False).count() > 0
