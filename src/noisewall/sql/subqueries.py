"""EXISTS, IN and other subqueries in an expression. Each reads public rows, or the outer row's
owner's, and becomes a further column of that row."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import polars as pl
from sqlglot import exp

from noisewall.spec.fields import Lookup, Rows
from noisewall.sql.aggregates import is_grouped
from noisewall.sql.compiler import one_of
from noisewall.sql.expressions import are_one_key, compiler, equality
from noisewall.sql.joins import Condition, plain_sql
from noisewall.sql.parsing import (
    AGGREGATE_NODES,
    arguments,
    own_nodes,
    select_in,
    shown,
    written,
)
from noisewall.sql.reductions import reduced, result_column
from noisewall.sql.terms import QueryError, SqlColumn, Term, combined, run_sql

if TYPE_CHECKING:
    from noisewall.sql.scope import FromClause

_SIMPLE = {"with_", "expressions", "from_", "joins", "where"}
_MAX_NESTED = 1_000_000
_TRUE = Term.constant(True)


def is_subquery(node: exp.Expr) -> bool:
    return isinstance(node, exp.Exists | exp.Subquery) or bool(node.args.get("query"))


def subquery(source: "FromClause", node: exp.Expr) -> Term:
    """Compile a subquery. One that depends on no row is worked out at once."""
    is_scalar = isinstance(node, exp.Subquery)
    subject, inner = arguments(node, "this", "query") if isinstance(node, exp.In) else (None, node)
    select = select_in(arguments(node, "this")[0] if isinstance(node, exp.Exists) else inner)
    clauses, limit = {name for name, own in select.args.items() if own}, select.args.get("limit")
    if isinstance(node, exp.Exists) and limit and written(limit) == "LIMIT 1":
        clauses.remove("limit")
    is_simple = clauses <= _SIMPLE
    is_simple &= not any(isinstance(own, exp.Window) for own in select.walk())
    is_simple &= isinstance(node, exp.Exists) or not any(own.is_star for own in select.expressions)
    if is_simple and (is_scalar or not is_grouped(select)):
        rows, outputs = source.inner(select), None
    else:
        found = source.context.select(source.context, select, source.named, source)
        rows, outputs = (
            type(source)(source.context, source.named, source),
            [*found.outputs.values()],
        )
        rows.merge(found.source)
        rows.uses_outer = found.source.uses_outer
    if rows.is_noisy:
        raise QueryError(
            f"{shown(node)} is a figure of many people, which needs an answer of its own.\n"
            "Ask for it first and write in the number, or use a window: SUM(COUNT(*)) OVER ()."
        )
    lookups = _Lookups(source, rows)
    if isinstance(node, exp.Exists):
        return lookups.settled(lookups.add("exists", _TRUE))
    if len(outputs or select.expressions) != 1:
        raise QueryError(f"{shown(node)} must have one column.\nRemove the others.")
    item = select.expressions[0].unalias()
    if subject is not None:
        value = outputs[0] if outputs else rows.term.or_key(item)
        return _among(lookups, source.term.or_key(subject), value, [subject, item])
    if outputs is None and is_grouped(select):
        return lookups.settled(compiler(lookups.resolve)(item))
    return lookups.settled(_only(lookups, outputs[0] if outputs else rows.term(item)))


class _Lookups:
    """The columns that one subquery adds to the outer rows."""

    def __init__(self, outer: "FromClause", rows: "FromClause") -> None:
        self.outer, self.rows, self._start = outer, rows, len(outer.lookups)

    def add(self, function: str, term: Term, *tests: Condition) -> Term:
        context, usual = self.outer.context, self.rows.conditions
        stored = f"{context.table_name()}_e0"
        column = SqlColumn(stored, stored, "truth", nullable=False)
        if function != "exists":
            most = context.max_rows if self.rows.is_private else None
            column = result_column(stored, function, term, most)
        self.rows.conditions = [*usual, *tests]
        found, self.rows.conditions = self.rows.arranged(is_subquery=True).rows, usual
        if found.lookups and _public_rows(found, context.public_frames) > _MAX_NESTED:
            raise QueryError(
                "subqueries on public tables are nested, and could take too much memory.\n"
                "Work out the inner ones under WITH, or join the tables."
            )
        self.outer.lookups.append(Lookup(stored, found, function, term.scalar))
        return Term.of(column)

    def resolve(self, node: exp.Expr) -> Term | None:
        """Outside its aggregates, a subquery may name only the outer row's columns."""
        if isinstance(node, AGGREGATE_NODES):
            return reduced(node, self.rows.term, self.add)
        if any(isinstance(own, AGGREGATE_NODES) for own in own_nodes(node)):
            return None
        term = self.outer.term(node)
        self.rows.uses_outer |= bool(term.columns)
        return term

    def settled(self, term: Term) -> Term:
        if self.rows.is_private or self.rows.uses_outer:
            return term
        own = self.outer.lookups[self._start :]
        del self.outer.lookups[self._start :]
        sql = f"SELECT TRY({term.finite().sql}) {plain_sql(Rows('(SELECT 1)', lookups=tuple(own)))}"
        value = run_sql(sql, self.outer.context.public_frames).item()
        return (
            Term.constant(None).as_kind(term.kind)
            if value is None
            else Term.constant(value, term.kind)
        )


def _public_rows(rows: Rows, public: Mapping[str, pl.DataFrame]) -> int:
    """Return how many rows of public tables a subquery may go through for one outer row."""
    inner = max((_public_rows(lookup.rows, public) for lookup in rows.lookups), default=1)
    return inner * (public[rows.first].height if rows.first in public else 1)


def _among(lookups: _Lookups, subject: Term, value: Term, nodes: list[exp.Expr]) -> Term:
    """As in SQL, a value that is not found gives NULL if a NULL might have been it."""
    equal = equality(subject, value, nodes)
    tied = Condition(equal, nodes[0], (subject, value))
    found = lookups.add("exists", _TRUE, tied)
    if not (subject.nullable or value.nullable):
        return found
    if are_one_key(subject, value) and not value.nullable:
        unsure = combined(f"{equality(subject, subject, nodes).sql} IS NULL", "truth", subject)
    else:
        test = combined(f"{equal.sql} IS NULL", "truth", equal)
        if all(own.column is None or not own.column.is_opaque for own in (subject, value)):
            missing = (f"{own.sql} IS NULL" for own in (subject, value) if own.nullable)
            test = combined(" OR ".join(missing), "truth", subject, value)
        unsure = lookups.add("exists", _TRUE, Condition(test, None))
    sql = f"CASE WHEN {found.sql} THEN TRUE WHEN {unsure.sql} THEN NULL ELSE FALSE END"
    return combined(sql, "truth", found, unsure, nullable=True)


def _only(lookups: _Lookups, term: Term) -> Term:
    """Return the value in a subquery's one row. Several rows give NULL, and not an error."""
    rows, value = lookups.add("count", Term.constant(0)), lookups.add("max", term)
    sql = f"CASE WHEN {rows.sql} = 1 THEN {value.sql} END"
    return one_of(sql, [value], [rows], nullable=True)
