"""Aggregates that get no noise: of one person's rows, of public rows, or of a noisy answer.

All are made of five functions: count, distinct, sum, min and max.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from noisewall.sql import ranges
from noisewall.sql.compiler import Compiler, only_when, parts_of
from noisewall.sql.expressions import linked, presence
from noisewall.sql.numbers import divided
from noisewall.sql.parsing import arguments, not_allowed, written
from noisewall.sql.ranges import Range
from noisewall.sql.terms import PERSON, SqlColumn, Term

# Takes one of the five functions and its argument, and returns the column of its results.
Reducer = Callable[[str, Term], Term]

_ALLOWED = (
    "Within a person, or on public or noisy rows, the aggregates are: COUNT, COUNT_IF, SUM, AVG, "
    "MIN, MAX, BOOL_AND and BOOL_OR."
)


def reduced(node: exp.Expr, read: Compiler, reducer: Reducer) -> Term:
    """Compile a call of an aggregate, with any FILTER."""
    if isinstance(node, exp.Filter):
        inner, where = arguments(node, "this", "expression")
        test = read.of_kind("truth", where.this)
        return reduced(inner, read, lambda function, term: reducer(function, only_when(test, term)))
    if isinstance(node, exp.Count):
        return reducer(*counted(node, read))
    if not isinstance(node, _OF_ONE_VALUE):
        raise not_allowed(node, _ALLOWED)
    [inner] = parts_of(node, 1)
    if isinstance(node, exp.CountIf):
        return reducer("count", only_when(read.of_kind("truth", inner), Term.constant(0)))
    if isinstance(node, exp.LogicalAnd | exp.LogicalOr):
        return reducer(
            "min" if isinstance(node, exp.LogicalAnd) else "max", read.of_kind("truth", inner)
        )
    if isinstance(node, exp.Min | exp.Max):
        return reducer(node.key, read(inner))
    term = read.of_kind("number", inner)
    if isinstance(node, exp.Sum):
        return reducer("sum", term)
    mean = divided(reducer("sum", term), reducer("count", term))
    if term.is_noisy:
        return mean
    return replace(mean, rule=lambda known: ranges.common(mean.range(known), term.range()))


_OF_ONE_VALUE = (exp.CountIf, exp.LogicalAnd, exp.LogicalOr, exp.Min, exp.Max, exp.Sum, exp.Avg)


def counted(node: exp.Expr, read: Compiler) -> tuple[str, Term]:
    """Return whether a COUNT is a "count" or a "distinct" one, and of what."""
    [inner] = parts_of(node, 1) if isinstance(node, exp.Anonymous) else arguments(node, "this")
    if inner is None or (isinstance(inner, exp.Star) and not arguments(inner)):
        return "count", Term.constant(0)
    if is_distinct := isinstance(inner, exp.Distinct):
        if len(arguments(inner, "expressions")[0] or ()) != 1:
            raise not_allowed(node)
        [inner] = inner.expressions
    term = read.or_key(inner)
    if (column := term.column) and column.identifies == PERSON:
        term = replace(presence(term), parts=(term,))
    elif column and column.identifies:
        term = linked(term)
    return "distinct" if is_distinct else "count", replace(term, text=written(inner))


def result_column(stored: str, function: str, term: Term, max_rows: int | None = None) -> SqlColumn:
    """Return the facts of a function's results. A person likely has at most `max_rows` rows."""
    rows = Range(0.0, math.inf)
    few = Range(0.0, float(max_rows)) if max_rows else rows
    if function in ("count", "distinct"):
        return SqlColumn(stored, stored, "number", rows, True, False, likely=few)
    column = SqlColumn(stored, stored, term.kind, whole=term.whole, is_noisy=term.is_noisy)
    if function != "sum":
        return replace(column, range=term.range(), likely=term.likely().range())
    total, likely = ranges.multiply(rows, term.range()), ranges.multiply(few, term.likely().range())
    return replace(column, kind="number", range=total, likely=likely)
