"""A FROM clause with its WHERE: its tables, their conditions, and what names mean."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl
from sqlglot import exp

from noisewall.errors import listing, quoted, suggestion
from noisewall.spec.fields import Lookup
from noisewall.spec.spelling import column_key
from noisewall.sql import ranges
from noisewall.sql.context import Context, Named, Result
from noisewall.sql.expressions import both, compiler
from noisewall.sql.joins import Arranged, Condition, Item, arranged
from noisewall.sql.mistakes import check_literals, check_possible, impossible
from noisewall.sql.parsing import (
    AGGREGATE_NODES,
    arguments,
    conjuncts,
    not_allowed,
    select_in,
    shown,
)
from noisewall.sql.relations import Relation, public_relation
from noisewall.sql.sheets import Step
from noisewall.sql.stages import as_table
from noisewall.sql.subqueries import is_subquery, subquery
from noisewall.sql.terms import SHEET, QueryError, SqlColumn, Term

_JOINS = ("", "INNER", "CROSS", "LEFT", "LEFT OUTER")


class _Entry(NamedTuple):
    """A table or a subquery in FROM, with the name and the term of each column by its key."""

    name: str
    columns: dict[str, tuple[str, Term]]


class FromClause:
    """The rows that a SELECT reads. A subquery in FROM that only filters and joins is merged in.

    Attributes:
        term: Compiles an expression on one row.
        known: The columns that the conditions keep from being NULL, with their ranges.
        steps: How its rows are made from the noisy groups, if it reads those.
        uses_outer: Whether it names a column of the query around it.
    """

    def __init__(
        self, context: Context, named: Mapping[str, Named], outer: "FromClause | None" = None
    ) -> None:
        self.context, self.named, self.outer, self.uses_outer = context, named, outer, False
        self.term = compiler(self.resolve)
        self.items: list[Item] = []
        self.conditions: list[Condition] = []
        self.lookups: list[Lookup] = []
        self.steps: list[Step] = []
        self.known: dict[SqlColumn, ranges.Range] = {}
        self._entries: dict[str, _Entry] = {}  # by alias
        self._merged: set[tuple[str, str]] = set()  # columns that USING hides behind another
        self._aliases: dict[str, exp.Expr] = {}  # of SELECT, for a name that is no column's
        self._subqueries: dict[exp.Expr, Term] = {}

    def inner(self, select: exp.Select) -> "FromClause":
        """Return the rows of a subquery in an expression, which may name these columns."""
        return FromClause(self.context, self.named, self).read(select)

    def of(self, relation: Relation) -> "FromClause":
        """Return the rows of a table that was made from these."""
        source = FromClause(self.context, self.named)
        source.items.append(Item(relation))
        return source

    def read(self, select: exp.Select) -> "FromClause":
        """Take in a SELECT's WITH, FROM and WHERE."""
        if tables := select.args.get("with_"):
            for node in arguments(tables, "expressions")[0]:
                arguments(node, "this", "alias", "materialized")
                self.named = {**self.named, node.alias.casefold(): Named(node, self.named)}
        items = (own for own in select.expressions if isinstance(own, exp.Alias))
        self._aliases = {own.alias.casefold(): own.this for own in items}
        if start := select.args.get("from_"):
            self._add(arguments(start, "this")[0], optional=False)
        elif select.parent is None:
            raise QueryError("the query reads no table.\nAdd FROM data.")
        else:
            one_row = public_relation(
                "constants", self.context.table_name(), pl.DataFrame({"": [0.0]})
            )
            self.items.append(Item(self.context.use(one_row)))
        for join in select.args.get("joins") or ():
            self._join(join)
        for test in conjuncts((where := select.args.get("where")) and where.this):
            self._require(test)
        for condition in self.conditions:
            if condition.always_holds:
                self.known = both(self.known, condition.term.implies)
        self.known = {c: ranges.common(c.range, own) for c, own in self.known.items()}
        for column in impossible(self.context, self.known):
            self.known[column] = column.range
        if self.is_private and self.is_noisy:
            raise QueryError(
                "the query joins records to figures of many people.\n"
                "Ask for the figures first, and write them into the query."
            )
        return self

    @property
    def is_private(self) -> bool:
        return any(item.relation.is_private for item in self.items)

    @property
    def is_noisy(self) -> bool:
        return any(item.relation.stored == SHEET for item in self.items)

    @property
    def in_sight(self) -> set[str]:
        """The tables whose columns a subquery of these rows may name."""
        own = {item.relation.stored for item in self.items}
        return own | (self.outer.in_sight if self.outer else set())

    def arranged(self, is_subquery: bool = False) -> Arranged:
        outer = self.outer.in_sight if self.outer and is_subquery else set()
        return arranged(self.items, self.conditions, self.lookups, outer)

    def check_alone(self) -> None:
        if self.uses_outer:
            raise QueryError(
                "a subquery with GROUP BY, DISTINCT or LIMIT names a column of the outer query.\n"
                "Select the key from it, and use IN or a join."
            )

    def condition(self, node: exp.Expr) -> Term:
        return self.term.of_kind("truth", node)

    def knows(self, node: exp.Expr) -> bool:
        return bool(self._found(node)) or (self.outer is not None and self.outer.knows(node))

    def all_columns(self, table: str = "") -> list[tuple[str, Term]]:
        """Return what a star stands for."""
        return [
            pair
            for alias, entry in self._candidates(table).items()
            for key, pair in entry.columns.items()
            if table or (alias, key) not in self._merged
        ]

    def resolve(self, node: exp.Expr) -> Term | None:
        if is_subquery(node):
            if node not in self._subqueries:
                self._subqueries[node] = subquery(self, node)
            return self._subqueries[node]
        if isinstance(node, (*AGGREGATE_NODES, exp.Window)):
            raise QueryError(
                f"{shown(node)} stands where only one row is known.\n"
                "Use aggregates and windows in SELECT, HAVING and ORDER BY, and no aggregate "
                "inside another."
            )
        if isinstance(node, exp.EQ | exp.NEQ | exp.In):
            check_literals(self.context, node, self._column_or_none)
        return self._column(node) if isinstance(node, exp.Column) else None

    def _column_or_none(self, node: exp.Expr) -> Term | None:
        return self._column(node) if isinstance(node, exp.Column) and self.knows(node) else None

    def _column(self, node: exp.Expr) -> Term:
        if not (found := self._found(node)) and self.outer and self.outer.knows(node):
            self.uses_outer = True
            return self.outer.term.or_key(node)
        if (
            not found
            and not node.text("table")
            and (alias := self._aliases.pop(node.name.casefold(), None))
        ):
            try:  # While it is compiled, an alias cannot name itself.
                return self.term.or_key(alias)
            finally:
                self._aliases[node.name.casefold()] = alias
        if not found:
            names = [name for name, _ in self.all_columns(node.text("table"))]
            raise QueryError(
                f"there is no column {quoted(node.name)}. The steward declares each one under "
                f"[attributes] or [query.columns].\n{suggestion(node.name, names)}"
            )
        if len(found) > 1:
            raise QueryError(
                f"{quoted(node.name)} is a column of {listing(name for name, _ in found)}.\n"
                "Put its table's name and a dot before it."
            )
        term = found[0][1]
        return replace(
            term.within(self.known), nullable=term.nullable and term.column not in self.known
        )

    def _found(self, node: exp.Expr) -> list[tuple[str, Term]]:
        """Return each table here that has a column of this name, with that column."""
        name, table = arguments(node, "this", "table")
        if not isinstance(name, exp.Identifier):
            raise not_allowed(node)
        key = column_key(name.name)
        return [
            (entry.name, entry.columns[key][1])
            for alias, entry in self._entries.items()
            if key in entry.columns
            and (alias == table.name.casefold() if table else (alias, key) not in self._merged)
        ]

    def _candidates(self, table: str) -> dict[str, _Entry]:
        if table and table.casefold() not in self._entries:
            hint = suggestion(table, self._entries)
            raise QueryError(f"the query has no table {quoted(table)}.\n{hint}")
        return {n: own for n, own in self._entries.items() if table.casefold() in ("", n)}

    def _join(self, join: exp.Join) -> None:
        table, side, kind, on, using = arguments(join, "this", "side", "kind", "on", "using")
        if f"{side or ''} {kind or ''}".strip().upper() not in _JOINS:
            raise QueryError(f"{shown(join)} is neither a JOIN nor a LEFT JOIN.\nUse one of them.")
        alias = self._add(table, optional=bool(side))
        tests = conjuncts(on) + [self._equality(name.name) for name in using or ()]
        self._merged.update((alias, column_key(name.name)) for name in using or ())
        for test in tests:
            self._require(test, self.items[-1])

    def _equality(self, name: str) -> exp.Expr:
        """Return the condition that USING stands for."""
        *earlier, own = (exp.column(name, alias) for alias in self._entries)
        return exp.EQ(this=next(filter(self._found, earlier), earlier[0]), expression=own)

    def _require(self, test: exp.Expr, home: Item | None = None, is_implied: bool = False) -> None:
        term, sides = self.condition(test), None
        if isinstance(test, exp.EQ):
            sides = self.term.or_key(test.this), self.term.or_key(test.expression)
        lists = isinstance(test, exp.EQ | exp.In) and not is_subquery(test)
        if lists and len(term.parts) > 1 and term.parts[0].columns:
            check_possible(self.context, term, test)
        self.conditions.append(Condition(term, test, sides, home, lists, is_implied))
        if isinstance(test, exp.Or):
            first, *others = map(conjuncts, test.flatten())
            for common in (own for own in first if all(own in other for other in others)):
                self._require(common, home, is_implied=True)

    def _add(self, node: exp.Expr, optional: bool) -> str:
        """Add a table, or a subquery that may have its name from WITH. Return its alias."""
        inner, alias, schema = arguments(node, "this", "alias", "db")
        names = arguments(alias, "this", "columns")[1] if alias else None
        if isinstance(node, exp.Subquery):
            name = node.alias or f"subquery {len(self._entries) + 1}"
            result = self.context.select(self.context, select_in(node), self.named, None)
            columns = self._merge(name, result, optional)
        elif not isinstance(node, exp.Table) or not isinstance(inner, exp.Identifier):
            raise QueryError(f"{shown(node)} is not a table of the spec.\nRead FROM data.")
        elif own := self.named.get((name := node.name).casefold()):
            result = self.context.select(self.context, own.node.this, own.earlier, None)
            columns = _renamed(self._merge(name, result, optional), own.node.args["alias"].columns)
        else:
            full = f"{schema.name}.{name}" if schema else name
            relation = self.context.use(self.context.catalog.find(full, [*self.named]))
            self.items.append(Item(relation, optional))
            columns = [(column.name, Term.of(column)) for column in relation.named.values()]
            if names:
                raise QueryError(f"{shown(node)} renames columns.\nRename them in a subquery.")
        if (key := (node.alias or name).casefold()) in self._entries:
            raise QueryError(
                f"{shown(node)} is in the query twice.\nGive each use a name, with AS."
            )
        columns = [
            (n, replace(t, nullable=t.nullable or optional)) for n, t in _renamed(columns, names)
        ]
        self._entries[key] = _Entry(name, {column_key(pair[0]): pair for pair in columns})
        return key

    def _merge(self, name: str, result: Result, optional: bool) -> list[tuple[str, Term]]:
        if optional:  # All its outputs must be NULL where it has no match.
            relation, outputs = as_table(name, result)
            self.items.append(Item(relation, True))
            return [*outputs.items()]
        self.merge(result.source)
        return [*result.outputs.items()]

    def merge(self, source: "FromClause") -> None:
        self.items += source.items
        self.conditions += source.conditions
        self.lookups += source.lookups
        self.steps += source.steps


def _renamed(
    columns: list[tuple[str, Term]], names: list[exp.Expr] | None
) -> list[tuple[str, Term]]:
    given = [name.name for name in names or ()]
    if len(given) > len(columns):
        raise QueryError(f"{listing(given)} are more names than columns.\nRemove some.")
    return [*zip(given, (term for _, term in columns), strict=False), *columns[len(given) :]]
