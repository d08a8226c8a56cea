"""The allowed operators and functions of numbers."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np
from sqlglot import exp

from noisewall.sql import ranges
from noisewall.sql.compiler import Compiler, Operator, Rules, needing, parts_of, widest_scale
from noisewall.sql.parsing import arguments, plain_number, whole_number
from noisewall.sql.ranges import Range, rising
from noisewall.sql.terms import Term, combined

ADD = Operator("{0} + {1}", ranges.add, whole=None)
SUBTRACT = Operator("{0} - {1}", ranges.subtract, whole=None)
MULTIPLY = Operator("{0} * {1}", ranges.multiply, whole=None)

_FINEST_SCALE = 12
_AS_DECIMAL = re.compile(r"('[^']*')|round\(\+ |, \+\d+\)")


def number(node: exp.Expr) -> Term:
    """Return a literal. To DuckDB, 10 is an integer, 10.0 a decimal and 1e1 a double."""
    digits = (node.this if isinstance(node, exp.Neg) else node).name.lower()
    scale = None if "e" in digits else max(len(digits.partition(".")[2]), "." in digits)
    return replace(Term.constant(plain_number(node, node)), scale=scale, text=digits)


def exactly(term: Term, scale: int | None) -> Term:
    """Return a result as the nearest double to DuckDB's decimal, so that 0.06 + 0.01 is 0.07."""
    if term.whole or scale is None or scale > _FINEST_SCALE:
        return replace(term, scale=scale if term.whole else None)
    return _as_decimal(term, scale)


def _as_decimal(term: Term, scale: int) -> Term:
    rule = rising(lambda x: np.trunc(x * 10.0**scale + np.copysign(0.5, x)) / 10.0**scale)
    return replace(
        term,
        sql=f"round(+ {term.sql}, +{scale})",
        rule=lambda known: rule(term.range(known)),
        scale=scale,
    )


def without_rounding(sql: str) -> str:
    """Return SQL without what `exactly` adds, as the digests of stored answers have it."""
    return _AS_DECIMAL.sub(r"\1", sql)


def rounded(term: Term, places: int, function: str = "round") -> Term:
    half = 0.5 * (function == "round")
    rule = rising(lambda x: np.trunc(x * 10.0**places + np.copysign(half, x)) / 10.0**places)
    scale = None if term.scale is None else min(term.scale, max(places, 1))
    sql, whole = f"{function}({term.sql}, {places})", term.whole or places <= 0
    return combined(sql, "number", term, rule=rule, whole=whole, scale=scale)


def as_integer(term: Term) -> Term:
    """DuckDB rounds half of a decimal or of a text away from zero, and of a double to even."""
    is_decimal = term.kind == "text" or bool(term.scale and not term.whole)
    term = term.as_kind("number")
    term = _as_decimal(term, 0) if is_decimal else term
    sql = f"CAST(TRY_CAST({term.sql} AS BIGINT) AS DOUBLE)"
    return combined(sql, "number", term, rule=rising(np.rint), whole=True, scale=0)


def divided(a: Term, b: Term, sign: str = "/") -> Term:
    nullable = a.nullable or b.nullable or bool(ranges.absolute(b.range()).low == 0)
    rule = ranges.remainder if sign == "%" else ranges.divide
    sql = f"{a.sql} {sign} CASE WHEN {b.sql} <> 0 THEN {b.sql} END"
    return combined(sql, "number", a, b, rule=rule, nullable=nullable)


def _division(read: Compiler, node: exp.Expr) -> Term:
    a, b = read.operands("number", node, 2)
    if isinstance(node, exp.Mod):
        remainder = replace(divided(a, b, "%"), whole=a.whole and b.whole)
        return replace(remainder, scale=widest_scale([a, b]) if remainder.whole else None)
    term = divided(a, b)
    if isinstance(node, exp.IntDiv) and a.scale == b.scale == 0:
        sql, rule = f"trunc{term.sql}", rising(np.trunc)
        return combined(sql, "number", term, rule=rule, whole=True, scale=0)
    return term


def _product(read: Compiler, node: exp.Expr) -> Term:
    a, b = map(read, parts := parts_of(node, 2))
    if {a.kind, b.kind} == {"interval", "number"}:
        return replace(MULTIPLY.of(a, b), kind="interval")
    a, b = (needing("number", term, part) for term, part in zip((a, b), parts, strict=True))
    scale = None if a.scale is None or b.scale is None else a.scale + b.scale
    return exactly(MULTIPLY.of(a, b), scale)


def _negative(read: Compiler, node: exp.Expr) -> Term:
    if isinstance(node.this, exp.Literal):
        return number(node)
    return Operator("-{0}", ranges.negate, whole=None)(read, node)


def _round(function: str, read: Compiler, node: exp.Expr) -> Term:
    inner, digits = arguments(node, "this", "decimals")
    places = whole_number(digits, node, -15, 15) if digits else 0
    return rounded(read.of_kind("number", inner), places, function)


def _logarithm(read: Compiler, node: exp.Expr) -> Term:
    """LOG(x) has the base 10, and LOG(b, x) the base b."""
    first, second = arguments(node, "this", "expression")
    base = read.of_kind("number", first) if second else Term.constant(10)
    value = read.of_kind("number", second or first)
    for size, function in ((10, np.log10), (2, np.log2)):
        if base == Term.constant(size):
            return _positive(f"log{size}", function).of(value)
    return divided(_NATURAL_LOG.of(value), _NATURAL_LOG.of(base))


def _positive(name: str, function: np.ufunc) -> Operator:
    return Operator(
        f"{name}(CASE WHEN {{0}} > 0 THEN {{0}} END)", rising(function, 0), nullable=True
    )


def _wave(name: str, low: float, high: float, defined: str = "isfinite({0})") -> Operator:
    sql = f"{name}(CASE WHEN {defined} THEN {{0}} END)"
    return Operator(sql, lambda _: Range(low, high), nullable=True)


def _times(factor: float) -> Operator:
    return Operator(f"{{0}} * {Term.constant(factor).sql}", rising(lambda x: x * factor))


_NATURAL_LOG = _positive("ln", np.log)
_ATAN2 = Operator("atan2({0}, {1})", lambda *_: Range(-math.pi, math.pi))

RULES: Rules = {
    exp.Neg: _negative,
    exp.Mul: _product,
    **dict.fromkeys((exp.Div, exp.IntDiv, exp.Mod), _division),
    exp.Pow: Operator("pow({0}, {1})", ranges.power, nullable=True),
    "SQUARE": Operator("pow({0}, 2)", lambda one: ranges.power(one, Range(2.0, 2.0))),
    exp.Abs: Operator("abs({0})", ranges.absolute, whole=None),
    exp.Sign: Operator("CAST(sign({0}) AS DOUBLE)", rising(np.sign), whole=True, scale=0),
    exp.Floor: Operator("floor({0})", rising(np.floor), whole=True),
    exp.Ceil: Operator("ceil({0})", rising(np.ceil), whole=True),
    exp.Round: partial(_round, "round"),
    exp.Trunc: partial(_round, "trunc"),
    exp.Exp: Operator("exp({0})", rising(np.exp)),
    exp.Sqrt: Operator("sqrt(CASE WHEN {0} >= 0 THEN {0} END)", rising(np.sqrt, 0), nullable=True),
    exp.Cbrt: Operator("cbrt({0})", rising(np.cbrt)),
    exp.Ln: _NATURAL_LOG,
    exp.Log: _logarithm,
    exp.Pi: lambda _, __: Term.constant(math.pi),
    exp.Degrees: _times(180 / math.pi),
    exp.Radians: _times(math.pi / 180),
    exp.Sin: _wave("sin", -1, 1),
    exp.Cos: _wave("cos", -1, 1),
    exp.Tan: _wave("tan", -math.inf, math.inf),
    exp.Asin: _wave("asin", -math.pi / 2, math.pi / 2, "abs({0}) <= 1"),
    exp.Acos: _wave("acos", 0, math.pi, "abs({0}) <= 1"),
    exp.Atan: Operator("atan({0})", rising(np.arctan)),
    **dict.fromkeys((exp.Atan2, "ATN2"), _ATAN2),
    exp.Tanh: Operator("tanh({0})", rising(np.tanh)),
}
