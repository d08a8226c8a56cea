"""From the parts of a query to its rows of (unit, group, values).

The compiler is not trusted. It gives scalar expressions, each of which depends on one row. All else
is written here, so each row has one owner: private tables meet on that owner, a subquery sees only
the owner's rows, and a public table matches at most one of its rows.
"""

import re
from collections.abc import Collection, Mapping

import polars as pl

from noisewall.errors import KernelError
from noisewall.privacy.records.scalars import Types, checked, types_of
from noisewall.privacy.records.tables import COLUMN
from noisewall.spec.fields import Join, Relations, RowQuery, Rows, Scalar, Stage
from noisewall.spec.spelling import column_key

Frames = Mapping[str, pl.DataFrame]

# Equal numbers must have equal bits, or one group could pass for two, and show whose came first.
_ONE_SPELLING = {"k": "CASE WHEN @ = 0 THEN 0 WHEN isfinite(@) THEN @ END", "x": "nullif(@, 'nan')"}
# The rounding of a sum of doubles would depend on the order of rows, and so on other people.
_OF_ONE_UNIT = {name: f"{name}(@)" for name in ("count", "min", "max")} | {
    "distinct": "count(DISTINCT @)",
    "sum": "CAST(sum(TRY_CAST(@ AS DECIMAL(27, 9))) AS DOUBLE)",
}


class RowWriter:
    """`sql` gives the keys k0..., the values x0..., a weight `w` and any `person` and `own`.

    `sources` has the private table that each name in it stands for, and `products` lists those
    whose rows can multiply.
    """

    def __init__(self, query: RowQuery, declared: Relations, private: Frames) -> None:
        self._query, self._has_people, self._private = query, bool(declared.spec.data.id), private
        self._columns = {
            name: {own: kind for own, kind in types_of(frame).items() if COLUMN.fullmatch(own)}
            for name, frame in private.items()
        }
        self._copies: dict[str, str] = {}
        self._factors = {name: [name] for name in private}
        self.sources: dict[str, str] = {}
        self.products: list[list[str]] = []
        for name, table in query.copies.items():
            self._add(
                name,
                {own.replace(table, name, 1): kind for own, kind in self._columns[table].items()},
            )
            self._copies[name], self._factors[name] = table, [table]
        stages = ", ".join(map(self._stage, query.stages))
        named = dict(zip(query.key_names, query.keys, strict=True))
        named |= {f"x{number}": value for number, value in enumerate(query.values)}
        self.sql = f"WITH {stages} " * bool(stages) + self._select(query.rows, named, is_last=True)
        _check_units_and_groups(query, declared, self.sources.values())

    def _add(self, name: str, columns: Types) -> None:
        is_new = name not in {*self._columns, *self._query.public} and re.fullmatch(r"t\d+", name)
        if not (self._has_people and is_new and all(map(COLUMN.fullmatch, columns))):
            raise KernelError(f"{name} cannot be made a table of people's rows")
        self._columns[name] = dict(columns)

    def _stage(self, stage: Stage) -> str:
        """Its groups lie within one unit, whatever its keys are."""
        values = {name: value for name, (_, value) in stage.aggregates.items()}
        rows = self._select(stage.rows, {**stage.keys, **values})
        types = {name: scalar.type for name, scalar in stage.keys.items()}
        self._add(stage.name, types | dict.fromkeys(values, ""))
        self._factors[stage.name] = self.products[-1] if stage.keys or not values else []
        items = [f"person AS {stage.name}_person", f"own AS {stage.name}_own", *stage.keys]
        for name, (function, _) in stage.aggregates.items():
            items.append(f"{_OF_ONE_UNIT[function]} AS @".replace("@", name))
        groups = f" GROUP BY {', '.join(['person', 'own', *stage.keys])}" * bool(values)
        return f"{stage.name} AS (SELECT {', '.join(items)} FROM ({rows}){groups})"

    def _select(self, rows: Rows, named: Mapping[str, Scalar], is_last: bool = False) -> str:
        source, known = self._from(rows, {}, None, is_last)
        items = [f"{checked(*scalar, known)} AS {name}" for name, scalar in named.items()]
        is_counted = any("weight" in self._private.get(name, ()) for name in rows.tables)
        items.append(f"CAST({'coalesce(weight, 1)' if is_counted else 1} AS INTEGER) AS w")
        items += [f"{rows.first}_person AS person, {rows.first}_own AS own"] * self._has_people
        numbers = (name for name, scalar in named.items() if scalar.type == "DOUBLE")
        spelt = "".join(f", {_spelt(name)} AS {name}" for name in numbers)
        return f"SELECT * REPLACE (w AS w{spelt}) FROM (SELECT {', '.join(items)} {source})"

    def _from(
        self, rows: Rows, outer: Types, owner: str | None, takes_counts: bool = False
    ) -> tuple[str, Types]:
        """Return FROM and WHERE, and the names in sight. `owner` is that of the outer row."""
        known, source, tests = dict(outer), rows.first, ["TRUE"]
        if is_private := self._enter(rows.first, known, takes_counts):
            tests += [f"{owner} = {rows.first}_person"] * bool(owner)
            owner = f"{rows.first}_person"
        elif owner is None:
            raise KernelError("these rows have no owner")
        for join in rows.joins:
            before = dict(known)
            if not self._enter(join.table, known, takes_counts):
                links = _one_match(join, self._query.public[join.table], before)
            elif is_private:
                pairs = ([checked(sql, "DOUBLE", known) for sql in own] for own in join.equal)
                links = [f"{owner} = {join.table}_person", *map(" = ".join, pairs)]
            else:
                raise KernelError("these rows have no owner")
            condition = " AND ".join([*links, checked(join.condition, "BOOLEAN", known)])
            source += f" {'LEFT ' * join.optional}JOIN {join.table} ON {condition}"
        later = {lookup.name for lookup in rows.lookups}
        early = [own for own in rows.where if later.isdisjoint(re.findall(r"\w+", str(own)))]
        source += f" WHERE {' AND '.join([*tests, *(_test(own, known) for own in early)])}"
        for name, inner, function, value in rows.lookups:
            found, seen = self._from(inner, known, owner)
            sql = f"EXISTS (SELECT 1 {found})"
            if function != "exists":
                x = _spelt("k") if value.type == "DOUBLE" else "k"
                found = f"(SELECT {checked(*value, seen)} AS k {found})"
                sql = f"(SELECT {_OF_ONE_UNIT[function].replace('@', x)} FROM {found})"
            if name in known or not COLUMN.fullmatch(name):
                raise KernelError(f"{name} is no name for a column")
            test = "TRUE"
            if function == "exists" and f"CAST({name} AS BOOLEAN)" in rows.where:
                sql, test = test, sql  # As a filter it is a semi-join, which is far quicker.
            source = f"(SELECT *, {sql} AS {name} FROM (FROM {source}) WHERE {test})"
            known[name] = "BOOLEAN" if function == "exists" else ""
        if rest := [_test(own, known) for own in rows.where if own not in early]:
            source += f" WHERE {' AND '.join(rest)}"
        tables = sorted(name.strip() for name in known if name.endswith(" "))
        self.products.append([own for name in tables for own in self._factors.get(name, ())])
        return f"FROM {source}", known

    def _enter(self, table: str, known: dict[str, str], takes_counts: bool) -> bool:
        """Add a table's columns, and say whether it is private. A name that hid an outer table's
        would tie that table to itself, in place of its owner."""
        is_private, source = table in self._columns, self._copies.get(table, table)
        columns = self._columns[table] if is_private else types_of(self._query.public[table])
        is_counted = "weight" in self._private.get(source, ())
        if not re.fullmatch(r"t\d+", table) or f"{table} " in known:
            raise KernelError(f"{table} is no name for a further table")
        if not all(map(COLUMN.fullmatch, columns)) or known.keys() & columns.keys():
            raise KernelError(f"the columns of {table} need names of their own")
        if is_counted and not (takes_counts and table == source):
            raise KernelError("a row that stands for several records cannot be in a subquery")
        if source in self._private:
            self.sources[table] = source
        known |= {f"{table} ": "", **columns}  # With the space, no expression can name the table.
        return is_private


def _test(test: str | tuple[Scalar, Scalar], known: Types) -> str:
    sides = [Scalar(test, "BOOLEAN")] if isinstance(test, str) else test[:2]
    if len({side.type for side in sides}) > 1:
        raise KernelError("comparing values of two types could fail")
    return " = ".join(checked(*side, known) for side in sides)


def _spelt(name: str) -> str:
    return _ONE_SPELLING.get(name[0], _ONE_SPELLING["k"]).replace("@", name)


def _check_units_and_groups(query: RowQuery, declared: Relations, used: Collection[str]) -> None:
    unit, groups = declared.spec.row_unit, query.groups
    keys = {
        column_key(declared.key_of(own) or "") for own in declared.private if own.stored in used
    }
    if unit.kind == "household" and keys != {unit.key}:
        raise KernelError("a table's rows are not tied to their households")
    if min(query.bounds) < 1:
        raise KernelError("a bound is not valid")
    if groups is not None and (groups.columns != query.key_names or groups.is_duplicated().any()):
        raise KernelError("a row could count in two groups")


def _one_match(join: Join, table: pl.DataFrame, known: Types) -> list[str]:
    kinds = types_of(table)
    links = [
        f"CAST({own} AS {kinds[own]}) = {checked(sql, kinds[own], known)}"
        for own, sql in join.equal
    ]
    keys = table.select(*dict(join.equal)).drop_nulls()
    if keys.n_unique() < keys.height if links else table.height > 1:
        raise KernelError("a record could match several rows of a public table")
    return links
