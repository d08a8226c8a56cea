"""Checked expressions: the SQL that we write for them, and what is known of their values.

There are three kinds of value, and none is inferred from the records. Every number is a DOUBLE,
whose arithmetic cannot raise an error. The analyst's own text reaches DuckDB only as a literal.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

import numpy as np
import polars as pl

from noisewall.compute.database import database_of
from noisewall.errors import InputError, quoted
from noisewall.privacy.statistics import LARGEST_POWER
from noisewall.spec.fields import Scalar
from noisewall.spec.spelling import as_text
from noisewall.sql.ranges import EVERYTHING, NOTHING, Range, settled

Kind = Literal["number", "text", "truth", "null"]
Known = Mapping["SqlColumn", Range]  # ranges to use in place of the columns' own

_TYPES = {"number": "DOUBLE", "text": "VARCHAR", "truth": "BOOLEAN", "null": "DOUBLE"}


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
    time: str | None = None  # "date" or "datetime", if its text spells those


@dataclass(frozen=True)
class Term:
    """A compiled scalar expression. Two terms are equal if their SQL is.

    `rule` gives the range of its values from those of its `columns`.
    """

    sql: str
    kind: Kind
    columns: frozenset[SqlColumn] = field(default=frozenset(), compare=False)
    rule: Callable[[Known], Range] = field(default=lambda _: EVERYTHING, compare=False)
    whole: bool = field(default=False, compare=False)
    nullable: bool = field(default=True, compare=False)
    choices: tuple[str, ...] | None = field(default=None, compare=False)  # all it can be, as SQL
    text: str = field(default="", compare=False)  # as the analyst wrote it

    @classmethod
    def of(cls, column: SqlColumn) -> "Term":
        def rule(known: Known) -> Range:
            return known.get(column, column.range)

        kind, sql = column.kind, f"CAST({column.stored} AS {_TYPES[column.kind]})"
        return cls(sql, kind, frozenset([column]), rule, column.whole, column.nullable)

    @classmethod
    def constant(cls, value: bool | float | str | None) -> "Term":
        if value is None:
            sql = "CAST(NULL AS DOUBLE)"
            return cls(sql, "null", rule=lambda _: NOTHING, whole=True, choices=())
        sql = literal(value)
        term = cls(sql, "truth", nullable=False, choices=(sql,))
        if isinstance(value, bool):
            return term
        if isinstance(value, str):
            return replace(term, kind="text", text=value)
        point = Range(float(value), float(value))
        return replace(term, kind="number", rule=lambda _: point, whole=value % 1 == 0)

    @property
    def column(self) -> SqlColumn | None:
        """The column, if the term is a bare column."""
        return next((column for column in self.columns if Term.of(column) == self), None)

    @property
    def scalar(self) -> Scalar:
        return Scalar(self.sql, _TYPES[self.kind])

    @property
    def is_integer(self) -> bool:
        return self.whole and self.kind == "number"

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

    def as_kind(self, kind: Kind) -> "Term":
        """Return it cast to another kind. A value that does not fit becomes NULL."""
        if kind == self.kind:
            return self
        if self.kind == "null":
            return replace(self, sql=f"CAST(NULL AS {_TYPES[kind]})", kind=kind)
        inner = f"TRY_CAST({self.sql} AS BIGINT)" if self.whole and kind == "text" else self.sql
        sql = f"TRY_CAST({inner} AS {_TYPES[kind]})"
        if self.kind == "truth" and kind == "number":
            return combined(sql, kind, self, rule=lambda _: Range(0.0, 1.0), whole=True)
        return combined(sql, kind, self, nullable=True)

    def finite(self) -> "Term":
        """Return it as a group's key: NaN and infinity are NULL, and -0 is 0.

        Otherwise the spelling of a key could show whose row came first.
        """
        sql = f"CASE WHEN {self.sql} = 0 THEN 0 WHEN isfinite({self.sql}) THEN {self.sql} END"
        return replace(self, sql=sql) if self.kind == "number" else self

    def finite_column(self) -> pl.Expr | None:
        """Return `finite` of a bare column in Polars, which is quicker for a small query."""
        if (column := self.column) is None or self.kind == "null":
            return None
        if self.kind != "number":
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
    return Term(f"({sql})", kind, columns, **facts)


def alike(*terms: Term) -> list[Term]:
    """Return the terms cast to one kind. Text that meets a number is read as one."""
    for column in (term.column for term in terms if any(own.time for own in term.columns)):
        terms = tuple(_as_time(term, column) for term in terms) if column else terms
    kinds = {term.kind for term in terms}
    order: tuple[Kind, ...] = ("number", "truth", "text", "null")
    kind = next(kind for kind in order if kind in kinds)
    for term in terms:
        if term.kind == "text" != kind and not _may_read_as(term, kind):
            name = term.column.name if term.column else term.text
            raise QueryError(
                f"{quoted(name)} is text, and stands beside a {kind} value.\n"
                "Write a value of the same kind, or use CAST."
            )
    return [term.as_kind(kind) for term in terms]


def _as_time(term: Term, column: SqlColumn) -> Term:
    """Spell a literal as a column of dates is spelt, since the two are compared as text."""
    if term.kind != "text" or term.sql != literal(term.text):
        return term
    try:
        moment = datetime.fromisoformat(term.text).replace(tzinfo=None)
    except ValueError:
        raise QueryError(
            f'{quoted(term.text)} is no date, and stands beside "{column.name}".\n'
            "Write it like '2019-12-31' or '2019-12-31 08:30:00'."
        ) from None
    return Term.constant(as_text(moment) if column.time == "date" else str(moment))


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


def _may_read_as(term: Term, kind: Kind) -> bool:
    """Return False if public facts show that the cast of this text would always be NULL."""
    texts = pl.Series([term.text])
    if (column := term.column) and column.domain is not None:
        texts = column.domain[column.stored].cast(pl.String)
    elif term.columns:
        return True
    if kind == "truth":
        return texts.str.to_lowercase().is_in(["true", "false"]).any()
    return texts.cast(pl.Float64, strict=False).count() > 0
