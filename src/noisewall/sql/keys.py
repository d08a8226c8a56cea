"""The public list of a query's groups, where there is one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING

import polars as pl

from noisewall.sql.catalog import MAX_GROUPS
from noisewall.sql.ranges import Range
from noisewall.sql.terms import QueryError, SqlColumn, Term, combined, literal, run_sql

if TYPE_CHECKING:
    from noisewall.sql.scope import FromClause

_MAX_COMBINATIONS = 5_000_000
_MAX_FOLLOWED = 100_000  # combinations, when conditions on a further public table are followed
_TOO_MANY = f"GROUP BY could make more than {MAX_GROUPS:,} groups.\nUse fewer or coarser keys."
_cross = partial(pl.DataFrame.join, how="cross")


@dataclass(frozen=True)
class Key:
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

    @cached_property
    def left_out(self) -> SqlColumn:
        """The column that is 1 in the rows that are totals over this key, and otherwise 0."""
        stored = f"g{self.column.stored}"
        return SqlColumn(stored, stored, "number", Range(0.0, 1.0), True, False)


def public_keys(keys: Sequence[Key], source: "FromClause") -> pl.DataFrame | None:
    """Return every key that a row could have, in order, or None if only the records could tell.

    A key whose columns all have public values is worked out on those, under the conditions that
    need no others. A row whose key is missing from the list is left out of the answer.
    """
    if not keys:
        return pl.DataFrame({"k0": [True]})
    terms = {k.column.stored: k.term for k in keys if all(map(_has_list, k.term.columns))}
    decided: dict[tuple[Term, str], list[Key]] = {}
    for key in (own for own in keys if own.column.stored not in terms):
        if (base := _base(key, source)) is None:
            return None
        decided.setdefault(base, []).append(key)
    frames = [_listed(own, *base, source) for base, own in decided.items()]
    frames += _from_domains(terms, source)
    if (size := math.prod(frame.height for frame in frames)) > MAX_GROUPS:
        raise QueryError(_TOO_MANY)
    if not size:
        raise QueryError("no group can meet the query's conditions.\nCheck the values in WHERE.")
    names = [key.column.stored for key in keys]
    return reduce(_cross, frames).select(names).sort(names, nulls_last=True)


def possible_values(term: Term, source: "FromClause") -> pl.Series | None:
    """Return all the values that a term can have, if they are public and few enough."""
    key = Key(term, SqlColumn("k0", "k0", term.kind), choices_of(term, source))
    try:
        found = None if term.kind == "null" else public_keys([key], source)
    except QueryError:
        return None
    return None if found is None else found.to_series()


def choices_of(term: Term, source: "FromClause") -> tuple[str, ...] | None:
    """Return the constants to which WHERE restricts a term, if it does."""
    for condition in source.conditions:
        if condition.lists and condition.always_holds and condition.term.parts[:1] == (term,):
            values = condition.term.parts[1:]
            if not any(value.columns for value in values):
                return tuple(value.sql for value in values)
    return None


def _has_list(column: SqlColumn) -> bool:
    return column.domain is not None


def _from_domains(terms: dict[str, Term], source: "FromClause") -> list[pl.DataFrame]:
    """Return the values of the terms, in a frame for each set of them that depend on each other."""
    tests = [c.term for c in source.conditions if c.always_holds and c.term.columns]
    tests = [term for term in tests if all(map(_has_list, term.columns))]
    domains = {id(c.domain): c.domain for term in terms.values() for c in term.columns}
    public = {id(frame) for frame in source.context.public_frames.values()}
    for term in [*tests, *tests]:  # A nation's region may be restricted, say.
        own = {id(column.domain): column.domain for column in term.columns}
        size = math.prod(len(frame) for frame in (domains | own).values() if frame is not None)
        if own.keys() <= public and own.keys() & domains.keys() and size <= _MAX_FOLLOWED:
            domains |= own
    tests = [term for term in tests if _domain_ids(term) <= domains.keys()]
    parts: list[set[int]] = []
    for ids in map(_domain_ids, [*terms.values(), *tests]):
        met = [part for part in parts if part & ids or part == ids]
        parts = [*(part for part in parts if part not in met), ids.union(*met)]
    return [
        _evaluated(chosen, [term for term in tests if _domain_ids(term) <= part], source)
        for part in parts
        if (
            chosen := {
                n: t for n, t in terms.items() if _domain_ids(t) & part or _domain_ids(t) == part
            }
        )
    ]


def _domain_ids(term: Term) -> set[int]:
    return {id(column.domain) for column in term.columns}


def _evaluated(terms: dict[str, Term], tests: list[Term], source: "FromClause") -> pl.DataFrame:
    frames = _domains(source, {c for term in (*terms.values(), *tests) for c in term.columns})
    if math.prod(frame.height for frame in frames.values()) > _MAX_COMBINATIONS:
        raise QueryError(_TOO_MANY)
    bare = {name: term.finite_column() for name, term in terms.items()}
    if not tests and all(value is not None for value in bare.values()):
        return reduce(_cross, frames.values()).select(**bare).unique()
    selected = ", ".join(f"TRY({term.finite().sql}) AS {name}" for name, term in terms.items())
    where = " AND ".join(["TRUE", *(f"TRY({term.sql})" for term in tests)])
    return run_sql(
        f"SELECT DISTINCT {selected} FROM {', '.join([*frames, '(SELECT 1)'])} WHERE {where}",
        frames,
    )


def _base(key: Key, source: "FromClause") -> tuple[Term, str] | None:
    """Return the innermost term that decides a key and has few values, such as a date-time's hour
    since 1970, with SQL for those values."""
    for base in [key.term] if key.choices else _deciding(key.term)[::-1]:
        if values := _values(base, key.choices, source):
            return base, values
    return None


def _listed(keys: list[Key], base: Term, values: str, source: "FromClause") -> pl.DataFrame:
    """Return the keys that a term decides, for those of its values that meet its conditions."""

    def on_value(term: Term) -> str:
        return f"TRY({term.finite().sql.replace(base.sql, f'CAST(v AS {base.scalar.type})')})"

    tests = (c.term for c in source.conditions if c.always_holds and base in _deciding(c.term))
    items = ", ".join(f"{on_value(key.term)} AS {key.column.stored}" for key in keys)
    sql = f"SELECT DISTINCT {items} FROM ({values}) AS own(v)"
    found = run_sql(f"{sql} WHERE {' AND '.join(['TRUE', *map(on_value, tests)])}", {})
    return found if found.height else run_sql(sql, {})


def _deciding(term: Term) -> list[Term]:
    """Return the terms that this one is a function of, from itself inwards."""
    inner = [_deciding(part) for part in term.parts if part.columns]
    return [term, *(own for own in (inner or [[]])[0] if all(own in other for other in inner[1:]))]


def _values(term: Term, choices: tuple[str, ...] | None, source: "FromClause") -> str | None:
    """Return SQL for all values of a term that is true or false, a constant, or a whole number."""
    if term.column and term.column.is_opaque:
        return None
    null = ("NULL",) * (term.nullable and choices is None and term.column not in source.known)
    if choices is None:
        choices = ("FALSE", "TRUE") if term.kind == "truth" else term.choices
    if choices is not None:
        return "VALUES " + ", ".join(f"({value})" for value in (*choices, *null) or ("NULL",))
    low, high = map(float, term.range(source.known))
    if not (term.whole and -(2**53) < low <= high < min(low + MAX_GROUPS, 2**53)):
        return None
    sql = f"SELECT * FROM range({math.ceil(low)}, {math.floor(high) + 1})"
    return sql + " UNION ALL SELECT NULL" * len(null)


def _domains(source: "FromClause", columns: set[SqlColumn]) -> dict[str, pl.DataFrame]:
    """Return the distinct rows of each public list in these columns, and a LEFT JOIN's NULLs."""
    optional = {item.relation.stored for item in source.items if item.optional}
    frames: dict[str, pl.DataFrame] = {}
    for column in sorted(columns, key=lambda column: column.stored):
        if column.domain is None or any(column.stored in frame for frame in frames.values()):
            continue
        rows = column.domain.select(c.stored for c in columns if c.domain is column.domain)
        frames[f"d{len(frames)}"] = pl.concat(
            [rows, rows.clear(int(column.table in optional))]
        ).unique()
    return frames
