"""Records as contributions to the atoms of tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, add_by
from noisewall.errors import InputError
from noisewall.io.names import place_names
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_counts, read_numbers
from noisewall.protect.tables import reading
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.layout import (
    TOTAL,
    LinkedTables,
    Shape,
    columns_of,
    distinct,
    find,
    stacked,
)
from noisewall.spec.base import Source
from noisewall.spec.spelling import column_key


@dataclass(frozen=True)
class Roles:
    """The columns that are no categories."""

    value: str | None = None
    weight: str | None = None
    count: str | None = None
    contributor: str | None = None
    id: str | None = None

    @property
    def is_count(self) -> bool:
        return self.value is None and self.weight is None

    @property
    def heading(self) -> str:
        return self.value or "count"


@dataclass(frozen=True)
class Contributions:
    """The rows that stand for something, and the tables that they add up to."""

    roles: Roles
    layout: LinkedTables
    cells: Cells
    atom: Ints
    value: Floats  # of one record
    count: Floats
    weight: Floats
    keys: pl.Series  # of contributors or records; empty if there are none

    @property
    def amount(self) -> Floats:
        return self.value * self.count * self.weight

    @property
    def whole(self) -> bool:
        return reading.all_whole(self.amount)

    def totals(self, amounts: Floats) -> Floats:
        """By cell."""
        return self.cells.members @ add_by(self.atom, amounts, self.cells.members.shape[1])


def read_records(
    data: Any,
    shapes: list[Shape],
    roles: Roles,
    hierarchies: Sequence[Any],
    source: Source,
    with_empty_cells: bool = False,
) -> Contributions:
    columns = columns_of(shapes)
    table, text = _read_categories(data, columns, roles, hierarchies, source)
    names, codes = {}, {}
    for column in columns:
        names[column], codes[column] = reading.encoded(text[column].fill_null(reading.MISSING))
    layout = LinkedTables.of(shapes, names, codes)

    value, weight = _amounts(table, roles.value), _amounts(table, roles.weight)
    count = read_counts(table, roles.count, True).to_numpy() if roles.count else _amounts(table)
    if not (count * weight).any() or (value * count * weight).sum() > 2**53:
        raise InputError(
            f"{table.name} adds up to no records, or to more than 9e15.\n"
            "Check the counts and the weights, or give the amounts in larger units."
        )
    kept = np.flatnonzero(count * weight)
    paths = stacked(codes, columns)[kept]
    if with_empty_cells:
        atoms = layout.every_atom()
        atom = find(paths, stacked(atoms, columns))
    else:
        atom, firsts = distinct(paths)
        atoms = dict(zip(columns, paths[firsts].T, strict=True))
    numbers = value[kept], count[kept], weight[kept]
    cells = Cells.of(layout, atoms)
    return Contributions(roles, layout, cells, atom, *numbers, _keys(table, roles, kept))


def _read_categories(
    data: Any, columns: list[str], roles: Roles, hierarchies: Sequence[Any], source: Source
) -> tuple[Table, dict[str, pl.Series]]:
    """The records, and each one's category in each column, from the records or a hierarchy."""
    wanted = {column_key(column): column for column in columns}
    lookups = []
    for hierarchy in hierarchies:
        lookup = reading.load(hierarchy, None, source)
        key, *groups = lookup.frame.drop(ROW).columns
        given = {
            wanted.pop(column_key(name)): name for name in groups if column_key(name) in wanted
        }
        lookups.append((lookup, key, given))
    own = {column_key(key): key for _, key, _ in lookups} | wanted
    own_keys = {column_key(name): name for name in (roles.contributor, roles.id) if name} | own
    numbers = [name for name in (roles.value, roles.weight, roles.count) if name]
    table = reading.load(data, [*own_keys.values(), *numbers], source)

    text = {column: _categories(table, column) for column in own.values()}
    for lookup, key, given in lookups:
        column, listed = own[column_key(key)], _categories(lookup, key)
        groups_of = {name: _categories(lookup, heading) for name, heading in given.items()}
        is_new = pl.DataFrame({ROW: listed} | groups_of).select(pl.struct("*").is_first_distinct())
        twice = is_new.to_series() & ~listed.is_first_distinct()
        reading.refuse(lookup, key, twice, "is in two groups", "List each category once.")
        known = listed.is_first_distinct() & listed.is_not_null()
        lacking = ~text[column].is_in(listed.filter(known).implode()).fill_null(True)
        reading.refuse(table, column, lacking, f"is not in {lookup.name}", "Add it there.")
        for name, group in groups_of.items():
            text[name] = text[column].replace(listed.filter(known), group.filter(known))
    return table, text


def _categories(table: Table, column: str) -> pl.Series:
    names = reading.categories(table, column)
    is_total = (names.str.to_lowercase() == TOTAL.lower()).fill_null(False)
    fix = "Remove the rows of totals, which are added for you, or rename the category."
    reading.refuse(table, column, is_total, "is the name of the margins", fix)
    return names


def _amounts(table: Table, column: str | None = None) -> Floats:
    if column is None:
        return np.ones(table.frame.height)
    numbers = read_numbers(table, column)
    fix = "Write 0 where there is nothing, and fill in or remove what is unknown."
    reading.refuse(table, column, numbers.is_null(), "is not a number", fix)
    reading.check_amounts(table, column, numbers.to_numpy())
    return numbers.to_numpy()


def _keys(table: Table, roles: Roles, kept: Ints) -> pl.Series:
    if not (name := roles.contributor or roles.id):
        return pl.Series(dtype=pl.String)
    column = next(other for other in table.frame.columns if column_key(other) == column_key(name))
    keys = place_names(table, column) if roles.id else reading.categories(table, column)
    reading.refuse(table, column, keys.is_null(), "names nobody", "Give every row a key.")
    if roles.id:
        fix = "Give every record an id of its own."
        reading.refuse(table, column, ~keys.is_first_distinct(), "is on an earlier row too", fix)
    return keys.gather(kept).cast(pl.String)
