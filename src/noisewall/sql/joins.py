"""The order of a FROM clause's tables, and the condition that joins each to those before it.

Each joined row must have one owner. So private tables meet only on a key that leads to one person,
and a row matches at most one row of a public table. The kernel enforces both again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from noisewall.spec.fields import Join, Lookup, Rows, Scalar
from noisewall.sql.compiler import only_when
from noisewall.sql.expressions import are_one_key, linked
from noisewall.sql.parsing import shown
from noisewall.sql.relations import Relation
from noisewall.sql.terms import PERSON, QueryError, Term, combined, conjunction

_DATE_LETTERS = len("2019-12-31")


class Item(NamedTuple):
    relation: Relation
    optional: bool = False  # on the right of a LEFT JOIN


@dataclass(frozen=True, eq=False)
class Condition:
    """A conjunct of WHERE, or of the ON of the table `home`."""

    term: Term
    node: exp.Expr | None  # as the analyst wrote it
    sides: tuple[Term, Term] | None = None  # of an equality
    home: Item | None = None
    lists: bool = False  # whether it is = or IN, with the subject as its first part
    is_implied: bool = False  # by another, in all of whose alternatives it stands

    @property
    def always_holds(self) -> bool:
        return not (self.home and self.home.optional)


class Arranged(NamedTuple):
    rows: Rows
    sql: str  # the spelling of them in the digests of stored answers


def arranged(
    items: Sequence[Item],
    conditions: Sequence[Condition],
    lookups: Sequence[Lookup],
    outer: set[str],
) -> Arranged:
    """Return the rows. `outer` has the tables of the queries around a subquery."""
    required = [item for item in items if not item.optional]
    starts = [item for item in required if item.relation.public is None]
    if not starts and any(item.relation.public is None for item in items):
        raise QueryError(
            f'the query starts from the public table "{items[0].relation.name}".\n'
            "Start from data, and join that table to it."
        )
    problems = []
    for first in starts or required:
        try:
            if outer and first.relation.is_private:
                _owner_link(first.relation, [c for c in conditions if c.always_holds], outer, True)
            return _from(first, items, list(conditions), lookups, outer)
        except QueryError as error:
            problems.append(error)
    raise problems[0]


def _from(
    first: Item,
    items: Sequence[Item],
    left: list[Condition],
    lookups: Sequence[Lookup],
    outer: set[str],
) -> Arranged:
    """Join, each time, the earliest table that can be. Its own ON is tried alone at first."""
    joined, sql, joins = {first.relation.stored, *outer}, first.relation.stored, []
    waiting = [item for item in items if item != first]
    while waiting:
        problems = []
        for item in waiting:
            try:
                join, text, used = _next(item, left, joined)
                break
            except QueryError as error:
                problems.append(error)
        else:
            raise problems[0]
        waiting.remove(item)
        joined.add(join.table)
        joins.append(join)
        sql, left = sql + text, [own for own in left if own not in used]
    where = conjunction(own.term for own in left if not own.is_implied)
    rows = Rows(first.relation.stored, tuple(joins), tuple(map(_test, left)), tuple(lookups))
    return Arranged(rows, f"FROM {sql} WHERE TRY({where})")


def _next(item: Item, left: list[Condition], joined: set[str]) -> tuple[Join, str, list[Condition]]:
    name = item.relation.stored
    ready = [own for own in left if own.term.tables <= {name, *joined}]
    on = [own for own in ready if own.home == item]
    if item.optional and len(on) < sum(own.home == item for own in left):
        raise QueryError(
            f'the LEFT JOIN to "{item.relation.name}" depends on a later table or a subquery.\n'
            "Move that condition to WHERE, or to a subquery in FROM."
        )
    try:
        return *_join(item, on, joined), on
    except QueryError:
        if item.optional:
            raise
    others = (own for own in ready if own.sides and own.always_holds and own not in on)
    on += [own for own in others if name in own.term.tables]
    return *_join(item, on, joined), on


def _join(item: Item, on: list[Condition], joined: set[str]) -> tuple[Join, str]:
    (relation, optional), equal = item, {}
    link = rest = "TRUE"
    if relation.is_private:
        used, own, other = _owner_link(relation, on, joined)
        if own.column and own.column.identifies == PERSON:
            [table], on = other.tables, [condition for condition in on if condition is not used]
            link = f"{table}_person = {relation.stored}_person"
            rest = f"{table}_person IS NOT NULL" if other.nullable else rest
        else:
            equal = {used: (linked(own).sql, linked(other).sql)}
    else:
        equal = _one_match(relation, on)
    tests = " AND ".join([rest, *(own.term.sql for own in on if own not in equal)])
    text = " AND ".join([link, *(own.term.sql for own in on)])
    join = Join(relation.stored, optional, tuple(equal.values()), tests)
    return join, f" {'LEFT ' * optional}JOIN {relation.stored} ON {text}"


def _owner_link(
    relation: Relation, on: Sequence[Condition], joined: set[str], is_subquery: bool = False
) -> tuple[Condition, Term, Term]:
    """Return an equality of one of the table's keys with an earlier one, and those two."""
    for condition in on:
        for own, other in (condition.sides, condition.sides[::-1]) if condition.sides else ():
            if (
                are_one_key(own, other)
                and own.tables == {relation.stored}
                and other.tables <= joined
            ):
                return condition, own, other
    keys = " or ".join(f'"{c.name}"' for c in relation.named.values() if c.identifies)
    if is_subquery:
        raise QueryError(
            f'the subquery on "{relation.name}" could show one person\'s rows to another.\n'
            f"Tie it to the outer row with = on {keys or 'a key of people'}. For a figure of "
            "everyone, ask for it first and write in the number, or use a window."
        )
    raise QueryError(
        f'the join to "{relation.name}" could mix the rows of two people.\n'
        f"Join it with = on {keys or 'a key of people'}, to the same key of another table."
    )


def _one_match(relation: Relation, on: list[Condition]) -> dict[Condition, tuple[str, str]]:
    """Return the equalities of a public table's columns with the row so far, which must make up a
    unique key of it."""
    equal = {}
    for condition in on:
        for own, other in (condition.sides, condition.sides[::-1]) if condition.sides else ():
            if not own.column or own.tables != {relation.stored} or own.tables <= other.tables:
                continue
            is_spelt = own.kind == "text" and other.kind in ("date", "datetime")
            if is_spelt and own.column.texts and max(map(len, own.column.texts)) <= _DATE_LETTERS:
                day = other.as_kind("date")
                other = only_when(
                    combined(f"{day.as_kind(other.kind).sql} = {other.sql}", "truth", other), day
                )
            if own.kind not in ("number", other.kind) and not is_spelt:
                test = shown(condition.node or exp.Null())
                raise QueryError(
                    f"{test} compares a {own.kind} value with a {other.kind} value.\n"
                    f'CAST the side that is not from "{relation.name}".'
                )
            equal[condition] = own.column.stored, other.as_kind(own.kind).sql
    if not relation.is_unique(frozenset(stored for stored, _ in equal.values())):
        raise QueryError(
            f'a record could match several rows of "{relation.name}", and so count several '
            "times.\nJoin it with = on columns that tell its rows apart."
        )
    return equal


def _test(condition: Condition) -> str | tuple[Scalar, Scalar]:
    """An equality of two tables is given as a pair, which DuckDB can look up by a hash."""
    parts = condition.term.parts
    if condition.sides and len(parts) == 2 and all(part.columns for part in parts):
        return parts[0].scalar, parts[1].scalar
    return condition.term.sql


def plain_sql(rows: Rows) -> str:
    """Return FROM and WHERE for rows that are public or noisy, and so need no kernel."""
    source = rows.first
    for table, optional, equal, condition in rows.joins:
        tests = [f"TRY({condition})", *(f"{column} = TRY({sql})" for column, sql in equal)]
        source += f" {'LEFT ' * optional}JOIN {table} ON {' AND '.join(tests)}"
    for name, inner, function, value in rows.lookups:
        sql = f"EXISTS (SELECT 1 {plain_sql(inner)})"
        if function != "exists":
            values = f"SELECT TRY({value.sql}) AS v {plain_sql(inner)}"
            sql = f"(SELECT {call_sql(function, 'v')} FROM ({values}))"
        source = f"(SELECT *, {sql} AS {name} FROM {source})"
    tests = [
        f"TRY({test})" if isinstance(test, str) else f"TRY({test[0].sql}) = TRY({test[1].sql})"
        for test in rows.where
    ]
    return f"FROM {source} WHERE {' AND '.join(['TRUE', *tests])}"


def call_sql(function: str, value: str) -> str:
    return f"count(DISTINCT {value})" if function == "distinct" else f"{function}({value})"
