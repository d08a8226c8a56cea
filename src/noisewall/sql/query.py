"""A checked query: which rows, which groups, which aggregates, and what is made of them."""

from dataclasses import dataclass, field

from sqlglot import exp

from noisewall.errors import quoted
from noisewall.sql.aggregates import Aggregate, read_aggregate
from noisewall.sql.catalog import Catalog
from noisewall.sql.expressions import Compiler
from noisewall.sql.joins import FromClause
from noisewall.sql.parsing import (
    arguments,
    conjuncts,
    is_aggregate,
    parse,
    shown,
    whole_number,
    written,
)
from noisewall.sql.terms import QueryError, SqlColumn, Term, all_of, combined, literal

_MAX_AGGREGATES = 20
_MAX_KEYS = 10
_MAX_COLUMNS = 50
_CLAUSES = ("expressions", "joins", "where", "group", "having", "order", "limit", "offset")


@dataclass(frozen=True)
class Key:
    term: Term  # on a row
    column: SqlColumn  # that holds it once rows are grouped
    choices: tuple[str, ...] | None = None  # all that WHERE lets it be, as SQL

    @property
    def shown(self) -> Term:
        """A bin is grouped by its place, and shown by its label."""
        place = Term.of(self.column)
        if not self.column.labels:
            return place
        labels = ", ".join("NULL" if x is None else literal(x) for x in self.column.labels)
        return combined(f"[{labels}][CAST({place.sql} AS BIGINT) + 1]", "text", place)


@dataclass(frozen=True)
class Query:
    text: str
    source: FromClause
    conditions: tuple[Term, ...]
    keys: tuple[Key, ...]
    aggregates: dict[Aggregate, SqlColumn]
    outputs: dict[str, Term]  # on the columns of keys and aggregates
    ending: str  # HAVING, ORDER BY and LIMIT, as SQL on those columns

    @classmethod
    def read(cls, sql: str, catalog: Catalog) -> "Query":
        select = parse(sql)
        start = "from_" if "from_" in select.arg_types else "from"  # as SQLGlot's versions have it
        first, items, joins, where, group, *ending = arguments(select, start, *_CLAUSES)
        source = FromClause.of(first, joins or [], catalog)
        tests, named = conjuncts(where and where.this), _named(items or [])
        conditions = tuple(map(source.condition, tests))
        groups = _Groups(source)
        for node in _grouped_by(group, named, source):
            groups.add_key(node, tests)
        for name, node in named.items():
            groups.outputs[name] = Compiler(groups.lookup)(node)
        clauses = groups.ending(*ending)
        keys, aggregates = tuple(groups.keys.values()), groups.aggregates
        query = cls(written(select), source, conditions, keys, aggregates, groups.outputs, clauses)
        for name in query.estimates:
            if {f"{name}_low".casefold(), f"{name}_high".casefold()} & {*map(str.casefold, named)}:
                raise QueryError(f"a column has the name of {quoted(name)}'s interval.\nRename it.")
        return query

    @property
    def estimates(self) -> list[str]:
        """The outputs that have an interval."""
        noisy = set(self.aggregates.values())
        return [
            n for n, term in self.outputs.items() if term.kind == "number" and term.columns & noisy
        ]

    @property
    def shows_every_group(self) -> bool:
        return self.ending == "WHERE TRY(TRUE) ORDER BY place"

    @property
    def rows_sql(self) -> str:
        return f"FROM {self.source.sql} WHERE {all_of(self.conditions)}"

    @property
    def key_names(self) -> list[str]:
        return [f"k{number}" for number in range(len(self.keys) or 1)]

    @property
    def key_sql(self) -> list[str]:
        """Without GROUP BY, all rows have one key."""
        return [key.term.finite().sql for key in self.keys] or ["TRUE"]


@dataclass
class _Groups:
    """What names and aggregates mean once rows are grouped."""

    source: FromClause
    keys: dict[Term, Key] = field(default_factory=dict)
    aggregates: dict[Aggregate, SqlColumn] = field(default_factory=dict)
    outputs: dict[str, Term] = field(default_factory=dict)

    def add_key(self, node: exp.Expr, tests: list[exp.Expr]) -> None:
        if (asked := self.source.term(node)) in self.keys:
            return
        if len(self.keys) == _MAX_KEYS:
            raise QueryError(f"GROUP BY has more than {_MAX_KEYS} keys.\nRemove some.")
        term, bins = asked.as_kind("text") if asked.kind == "null" else asked, None
        if asked.column and (bins := asked.column.bins):
            term = Term.of(bins)
        stored, labels = f"k{len(self.keys)}", bins.labels if bins else ()
        column = SqlColumn(written(node), stored, term.kind, whole=term.whole, labels=labels)
        self.keys[asked] = Key(term, column, self._choices(term, tests))

    def lookup(self, node: exp.Expr) -> Term | None:
        if is_aggregate(node):
            return Term.of(self._column_of(read_aggregate(node, self.source)))
        if any(map(is_aggregate, node.walk())):
            return None
        columns = list(node.find_all(exp.Column))
        if isinstance(node, exp.Column) and not self.source.knows(node):
            return self._output(node) or self.source.term(node)
        if all(map(self.source.knows, columns)) and (key := self.keys.get(self.source.term(node))):
            return key.shown
        if isinstance(node, exp.Column):
            if output := self._output(node):
                return output
            raise QueryError(
                f"{shown(node)} would show a single record's value.\n"
                "Put it in GROUP BY, or inside an aggregate."
            )
        return None

    def ending(
        self,
        having: exp.Expr | None,
        order: exp.Expr | None,
        limit: exp.Expr | None,
        offset: exp.Expr | None,
    ) -> str:
        kept = Compiler(self.lookup).of_kind("truth", having.this).sql if having else "TRUE"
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
            term = self._output(node) or Compiler(self.lookup)(node)
        term = next((Term.of(key.column) for key in self.keys.values() if key.shown == term), term)
        direction = "DESC" if descending else "ASC"
        return f"TRY({term.sql}) {direction} NULLS {'FIRST' if nulls_first else 'LAST'}"

    def _output(self, node: exp.Expr) -> Term | None:
        if not isinstance(node, exp.Column) or node.table:
            return None
        return {name.casefold(): t for name, t in self.outputs.items()}.get(node.name.casefold())

    def _column_of(self, aggregate: Aggregate) -> SqlColumn:
        if aggregate not in self.aggregates:
            if len(self.aggregates) == _MAX_AGGREGATES:
                raise QueryError(
                    f"the query has more than {_MAX_AGGREGATES} aggregates.\nSplit it."
                )
            self.aggregates[aggregate] = aggregate.column(f"a{len(self.aggregates)}")
        return self.aggregates[aggregate]

    def _choices(self, term: Term, tests: list[exp.Expr]) -> tuple[str, ...] | None:
        for test in tests:
            if isinstance(test, exp.In | exp.EQ) and self.source.term(test.this) == term:
                values = [self.source.term(node) for node in test.expressions or [test.expression]]
                if all(value.kind == term.kind and not value.columns for value in values):
                    return tuple(value.sql for value in values)
        return None


def _named(items: list[exp.Expr]) -> dict[str, exp.Expr]:
    named: dict[str, exp.Expr] = {}
    if not 0 < len(items) <= _MAX_COLUMNS:
        raise QueryError(f"SELECT must list from 1 to {_MAX_COLUMNS} columns.\nCorrect it.")
    for item in items:
        if item.is_star:
            raise QueryError("SELECT * would show records.\nAsk for aggregates, such as COUNT(*).")
        name = (item.output_name if isinstance(item, exp.Alias | exp.Column) else "") or written(
            item
        )
        if name.casefold() in map(str.casefold, named):
            raise QueryError(f"two columns are named {quoted(name)}.\nRename one with AS.")
        named[name] = item.unalias()
    return named


def _grouped_by(
    group: exp.Expr | None, named: dict[str, exp.Expr], source: FromClause
) -> list[exp.Expr]:
    if group is None:
        return []
    (nodes, by_all), items = arguments(group, "expressions", "all"), list(named.values())
    if by_all:
        return [item for item in items if not any(map(is_aggregate, item.walk()))]
    aliases = {name.casefold(): node for name, node in named.items()}

    def meant(node: exp.Expr) -> exp.Expr:
        if node.is_number:
            return items[whole_number(node, node, 1, len(items)) - 1]
        if isinstance(node, exp.Column) and not node.table and not source.knows(node):
            return aliases.get(node.name.casefold(), node)
        return node

    return list(map(meant, nodes or ()))
