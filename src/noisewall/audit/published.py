"""The tables of one level, as an attacker reads them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.audit.reading import read_any
from noisewall.compute.arrays import Histogram, Ints, Mask, classify
from noisewall.errors import InputError, quoted, suggestion
from noisewall.io.categories import MISSING_MARKS, find_categories
from noisewall.io.leaves import find_leaves
from noisewall.io.names import describe_path
from noisewall.io.records import MAX_RECORDS
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_numbers
from noisewall.releases.publishing.tables import Place, places_of
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.schema import Marginal, Schema

_HIDDEN_MARKS = MISSING_MARKS | {"x", "c", "*", "..", ":", "suppressed"}


@dataclass(frozen=True)
class PublishedTable:
    """By unit and row. A count that is in neither histogram is zero."""

    marginal: Marginal
    counts: Histogram
    hidden: Histogram  # a one for each suppressed count


@dataclass(frozen=True)
class PublishedLevel:
    place: Place
    tables: dict[str, PublishedTable]
    hidden_at_least: int = 0
    noisy: bool = False

    @classmethod
    def exact(cls, facts: Facts, place: Place, records: Histogram) -> "PublishedLevel":
        """The spec's tables of `records`, which are by leaf."""
        marginals = {name: facts.schema.marginal(of) for name, of in facts.spec.tables.items()}
        tables = {
            name: PublishedTable(
                table, records.regroup(place.unit_of_leaf, table.row_of_cell), Histogram.merge([])
            )
            for name, table in marginals.items()
        }
        return cls(place, tables)

    def shown(self, schema: Schema) -> Marginal:
        """Records as far as the tables describe them."""
        used = {index for table in self.tables.values() for index in table.marginal.attributes}
        return schema.marginal(schema.dimensions[index].name for index in sorted(used))


def level_named(facts: Facts, level: str | None) -> Place:
    """By default the lowest."""
    levels = facts.geography.levels
    if level is not None and level not in levels:
        raise InputError(f"--level: there is no {quoted(level)}.\n{suggestion(level, levels)}")
    return places_of(facts)[levels.index(level or levels[-1])]


def read_publication(
    facts: Facts, place: Place, folder: Path, hidden_at_least: int
) -> PublishedLevel:
    """Those of the spec's tables that lie in the folder, or in its `tables`."""
    if not 0 <= hidden_at_least <= MAX_RECORDS:
        raise InputError(f"--hidden-at-least must be a count from 0 up, not {hidden_at_least}.")
    level = (folder / "tables" if (folder / "tables").is_dir() else folder) / place.name
    paths = {
        name: path
        for name in facts.spec.tables
        for suffix in ("csv", "parquet")
        if (path := level / f"{name}.{suffix}").exists()
    }
    if not paths:
        raise InputError(
            f"{level} holds none of the spec's tables, such as {next(iter(facts.spec.tables))}.csv."
            "\nName a folder that is laid out like a release, or choose another --level."
        )
    units = Geography.of(pl.DataFrame(place.columns), [column.name for column in place.columns])
    tables = {
        name: _read(path, facts.schema, facts.schema.marginal(facts.spec.tables[name]), units)
        for name, path in paths.items()
    }
    return PublishedLevel(place, tables, hidden_at_least, noisy=(folder / "privacy.json").exists())


def _read(path: Path, schema: Schema, marginal: Marginal, units: Geography) -> PublishedTable:
    dimensions = [schema.dimensions[index] for index in marginal.attributes]
    names = [*units.columns, *(dimension.name for dimension in dimensions)]
    table = read_any(path, [*names, "count"])
    unguarded = pl.col(pl.String).str.replace(r"^'([=+\-@])", "$1")  # as our own CSV has them
    table = replace(table, frame=table.frame.with_columns(unguarded))

    def refuse(rows: Mask, columns: list[str], problem: str) -> None:
        if rows.any():
            first = table.first(pl.Series(rows))
            where = f"{table.name}, {table.place(first[ROW])}"
            raise InputError(f"{where}: {describe_path(first, columns) or 'the total'} {problem}")

    unit = find_leaves(table, units)
    refuse(unit < 0, [*units.columns], "is not in the geography.\nRemove rows of totals or notes.")
    key, row_keys = np.zeros(len(unit), np.int64), np.zeros(len(marginal), np.int64)
    for index, dimension in zip(marginal.attributes, dimensions, strict=True):
        codes = find_categories(table, dimension)
        refuse(codes < 0, [dimension.name], f"lies outside {dimension.describe()}.\nCorrect it.")
        key = key * len(dimension) + codes
        row_keys = row_keys * len(dimension) + schema.codes(index, marginal.first_cell)
    repeated = np.ones(len(unit), bool)
    repeated[classify([unit, key], len(unit))[1]] = False
    refuse(repeated, names, "comes twice.\nGive each count one row.")
    counts, hidden, unreadable = _counts(table)
    refuse(unreadable, ["count"], "is no whole number.\nLeave a suppressed count empty.")

    row = np.searchsorted(row_keys, key).clip(max=len(marginal) - 1)
    possible = row_keys[row] == key
    return PublishedTable(
        marginal, *(Histogram.tally(unit, row, values * possible) for values in (counts, hidden))
    )


def _counts(table: Table) -> tuple[Ints, Mask, Mask]:
    """The counts, which of them are hidden, and which are neither hidden nor whole."""
    numbers = read_numbers(table, "count").to_numpy()
    marks = table.frame["count"].cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
    hidden = marks.is_in(list(_HIDDEN_MARKS)).to_numpy()
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) <= MAX_RECORDS)
    return np.where(whole, numbers, 0).astype(np.int64), hidden, ~(whole | hidden)
