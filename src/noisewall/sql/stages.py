"""Tables made from subqueries: of one person's rows at a time, or of public rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import polars as pl

from noisewall.spec.fields import Rows, Scalar, Stage
from noisewall.sql.context import Result
from noisewall.sql.joins import plain_sql
from noisewall.sql.keys import possible_values
from noisewall.sql.reductions import result_column
from noisewall.sql.relations import Relation, public_relation
from noisewall.sql.sheets import Keep, Sheet, Step
from noisewall.sql.terms import PERSON, QueryError, SqlColumn, Term

if TYPE_CHECKING:
    from noisewall.sql.scope import FromClause


class StageBuilder:
    """A private table whose columns are added one by one, as a SELECT is compiled."""

    def __init__(self, name: str, source: "FromClause") -> None:
        self._source, stored = source, source.context.table_name()
        self._relation, self._columns = Relation(name, stored, ()), list[SqlColumn]()
        self._keys: dict[str, Scalar] = {}
        self._aggregates: dict[str, tuple[str, Scalar]] = {}
        self._reduced: dict[tuple[str, Term], Term] = {}

    def key(self, term: Term) -> Term:
        """Add a value of each row, with all that is known of it."""
        column = term.column
        if column and column.identifies == PERSON:
            if term.nullable:
                raise QueryError(
                    f'"{column.name}" is NULL where a LEFT JOIN has no match.\n'
                    "Select the key of the first table instead."
                )
            return Term.of(self._relation.person)
        stored = self._name()
        self._keys[stored] = term.scalar
        own = SqlColumn(stored, stored, term.kind, term.range(), term.whole, term.nullable)
        own = replace(own, domain=self._domain(stored, term), likely=term.likely().range())
        if column:
            twins = (column.bins, column.link)
            bins, link = (
                c and self.key(replace(Term.of(c), nullable=term.nullable)).column for c in twins
            )
            own = replace(own, name=column.name, bins=bins, link=link, labels=column.labels)
            own = replace(own, identifies=column.identifies, is_opaque=column.is_opaque)
        self._columns.append(own)
        return replace(Term.of(own), scale=term.scale)

    def aggregate(self, function: str, term: Term) -> Term:
        if (function, term) not in self._reduced:
            stored = self._name()
            self._aggregates[stored] = function, term.scalar
            own = result_column(stored, function, term, self._source.context.max_rows)
            if function not in ("count", "distinct"):  # A group has at least one row.
                own = replace(own, nullable=term.nullable)
            if function in ("min", "max"):
                own = replace(own, domain=self._domain(stored, term))
            self._columns.append(own)
            self._reduced[function, term] = Term.of(own)
        return self._reduced[function, term]

    def finished(self, is_grouped: bool) -> Relation:
        self._source.check_alone()
        if is_grouped and not self._aggregates:
            self.aggregate("count", Term.constant(0))
        stage = Stage(
            self._relation.stored, self._source.arranged().rows, self._keys, self._aggregates
        )
        self._source.context.stages.append(stage)
        has_one = is_grouped and not self._keys
        return replace(self._relation, columns=tuple(self._columns), has_one_row_each=has_one)

    def _name(self) -> str:
        return f"{self._relation.stored}_c{len(self._keys) + len(self._aggregates)}"

    def _domain(self, stored: str, term: Term) -> pl.DataFrame | None:
        values = possible_values(term, self._source)
        return None if values is None else values.alias(stored).to_frame()


def as_table(name: str, result: Result) -> tuple[Relation, dict[str, Term]]:
    """Return a subquery as a table of its own, and its outputs as the columns of that."""
    source, outputs = result
    if source.is_noisy:
        raise QueryError(
            f'"{name}" holds figures of many people, and stands on the right of a LEFT JOIN.\n'
            "Start from it, and join the public tables to it."
        )
    if source.is_private:
        builder = StageBuilder(name, source)
        columns = {own: builder.key(term) for own, term in outputs.items()}
        return builder.finished(is_grouped=False), columns
    return evaluated(name, source, [first_step(source)], outputs)


def first_step(source: "FromClause") -> Keep:
    """Return the joins and conditions of rows that are public or noisy."""
    rows = source.arranged().rows
    if any(_reads_records(lookup.rows, source) for lookup in rows.lookups):
        raise QueryError(
            "a subquery reads records for a row that is no person's.\n"
            "Start from the private table, and join the others to it."
        )
    return Keep(f"{plain_sql(rows)} ORDER BY place", rows.first)


def _reads_records(rows: Rows, source: "FromClause") -> bool:
    is_private = any(name not in source.context.public_frames for name in rows.tables)
    return is_private or any(_reads_records(lookup.rows, source) for lookup in rows.lookups)


def evaluated(
    name: str, source: "FromClause", steps: list[Step], outputs: dict[str, Term]
) -> tuple[Relation, dict[str, Term]]:
    """Work out a subquery of public tables alone."""
    source.check_alone()
    context, first = source.context, source.arranged().rows.first
    sheet = Sheet(context.public_frames[first], context.public_frames).after(steps)
    frame = sheet.values([*outputs.values()])
    kinds = {own: term.kind for own, term in zip(frame.columns, outputs.values(), strict=True)}
    relation = public_relation(name, context.table_name(), frame, kinds)
    context.public_frames[relation.stored] = cast(pl.DataFrame, relation.public)
    terms = (
        replace(Term.of(c), scale=t.scale)
        for c, t in zip(relation.columns, outputs.values(), strict=True)
    )
    return relation, dict(zip(outputs, terms, strict=True))
