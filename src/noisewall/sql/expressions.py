"""The allow-list of operators and functions.

Each is written out again as SQL that has a result for every value: where plain SQL would raise an
error, or divide by zero, ours gives NULL. None can make a value much larger than its arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from sqlglot import exp

from noisewall.sql import ranges
from noisewall.sql.parsing import arguments, not_allowed, plain_number, shown, whole_number
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Kind, QueryError, Term, alike, combined

Lookup = Callable[[exp.Expr], Term | None]

# Forms that repeat an argument grow fast when nested. We write the repeats out, so that they count.
_LONGEST_SQL = 100_000
_LONGEST_TEXT = 200
_MAX_WILDCARDS = 3  # each further one multiplies the time that a value can take
_COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_NULL_SAFE = {exp.NullSafeEQ: "IS NOT DISTINCT FROM", exp.NullSafeNEQ: "IS DISTINCT FROM"}
_ARITHMETIC = {
    exp.Add: ("+", ranges.add),
    exp.Sub: ("-", ranges.subtract),
    exp.Mul: ("*", ranges.multiply),
}
_TYPE = exp.DataType.Type
_CASTS: dict[Any, Kind] = {
    _TYPE.DOUBLE: "number",
    _TYPE.FLOAT: "number",
    _TYPE.TEXT: "text",
    _TYPE.VARCHAR: "text",
    _TYPE.BOOLEAN: "truth",
}


class Compiler:
    """Turns syntax into terms. `lookup` gets each node first, and knows what names mean."""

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


def only_when(condition: Term, term: Term) -> Term:
    return _one_of(f"CASE WHEN {condition.sql} THEN {term.sql} END", [term], [condition], True)


def _literal(_: Compiler, node: exp.Expr) -> Term:
    if len(node.this) > _LONGEST_TEXT:
        raise QueryError(f"{shown(node)} has more than {_LONGEST_TEXT} characters.\nShorten it.")
    return Term.constant(node.this if node.is_string else plain_number(node, node))


def _negative(read: Compiler, node: exp.Expr) -> Term:
    if isinstance(node.this, exp.Literal):
        return Term.constant(plain_number(node, node))
    [term] = read.operands("number", node, 1)
    return combined(f"-{term.sql}", "number", term, rule=ranges.negate, whole=term.whole)


def _arithmetic(read: Compiler, node: Any) -> Term:
    (sign, rule), (a, b) = _ARITHMETIC[type(node)], read.operands("number", node, 2)
    return combined(f"{a.sql} {sign} {b.sql}", "number", a, b, rule=rule, whole=a.whole and b.whole)


def _division(read: Compiler, node: exp.Expr) -> Term:
    a, b = read.operands("number", node, 2)
    whole = a.whole and b.whole and not isinstance(node, exp.Div)
    nullable = a.nullable or b.nullable or bool(ranges.absolute(b.range()).low == 0)
    sign, rule = ("%", ranges.remainder) if isinstance(node, exp.Mod) else ("/", ranges.divide)
    sql = f"{a.sql} {sign} CASE WHEN {b.sql} <> 0 THEN {b.sql} END"
    term = combined(sql, "number", a, b, rule=rule, whole=whole, nullable=nullable)
    if whole and isinstance(node, exp.IntDiv):
        return combined(
            f"trunc{term.sql}", "number", term, rule=ranges.rising(np.trunc), whole=True
        )
    return term


def _power(read: Compiler, node: exp.Expr) -> Term:
    a, b = read.operands("number", node, 2)
    return combined(f"pow({a.sql}, {b.sql})", "number", a, b, rule=ranges.power, nullable=True)


def _function(
    name: str, rule: Callable[[Range], Range], read: Compiler, node: exp.Expr, needs: str = ""
) -> Term:
    [term] = read.operands("number", node, 1)
    inner = f"CASE WHEN {term.sql} {needs} THEN {term.sql} END" if needs else term.sql
    whole = name in ("floor", "ceil") or (name == "abs" and term.whole)
    nullable = term.nullable or bool(needs)
    return combined(f"{name}({inner})", "number", term, rule=rule, whole=whole, nullable=nullable)


def _round(read: Compiler, node: exp.Expr) -> Term:
    inner, digits = arguments(node, "this", "decimals")
    places = whole_number(digits, node, -15, 15) if digits else 0
    term = read.of_kind("number", inner)
    rule = ranges.rising(lambda x: np.trunc(x * 10.0**places + np.copysign(0.5, x)) / 10.0**places)
    whole = term.whole or places <= 0
    return combined(f"round({term.sql}, {places})", "number", term, rule=rule, whole=whole)


def _cast(read: Compiler, node: exp.Expr) -> Term:
    inner, to = arguments(node, "this", "to")
    if to.this in _CASTS:
        term = read(inner).as_kind(_CASTS[to.this])
        return replace(term, whole=False)
    if to.this not in (_TYPE.INT, _TYPE.BIGINT):
        raise not_allowed(node)
    term = read(inner).as_kind("number")
    sql = f"CAST(TRY_CAST({term.sql} AS BIGINT) AS DOUBLE)"
    return combined(sql, "number", term, rule=ranges.rising(np.rint), whole=True)


def _comparison(read: Compiler, node: Any) -> Term:
    a, b = alike(*map(read, arguments(node, "this", "expression")))
    if type(node) in _NULL_SAFE:
        return combined(
            f"({a.sql}) {_NULL_SAFE[type(node)]} ({b.sql})", "truth", a, b, nullable=False
        )
    return combined(f"{a.sql} {_COMPARISONS[type(node)]} {b.sql}", "truth", a, b)


def _connective(read: Compiler, node: exp.Expr) -> Term:
    a, b = read.operands("truth", node, 2)
    return combined(
        f"{a.sql} {'AND' if isinstance(node, exp.And) else 'OR'} {b.sql}", "truth", a, b
    )


def _not(read: Compiler, node: exp.Expr) -> Term:
    [term] = read.operands("truth", node, 1)
    return combined(f"NOT {term.sql}", "truth", term)


def _is(read: Compiler, node: exp.Expr) -> Term:
    inner, what, negate = arguments(node, "this", "expression", "negate")
    if not isinstance(what, exp.Null | exp.Boolean):
        raise not_allowed(node)
    term = read(inner) if isinstance(what, exp.Null) else read.of_kind("truth", inner)
    word = "NULL" if isinstance(what, exp.Null) else read(what).sql
    return combined(f"{term.sql} IS {'NOT ' * bool(negate)}{word}", "truth", term, nullable=False)


def _between(read: Compiler, node: exp.Expr) -> Term:
    term, low, high = alike(*map(read, arguments(node, "this", "low", "high")))
    sql = f"{low.sql} <= {term.sql} AND {term.sql} <= {high.sql}"
    return combined(sql, "truth", term, low, high)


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


def _text_function(name: str, read: Compiler, node: exp.Expr) -> Term:
    [term] = read.operands("text", node, 1)
    if name == "length":
        sql, natural = f"CAST(length({term.sql}) AS DOUBLE)", Range(0.0, np.inf)
        return combined(sql, "number", term, rule=lambda _: natural, whole=True)
    return combined(f"{name}({term.sql})", "text", term)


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
        pairs = [
            [exp.EQ(this=subject.copy(), expression=test.copy()), then] for test, then in pairs
        ]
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
    is_listed = all(result.choices is not None for result in results)
    return combined(
        sql,
        results[0].kind,
        *results,
        *others,
        rule=lambda *each: ranges.hull(*each[: len(results)]),
        whole=all(result.whole for result in results),
        nullable=nullable,
        choices=tuple(c for result in results for c in result.choices or ()) if is_listed else None,
    )


def _listed(terms: Sequence[Term]) -> str:
    return ", ".join(term.sql for term in terms)


_RULES: dict[type[exp.Expr], Callable[[Compiler, Any], Term]] = {
    exp.Literal: _literal,
    exp.Boolean: lambda _, node: Term.constant(bool(node.this)),
    exp.Null: lambda _, __: Term.constant(None),
    exp.Paren: lambda read, node: read(*arguments(node, "this")),
    exp.Neg: _negative,
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys((exp.Div, exp.IntDiv, exp.Mod), _division),
    exp.Pow: _power,
    exp.Abs: partial(_function, "abs", ranges.absolute),
    exp.Floor: partial(_function, "floor", ranges.rising(np.floor)),
    exp.Ceil: partial(_function, "ceil", ranges.rising(np.ceil)),
    exp.Exp: partial(_function, "exp", ranges.rising(np.exp)),
    exp.Sqrt: partial(_function, "sqrt", ranges.rising(np.sqrt, 0.0), needs=">= 0"),
    exp.Ln: partial(_function, "ln", ranges.rising(np.log, 0.0), needs="> 0"),
    exp.Round: _round,
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((*_COMPARISONS, *_NULL_SAFE), _comparison),
    **dict.fromkeys((exp.And, exp.Or), _connective),
    exp.Not: _not,
    exp.Is: _is,
    exp.Between: _between,
    exp.In: _in,
    **dict.fromkeys((exp.Like, exp.ILike), _like),
    exp.Lower: partial(_text_function, "lower"),
    exp.Upper: partial(_text_function, "upper"),
    exp.Trim: partial(_text_function, "trim"),
    exp.Length: partial(_text_function, "length"),
    exp.Substring: _substring,
    **dict.fromkeys((exp.Case, exp.If), _case),
    exp.Coalesce: _coalesce,
    exp.Nullif: _nullif,
    **dict.fromkeys((exp.Least, exp.Greatest), _extreme),
}
