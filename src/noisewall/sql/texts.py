"""The allowed functions of text.

A value that grew without limit could fill the memory for one chosen record, and so show that it is
there. Each function that can lengthen a text therefore cuts its result.
"""

from functools import partial

import duckdb
import numpy as np
from sqlglot import exp

from noisewall.sql.compiler import Compiler, Operator, Rules, listed_sql, parts_of
from noisewall.sql.parsing import arguments, not_allowed, shown, whole_number
from noisewall.sql.ranges import Range
from noisewall.sql.terms import QueryError, Term, combined, literal, run_sql

_LONGEST_LITERAL = 200
_LONGEST_RESULT = 1000
_MAX_WILDCARDS = 3  # each further one multiplies the time that a value can take


def text(node: exp.Expr | None, place: exp.Expr) -> Term:
    """Return a literal, where nothing else may stand."""
    if node is None or not node.is_string:
        raise QueryError(f"{shown(place)} needs a plain text.\nWrite one out, in single quotes.")
    if len(node.this) > _LONGEST_LITERAL:
        raise QueryError(f"{shown(node)} has more than {_LONGEST_LITERAL} characters.\nShorten it.")
    return Term.constant(node.this)


def check_pattern(sql: str, node: exp.Expr) -> None:
    """Refuse a call whose pattern DuckDB cannot read. `sql` has it with a constant subject."""
    try:
        run_sql(f"SELECT {sql}", {})
    except duckdb.Error:
        raise QueryError(f"the pattern of {shown(node)} is not valid.\nCorrect it.") from None


def _cut(sql: str) -> str:
    return f"left({sql}, {_LONGEST_RESULT})"


def _like(read: Compiler, node: exp.Expr) -> Term:
    inner, pattern, negate = arguments(node, "this", "expression", "negate")
    if not pattern.is_string or pattern.this.count("%") > _MAX_WILDCARDS:
        raise QueryError(
            f"the pattern of {shown(node)} could take very long on some values.\n"
            f"Write it out in quotes, with at most {_MAX_WILDCARDS} of %."
        )
    term, word = read.of_kind("text", inner), "LIKE" if isinstance(node, exp.Like) else "ILIKE"
    return combined(f"{term.sql} {'NOT ' * bool(negate)}{word} {read(pattern).sql}", "truth", term)


def _regexp(read: Compiler, node: exp.Expr) -> Term:
    """RE2 takes a time in proportion to the text, whatever the pattern."""
    inner, given, group, _ = arguments(node, "this", "expression", "group", "null_if_pos_overflow")
    term, pattern = read.of_kind("text", inner), text(given, node).text
    rest = literal(f"^(?:{pattern})$" if isinstance(node, _WHOLE_MATCHES) else pattern)
    if extracts := isinstance(node, exp.RegexpExtract):
        rest += f", {whole_number(group, node, 0, 9) if group else 0}"
    function = "regexp_extract" if extracts else "regexp_matches"
    check_pattern(f"{function}('', {rest})", node)
    return combined(f"{function}({term.sql}, {rest})", "text" if extracts else "truth", term)


def _substring(read: Compiler, node: exp.Expr) -> Term:
    inner, *given = arguments(node, "this", "start", "length")
    if given[0] is None:
        raise not_allowed(node)
    term, places = read.of_kind("text", inner), [_place(read, part) for part in given if part]
    return combined(f"substring({term.sql}, {listed_sql(places)})", "text", term, *places)


def _place(read: Compiler, node: exp.Expr) -> Term:
    """Return a number of characters, as an integer that DuckDB takes without an error."""
    if isinstance(node, exp.Literal):
        return Term(str(whole_number(node, node, 0, 10_000)), "number", nullable=False)
    term = read.of_kind("number", node)
    sql = f"CAST(CASE WHEN abs({term.sql}) <= 10000 THEN {term.sql} END AS BIGINT)"
    return combined(sql, "number", term, nullable=True)


def _end(function: str, read: Compiler, node: exp.Expr) -> Term:
    inner, count = parts_of(node, 2)
    terms = read.of_kind("text", inner), _place(read, count)
    return combined(f"{function}({listed_sql(terms)})", "text", *terms)


def _trim(read: Compiler, node: exp.Expr) -> Term:
    inner, marks, side = arguments(node, "this", "expression", "position")
    terms = [read.of_kind("text", inner), *([text(marks, node)] if marks else [])]
    function = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(str(side).upper(), "trim")
    return combined(f"{function}({listed_sql(terms)})", "text", *terms)


def _concat(read: Compiler, node: exp.Expr) -> Term:
    """CONCAT passes over a NULL, and || does not."""
    is_operator = isinstance(node, exp.DPipe)
    parts = list(node.flatten()) if is_operator else arguments(node, "expressions", "coalesce")[0]
    terms = [read(part).as_kind("text") for part in parts]
    sql = _cut(f"concat({listed_sql(terms)})")
    if not is_operator:
        return combined(sql, "text", *terms, nullable=False)
    present = " AND ".join(f"{term.sql} IS NOT NULL" for term in terms)
    return combined(f"CASE WHEN {present} THEN {sql} END", "text", *terms)


def _replace(read: Compiler, node: exp.Expr) -> Term:
    inner, old, new = arguments(node, "this", "expression", "replacement")
    term, pair = read.of_kind("text", inner), [text(old, node), text(new, node)]
    return combined(_cut(f"replace({_cut(term.sql)}, {listed_sql(pair)})"), "text", term)


def _pad(read: Compiler, node: exp.Expr) -> Term:
    inner, size, fill, is_left = arguments(node, "this", "expression", "fill_pattern", "is_left")
    term, width = read.of_kind("text", inner), whole_number(size, node, 0, _LONGEST_LITERAL)
    filling = text(fill, node).text if fill else " "
    sql = f"{'lpad' if is_left else 'rpad'}({term.sql}, {width}, {literal(filling or ' ')})"
    return combined(sql, "text", term)


def _split_part(read: Compiler, node: exp.Expr) -> Term:
    inner, mark, place = arguments(node, "this", "delimiter", "part_index")
    rest = f"{text(mark, node).sql}, {whole_number(place, node, -100, 100)}"
    term = read.of_kind("text", inner)
    return combined(f"split_part({term.sql}, {rest})", "text", term)


def _position(read: Compiler, node: exp.Expr) -> Term:
    parts = arguments(node, "this", "substr")
    return _measure("strpos({0}, {1})").of(*(read.of_kind("text", part) for part in parts))


def _measure(sql: str) -> Operator:
    natural = Range(0.0, np.inf)
    return Operator(
        f"CAST({sql} AS DOUBLE)", lambda *_: natural, True, takes="text", gives="number", scale=0
    )


_WHOLE_MATCHES = (exp.RegexpFullMatch, exp.SimilarTo)

RULES: Rules = {
    **dict.fromkeys((exp.Like, exp.ILike), _like),
    **dict.fromkeys((exp.RegexpLike, exp.RegexpExtract, *_WHOLE_MATCHES), _regexp),
    exp.Lower: Operator("lower({0})", takes="text"),
    exp.Upper: Operator("upper({0})", takes="text"),
    exp.Length: _measure("length({0})"),
    exp.StrPosition: _position,
    exp.Contains: Operator("strpos({0}, {1}) > 0", takes="text", gives="truth"),
    exp.StartsWith: Operator("starts_with({0}, {1})", takes="text", gives="truth"),
    exp.EndsWith: Operator("ends_with({0}, {1})", takes="text", gives="truth"),
    exp.Substring: _substring,
    exp.Left: partial(_end, "left"),
    exp.Right: partial(_end, "right"),
    exp.Trim: _trim,
    **dict.fromkeys((exp.Concat, exp.DPipe), _concat),
    exp.Replace: _replace,
    exp.Pad: _pad,
    exp.SplitPart: _split_part,
}
