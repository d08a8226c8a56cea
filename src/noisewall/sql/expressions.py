"""The allow-list of operators and functions.

Each is written out again as SQL that has a result for every value: where plain SQL would raise an
error, or divide by zero, ours gives NULL. None can make a value much larger than its arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from sqlglot import exp

from noisewall.sql import ranges
from noisewall.sql.parsing import arguments, not_allowed, plain_number, shown, whole_number
from noisewall.sql.ranges import Range, rising
from noisewall.sql.terms import Kind, QueryError, Term, alike, combined

Lookup = Callable[[exp.Expr], Term | None]

# Forms that repeat an argument grow fast when nested. We write the repeats out, so that they count.
_LONGEST_SQL = 100_000
_LONGEST_TEXT = 200
_MAX_WILDCARDS = 3  # each further one multiplies the time that a value can take
_NATURAL = Range(0.0, np.inf)
_TYPE = exp.DataType.Type
_CASTS: dict[Any, Kind] = {
    _TYPE.DOUBLE: "number",
    _TYPE.FLOAT: "number",
    _TYPE.TEXT: "text",
    _TYPE.VARCHAR: "text",
    _TYPE.BOOLEAN: "truth",
}


class Compiler:
    """Compiles syntax to terms. `lookup` sees each node first, and resolves names."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def __call__(self, node: exp.Expr) -> Term:
        if (term := self._lookup(node)) is None:
            if type(node) not in _RULES:
                raise not_allowed(node)
            term = _RULES[type(node)](self, node)
        if len(term.sql) > _LONGEST_SQL:
            raise QueryError(f"{shown(node)} is too intricate.\nSimplify it.")
        return term

    def of_kind(self, kind: Kind, node: exp.Expr) -> Term:
        term = self(node)
        if term.kind != "null" and (term.kind == "text") != (kind == "text"):
            raise QueryError(
                f"{shown(node)} is a {term.kind} value, where a {kind} value is needed.\nUse CAST."
            )
        return term.as_kind(kind)

    def operands(self, kind: Kind, node: exp.Expr, count: int) -> list[Term]:
        parts = arguments(node, *("this", "expression")[:count])
        if None in parts:
            raise not_allowed(node)
        return [self.of_kind(kind, part) for part in parts]


@dataclass(frozen=True)
class _Operator:
    """The rule of an operator or a function that takes one or two operands of one kind."""

    sql: str  # with {0} and {1} for the operands
    rule: Callable[..., Range] | None = None
    whole: bool | None = False  # None: it is whole if all operands are
    nullable: bool = False  # whether it can be NULL where no operand is
    takes: Kind = "number"
    gives: Kind | None = None  # None: the kind that it takes

    def __call__(self, read: Compiler, node: exp.Expr) -> Term:
        terms = read.operands(self.takes, node, 2 if "{1}" in self.sql else 1)
        whole = all(term.whole for term in terms) if self.whole is None else self.whole
        nullable = self.nullable or any(term.nullable for term in terms)
        sql, kind = self.sql.format(*(term.sql for term in terms)), self.gives or self.takes
        return combined(sql, kind, *terms, rule=self.rule, whole=whole, nullable=nullable)


def only_when(condition: Term, term: Term) -> Term:
    """Return a term that is NULL unless the condition holds."""
    return _one_of(f"CASE WHEN {condition.sql} THEN {term.sql} END", [term], [condition], True)


def _literal(_: Compiler, node: exp.Expr) -> Term:
    if len(node.this) > _LONGEST_TEXT:
        raise QueryError(f"{shown(node)} has more than {_LONGEST_TEXT} characters.\nShorten it.")
    return Term.constant(node.this if node.is_string else plain_number(node, node))


def _negative(read: Compiler, node: exp.Expr) -> Term:
    if isinstance(node.this, exp.Literal):
        return Term.constant(plain_number(node, node))
    return _Operator("-{0}", ranges.negate, whole=None)(read, node)


def _division(read: Compiler, node: exp.Expr) -> Term:
    a, b = read.operands("number", node, 2)
    whole = a.whole and b.whole and not isinstance(node, exp.Div)
    nullable = a.nullable or b.nullable or bool(ranges.absolute(b.range()).low == 0)
    sign, rule = ("%", ranges.remainder) if isinstance(node, exp.Mod) else ("/", ranges.divide)
    sql = f"{a.sql} {sign} CASE WHEN {b.sql} <> 0 THEN {b.sql} END"
    term = combined(sql, "number", a, b, rule=rule, whole=whole, nullable=nullable)
    if whole and isinstance(node, exp.IntDiv):
        return combined(f"trunc{term.sql}", "number", term, rule=rising(np.trunc), whole=True)
    return term


def _round(read: Compiler, node: exp.Expr) -> Term:
    inner, digits = arguments(node, "this", "decimals")
    places = whole_number(digits, node, -15, 15) if digits else 0
    term = read.of_kind("number", inner)
    rule = rising(lambda x: np.trunc(x * 10.0**places + np.copysign(0.5, x)) / 10.0**places)
    whole = term.whole or places <= 0
    return combined(f"round({term.sql}, {places})", "number", term, rule=rule, whole=whole)


def _cast(read: Compiler, node: exp.Expr) -> Term:
    inner, to = arguments(node, "this", "to")
    if to.this in _CASTS:
        return replace(read(inner).as_kind(_CASTS[to.this]), whole=False)
    if to.this not in (_TYPE.INT, _TYPE.BIGINT):
        raise not_allowed(node)
    term = read(inner).as_kind("number")
    sql = f"CAST(TRY_CAST({term.sql} AS BIGINT) AS DOUBLE)"
    return combined(sql, "number", term, rule=rising(np.rint), whole=True)


def _comparison(sql: str, read: Compiler, node: exp.Expr) -> Term:
    names = ("this", "low", "high") if isinstance(node, exp.Between) else ("this", "expression")
    terms = alike(*map(read, arguments(node, *names)))
    nullable = "DISTINCT" not in sql and any(term.nullable for term in terms)
    return combined(sql.format(*(term.sql for term in terms)), "truth", *terms, nullable=nullable)


def _is(read: Compiler, node: exp.Expr) -> Term:
    inner, what, negate = arguments(node, "this", "expression", "negate")
    if not isinstance(what, exp.Null | exp.Boolean):
        raise not_allowed(node)
    term = read(inner) if isinstance(what, exp.Null) else read.of_kind("truth", inner)
    word = "NULL" if isinstance(what, exp.Null) else read(what).sql
    return combined(f"{term.sql} IS {'NOT ' * bool(negate)}{word}", "truth", term, nullable=False)


def _in(read: Compiler, node: exp.Expr) -> Term:
    inner, listed = arguments(node, "this", "expressions")
    if not listed:
        raise not_allowed(node)
    term, *values = alike(read(inner), *map(read, listed))
    if term.column:
        return combined(f"{term.sql} IN ({_listed(values)})", "truth", term, *values)
    return combined(" OR ".join(f"{term.sql} = {v.sql}" for v in values), "truth", term, *values)


def _like(read: Compiler, node: exp.Expr) -> Term:
    inner, pattern, negate = arguments(node, "this", "expression", "negate")
    if not pattern.is_string or pattern.this.count("%") > _MAX_WILDCARDS:
        raise QueryError(
            f"the pattern of {shown(node)} could take very long on some values.\n"
            f"Write it out in quotes, with at most {_MAX_WILDCARDS} of %."
        )
    term, word = read.of_kind("text", inner), "LIKE" if isinstance(node, exp.Like) else "ILIKE"
    return combined(f"{term.sql} {'NOT ' * bool(negate)}{word} {read(pattern).sql}", "truth", term)


def _substring(read: Compiler, node: exp.Expr) -> Term:
    inner, *given = arguments(node, "this", "start", "length")
    if given[0] is None:
        raise not_allowed(node)
    numbers = ", ".join(str(whole_number(part, node, 0, 10_000)) for part in given if part)
    term = read.of_kind("text", inner)
    return combined(f"substring({term.sql}, {numbers})", "text", term)


def _case(read: Compiler, node: exp.Expr) -> Term:
    if isinstance(node, exp.If):
        test, result, default = arguments(node, "this", "true", "false")
        subject, pairs = None, [[test, result]]
    else:
        subject, branches, default = arguments(node, "this", "ifs", "default")
        pairs = [arguments(branch, "this", "true") for branch in branches]
    if subject is not None:
        pairs = [[exp.EQ(this=subject.copy(), expression=a.copy()), then] for a, then in pairs]
    tests = [read.of_kind("truth", test) for test, _ in pairs]
    results = alike(*(read(then) for _, then in pairs), read(default or exp.Null()))
    whens = (f"WHEN {test.sql} THEN {then.sql}" for test, then in zip(tests, results, strict=False))
    sql = f"CASE {' '.join(whens)} ELSE {results[-1].sql} END"
    return _one_of(sql, results, tests, any(result.nullable for result in results))


def _coalesce(read: Compiler, node: exp.Expr) -> Term:
    first, rest = arguments(node, "this", "expressions")
    terms = alike(*map(read, [first, *(rest or ())]))
    reached = next((place for place, term in enumerate(terms, 1) if not term.nullable), len(terms))
    sql, nullable = f"coalesce({_listed(terms)})", terms[reached - 1].nullable
    return _one_of(sql, terms[:reached], terms[reached:], nullable)


def _nullif(read: Compiler, node: exp.Expr) -> Term:
    a, b = alike(*map(read, arguments(node, "this", "expression")))
    return _one_of(f"CASE WHEN {a.sql} = {b.sql} THEN NULL ELSE {a.sql} END", [a], [b], True)


def _extreme(read: Compiler, node: exp.Expr) -> Term:
    first, rest = arguments(node, "this", "expressions")
    terms = [read.of_kind("number", part) for part in [first, *(rest or ())]]
    is_least = isinstance(node, exp.Least)

    def rule(*each: Range) -> Range:
        low, high = ranges.hull(*each)
        # NULLs are passed over, so only a value that is always there sets a bound.
        sure = [one for one, term in zip(each, terms, strict=True) if not term.nullable]
        if is_least:
            return Range(low, reduce(np.minimum, (one.high for one in sure), high))
        return Range(reduce(np.maximum, (one.low for one in sure), low), high)

    sql = f"{'least' if is_least else 'greatest'}({_listed(terms)})"
    whole, nullable = all(term.whole for term in terms), all(term.nullable for term in terms)
    return combined(sql, "number", *terms, rule=rule, whole=whole, nullable=nullable)


def _one_of(sql: str, results: Sequence[Term], others: Sequence[Term], nullable: bool) -> Term:
    """Return a term whose value is one of the `results`. The `others` only decide which."""
    is_listed = all(result.choices is not None for result in results)
    choices = tuple(c for result in results for c in result.choices or ()) if is_listed else None
    whole = all(result.whole for result in results)

    def rule(*each: Range) -> Range:
        return ranges.hull(*each[: len(results)])

    term = combined(sql, results[0].kind, *results, *others, rule=rule)
    return replace(term, whole=whole, nullable=nullable, choices=choices)


def _listed(terms: Sequence[Term]) -> str:
    return ", ".join(term.sql for term in terms)


_RULES: dict[type[exp.Expr], Callable[[Compiler, Any], Term]] = {
    exp.Literal: _literal,
    exp.Boolean: lambda _, node: Term.constant(bool(node.this)),
    exp.Null: lambda _, __: Term.constant(None),
    exp.Paren: lambda read, node: read(*arguments(node, "this")),
    exp.Neg: _negative,
    exp.Add: _Operator("{0} + {1}", ranges.add, whole=None),
    exp.Sub: _Operator("{0} - {1}", ranges.subtract, whole=None),
    exp.Mul: _Operator("{0} * {1}", ranges.multiply, whole=None),
    **dict.fromkeys((exp.Div, exp.IntDiv, exp.Mod), _division),
    exp.Pow: _Operator("pow({0}, {1})", ranges.power, nullable=True),
    exp.Abs: _Operator("abs({0})", ranges.absolute, whole=None),
    exp.Floor: _Operator("floor({0})", rising(np.floor), whole=True),
    exp.Ceil: _Operator("ceil({0})", rising(np.ceil), whole=True),
    exp.Exp: _Operator("exp({0})", rising(np.exp)),
    exp.Sqrt: _Operator("sqrt(CASE WHEN {0} >= 0 THEN {0} END)", rising(np.sqrt, 0), nullable=True),
    exp.Ln: _Operator("ln(CASE WHEN {0} > 0 THEN {0} END)", rising(np.log, 0), nullable=True),
    exp.Round: _round,
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    exp.EQ: partial(_comparison, "{0} = {1}"),
    exp.NEQ: partial(_comparison, "{0} <> {1}"),
    exp.LT: partial(_comparison, "{0} < {1}"),
    exp.LTE: partial(_comparison, "{0} <= {1}"),
    exp.GT: partial(_comparison, "{0} > {1}"),
    exp.GTE: partial(_comparison, "{0} >= {1}"),
    exp.NullSafeEQ: partial(_comparison, "({0}) IS NOT DISTINCT FROM ({1})"),
    exp.NullSafeNEQ: partial(_comparison, "({0}) IS DISTINCT FROM ({1})"),
    exp.Between: partial(_comparison, "{1} <= {0} AND {0} <= {2}"),
    exp.And: _Operator("{0} AND {1}", takes="truth"),
    exp.Or: _Operator("{0} OR {1}", takes="truth"),
    exp.Not: _Operator("NOT {0}", takes="truth"),
    exp.Is: _is,
    exp.In: _in,
    **dict.fromkeys((exp.Like, exp.ILike), _like),
    exp.Lower: _Operator("lower({0})", takes="text"),
    exp.Upper: _Operator("upper({0})", takes="text"),
    exp.Trim: _Operator("trim({0})", takes="text"),
    exp.Length: _Operator(
        "CAST(length({0}) AS DOUBLE)", lambda _: _NATURAL, whole=True, takes="text", gives="number"
    ),
    exp.Substring: _substring,
    **dict.fromkeys((exp.Case, exp.If), _case),
    exp.Coalesce: _coalesce,
    exp.Nullif: _nullif,
    **dict.fromkeys((exp.Least, exp.Greatest), _extreme),
}
