"""Parsing a query, and refusing the parts of its syntax tree that are not on the allow-list."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.tokens import Token, TokenType  # type: ignore[attr-defined]

from noisewall.errors import quoted
from noisewall.sql.terms import QueryError

AGGREGATE_NODES = (exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Grouping)

_LONGEST_QUERY = 10_000  # characters
_DEEPEST = 100
_DEEPEST_TYPE = 3
_DIALECT = sqlglot.Dialect.get_or_raise("duckdb")
_TAKE_UNITS = ("DATEADD", "DATEPART", "DATE_PART")
_STARTS = (TokenType.SELECT, TokenType.WITH)
_LISTS = (TokenType.L_BRACKET, TokenType.L_BRACE)
_NULL_SAFE = (exp.NullSafeEQ, exp.NullSafeNEQ)
_FLAGS = frozenset({"big_int", "ignore_nulls", "safe", "typed"})  # that the parser sets by itself
_ONE_SELECT = "Write one SELECT ... FROM data, without UNION. For totals, use ROLLUP."
_SEE_DOCS = "Write it with the functions and operators that docs/sql.md lists."


def parse(sql: str) -> tuple[exp.Expr, str]:
    """Return the syntax tree of one statement and its standard spelling, or raise a QueryError."""
    if len(sql) > _LONGEST_QUERY:
        raise QueryError(f"the query has more than {_LONGEST_QUERY:,} characters.\nShorten it.")
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in sql):
        raise QueryError("the query holds a character that is not text.\nType it again.")
    try:
        _check_tokens(tokens := _DIALECT.tokenize(sql))
        trees = _DIALECT.parser().parse(_with_top(tokens), sql)
        select, *others = (tree for tree in trees if tree and not isinstance(tree, exp.Semicolon))
        text = written(select)  # SQLGlot cannot write some of what it parses.
    except QueryError:
        raise
    except sqlglot.ParseError as error:
        place = " at {} (line {line}, column {col})"
        where = "".join(place.format(quoted(e["highlight"]), **e) for e in error.errors[:1])
        raise QueryError(
            f"the query is not valid SQL{where}.\n"
            'Correct it. A column whose name is a word of SQL needs "double quotes".'
        ) from None
    except Exception:  # the parser raises many things on a function with the wrong arguments
        raise QueryError("the query is not valid SQL.\nCheck its quotes and brackets.") from None
    if others:
        raise QueryError(f"the query is more than one SELECT.\n{_ONE_SELECT}")
    level: list[Any] = [select]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        raise QueryError("the query is nested too deeply.\nSimplify it; IN can replace many ORs.")
    for node in filter(_is_misparsed, select.walk()):
        raise QueryError(f"{shown(node)} is ambiguous.\nAdd brackets, or upgrade sqlglot.")
    for call in select.find_all(exp.Anonymous):  # The day in DATEADD(day, 1, d) is no column.
        if call.name.upper() in _TAKE_UNITS and isinstance(
            unit := [*call.expressions, None][0], exp.Column
        ):
            unit.replace(exp.var(unit.name))
    return select, text


def select_in(node: exp.Expr) -> exp.Select:
    """Return the SELECT inside any brackets."""
    while isinstance(node, exp.Subquery | exp.Paren):
        node = arguments(node, "this", "alias")[0]
    if not isinstance(node, exp.Select):
        raise QueryError(f"the query is more than one SELECT.\n{_ONE_SELECT}")
    return node


def own_nodes(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield an expression's nodes, without what lies inside its subqueries."""
    return node.walk(prune=lambda inner: isinstance(inner, exp.Query))


def arguments(node: exp.Expr, *names: str) -> list[Any]:
    """Return the named parts of a node, and refuse any other, since it would go unchecked."""
    for name, value in node.args.items():
        if value and name not in names and name not in _FLAGS:
            if isinstance(node, exp.Select):
                raise QueryError(
                    f"{name.rstrip('_').upper()} is not allowed here.\n"
                    "Use WITH, SELECT, FROM, JOIN, WHERE, GROUP BY, HAVING, QUALIFY, ORDER BY "
                    "and LIMIT."
                )
            raise not_allowed(node)
    return [node.args.get(name) for name in names]


def not_allowed(form: exp.Expr | str, advice: str = _SEE_DOCS) -> QueryError:
    """Return the error for a form that is not on the allow-list."""
    text = quoted(form) if isinstance(form, str) else shown(form)
    return QueryError(f"{text} is not among the forms that are known to be safe.\n{advice}")


def written(node: exp.Expr) -> str:
    """Return a node as SQL for people to read. It is never run."""
    return node.sql(_DIALECT, comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE).strip()


def shown(node: exp.Expr) -> str:
    """Return a node as a message quotes it."""
    return quoted(written(node))


def plain_number(node: exp.Expr | None, place: exp.Expr) -> float:
    """Return the value of a numeric literal. An error cites `place`."""
    if isinstance(node, exp.Neg):
        return -plain_number(node.this, place)
    with suppress(ValueError):
        if isinstance(node, exp.Literal) and not node.is_string and float(node.this) < 1e300:
            return float(node.this)
    raise QueryError(f"{shown(place)} needs a plain number.\nWrite one out, below 1e300.")


def whole_number(node: exp.Expr | None, place: exp.Expr, low: int, high: int) -> int:
    if (number := plain_number(node, place)) % 1 or not low <= number <= high:
        raise QueryError(f"{shown(place)} needs a whole number from {low:,} to {high:,}.\nFix it.")
    return int(number)


def conjuncts(node: exp.Expr | None) -> list[exp.Expr]:
    """Return the conditions that AND joins."""
    if isinstance(node, exp.Paren | exp.And):
        return conjuncts(node.this) + conjuncts(node.expression)
    return [] if node is None else [node]


def _is_misparsed(node: exp.Expr) -> bool:
    """Return whether a node's operands are grouped as DuckDB's grammar never would.

    Older versions of SQLGlot give % the precedence of +, and IS a higher one than comparisons.
    """
    left, right = node.this, node.expression
    if isinstance(node, exp.Mod):
        return type(left) in (exp.Add, exp.Sub) or type(right) in (exp.Mul, exp.Div, exp.IntDiv)
    if not isinstance(node, exp.Predicate) or isinstance(node, (exp.Is, *_NULL_SAFE)):
        return False
    right = right.this if isinstance(right, exp.Not) else right
    return isinstance(left, _NULL_SAFE) or isinstance(right, (exp.Is, *_NULL_SAFE))


def _check_tokens(tokens: list[Token]) -> None:
    """Refuse lists and nested types with arguments early, since they take years to parse."""
    if not tokens or tokens[0].token_type not in _STARTS:
        raise QueryError(f"the query does not begin with SELECT or WITH.\n{_ONE_SELECT}")
    follow_types: list[bool] = []  # for each open bracket
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.L_PAREN:
            follow_types.append(before.token_type in sqlglot.Parser.TYPE_TOKENS)
        elif token.token_type == TokenType.R_PAREN:
            del follow_types[-1:]
        if token.token_type in _LISTS or sum(follow_types) > _DEEPEST_TYPE:
            raise not_allowed(token.text, f'{_SEE_DOCS} A name goes in "double quotes".')


def _with_top(tokens: list[Token]) -> list[Token]:
    """Make a keyword of the TOP in SELECT TOP 10, where it cannot be a column's name."""
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_first = before.token_type in (TokenType.SELECT, TokenType.DISTINCT)
        is_counted = after.token_type in (TokenType.NUMBER, TokenType.L_PAREN)
        if (
            is_first
            and is_counted
            and (token.token_type, token.text.upper()) == (TokenType.VAR, "TOP")
        ):
            token.token_type = TokenType.TOP
    return tokens
