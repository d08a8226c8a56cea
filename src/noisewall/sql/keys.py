"""The public list of a query's groups, where there is one."""

import math
from functools import partial, reduce

import polars as pl

from noisewall.sql.catalog import MAX_GROUPS
from noisewall.sql.query import Key, Query
from noisewall.sql.terms import QueryError, SqlColumn, Term, conjunction, run_sql

_MAX_COMBINATIONS = 5_000_000
_TOO_MANY = f"GROUP BY could make more than {MAX_GROUPS:,} groups.\nUse fewer or coarser keys."


def public_keys(query: Query) -> pl.DataFrame | None:
    """Return every key that a row could have, in order, or None if only the records could tell.

    A key whose columns all have public values is worked out on those, under the conditions that
    need no others. A row whose key is missing from the list is left out of the answer.
    """
    if not query.keys:
        return pl.DataFrame({"k0": [True]})
    selected, sources, columns, size = [], [], set[SqlColumn](), 1
    for key in query.keys:
        name, term = key.column.stored, key.term
        if all(column.domain is not None for column in term.columns):
            columns |= term.columns
        elif listed := _listed(key):
            sources.append(f"({listed[0]}) AS of_{name}({name}_value)")
            term, size = Term.of(SqlColumn(name, f"{name}_value", term.kind)), size * listed[1]
        else:
            return None
        selected.append(f"TRY({term.finite().sql}) AS {name}")
    domains = {id(column.domain) for column in columns}
    conditions = [
        term
        for term in (*query.conditions, *query.source.conditions)
        if term.columns and {id(column.domain) for column in term.columns} <= domains
    ]
    frames = _domains(query, columns.union(*(term.columns for term in conditions)))
    if size * math.prod(frame.height for frame in frames.values()) > _MAX_COMBINATIONS:
        raise QueryError(_TOO_MANY)
    bare = {key.column.stored: key.term.finite_column() for key in query.keys}
    if sources or conditions or any(value is None for value in bare.values()):
        tables = ", ".join([*frames, *sources, "(SELECT 1)"])
        rows = f"FROM {tables} WHERE TRY({conjunction(conditions)})"
        keys = run_sql(f"SELECT DISTINCT {', '.join(selected)} {rows}", frames)
    else:
        keys = reduce(partial(pl.DataFrame.join, how="cross"), frames.values())
        keys = keys.select(**bare).unique()
    if keys.height > MAX_GROUPS:
        raise QueryError(_TOO_MANY)
    if keys.is_empty():
        raise QueryError("no group can meet the query's conditions.\nCheck the values in WHERE.")
    return keys.sort(keys.columns, nulls_last=True)


def _listed(key: Key) -> tuple[str, int] | None:
    """Return SQL for the values that a key can have whatever its columns hold, and their count."""
    term, choices = key.term, key.choices
    null = ("NULL",) * (term.nullable and choices is None)
    if choices is None:
        choices = ("FALSE", "TRUE") if term.kind == "truth" else term.choices
    if choices is not None:
        values = (*choices, *null) or ("NULL",)
        return "VALUES " + ", ".join(f"({value})" for value in values), len(values)
    low, high = map(float, term.range())
    if not (term.whole and -(2**53) < low <= high < min(low + MAX_GROUPS, 2**53)):
        return None
    sql = f"SELECT * FROM range({math.ceil(low)}, {math.floor(high) + 1})"
    return sql + " UNION ALL SELECT NULL" * term.nullable, int(high - low) + 2


def _domains(query: Query, columns: set[SqlColumn]) -> dict[str, pl.DataFrame]:
    """Return the distinct rows of each public list in these columns, and a LEFT JOIN's NULLs."""
    unmatched = {c for r in query.source.optional for own in r.columns for c in (own, own.bins)}
    frames: dict[str, pl.DataFrame] = {}
    for column in sorted(columns, key=lambda column: column.stored):
        if column.domain is None or any(column.stored in frame for frame in frames.values()):
            continue
        rows = column.domain.select(c.stored for c in columns if c.domain is column.domain)
        frames[f"d{len(frames)}"] = pl.concat([rows, rows.clear(int(column in unmatched))]).unique()
    return frames
