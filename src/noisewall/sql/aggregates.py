"""The allow-list of aggregates."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from sqlglot import exp

from noisewall.sql.expressions import only_when
from noisewall.sql.grids import declared_bounds, is_bounded
from noisewall.sql.joins import FromClause
from noisewall.sql.parsing import arguments, not_allowed, plain_number, shown, written
from noisewall.sql.terms import QueryError, SqlColumn, Term

Function = Literal["count", "people", "distinct", "sum", "mean", "variance", "stddev", "quantile"]

_FINEST_RANK = 10_000
_OF_NUMBERS: dict[Any, Function] = {
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Variance: "variance",
    exp.VariancePop: "variance",
    exp.Stddev: "stddev",
    exp.StddevSamp: "stddev",
    exp.StddevPop: "stddev",
}
_PERCENTILES = (exp.PercentileCont, exp.PercentileDisc)


@dataclass(frozen=True)
class Aggregate:
    function: Function
    argument: Term | None = None  # rows where it is NULL are left out
    rank: Fraction | None = None  # of a quantile
    of_sample: bool = False  # whether a variance divides by n - 1

    def column(self, stored: str) -> SqlColumn:
        """To hold its estimates. A sum is NULL only if its bounds cannot be estimated."""
        function, term = self.function, self.argument
        if term is None or function in ("count", "people", "distinct"):
            return SqlColumn(function, stored, "number", whole=True, nullable=False)
        bounds = declared_bounds(term)
        whole = function in ("sum", "quantile") and term.whole and max(map(abs, bounds)) <= 2**31
        nullable = function != "sum" or not is_bounded(bounds)
        return SqlColumn(function, stored, "number", whole=whole, nullable=nullable)


def read_aggregate(node: exp.Expr, source: FromClause) -> Aggregate:
    if isinstance(node, exp.Filter):
        inner, where = arguments(node, "this", "expression")
        found, condition = read_aggregate(inner, source), source.condition(where.this)
        argument = found.argument or replace(Term.constant(0), text="rows")
        text = f"{argument.text} where {written(where.this)}"
        return replace(found, argument=replace(only_when(condition, argument), text=text))
    if isinstance(node, exp.Count):
        return _count(node, source)
    if type(node) in _OF_NUMBERS:
        function, argument = _OF_NUMBERS[type(node)], _number(arguments(node, "this")[0], source)
        of_sample = isinstance(node, exp.Variance | exp.Stddev | exp.StddevSamp)
        return Aggregate(function, argument, of_sample=of_sample)
    if isinstance(node, exp.Min | exp.Max):
        raise QueryError(
            f"{shown(node)} is one person's value.\nAsk for a quantile, such as QUANTILE(x, 0.99)."
        )
    inner, rank = _quantile(node)
    if not 1 <= rank * _FINEST_RANK <= _FINEST_RANK - 1:
        raise QueryError(f"{shown(node)} is no quantile.\nGive a rank from 0.0001 to 0.9999.")
    simplest = Fraction(rank).limit_denominator(_FINEST_RANK)
    return Aggregate("quantile", _number(inner, source), simplest)


def _count(node: exp.Count, source: FromClause) -> Aggregate:
    [inner] = arguments(node, "this")
    if inner is None or (isinstance(inner, exp.Star) and not arguments(inner)):
        return Aggregate("count")
    if is_distinct := isinstance(inner, exp.Distinct):
        [listed] = arguments(inner, "expressions")
        if len(listed or ()) != 1:
            raise not_allowed(node)
        inner = listed[0]
    for relation in source.keyed(inner)[:1]:
        present = Term(
            f"nullif({relation.person} IS NOT NULL, FALSE)", "truth", text=written(inner)
        )
        function: Function = "people" if is_distinct else "count"
        return Aggregate(function, present if relation in source.optional else None)
    term = replace(source.term(inner), text=written(inner))
    if is_distinct:
        return Aggregate("distinct", term.finite())
    return Aggregate("count", _without_nan(term) if term.kind == "number" else term)


def _quantile(node: exp.Expr) -> tuple[exp.Expr, float]:
    if isinstance(node, exp.Median):
        return arguments(node, "this")[0], 0.5
    if isinstance(node, exp.WithinGroup) and isinstance(node.this, _PERCENTILES):
        rank = plain_number(arguments(node.this, "this")[0], node)
        [order] = arguments(arguments(node, "this", "expression")[1], "expressions")
        if len(order) == 1:
            return arguments(order[0], "this", "nulls_first")[0], rank
    elif type(node) in (exp.Quantile, *_PERCENTILES):
        second = "quantile" if isinstance(node, exp.Quantile) else "expression"
        argument, given = arguments(node, "this", second)
        return argument, plain_number(given, node)
    raise not_allowed(node)


def _number(node: exp.Expr, source: FromClause) -> Term:
    if (term := source.term(node)).kind == "text":
        raise QueryError(f"{shown(node)} is text, and this aggregate needs a number.\nUse CAST.")
    return _without_nan(replace(term.as_kind("number"), text=written(node)))


def _without_nan(term: Term) -> Term:
    if term.column:  # NaN is read as NULL
        return term
    sql = f"(CASE WHEN NOT isnan({term.sql}) THEN {term.sql} END)"
    return replace(term, sql=sql, nullable=term.nullable or not is_bounded(declared_bounds(term)))
