"""Compiling a SELECT: its rows, its groups, its aggregates, and the outputs made of them."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from noisewall.errors import quoted
from noisewall.sql.aggregates import Aggregate, is_aggregate, parse_aggregate
from noisewall.sql.catalog import Catalog
from noisewall.sql.expressions import Compiler
from noisewall.sql.joins import FromClause
from noisewall.sql.parsing import arguments, conjuncts, parse, shown, whole_number, written
from noisewall.sql.terms import QueryError, SqlColumn, Term, combined, conjunction, literal

_MAX_AGGREGATES = 20
_MAX_KEYS = 10
_MAX_COLUMNS = 50
_CLAUSES = ("expressions", "joins", "where", "group", "having", "order", "limit", "offset")


class Key(NamedTuple):
    """One expression of GROUP BY."""

    term: Term  # on a row
    column: SqlColumn  # that holds it once rows are grouped
    choices: tuple[str, ...] | None = None  # all that WHERE lets it be, as SQL

    @property
    def shown(self) -> Term:
        """The key as an output. A bin is grouped by its place, and shown by its label."""
        place = Term.of(self.column)
        if not self.column.labels:
            return place
        labels = ", ".join("NULL" if x is None else literal(x) for x in self.column.labels)
        return combined(f"[{labels}][CAST({place.sql} AS BIGINT) + 1]", "text", place)


class Query:
    """A SELECT that has been checked against the catalog and compiled.

    Attributes:
        text: The query in a standard spelling, for people to read.
        conditions: The conjuncts of WHERE.
        aggregates: Each distinct aggregate, with the column that will hold its estimates.
        outputs: The items of SELECT by name, as terms on the columns of keys and aggregates.
        estimates: The names of the outputs that have an interval.
        ending: HAVING, ORDER BY and LIMIT, as SQL on the same columns.
        rows_sql: FROM and WHERE, as plain SQL.
        key_sql: The keys as plain SQL, by column. Without GROUP BY, all rows have one key.
    """

    def __init__(self, sql: str, catalog: Catalog) -> None:
        select = parse(sql)
        first, items, joins, where, group, *ending = arguments(select, "from_", *_CLAUSES)
        self.text, self.source = written(select), FromClause(first, joins or [], catalog)
        tests, named = conjuncts(where and where.this), _named(items or [])
        self.conditions = [self.source.condition(test) for test in tests]
        self.rows_sql = f"FROM {self.source.sql} WHERE TRY({conjunction(self.conditions)})"
        self._keys: dict[Term, Key] = {}
        for node in self._grouped_by(group, named) if group else ():
            self._add_key(node, tests)
        self.keys = list(self._keys.values())
        self.key_sql = {k.column.stored: k.term.finite().sql for k in self.keys} or {"k0": "TRUE"}
        self.aggregates: dict[Aggregate, SqlColumn] = {}
        self.outputs: dict[str, Term] = {}
        self._compile = Compiler(self._lookup)
        for name, node in named.items():
            self.outputs[name] = self._compile(node)
        self.ending, self.shows_every_group = self._ending(*ending), not any(ending)
        numbers = {name: t.columns for name, t in self.outputs.items() if t.kind == "number"}
        self.estimates = [n for n, used in numbers.items() if used & {*self.aggregates.values()}]
        for name in self.estimates:
            if {f"{name}_low".casefold(), f"{name}_high".casefold()} & {*map(str.casefold, named)}:
                raise QueryError(f"a column has the name of {quoted(name)}'s interval.\nRename it.")

    def _grouped_by(self, group: exp.Expr, named: dict[str, exp.Expr]) -> Iterator[exp.Expr]:
        """Yield the expressions of GROUP BY, with ALL, positions and aliases resolved."""
        (nodes, by_all), items = arguments(group, "expressions", "all"), list(named.values())
        if by_all:
            yield from (item for item in items if not any(map(is_aggregate, item.walk())))
            return
        aliases = {name.casefold(): node for name, node in named.items()}
        for node in nodes or ():
            if node.is_number:
                yield items[whole_number(node, node, 1, len(items)) - 1]
            elif isinstance(node, exp.Column) and not node.table and not self.source.knows(node):
                yield aliases.get(node.name.casefold(), node)
            else:
                yield node

    def _add_key(self, node: exp.Expr, tests: list[exp.Expr]) -> None:
        if (asked := self.source.term(node)) in self._keys:
            return
        if len(self._keys) == _MAX_KEYS:
            raise QueryError(f"GROUP BY has more than {_MAX_KEYS} keys.\nRemove some.")
        term, bins = asked.as_kind("text") if asked.kind == "null" else asked, None
        if asked.column and (bins := asked.column.bins):
            term = Term.of(bins)
        stored, labels = f"k{len(self._keys)}", bins.labels if bins else ()
        column = SqlColumn(written(node), stored, term.kind, whole=term.whole, labels=labels)
        self._keys[asked] = Key(term, column, self._choices(term, tests))

    def _lookup(self, node: exp.Expr) -> Term | None:
        """Resolve an aggregate, a key or an output's name, once rows are grouped."""
        if is_aggregate(node):
            return Term.of(self._column_of(parse_aggregate(node, self.source)))
        if any(map(is_aggregate, node.walk())):
            return None
        is_known = all(map(self.source.knows, node.find_all(exp.Column)))
        if isinstance(node, exp.Column) and not is_known:
            return self._output(node) or self.source.term(node)
        if is_known and (key := self._keys.get(self.source.term(node))):
            return key.shown
        if (output := self._output(node)) is None and isinstance(node, exp.Column):
            raise QueryError(
                f"{shown(node)} would show a single record's value.\n"
                "Put it in GROUP BY, or inside an aggregate."
            )
        return output

    def _ending(self, *clauses: exp.Expr | None) -> str:
        having, order, limit, offset = clauses
        kept = self._compile.of_kind("truth", having.this).sql if having else "TRUE"
        items = arguments(order, "expressions")[0] if order else []
        sql = f"WHERE TRY({kept}) ORDER BY {', '.join([*map(self._order, items), 'place'])}"
        for word, node in (("LIMIT", limit), ("OFFSET", offset)):
            if node is not None:
                sql += f" {word} {whole_number(arguments(node, 'expression')[0], node, 0, 10**9)}"
        return sql

    def _order(self, item: exp.Expr) -> str:
        node, descending, nulls_first = arguments(item, "this", "desc", "nulls_first")
        if node.is_number:
            term = list(self.outputs.values())[whole_number(node, item, 1, len(self.outputs)) - 1]
        else:
            term = self._output(node) or self._compile(node)
        term = next((Term.of(key.column) for key in self.keys if key.shown == term), term)
        direction = "DESC" if descending else "ASC"
        return f"TRY({term.sql}) {direction} NULLS {'FIRST' if nulls_first else 'LAST'}"

    def _output(self, node: exp.Expr) -> Term | None:
        if not isinstance(node, exp.Column) or node.table:
            return None
        return {name.casefold(): t for name, t in self.outputs.items()}.get(node.name.casefold())

    def _column_of(self, aggregate: Aggregate) -> SqlColumn:
        column = self.aggregates.setdefault(aggregate, aggregate.column(f"a{len(self.aggregates)}"))
        if len(self.aggregates) > _MAX_AGGREGATES:
            raise QueryError(f"the query has more than {_MAX_AGGREGATES} aggregates.\nSplit it.")
        return column

    def _choices(self, term: Term, tests: list[exp.Expr]) -> tuple[str, ...] | None:
        """Return the constants to which WHERE restricts a term, if it does."""
        for test in tests:
            if isinstance(test, exp.In | exp.EQ) and self.source.term(test.this) == term:
                values = [self.source.term(node) for node in test.expressions or [test.expression]]
                if all(value.kind == term.kind and not value.columns for value in values):
                    return tuple(value.sql for value in values)
        return None


def _named(items: list[exp.Expr]) -> dict[str, exp.Expr]:
    """Return the items of SELECT by the names of their columns."""
    named: dict[str, exp.Expr] = {}
    if not 0 < len(items) <= _MAX_COLUMNS:
        raise QueryError(f"SELECT must list from 1 to {_MAX_COLUMNS} columns.\nCorrect it.")
    for item in items:
        if item.is_star:
            raise QueryError("SELECT * would show records.\nAsk for aggregates, such as COUNT(*).")
        name = (isinstance(item, exp.Alias | exp.Column) and item.output_name) or written(item)
        if name.casefold() in map(str.casefold, named):
            raise QueryError(f"two columns are named {quoted(name)}.\nRename one with AS.")
        named[name] = item.unalias()
    return named
