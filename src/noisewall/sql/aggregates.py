"""The aggregates that a query may use. `AGGREGATES`, at the end, says all there is about each."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple

from sqlglot import exp

from noisewall.errors import listing, quoted
from noisewall.privacy.statistics import Kind
from noisewall.sql.compiler import Compiler, only_when, parts_of
from noisewall.sql.estimates import Estimate, mean, quantile, stddev, total, variance
from noisewall.sql.measurements import QueryMeasurement
from noisewall.sql.numbers import MULTIPLY, SUBTRACT, without_rounding
from noisewall.sql.pairs import correlation, covariance, slope
from noisewall.sql.parsing import (
    AGGREGATE_NODES,
    arguments,
    not_allowed,
    own_nodes,
    plain_number,
    shown,
    written,
)
from noisewall.sql.reductions import counted
from noisewall.sql.terms import PERSON, TIMES, QueryError, SqlColumn, Term, combined

_FINEST_RANK = 10_000


class Arguments(NamedTuple):
    """Compiles an aggregate's arguments. `bounded` gives a number any bounds that are assumed."""

    read: Compiler
    bounded: Callable[[Term], Term]


class Aggregate(NamedTuple):
    """One use of an aggregate function in a query."""

    function: "AggregateFunction"
    argument: Term | None = None  # rows where it is NULL are left out
    rank: Fraction | None = None  # of a quantile
    paired: tuple[Term, ...] = ()  # a second argument, and the product of the two

    @property
    def measurements(self) -> list[QueryMeasurement]:
        """The statistics that it needs. Arguments that are never NULL share one count of rows."""
        counted = self.argument if self.argument and self.argument.nullable else None
        terms, kinds = (self.argument, *self.paired), self.function.statistics
        return [
            QueryMeasurement(kind, counted if kind == "count" else terms[place], self.rank)
            for kind, place in zip(kinds, self.function.of or [0] * len(kinds), strict=True)
        ]

    @property
    def identity(self) -> tuple[object, ...]:
        """Its part of the digest under which an answer is stored. This is a stored format."""
        label, sql = self.function.label, self.argument and without_rounding(self.argument.sql)
        own = label.removesuffix("_samp"), sql, self.rank, label.endswith("_samp")
        return *own, *(term.sql for term in self.paired)

    def column(self, stored: str) -> SqlColumn:
        """Return the column of its estimates. A sum is NULL only if no bounds can be estimated."""
        result, term = self.function.result, self.argument
        column = SqlColumn(stored, stored, "number", is_noisy=True)
        if term is None or result == "count":
            return replace(column, whole=result == "count", nullable=False)
        whole = result != "real" and term.whole and max(map(abs, term.bounds)) <= 2**31
        nullable = result != "sum" or not term.is_bounded
        return replace(column, kind=term.kind, whole=whole, nullable=nullable)


def is_aggregate(node: exp.Expr) -> bool:
    """Return whether a node aggregates rows, even by a function that is not allowed."""
    head = node.parent if isinstance(node.parent, exp.Filter) and node.arg_key == "this" else node
    if isinstance(head.parent, exp.Window) and head.arg_key == "this":
        return False
    return isinstance(node, AGGREGATE_NODES) or _function_of(node) is not None


def has_aggregate(node: exp.Expr) -> bool:
    return any(map(is_aggregate, own_nodes(node)))


def is_grouped(select: exp.Select) -> bool:
    clauses = filter(None, map(select.args.get, ("having", "order", "qualify")))
    return bool(select.args.get("group")) or any(
        map(has_aggregate, [*select.expressions, *clauses])
    )


def parse_aggregate(node: exp.Expr, given: Arguments) -> Aggregate:
    """Check a call of an aggregate, with any FILTER, and compile its argument."""
    if isinstance(node, exp.Filter):
        inner, where = arguments(node, "this", "expression")
        return _filtered(parse_aggregate(inner, given), where.this, given)
    if isinstance(node, exp.Min | exp.Max):
        raise QueryError(
            f"{shown(node)} is one person's value.\nAsk for a quantile, such as QUANTILE(x, 0.99). "
            "A public value of each group, such as its population, goes in GROUP BY."
        )
    is_ordered = isinstance(node, exp.WithinGroup) and isinstance(node.this, _PERCENTILES)
    if (function := _function_of(node.this if is_ordered else node)) is None:
        names = [name for known in AGGREGATES for name in known.names.split()]
        raise not_allowed(node, f"The aggregates are: {listing(names, len(names))}.")
    return function.parse(function, node, given)


def _filtered(found: Aggregate, test: exp.Expr, given: Arguments) -> Aggregate:
    condition = given.read.of_kind("truth", test)
    argument, *paired = (
        replace(only_when(condition, term), text=f"{term.text} where {written(test)}")
        for term in (found.argument or replace(Term.constant(0), text="rows"), *found.paired)
    )
    return found._replace(argument=argument, paired=tuple(paired))


def _function_of(node: exp.Expr) -> "AggregateFunction | None":
    """Find a call's function. SQLGlot calls a function anonymous if it does not know the name."""
    if not isinstance(node, exp.Func):
        return None
    names = {node.name.upper()} if isinstance(node, exp.Anonymous) else set(node.sql_names())
    return next((known for known in AGGREGATES if names & {*known.names.split()}), None)


def _parse_number(function: "AggregateFunction", node: exp.Expr, given: Arguments) -> Aggregate:
    """Parse a call with one numeric argument."""
    return Aggregate(function, _number(parts_of(node, 1)[0], given))


def _parse_count(function: "AggregateFunction", node: exp.Expr, given: Arguments) -> Aggregate:
    """Parse a count of rows, of values, of distinct values, or of people by their key."""
    kind, term = counted(node, given.read)
    is_distinct = kind == "distinct" or isinstance(node, exp.ApproxDistinct)
    if not term.text and not is_distinct:
        return Aggregate(function)
    if term.parts and (key := term.parts[0].column) and key.identifies == PERSON:
        present = term if term.nullable else None
        return Aggregate(_PEOPLE if is_distinct else function, present)
    if is_distinct:
        return Aggregate(_DISTINCT, term.finite())
    return Aggregate(function, _without_nan(term) if term.kind == "number" else term)


def _parse_count_if(_: "AggregateFunction", node: exp.Expr, given: Arguments) -> Aggregate:
    return _filtered(Aggregate(_COUNT), parts_of(node, 1)[0], given)


def _parse_pair(function: "AggregateFunction", node: exp.Expr, given: Arguments) -> Aggregate:
    """Parse a call with two numbers, of the rows that have both. Their product is taken around the
    middles of their bounds, where it is smallest."""
    terms = [_number(part, given) for part in parts_of(node, 2)]
    for term in (own for own in terms if not own.is_bounded):
        raise QueryError(
            f"{shown(node)} needs bounds for {quoted(term.text)}.\n"
            "Give it some with WHERE ... BETWEEN, or have the steward declare them."
        )
    centred = [SUBTRACT.of(term, Term.constant(sum(term.bounds) / 2)) for term in terms]
    product = replace(MULTIPLY.of(*centred), text=" times ".join(term.text for term in terms))
    if product.nullable:
        has_both = combined(f"{product.sql} IS NOT NULL", "truth", product)
        terms = [replace(only_when(has_both, term), text=term.text) for term in terms]
    return Aggregate(function, terms[0], paired=(terms[1], product))


def _parse_quantile(function: "AggregateFunction", node: exp.Expr, given: Arguments) -> Aggregate:
    """Parse a median, a call with a rank, or a percentile WITHIN GROUP."""
    rank_node: exp.Expr = exp.Literal.number(0.5)
    if isinstance(node, exp.Median):
        [inner] = arguments(node, "this")
    elif isinstance(node, exp.WithinGroup):
        [rank_node], [order] = (
            arguments(node.this, "this"),
            arguments(node.expression, "expressions"),
        )
        if len(order) != 1:
            raise not_allowed(node)
        inner, _ = arguments(order[0], "this", "nulls_first")
    else:
        second = "quantile" if isinstance(node, exp.Quantile) else "expression"
        inner, rank_node = arguments(node, "this", second)
    if not 1 <= (rank := plain_number(rank_node, node)) * _FINEST_RANK <= _FINEST_RANK - 1:
        raise QueryError(f"{shown(node)} is no quantile.\nGive a rank from 0.0001 to 0.9999.")
    simplest = Fraction(rank).limit_denominator(_FINEST_RANK)
    return Aggregate(function, _number(inner, given, takes_dates=True), simplest)


def _number(node: exp.Expr, given: Arguments, takes_dates: bool = False) -> Term:
    if (term := given.read(node)).kind == "text":
        raise QueryError(f"{shown(node)} is text, and this aggregate needs a number.\nUse CAST.")
    if term.kind in TIMES and not takes_dates:
        raise QueryError(
            f"{shown(node)} is of the kind {term.kind}, and this aggregate needs a number.\n"
            "Use EPOCH(...) for its seconds, DATE_DIFF, or MEDIAN."
        )
    term = term if term.kind in TIMES else term.as_kind("number")
    return _without_nan(given.bounded(replace(term, text=written(node))))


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
            `{0}` stands for the argument, `{1}` for the rank, and `{2}` for a second argument.
        result: A "count" is an integer, and a "sum" or an "element" is one if the argument is.
            Of no rows, a "count" or a "sum" is 0, and an "element" or a "real" is NULL.
        parse: Checks a call and compiles its argument. The default takes one number.
        of: For a function of two numbers, whether each statistic is of the first (0), of the
            second (1) or of their product (2).
    """

    label: str
    names: str
    statistics: tuple[Kind, ...]
    estimate: Callable[..., Estimate]
    exact_sql: str
    result: Literal["count", "sum", "element", "real"] = "real"
    parse: Callable[["AggregateFunction", exp.Expr, Arguments], Aggregate] = _parse_number
    of: tuple[int, ...] = ()


_PERCENTILES = (exp.PercentileCont, exp.PercentileDisc)
_MOMENTS: tuple[Kind, ...] = ("count", "centred", "squares")
_SAMPLE_VAR, _SAMPLE_STDDEV = partial(variance, of_sample=True), partial(stddev, of_sample=True)
# These two have no name of their own: COUNT(DISTINCT ...) leads to them.
_PEOPLE = AggregateFunction("people", "", ("people",), total, "count({0})", "count")
_DISTINCT = AggregateFunction("distinct", "", ("distinct",), total, "count(DISTINCT {0})", "count")

_COUNTS = "COUNT COUNT_BIG APPROX_COUNT_DISTINCT"
_COUNT = AggregateFunction("count", _COUNTS, ("count",), total, "count({0})", "count", _parse_count)


def _of_pair(label: str, estimate: Callable[..., Estimate], *squared: int) -> AggregateFunction:
    kinds: tuple[Kind, ...] = ("count", "centred", "centred", "centred", "squares", "squares")
    kinds = kinds[: 4 + len(squared)]
    sql, places = label + "({0}, {2})", (0, 0, 1, 2, *squared)
    return AggregateFunction(
        label, label.upper(), kinds, estimate, sql, "real", _parse_pair, places
    )


AGGREGATES = [
    _COUNT,
    _COUNT._replace(label="count_if", names="COUNT_IF", parse=_parse_count_if),
    AggregateFunction("sum", "SUM", ("sum",), total, "sum({0})", "sum"),
    AggregateFunction("mean", "AVG MEAN", ("count", "centred"), mean, "avg({0})"),
    AggregateFunction(
        "variance_samp", "VARIANCE VAR_SAMP VAR", _MOMENTS, _SAMPLE_VAR, "var_samp({0})"
    ),
    AggregateFunction("variance", "VAR_POP VARP", _MOMENTS, variance, "var_pop({0})"),
    AggregateFunction(
        "stddev_samp", "STDDEV STDDEV_SAMP STDEV STD", _MOMENTS, _SAMPLE_STDDEV, "stddev({0})"
    ),
    AggregateFunction("stddev", "STDDEV_POP STDEVP", _MOMENTS, stddev, "stddev_pop({0})"),
    AggregateFunction(
        "quantile",
        "MEDIAN QUANTILE QUANTILE_CONT QUANTILE_DISC PERCENTILE_CONT PERCENTILE_DISC "
        "APPROX_QUANTILE",
        ("quantile", "ranks"),
        quantile,
        "quantile_disc({0}, {1})",
        "element",
        _parse_quantile,
    ),
    _of_pair("corr", correlation, 0, 1),
    _of_pair("covar_pop", covariance),
    _of_pair("covar_samp", partial(covariance, of_sample=True)),
    _of_pair("regr_slope", slope, 1),
]
