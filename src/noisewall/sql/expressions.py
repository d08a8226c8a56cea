"""The allow-list of operators and functions, and the rules of comparisons, logic and casts.

Each is written out again as SQL that has a result for every value: where plain SQL would raise an
error, or divide by zero, ours gives NULL.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from sqlglot import exp

from noisewall.sql import dates, numbers, ranges, texts
from noisewall.sql.compiler import (
    Compiler,
    Operator,
    Resolver,
    Rules,
    listed_sql,
    needing,
    one_of,
    parts_of,
    widest_scale,
    with_value,
)
from noisewall.sql.parsing import arguments, not_allowed, whole_number
from noisewall.sql.ranges import EVERYTHING, Range
from noisewall.sql.terms import (
    DAY,
    PERSON,
    TIMES,
    Kind,
    Known,
    QueryError,
    SqlColumn,
    Term,
    alike,
    combined,
)

_TYPE = exp.DataType.Type
_INTEGERS = (_TYPE.TINYINT, _TYPE.SMALLINT, _TYPE.INT, _TYPE.BIGINT, _TYPE.INT128)
_CASTS: dict[Any, Kind] = {
    **dict.fromkeys((_TYPE.DOUBLE, _TYPE.FLOAT), "number"),
    **dict.fromkeys((_TYPE.TEXT, _TYPE.VARCHAR), "text"),
    _TYPE.BOOLEAN: "truth",
    _TYPE.DATE: "date",
    **dict.fromkeys((_TYPE.TIMESTAMP, _TYPE.TIMESTAMPNTZ, _TYPE.DATETIME), "datetime"),
}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def compiler(resolve: Resolver) -> Compiler:
    return Compiler(_RULES, resolve)


def presence(*keys: Term) -> Term:
    """Return TRUE where none of these keys is NULL, and otherwise NULL."""
    tests = (f"{table}_person IS NOT NULL" for key in keys for table in key.tables)
    columns = frozenset().union(*(key.columns for key in keys))
    nullable = any(key.nullable for key in keys)
    return Term(f"nullif({' AND '.join(tests)}, FALSE)", "truth", columns, nullable=nullable)


def are_one_key(a: Term, b: Term) -> bool:
    """Return whether two terms are keys of the same things, so equal ones have the same owner."""
    one, other = (term.column and term.column.identifies for term in (a, b))
    return bool(one) and one == other


def linked(key: Term) -> Term:
    """Return the key of a table's rows as the kernel matches it."""
    link = key.column and key.column.link
    return replace(Term.of(link), nullable=key.nullable) if link else key


def equality(a: Term, b: Term, nodes: list[exp.Expr]) -> Term:
    """All private rows that meet have one owner, so the keys of people are equal if present."""
    if not are_one_key(a, b):
        return _compared("=", *map(with_value, (a, b), nodes))
    if a.column and a.column.identifies == PERSON:
        return presence(a, b)
    return _compared("=", linked(a), linked(b))


def _literal(_: Compiler, node: exp.Expr) -> Term:
    return texts.text(node, node) if node.is_string else numbers.number(node)


def _cast(read: Compiler, node: exp.Expr) -> Term:
    inner, to = arguments(node, "this", "to")
    if to.this in _CASTS:
        term = read(inner).as_kind(_CASTS[to.this])
        return term if term.kind in TIMES else replace(term, whole=False, scale=None)
    if to.this in _INTEGERS:
        return numbers.as_integer(read(inner))
    if to.this != _TYPE.DECIMAL:
        raise not_allowed(node)
    sizes = [whole_number(size.this, node, 0, 38) for size in to.expressions] or [18, 3]
    places = min([*sizes, 0][1], 15)
    return replace(numbers.rounded(read(inner).as_kind("number"), places), scale=places or None)


def _comparable(*terms: Term) -> list[Term]:
    """Return the terms as one kind. A date stays one beside constant date-times, as a fraction."""
    for term in terms:
        if term.scale == 0 and not term.columns and term.text and abs(term.bounds.high) >= 2**53:
            raise QueryError(
                f"{term.text} is too large to be compared exactly.\n"
                "Put it in quotes, and have the steward declare its column as text."
            )
    if any(term.kind == "date" and term.columns for term in terms):
        terms = tuple(
            Term.constant(term.bounds.low / DAY, "date")
            if term.kind == "datetime"
            and term.bounds.low == term.bounds.high
            and not term.columns
            and not term.nullable
            else term
            for term in terms
        )
    return alike(*terms)


def _compared(sign: str, *given: Term) -> Term:
    a, b = _comparable(*given)
    implies = {**_implied(sign, a, b), **_implied(_MIRRORED[sign], b, a)}
    return combined(f"{a.sql} {sign} {b.sql}", "truth", a, b, implies=implies)


def _implied(sign: str, term: Term, other: Term) -> dict[SqlColumn, Range]:
    if (column := term.column) is None:
        return {}
    if other.columns or not term.is_numeric or sign == "<>":
        return {column: EVERYTHING}
    low, high = map(float, other.range())
    if column.whole:
        low = np.floor(low) + 1 if sign == ">" else np.ceil(low)
        high = np.ceil(high) - 1 if sign == "<" else np.floor(high)
    return {column: Range(-math.inf if "<" in sign else low, math.inf if ">" in sign else high)}


def both(one: Known, other: Known) -> dict[SqlColumn, Range]:
    """Return what two conditions imply together."""
    return {
        column: ranges.common(one.get(column, EVERYTHING), other.get(column, EVERYTHING))
        for column in {*one, *other}
    }


def _comparison(sign: str, read: Compiler, node: exp.Expr) -> Term:
    parts = parts_of(node, 2)
    if sign == "=":
        return equality(read.or_key(parts[0]), read.or_key(parts[1]), parts)
    a, b = map(read.or_key, parts)
    if sign == "<>" and are_one_key(a, b) and a.column and a.column.identifies != PERSON:
        return _compared(sign, linked(a), linked(b))
    return _compared(sign, *map(with_value, (a, b), parts))


def _distinct(word: str, read: Compiler, node: exp.Expr) -> Term:
    a, b = _comparable(*map(read, parts_of(node, 2)))
    return combined(f"({a.sql}) {word} ({b.sql})", "truth", a, b, nullable=False)


def _between(read: Compiler, node: exp.Expr) -> Term:
    term, low, high = _comparable(*map(read, arguments(node, "this", "low", "high")))
    sql = f"{low.sql} <= {term.sql} AND {term.sql} <= {high.sql}"
    implies = both(_implied(">=", term, low), _implied("<=", term, high))
    return combined(sql, "truth", term, low, high, implies=implies)


def _is(read: Compiler, node: exp.Expr) -> Term:
    inner, what, negate = arguments(node, "this", "expression", "negate")
    if not isinstance(what, exp.Null | exp.Boolean):
        raise not_allowed(node)
    term = read.or_key(inner) if isinstance(what, exp.Null) else read.of_kind("truth", inner)
    term = presence(term) if term.column and term.column.is_opaque else term
    word = "NULL" if isinstance(what, exp.Null) else read(what).sql
    implies = _implied("<>", term, term) if negate and word == "NULL" else {}
    sql = f"{term.sql} IS {'NOT ' * bool(negate)}{word}"
    return combined(sql, "truth", term, nullable=False, implies=implies)


def _not(read: Compiler, node: exp.Expr) -> Term:
    term = Operator("NOT {0}", takes="truth")(read, node)
    inner, tested = node.this.unnest(), term.parts[0].parts
    if isinstance(inner, exp.Is) and isinstance(inner.expression, exp.Null) and tested:
        return replace(
            term, implies={} if inner.args.get("negate") else _implied("<>", tested[0], term)
        )
    return term


def _in(read: Compiler, node: exp.Expr) -> Term:
    inner, listed = arguments(node, "this", "expressions")
    if not listed:
        raise not_allowed(node)
    term, *values = _comparable(read(inner), *map(read, listed))
    if column := term.column:
        implies = {column: ranges.hull(*(_implied("=", term, v)[column] for v in values))}
        sql = f"{term.sql} IN ({listed_sql(values)})"
        return combined(sql, "truth", term, *values, implies=implies)
    return combined(" OR ".join(f"{term.sql} = {v.sql}" for v in values), "truth", term, *values)


def _case(read: Compiler, node: exp.Expr) -> Term:
    if isinstance(node, exp.If):
        test, result, default = arguments(node, "this", "true", "false")
        subject, pairs = None, [[test, result]]
    elif isinstance(node, exp.Anonymous):  # CHOOSE
        (subject, *items), default = parts_of(node, max(len(node.expressions), 2)), None
        pairs = [[exp.Literal.number(place), item] for place, item in enumerate(items, 1)]
    else:
        subject, branches, default = arguments(node, "this", "ifs", "default")
        pairs = [arguments(branch, "this", "true") for branch in branches]
    if subject is not None:
        left = read(subject)
        tests = [_compared("=", left, read(test)) for test, _ in pairs]
    else:
        tests = [read.of_kind("truth", test) for test, _ in pairs]
    results = alike(*(read(then) for _, then in pairs), read(default or exp.Null()))
    whens = (f"WHEN {test.sql} THEN {then.sql}" for test, then in zip(tests, results, strict=False))
    sql = f"CASE {' '.join(whens)} ELSE {results[-1].sql} END"
    return one_of(sql, results, tests, any(result.nullable for result in results))


def _coalesce(read: Compiler, node: exp.Expr) -> Term:
    first, rest, _ = arguments(node, "this", "expressions", "is_nvl")
    parts = parts_of(node, 2) if isinstance(node, exp.Anonymous) else [first, *(rest or ())]
    terms = alike(*map(read, parts))
    reached = next((place for place, term in enumerate(terms, 1) if not term.nullable), len(terms))
    sql, nullable = f"coalesce({listed_sql(terms)})", terms[reached - 1].nullable
    return one_of(sql, terms[:reached], terms[reached:], nullable)


def _nullif(read: Compiler, node: exp.Expr) -> Term:
    a, b = alike(*map(read, arguments(node, "this", "expression")))
    return one_of(f"CASE WHEN {a.sql} = {b.sql} THEN NULL ELSE {a.sql} END", [a], [b], True)


def _extreme(read: Compiler, node: exp.Expr) -> Term:
    first, rest = arguments(node, "this", "expressions")
    terms = [*map(read, parts := [first, *(rest or ())])]
    if any(term.kind in TIMES for term in terms) or all(term.kind == "text" for term in terms):
        terms = alike(*terms)
    else:
        terms = [needing("number", term, part) for term, part in zip(terms, parts, strict=True)]
    is_least = isinstance(node, exp.Least)

    def rule(*each: Range) -> Range:
        low, high = ranges.hull(*each)
        # NULLs are passed over, so only a value that is always there sets a bound.
        sure = [one for one, term in zip(each, terms, strict=True) if not term.nullable]
        if is_least:
            return Range(low, reduce(np.minimum, (one.high for one in sure), high))
        return Range(reduce(np.maximum, (one.low for one in sure), low), high)

    sql = f"{'least' if is_least else 'greatest'}({listed_sql(terms)})"
    whole, nullable = all(term.whole for term in terms), all(term.nullable for term in terms)
    facts = {"whole": whole, "nullable": nullable, "scale": widest_scale(terms)}
    return combined(sql, terms[0].kind, *terms, rule=rule, **facts)


_RULES: Rules = {
    **numbers.RULES,
    **texts.RULES,
    **dates.RULES,
    exp.Literal: _literal,
    exp.Boolean: lambda _, node: Term.constant(bool(node.this)),
    exp.Null: lambda _, __: Term.constant(None),
    exp.Paren: lambda read, node: read.or_key(*arguments(node, "this")),
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    exp.EQ: partial(_comparison, "="),
    exp.NEQ: partial(_comparison, "<>"),
    exp.LT: partial(_comparison, "<"),
    exp.LTE: partial(_comparison, "<="),
    exp.GT: partial(_comparison, ">"),
    exp.GTE: partial(_comparison, ">="),
    exp.NullSafeEQ: partial(_distinct, "IS NOT DISTINCT FROM"),
    exp.NullSafeNEQ: partial(_distinct, "IS DISTINCT FROM"),
    exp.Between: _between,
    exp.And: Operator("{0} AND {1}", takes="truth"),
    exp.Or: Operator("{0} OR {1}", takes="truth"),
    exp.Not: _not,
    exp.Is: _is,
    exp.In: _in,
    **dict.fromkeys((exp.Case, exp.If, "CHOOSE"), _case),
    **dict.fromkeys((exp.Coalesce, "ISNULL"), _coalesce),
    exp.Nullif: _nullif,
    **dict.fromkeys((exp.Least, exp.Greatest), _extreme),
}
