"""The aggregates that a query may use. `AGGREGATES`, at the end, says all there is about each."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple

from sqlglot import exp

from noisewall.errors import listing
from noisewall.privacy.statistics import Kind
from noisewall.sql.estimates import Estimate, mean, quantile, stddev, total, variance
from noisewall.sql.expressions import only_when
from noisewall.sql.joins import FromClause
from noisewall.sql.measurements import QueryMeasurement
from noisewall.sql.parsing import (
    AGGREGATE_NODES,
    arguments,
    not_allowed,
    plain_number,
    shown,
    written,
)
from noisewall.sql.terms import QueryError, SqlColumn, Term

_FINEST_RANK = 10_000


class Aggregate(NamedTuple):
    """One use of an aggregate function in a query."""

    function: "AggregateFunction"
    argument: Term | None = None  # rows where it is NULL are left out
    rank: Fraction | None = None  # of a quantile

    @property
    def measurements(self) -> list[QueryMeasurement]:
        """The statistics that it needs. Arguments that are never NULL share one count of rows."""
        counted = self.argument if self.argument and self.argument.nullable else None
        return [
            QueryMeasurement(kind, counted if kind == "count" else self.argument, self.rank)
            for kind in self.function.statistics
        ]

    @property
    def identity(self) -> tuple[object, ...]:
        """Its part of the digest under which an answer is stored. This is a stored format."""
        label, sql = self.function.label, self.argument and self.argument.sql
        return label.removesuffix("_samp"), sql, self.rank, label.endswith("_samp")

    def column(self, stored: str) -> SqlColumn:
        """Return the column of its estimates. A sum is NULL only if no bounds can be estimated."""
        result, term = self.function.result, self.argument
        if term is None or result == "count":
            return SqlColumn(stored, stored, "number", whole=result == "count", nullable=False)
        whole = result != "real" and term.whole and max(map(abs, term.bounds)) <= 2**31
        nullable = result != "sum" or not term.is_bounded
        return SqlColumn(stored, stored, "number", whole=whole, nullable=nullable)


def is_aggregate(node: exp.Expr) -> bool:
    """Return whether a node aggregates rows, even by a function that is not allowed."""
    return isinstance(node, AGGREGATE_NODES) or _function_of(node) is not None


def parse_aggregate(node: exp.Expr, source: FromClause) -> Aggregate:
    """Check a call of an aggregate, with any FILTER, and compile its argument."""
    if isinstance(node, exp.Filter):
        inner, where = arguments(node, "this", "expression")
        found, condition = parse_aggregate(inner, source), source.condition(where.this)
        argument = found.argument or replace(Term.constant(0), text="rows")
        text = f"{argument.text} where {written(where.this)}"
        return found._replace(argument=replace(only_when(condition, argument), text=text))
    if isinstance(node, exp.Min | exp.Max):
        raise QueryError(
            f"{shown(node)} is one person's value.\nAsk for a quantile, such as QUANTILE(x, 0.99)."
        )
    is_ordered = isinstance(node, exp.WithinGroup) and isinstance(node.this, _PERCENTILES)
    if (function := _function_of(node.this if is_ordered else node)) is None:
        names = [name for known in AGGREGATES for name in known.names.split()]
        raise not_allowed(node, f"The aggregates are: {listing(names, len(names))}.")
    return function.parse(function, node, source)


def _function_of(node: exp.Expr) -> "AggregateFunction | None":
    """Find a call's function. SQLGlot calls a function anonymous if it does not know the name."""
    if not isinstance(node, exp.Func):
        return None
    names = {node.name.upper()} if isinstance(node, exp.Anonymous) else set(node.sql_names())
    return next((known for known in AGGREGATES if names & {*known.names.split()}), None)


def _parse_number(function: "AggregateFunction", node: exp.Expr, source: FromClause) -> Aggregate:
    """Parse a call with one numeric argument."""
    if isinstance(node, exp.Anonymous) and len(node.expressions) != 1:
        raise not_allowed(node)
    [inner] = node.expressions if isinstance(node, exp.Anonymous) else arguments(node, "this")
    return Aggregate(function, _number(inner, source))


def _parse_count(function: "AggregateFunction", node: exp.Expr, source: FromClause) -> Aggregate:
    """Parse a count of rows, of values, of distinct values, or of people by their key."""
    [inner] = arguments(node, "this")
    if inner is None or (isinstance(inner, exp.Star) and not arguments(inner)):
        return Aggregate(function)
    if is_distinct := isinstance(inner, exp.Distinct):
        if len(arguments(inner, "expressions")[0] or ()) != 1:
            raise not_allowed(node)
        [inner] = inner.expressions
    for relation in source.keyed(inner)[:1]:
        sql = f"nullif({relation.person} IS NOT NULL, FALSE)"
        present = Term(sql, "truth", text=written(inner)) if relation in source.optional else None
        return Aggregate(_PEOPLE if is_distinct else function, present)
    term = replace(source.term(inner), text=written(inner))
    if is_distinct:
        return Aggregate(_DISTINCT, term.finite())
    return Aggregate(function, _without_nan(term) if term.kind == "number" else term)


def _parse_quantile(function: "AggregateFunction", node: exp.Expr, source: FromClause) -> Aggregate:
    """Parse a median, a call with a rank, or a percentile WITHIN GROUP."""
    given: exp.Expr = exp.Literal.number(0.5)
    if isinstance(node, exp.Median):
        [inner] = arguments(node, "this")
    elif isinstance(node, exp.WithinGroup):
        [given], [order] = arguments(node.this, "this"), arguments(node.expression, "expressions")
        if len(order) != 1:
            raise not_allowed(node)
        inner, _ = arguments(order[0], "this", "nulls_first")
    else:
        second = "quantile" if isinstance(node, exp.Quantile) else "expression"
        inner, given = arguments(node, "this", second)
    if not 1 <= (rank := plain_number(given, node)) * _FINEST_RANK <= _FINEST_RANK - 1:
        raise QueryError(f"{shown(node)} is no quantile.\nGive a rank from 0.0001 to 0.9999.")
    simplest = Fraction(rank).limit_denominator(_FINEST_RANK)
    return Aggregate(function, _number(inner, source), simplest)


def _number(node: exp.Expr, source: FromClause) -> Term:
    if (term := source.term(node)).kind == "text":
        raise QueryError(f"{shown(node)} is text, and this aggregate needs a number.\nUse CAST.")
    return _without_nan(replace(term.as_kind("number"), text=written(node)))


def _without_nan(term: Term) -> Term:
    """Return the term with NULL for NaN. A column's NaN was made NULL when it was read."""
    if term.column:
        return term
    sql = f"(CASE WHEN NOT isnan({term.sql}) THEN {term.sql} END)"
    return replace(term, sql=sql, nullable=term.nullable or not term.is_bounded)


class AggregateFunction(NamedTuple):
    """Everything that is particular to one aggregate.

    Attributes:
        label: Its name in the digests of stored answers. It is unique, and must never change.
        names: The names by which SQL calls it, in capitals and with spaces between them.
        statistics: What the kernel measures for it. Each takes an equal share of the budget,
            unless another aggregate of the query needs the same.
        estimate: Takes alpha and then a `NoisyStatistic` for each of `statistics`, and returns
            the value and its interval.
        exact_sql: DuckDB's SQL for the exact value, which the server runs on synthetic data.
            `{0}` stands for the argument, and `{1}` for the rank.
        result: A "count" is an integer, and a "sum" or an "element" is one if the argument is.
            Of no rows, a "count" or a "sum" is 0, and an "element" or a "real" is NULL.
        parse: Checks a call and compiles its argument. The default takes one number.
    """

    label: str
    names: str
    statistics: tuple[Kind, ...]
    estimate: Callable[..., Estimate]
    exact_sql: str
    result: Literal["count", "sum", "element", "real"] = "real"
    parse: Callable[["AggregateFunction", exp.Expr, FromClause], Aggregate] = _parse_number


_PERCENTILES = (exp.PercentileCont, exp.PercentileDisc)
_MOMENTS: tuple[Kind, ...] = ("count", "centred", "squares")
_SAMPLE_VAR, _SAMPLE_STDDEV = partial(variance, of_sample=True), partial(stddev, of_sample=True)
# These two have no name of their own: COUNT(DISTINCT ...) leads to them.
_PEOPLE = AggregateFunction("people", "", ("people",), total, "count({0})", "count")
_DISTINCT = AggregateFunction("distinct", "", ("distinct",), total, "count(DISTINCT {0})", "count")

AGGREGATES = [
    AggregateFunction("count", "COUNT", ("count",), total, "count({0})", "count", _parse_count),
    AggregateFunction("sum", "SUM", ("sum",), total, "sum({0})", "sum"),
    AggregateFunction("mean", "AVG", ("count", "centred"), mean, "avg({0})"),
    AggregateFunction("variance_samp", "VARIANCE VAR_SAMP", _MOMENTS, _SAMPLE_VAR, "var_samp({0})"),
    AggregateFunction("variance", "VAR_POP", _MOMENTS, variance, "var_pop({0})"),
    AggregateFunction("stddev_samp", "STDDEV STDDEV_SAMP", _MOMENTS, _SAMPLE_STDDEV, "stddev({0})"),
    AggregateFunction("stddev", "STDDEV_POP", _MOMENTS, stddev, "stddev_pop({0})"),
    AggregateFunction(
        "quantile",
        "MEDIAN QUANTILE QUANTILE_CONT QUANTILE_DISC PERCENTILE_CONT PERCENTILE_DISC",
        ("quantile", "ranks"),
        quantile,
        "quantile_disc({0}, {1})",
        "element",
        _parse_quantile,
    ),
]
