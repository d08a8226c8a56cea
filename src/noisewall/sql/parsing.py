"""From text to a syntax tree, and refusing the parts of one that are not on the list."""

from itertools import pairwise
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.tokens import Token, TokenType  # type: ignore[attr-defined]

from noisewall.errors import quoted
from noisewall.sql.terms import QueryError

LONGEST_QUERY = 10_000  # characters

_DEEPEST = 100
_LISTS = (TokenType.L_BRACKET, TokenType.L_BRACE)
_FLAGS = frozenset({"big_int", "ignore_nulls", "safe", "typed"})  # that the parser sets by itself
_ONE_SELECT = "Write one SELECT ... FROM data, without subqueries, WITH or UNION."


def parse(sql: str) -> exp.Select:
    if len(sql) > LONGEST_QUERY:
        raise QueryError(f"the query has more than {LONGEST_QUERY:,} characters.\nShorten it.")
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in sql):
        raise QueryError("the query holds a character that is not text.\nType it again.")
    try:
        _check_tokens(sqlglot.tokenize(sql, read="duckdb"))
        found = [tree for tree in sqlglot.parse(sql, read="duckdb") if _is_statement(tree)]
    except QueryError:
        raise
    except sqlglot.ParseError as error:
        raise _syntax_error(error) from None
    except Exception:  # the parser raises many things on a function with the wrong arguments
        raise QueryError("the query is not valid SQL.\nCheck its quotes and brackets.") from None
    select = found[0]
    if len(found) > 1 or not isinstance(select, exp.Select):
        raise QueryError(f"the query is more than one SELECT.\n{_ONE_SELECT}")
    level: list[Any] = [select]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in node.iter_expressions()]
        if any(isinstance(node, exp.Query) for node in level):
            raise QueryError(f"the query holds another query.\n{_ONE_SELECT}")
    if level:
        raise QueryError("the query is nested too deeply.\nSimplify it; IN can replace many ORs.")
    return select


def arguments(node: exp.Expr, *names: str) -> list[Any]:
    """The named parts of a node. It may have no other, since that would go unchecked."""
    for name, value in node.args.items():
        if value and name not in names and name not in _FLAGS:
            if isinstance(node, exp.Select):
                raise QueryError(
                    f"{name.rstrip('_').upper()} is not allowed here.\n"
                    "Use SELECT, FROM, JOIN, WHERE, GROUP BY, HAVING, ORDER BY and LIMIT."
                )
            raise not_allowed(node)
    return [node.args.get(name) for name in names]


def not_allowed(node: exp.Expr) -> QueryError:
    return _unknown_form(shown(node))


def _unknown_form(text: str) -> QueryError:
    return QueryError(
        f"{text} is not among the forms that are known to be safe.\n"
        "Write it with the functions and operators that docs/query.md lists."
    )


def written(node: exp.Expr) -> str:
    return node.sql("duckdb", comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE).strip()


def shown(node: exp.Expr) -> str:
    return quoted(written(node))


def plain_number(node: exp.Expr | None, place: exp.Expr) -> float:
    """The value of a number that must be written out."""
    if isinstance(node, exp.Neg):
        return -plain_number(node.this, place)
    try:
        if isinstance(node, exp.Literal) and not node.is_string and float(node.this) < 1e300:
            return float(node.this)
    except ValueError:
        pass
    raise QueryError(f"{shown(place)} needs a plain number.\nWrite one out, below 1e300.")


def whole_number(node: exp.Expr | None, place: exp.Expr, low: int, high: int) -> int:
    if (number := plain_number(node, place)) % 1 or not low <= number <= high:
        raise QueryError(
            f"{shown(place)} needs a whole number from {low:,} to {high:,}.\nCorrect it."
        )
    return int(number)


def is_aggregate(node: exp.Expr) -> bool:
    return isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup)


def conjuncts(node: exp.Expr | None) -> list[exp.Expr]:
    """The conditions that must all hold."""
    if node is None:
        return []
    if isinstance(node, exp.Paren):
        return conjuncts(node.this)
    if isinstance(node, exp.And):
        return conjuncts(node.this) + conjuncts(node.expression)
    return [node]


def _check_tokens(tokens: list[Token]) -> None:
    """Lists and types with arguments are of no use here, and nested ones take years to parse."""
    if not tokens or tokens[0].token_type != TokenType.SELECT:
        raise QueryError(f"the query does not begin with SELECT.\n{_ONE_SELECT}")
    for before, token in pairwise(tokens):
        is_type = before.token_type in sqlglot.Parser.TYPE_TOKENS
        if token.token_type in _LISTS or (is_type and token.token_type == TokenType.L_PAREN):
            raise _unknown_form(quoted(before.text + token.text))


def _is_statement(tree: exp.Expr | None) -> bool:
    return tree is not None and not isinstance(tree, exp.Semicolon)


def _syntax_error(error: sqlglot.ParseError) -> QueryError:
    where = ""
    for first in error.errors[:1]:
        where = f" at {quoted(first['highlight'])} (line {first['line']}, column {first['col']})"
    return QueryError(
        f"the query is not valid SQL{where}.\n"
        'Correct it. A column whose name is a word of SQL needs "double quotes".'
    )
