"""From the parts of a query to its bounded rows of (unit, group, values).

The compiler is not trusted. It gives scalar expressions, which may hold only the words below, so
each depends on one row, and TRY makes its errors NULL. The joins are written here, so each row has
one owner: private tables meet on that owner, and a public table matches at most one of its rows.
"""

import re
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from noisewall.compute.database import Database
from noisewall.errors import KernelError
from noisewall.privacy.records.bounding import kept_counts
from noisewall.privacy.records.tables import COLUMN
from noisewall.spec.fields import ContributionBounds, Join, Relations, RowQuery
from noisewall.spec.spelling import column_key

Frames = Mapping[str, pl.DataFrame]

# None of these can make a value much larger than its arguments.
_WORDS = re.compile(
    "AND|AS|BIGINT|BOOLEAN|CASE|CAST|DOUBLE|ELSE|END|FALSE|ILIKE|IN|IS|LIKE|NOT|NULL|OR|THEN|TRUE|"
    "TRY_CAST|VARCHAR|WHEN|abs|ceil|coalesce|exp|floor|greatest|isfinite|isnan|least|length|ln|"
    "lower|nullif|pow|round|sqrt|substring|trim|trunc|upper|[0-9]+"
)
_HAS_MATCH = r"(?:^|(?<=\()|(?<=AND ))t\d+_person IS NOT NULL\b"  # and no sum with that number
_HARMLESS = re.compile(rf"'(?:[^']|'')*'|\bIS (NOT )?DISTINCT FROM\b|{_HAS_MATCH}")
_MAX_JOINED = 1_000_000  # rows of one unit, which could otherwise fill the memory
# Equal numbers must have equal bits, or one group could pass for two, and show whose came first.
_ONE_SPELLING = {"k": "CASE WHEN @ = 0 THEN 0 WHEN isfinite(@) THEN @ END", "x": "nullif(@, 'nan')"}


def rows_sql(query: RowQuery, declared: Relations, private: Frames) -> str:
    """Return SQL for the keys k0..., the values x0..., a weight `w` and any `person` and `own`."""
    _check_units_and_groups(query, declared)
    first = source = query.first
    known, has_people = {*filter(COLUMN.fullmatch, private[first].columns)}, declared.spec.data.id
    for join in query.joins:
        if join.table in private and has_people:
            table, links = private[join.table], [f"{first}_person = {join.table}_person"]
        else:
            table, links = query.public[join.table], _one_match(join, query, known)
        known |= {*filter(COLUMN.fullmatch, table.columns)}
        condition = " AND ".join([*links, _checked(join.condition, "BOOLEAN", known)])
        source += f" {'LEFT ' * join.optional}JOIN {join.table} ON {condition}"
    named = dict(zip(query.key_names, query.keys, strict=True))
    named |= {f"x{number}": value for number, value in enumerate(query.values)}
    weights = [f"{name}.weight" for name in query.tables if "weight" in private.get(name, ())]
    inner = [f"{_checked(*scalar, known)} AS {name}" for name, scalar in named.items()]
    inner.append(f"CAST(coalesce({', '.join([*weights, '1'])}) AS INTEGER) AS w")
    inner += [f"{first}_person AS person, {first}_own AS own"] * bool(has_people)
    numbers = (name for name, scalar in named.items() if scalar.type == "DOUBLE")
    outer = "".join(f", {_ONE_SPELLING[name[0]]} AS @".replace("@", name) for name in numbers)
    rows = (
        f"SELECT {', '.join(inner)} FROM {source} WHERE {_checked(query.where, 'BOOLEAN', known)}"
    )
    return f"SELECT * REPLACE (w AS w{outer}) FROM ({rows})"


def bounded(sql: str, query: RowQuery, frames: Frames, database: Database) -> pl.DataFrame:
    """Return the rows, with the weights that are kept. Tables are thinned before they multiply."""
    keyed, frames = [name for name in frames if f"{name}_own" in frames[name]], dict(frames)
    most = max(round(_MAX_JOINED ** (1 / len(keyed))), query.bounds.rows)
    for name in keyed if len(keyed) > 1 else ():
        rows, owners = frames[name], frames[name][f"{name}_person"]
        if (owners.unique_counts() > most).any():
            columns, ones = [rows[f"{name}_own"], *rows.drop(owners.name)], np.ones(len(rows), int)
            kept = kept_counts(
                owners.to_numpy(), columns, 0, ones, ContributionBounds(most, 1, most)
            )
            frames[name] = rows.filter(kept > 0)
    hashed = f"CAST(hash(own, {', '.join(query.key_names)}) >> 1 AS BIGINT) AS hashed"
    rows = database.run(f"SELECT {hashed}, * EXCLUDE (own) FROM ({sql})", frames)
    people, counts = rows["person"].to_numpy(), rows["w"].to_numpy()
    kept = kept_counts(people, [*rows.drop("w", "person")], len(query.keys), counts, query.bounds)
    return rows.with_columns(w=kept)


def _check_units_and_groups(query: RowQuery, declared: Relations) -> None:
    unit, groups = declared.spec.row_unit, query.groups
    keys = {column_key(own.key or "") for own in declared.private if own.stored in query.tables}
    if unit.kind == "household" and keys != {unit.key}:
        raise KernelError("a table's rows are not tied to their households")
    if min(query.bounds) < 1 or not all(re.fullmatch(r"t\d+", name) for name in query.tables):
        raise KernelError("a bound or the name of a table is not valid")
    if groups is not None and (groups.columns != query.key_names or groups.is_duplicated().any()):
        raise KernelError("a row could count in two groups")


def _one_match(join: Join, query: RowQuery, known: Collection[str]) -> list[str]:
    table, links = query.public[join.table], []
    for column, sql in join.equal:
        dtype = table[column].dtype
        kind = "DOUBLE" if dtype == pl.Float64 else "BOOLEAN" if dtype == pl.Boolean else "VARCHAR"
        links.append(f"CAST({column} AS {kind}) = {_checked(sql, kind, known)}")
    repeats = not links or table.select(*dict(join.equal)).drop_nulls().is_duplicated().any()
    if repeats or not all(map(COLUMN.fullmatch, table.columns)):
        raise KernelError("a record could match several rows of a public table")
    return links


def _checked(sql: str, kind: str, columns: Collection[str]) -> str:
    bare = _HARMLESS.sub(" ", sql)
    depths = np.cumsum([0, *(1 if mark == "(" else -1 for mark in re.findall("[()]", bare))])
    is_known = all(_WORDS.fullmatch(word) or word in columns for word in re.findall(r"\w+", bare))
    is_plain = not re.search(r"[^\w ()<>=,+*/%-]|--|/\*", bare) and depths.min() == depths[-1] == 0
    if not (is_known and is_plain and kind in ("DOUBLE", "VARCHAR", "BOOLEAN")):
        raise KernelError(f"this is no expression on one row: {sql}")
    return f"TRY(CAST({sql} AS {kind}))"
