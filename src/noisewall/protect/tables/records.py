"""Records as contributions to the atoms of tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, add_by
from noisewall.errors import InputError
from noisewall.io.formats.request import find_column
from noisewall.io.names import place_names
from noisewall.io.reading import as_public, read_rows
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, read_counts
from noisewall.privacy.records.keys import unit_keys
from noisewall.protect.notes import Place, write_result
from noisewall.protect.tables import reading
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.layout import TOTAL, LinkedTables, Shapes, Tables, distinct, find
from noisewall.protect.values import Coded, find_rows
from noisewall.spec.base import Source
from noisewall.spec.spelling import column_key


@dataclass(frozen=True)
class Roles:
    """The columns of the records that are not dimensions of a table."""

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


class Contributions:
    """The records that count for something, and the tables that they add up to.

    Attributes:
        atom: The atom of each row.
        value: The value of one of the row's records.
        count: How many records the row stands for.
        amount: What the row adds to its cells, with its weight.
        keys: Each row's contributor or id. It is empty if no column has them.
    """

    def __init__(
        self, data: Any, tables: Tables, roles: Roles, hierarchies: Any, source: Source, zeros: bool
    ) -> None:
        """With `zeros`, the combinations that no record has are atoms too."""
        columns = (shapes := Shapes(tables)).columns
        table, text = _read_categories(data, columns, roles, hierarchies, source)
        layout = LinkedTables(
            shapes, {name: text[name].fill_null(reading.MISSING) for name in columns}
        )

        ones = np.ones(table.frame.height)
        fix = "Write 0 where there is nothing, and fill in or remove what is unknown."
        value = reading.amounts(table, roles.value, False, fix) if roles.value else ones
        weight = reading.amounts(table, roles.weight, False, fix) if roles.weight else ones
        count = read_counts(table, roles.count, True).to_numpy() if roles.count else ones
        kept, amount = np.flatnonzero(count * weight), value * count * weight
        if not len(kept) or amount.sum() > 2**53:
            raise InputError(
                f"{table.name} adds up to no records, or to more than 9e15.\n"
                "Check the counts and the weights, or give the amounts in larger units."
            )
        paths = layout.paths[kept]
        if zeros:
            self.atom = find(paths, atoms := layout.every_atom())
        else:
            self.atom, firsts = distinct(paths)
            atoms = paths[firsts]
        self.roles, self.layout, self.cells = roles, layout, Cells(layout, atoms)
        self.value, self.count, self.amount = value[kept], count[kept], amount[kept]
        self.keys, self.whole = _keys(table, roles, kept), reading.all_whole(self.amount)

    def publish(self, values: Floats, out: Place | None, method: str, **own: Any) -> pl.DataFrame:
        """Return and write the tables with whole `values` by cell. The note gets `own` too."""
        column = reading.number_column(self.roles.heading, self.cells.by_row(values), whole=True)
        table = self.layout.frame(column)
        write_result(table, out, method=method, settings=self.layout.settings | own)
        return table

    def totals(self, amounts: Floats) -> Floats:
        """Return the sum of the rows' `amounts` in each cell."""
        return self.cells.members @ add_by(self.atom, amounts, self.cells.members.shape[1])


def _read_categories(
    data: Any, columns: list[str], roles: Roles, hierarchies: Sequence[Any], source: Source
) -> tuple[Table, dict[str, pl.Series]]:
    """Return the records, and their categories by column, from themselves or from a hierarchy."""
    wanted = {column_key(column): column for column in columns}
    lookups = []
    for hierarchy in hierarchies or ():
        lookup = read_rows(hierarchy, None, as_public(source), columns)
        key, *groups = lookup.frame.drop(ROW).columns
        given = {wanted.pop(column_key(n)): n for n in groups if column_key(n) in wanted}
        lookups.append((lookup, key, given))
    own = {column_key(key): key for _, key, _ in lookups} | wanted
    own_keys = {column_key(name): name for name in (roles.contributor, roles.id) if name} | own
    numbers = [name for name in (roles.value, roles.weight, roles.count) if name]
    table = reading.load(data, [*own_keys.values(), *numbers], source)

    declared = {name for lookup, key, _ in lookups for name in as_text(lookup[key]).drop_nulls()}
    text = {column: _categories(table, column, declared) for column in own.values()}
    for lookup, key, given in lookups:
        column, listed = own[column_key(key)], _categories(lookup, key)
        values = Coded.of(text[column])
        rows = find_rows(values.values, listed)[values.codes]
        lacking = (rows < 0) & (values.codes > 0)
        reading.refuse(table, column, lacking, f"is not in {lookup.name}", "Add it there.")
        for name, heading in given.items():
            group = _categories(lookup, heading)
            is_new = pl.DataFrame({"key": listed, "group": group}).to_struct().is_first_distinct()
            twice = is_new & ~listed.is_first_distinct()
            reading.refuse(lookup, key, twice, "is in two groups", "List each category once.")
            text[name] = group.extend_constant(None, 1).gather(rows)
    return table, text


def _categories(table: Table, column: str, declared: set[str] | None = None) -> pl.Series:
    names = reading.categories(table, column, declared)
    is_total = (names.str.to_lowercase() == TOTAL.lower()).fill_null(False)
    fix = "Remove the rows of totals, which are added for you, or rename the category."
    reading.refuse(table, column, is_total, "is the name of the margins", fix)
    return names


def _keys(table: Table, roles: Roles, kept: Ints) -> pl.Series:
    """Return the keys of the contributors or of the records, or none if no column has them."""
    if not (name := roles.contributor or roles.id):
        return pl.Series(dtype=pl.String)
    column = find_column(table.name, name, table.frame.columns)
    # The cell-key noise follows from the spelling of the ids, so their reading must never change.
    keys = place_names(table, column).alias("") if roles.id else unit_keys(table[column], False)
    reading.refuse(table, column, keys.is_null(), "names nobody", "Give every row a key.")
    if roles.id:
        fix = "Give every record an id of its own."
        reading.refuse(table, column, ~keys.is_first_distinct(), "is on an earlier row too", fix)
    return keys.gather(kept).cast(pl.String)
