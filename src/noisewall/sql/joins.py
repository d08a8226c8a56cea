"""The FROM clause: its joins, and the resolution of column names.

Each joined row must have one owner. So private tables meet only on the person's key, and a row
matches at most one row of a public table. The kernel checks both again.
"""

from dataclasses import replace

import polars as pl
from sqlglot import exp

from noisewall.errors import listing, quoted, suggestion
from noisewall.spec.fields import Join
from noisewall.spec.spelling import column_key
from noisewall.sql.catalog import Catalog, Relation
from noisewall.sql.expressions import Compiler
from noisewall.sql.parsing import AGGREGATE_NODES, arguments, conjuncts, not_allowed, shown
from noisewall.sql.terms import QueryError, SqlColumn, Term, conjunction


class FromClause:
    """The joined tables, and what the names in a query mean."""

    def __init__(self, start: exp.Expr | None, joins: list[exp.Join], catalog: Catalog) -> None:
        if start is None:
            raise QueryError("the query reads no table.\nAdd FROM data.")
        self.catalog = catalog
        self.term = Compiler(self._lookup)  # compiles an expression on one row
        self.tables: dict[str, Relation] = {}  # by alias
        self.public_frames: dict[str, pl.DataFrame] = {}  # by their names in DuckDB
        self.optional: list[Relation] = []  # on the right of a LEFT JOIN
        self.conditions: list[Term] = []  # that hold for every joined row
        self._merged: set[SqlColumn] = set()  # that USING hides behind another
        self.first = self._add(*arguments(start, "this"))
        if self.first.public is not None:
            raise QueryError(
                f'the query starts from the public table "{self.first.name}".\n'
                "Start from data, and join that table to it."
            )
        self.sql = self.first.stored  # plain SQL, for synthetic data and for the digest
        self.joins = [self._join(join) for join in joins]  # the same for the kernel

    def condition(self, node: exp.Expr) -> Term:
        return self.term.of_kind("truth", node)

    def knows(self, node: exp.Expr) -> bool:
        return any(relation.find(node.name) for relation in self._candidates(node))

    def keyed(self, node: exp.Expr) -> list[Relation]:
        """Return the tables whose person key a node may name."""
        if not isinstance(node, exp.Column):
            return []
        return [relation for relation in self._candidates(node) if relation.is_keyed_by(node.name)]

    def _candidates(self, node: exp.Expr) -> list[Relation]:
        """Return the tables in which a column's name is looked up."""
        name, table = arguments(node, "this", "table")
        if not isinstance(name, exp.Identifier):
            raise not_allowed(node)
        if table is None:
            return list(self.tables.values())
        if table.name.casefold() not in self.tables:
            hint = suggestion(table.name, self.tables)
            raise QueryError(f"the query has no table {quoted(table.name)}.\n{hint}")
        return [self.tables[table.name.casefold()]]

    def _lookup(self, node: exp.Expr) -> Term | None:
        if isinstance(node, AGGREGATE_NODES):
            raise QueryError(
                f"{shown(node)} stands where only one row is known.\n"
                "Use aggregates in SELECT, HAVING and ORDER BY, and none inside another."
            )
        if not isinstance(node, exp.Column):
            return None
        if self.keyed(node):
            raise QueryError(f"{shown(node)} names a person.\nUse it only in a join, or in COUNT.")
        candidates = self._candidates(node)
        found = [(r, column) for r in candidates if (column := r.find(node.name))]
        found = [pair for pair in found if node.table or pair[1] not in self._merged]
        if not found:
            names = [column.name for relation in candidates for column in relation.columns]
            raise QueryError(
                f"there is no column {quoted(node.name)}. The steward declares each one under "
                f"[attributes] or [query.columns].\n{suggestion(node.name, names)}"
            )
        if len(found) > 1:
            raise QueryError(
                f"{quoted(node.name)} is a column of {listing(r.name for r, _ in found)}.\n"
                "Put its table's name and a dot before it."
            )
        relation, column = found[0]
        return replace(Term.of(column), nullable=column.nullable or relation in self.optional)

    def _add(self, node: exp.Expr) -> Relation:
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
            raise QueryError(f"{shown(node)} is not a table of the spec.\nRead FROM data.")
        _, alias = arguments(node, "this", "alias")
        known = {relation.name.casefold(): relation for relation in self.catalog.relations}
        if (relation := known.get(node.name.casefold())) is None:
            hint = suggestion(node.name, known)
            raise QueryError(f"there is no table {quoted(node.name)}.\n{hint}")
        name = (arguments(alias, "this")[0] if alias else node).name.casefold()
        if relation in self.tables.values() or name in self.tables:
            raise QueryError(f"{shown(node)} is in the query twice.\nUse each table and name once.")
        unit = self.catalog.spec.row_unit
        if unit.kind == "household" and relation.key and column_key(relation.key) != unit.key:
            raise QueryError(
                f'households are protected, but the rows of "{relation.name}" go by '
                f"{quoted(relation.key)}.\nThe steward must give that table the household's key, "
                f"{quoted(self.catalog.data.key)}, and remove its id under [query.private]."
            )
        self.tables[name] = relation
        return relation

    def _join(self, join: exp.Join) -> Join:
        table, side, kind, on, using = arguments(join, "this", "side", "kind", "on", "using")
        if f"{side or ''} {kind or ''}".strip().upper() not in ("", "INNER", "LEFT", "LEFT OUTER"):
            raise QueryError(f"{shown(join)} is neither a JOIN nor a LEFT JOIN.\nUse one of them.")
        relation = self._add(table)
        tests = conjuncts(on) + [self._equality(name.name) for name in using or ()]
        self._merged.update(filter(None, (relation.find(name.name) for name in using or ())))
        if relation.public is None:
            other = self._on_person(relation, tests)
            link, terms = f"{other.person} = {relation.person}", [*map(self.condition, tests)]
            equal, rest = {}, f"{other.person} IS NOT NULL AND {conjunction(terms)}"
        else:
            link, terms = "TRUE", [*map(self.condition, tests)]
            equal = self._one_match(relation, tests)
            self.public_frames[relation.stored] = relation.public
            rest = conjunction(term for place, term in enumerate(terms) if place not in equal)
        if side:
            self.optional.append(relation)
        else:
            self.conditions += terms
        condition = " AND ".join([link, *(term.sql for term in terms)])
        self.sql += f" {'LEFT ' * bool(side)}JOIN {relation.stored} ON {condition}"
        return Join(relation.stored, bool(side), tuple(equal.values()), rest)

    def _equality(self, name: str) -> exp.Expr:
        """Return the condition that USING stands for."""
        *earlier, own = (exp.column(name, alias) for alias in self.tables)
        owners = (column for column in earlier if self.knows(column) or self.keyed(column))
        return exp.EQ(this=next(owners, earlier[0]), expression=own)

    def _on_person(self, relation: Relation, tests: list[exp.Expr]) -> Relation:
        """Take the equality of two person keys out of `tests`, and return its other table."""
        for place, test in enumerate(tests):
            if isinstance(test, exp.EQ):
                sides = [self.keyed(test.this), self.keyed(test.expression)]
                others = [side[0] for side in sides if len(side) == 1 and side != [relation]]
                if [relation] in sides and others:
                    del tests[place]
                    return others[0]
        raise QueryError(
            f'the join to "{relation.name}" could mix the rows of two people.\n'
            f"Join it ON {self.first.name}.{self.first.key} = {relation.name}.{relation.key}."
        )

    def _one_match(self, relation: Relation, tests: list[exp.Expr]) -> dict[int, tuple[str, str]]:
        """Return the equalities between the public table's columns and the row so far.

        They are given by their place in `tests`. Their columns must be a unique key of the table.
        """
        equal = {}
        for place, test in enumerate(tests):
            if not isinstance(test, exp.EQ):
                continue
            sides = [self.term(test.this), self.term(test.expression)]
            for own, other in zip(sides, sides[::-1], strict=True):
                if (column := own.column) is None or column not in relation.columns:
                    continue
                if not other.columns.isdisjoint(relation.columns):
                    continue
                if own.kind not in ("number", other.kind):
                    raise QueryError(
                        f"{shown(test)} compares a {own.kind} value with a {other.kind} value.\n"
                        f'CAST the side that is not from "{relation.name}".'
                    )
                equal[place] = column.stored, other.sql
        rows, fixed = relation.public, {stored for stored, _ in equal.values()}
        if not fixed or rows is None or rows.select(*fixed).drop_nulls().is_duplicated().any():
            raise QueryError(
                f'a record could match several rows of "{relation.name}", and so count several '
                "times.\nJoin it with = on columns that tell its rows apart."
            )
        return equal
