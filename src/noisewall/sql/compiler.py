"""What the rules of operators and functions are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from noisewall.sql import ranges
from noisewall.sql.parsing import arguments, not_allowed, shown
from noisewall.sql.ranges import Range
from noisewall.sql.terms import PERSON, TIMES, Kind, QueryError, Term, combined, may_read_as

Resolver = Callable[[exp.Expr], Term | None]
Rule = Callable[["Compiler", Any], Term]
# By the type of a node, or in capitals by the name of a function that SQLGlot does not know.
Rules = dict[type[exp.Expr] | str, Rule]

# Forms that repeat an argument grow fast when nested. We write the repeats out, so that they count.
_LONGEST_SQL = 100_000
_IF_DATES = (
    'If it holds dates, write CAST(... AS DATE), or have the steward give it the type "date".'
)


class Compiler:
    """Compiles syntax to terms. `resolve` sees each node first, and knows the names."""

    def __init__(self, rules: Mapping[type[exp.Expr] | str, Rule], resolve: Resolver) -> None:
        self._rules, self._resolve = rules, resolve

    def __call__(self, node: exp.Expr) -> Term:
        return with_value(self.or_key(node), node)

    def or_key(self, node: exp.Expr) -> Term:
        """Compile a node that may also name a key, which has no value."""
        if not isinstance(node, exp.Expr):
            raise QueryError("a function lacks an argument.\nCheck its commas.")
        if (term := self._resolve(node)) is None:
            form = node.name.upper() if isinstance(node, exp.Anonymous) else type(node)
            if form not in self._rules:
                raise not_allowed(node)
            term = self._rules[form](self, node)
        if len(term.sql) > _LONGEST_SQL:
            raise QueryError(f"{shown(node)} is too intricate.\nSimplify it.")
        return term

    def of_kind(self, kind: Kind, node: exp.Expr) -> Term:
        return needing(kind, self(node), node)

    def operands(self, kind: Kind, node: exp.Expr, count: int) -> list[Term]:
        return [self.of_kind(kind, part) for part in parts_of(node, count)]


def with_value(term: Term, node: exp.Expr) -> Term:
    if (column := term.column) and column.is_opaque:
        what = "a person" if column.identifies == PERSON else "a table's rows"
        raise QueryError(
            f"{shown(node)} names {what}.\n"
            "Use it only to join with =, in COUNT, or to group a subquery."
        )
    return term


def needing(kind: Kind, term: Term, node: exp.Expr) -> Term:
    """Return a term as the kind that its place needs, where DuckDB would take it so."""
    is_read = term.kind in ("null", *TIMES) or (term.kind == "text") == (kind == "text")
    if not is_read and not (
        kind == "truth" and term.column and term.column.texts and may_read_as(term, kind)
    ):
        advice = f"Use CAST if it holds numbers. {_IF_DATES}" if kind == "number" else "Use CAST."
        raise QueryError(
            f"{shown(node)} is a {term.kind} value, where a {kind} value is needed.\n"
            f"{_IF_DATES if kind in TIMES else advice}"
        )
    return term.as_kind(kind)


def parts_of(node: exp.Expr, count: int) -> list[exp.Expr]:
    """Return the arguments of a call that takes so many."""
    if isinstance(node, exp.Anonymous):
        parts = node.expressions
    else:
        parts = arguments(node, *("this", "expression")[:count])
    if len(parts) != count or None in parts:
        raise not_allowed(node)
    return parts


@dataclass(frozen=True)
class Operator:
    """The rule of an operator or a function that takes one or two operands of one kind."""

    sql: str  # with {0} and {1} for the operands
    rule: Callable[..., Range] | None = None
    whole: bool | None = False  # None: it is whole, or exact, if all operands are
    nullable: bool = False  # whether it can be NULL where no operand is
    takes: Kind = "number"
    gives: Kind | None = None  # None: the kind that it takes
    scale: int | None = None

    def __call__(self, read: Compiler, node: exp.Expr) -> Term:
        return self.of(*read.operands(self.takes, node, 2 if "{1}" in self.sql else 1))

    def of(self, *terms: Term) -> Term:
        whole = all(term.whole for term in terms) if self.whole is None else self.whole
        nullable = self.nullable or any(term.nullable for term in terms)
        sql, kind = self.sql.format(*(term.sql for term in terms)), self.gives or self.takes
        scale = widest_scale(terms) if self.whole is None else self.scale
        return combined(
            sql, kind, *terms, rule=self.rule, whole=whole, nullable=nullable, scale=scale
        )


def widest_scale(terms: Sequence[Term]) -> int | None:
    scales = [term.scale for term in terms if term.scale is not None]
    return max(scales) if len(scales) == len(terms) else None


def only_when(condition: Term, term: Term) -> Term:
    """Return a term that is NULL unless the condition holds."""
    return one_of(f"CASE WHEN {condition.sql} THEN {term.sql} END", [term], [condition], True)


def one_of(sql: str, results: Sequence[Term], others: Sequence[Term], nullable: bool) -> Term:
    """Return a term whose value is one of the `results`. The `others` only decide which."""
    is_listed = all(result.choices is not None for result in results)
    choices = tuple(c for result in results for c in result.choices or ()) if is_listed else None
    whole, scale = all(result.whole for result in results), widest_scale(results)

    def rule(*each: Range) -> Range:
        return ranges.hull(*each[: len(results)])

    term = combined(sql, results[0].kind, *results, *others, rule=rule)
    return replace(term, whole=whole, nullable=nullable, choices=choices, scale=scale)


def listed_sql(terms: Sequence[Term]) -> str:
    return ", ".join(term.sql for term in terms)
