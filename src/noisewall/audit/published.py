"""The tables of one level, as an attacker reads them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.compute.arrays import Histogram, Ints, classify
from noisewall.errors import InputError
from noisewall.io.categories import find_categories
from noisewall.io.leaves import find_leaves
from noisewall.io.names import refuse_paths
from noisewall.io.reading import as_public, read_rows
from noisewall.io.records import MAX_RECORDS
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.options import number_within
from noisewall.spec.schema import MAX_CELLS, Marginal, Schema

_HIDDEN_MARKS = ("x", "c", "*", "..", ":", "suppressed")  # besides those of a missing value


@dataclass(frozen=True)
class PublishedTable:
    """One table, by unit and row. A count that is in neither histogram is zero."""

    marginal: Marginal
    counts: Histogram
    hidden: Histogram  # a one for each suppressed count


@dataclass(frozen=True)
class PublishedLevel:
    """The tables of one level, and what an attacker knows of how they were protected."""

    place: Place
    tables: dict[str, PublishedTable]
    hidden_at_least: int = 0
    noisy: bool = False

    @classmethod
    def exact(cls, facts: Facts, place: Place, records: Histogram) -> "PublishedLevel":
        """Return the spec's tables of `records`, which are counted by leaf."""
        marginals = {name: facts.schema.marginal(by) for name, by in _tables(facts, place).items()}
        tables = {
            name: PublishedTable(
                table, records.regroup(place.unit_of_leaf, table.row_of_cell), Histogram.merge([])
            )
            for name, table in marginals.items()
        }
        return cls(place, tables)

    def shown(self, schema: Schema) -> Marginal:
        """Return the table of all attributes that any published table counts by."""
        if (kinds := combinations(schema, names := self.dimensions(schema))) > MAX_CELLS:
            raise InputError(
                f'the tables of level "{self.place.name}" tell {kinds:,} kinds of record apart, '
                f"and records can be rebuilt from at most {MAX_CELLS:,}.\nAudit a spec with fewer "
                "tables, or use `audit link` with a few attributes in --quasi and --sensitive."
            )
        return schema.marginal(names)

    def dimensions(self, schema: Schema) -> list[str]:
        """Return the attributes and groupings that any published table counts by."""
        used = {index for table in self.tables.values() for index in table.marginal.attributes}
        return [schema.dimensions[index].name for index in sorted(used)]

    def summed_to(self, schema: Schema, names: list[str]) -> "PublishedLevel":
        """Return the tables' margins by these attributes. A sum with a hidden part is hidden."""
        sources = {*map(schema.source_of, names)}

        def margin(table: PublishedTable) -> PublishedTable:
            own = (schema.dimensions[index].name for index in table.marginal.attributes)
            marginal = schema.marginal(name for name in own if schema.source_of(name) in sources)
            rows = marginal.row_of_cell[table.marginal.first_cell]
            unit, row, count = table.counts.regroup(new_cell=rows)
            hidden = table.hidden.regroup(new_cell=rows)
            counts = Histogram.tally(unit, row, count * (hidden.at(unit, row) == 0))
            return PublishedTable(marginal, counts, replace(hidden, count=hidden.count.clip(max=1)))

        return replace(self, tables={name: margin(table) for name, table in self.tables.items()})


def combinations(schema: Schema, names: list[str]) -> int:
    """Return how many kinds of record some attributes and groupings tell apart, at most."""
    by_source: dict[str, list[Ints]] = {}
    for name in names:
        by_source.setdefault(schema.source_of(name), []).append(schema.group_of_category(name))
    return math.prod(len(classify(own, len(own[0]))[1]) for own in by_source.values())


def _tables(facts: Facts, place: Place) -> dict[str, list[str]]:
    """Return the spec's tables that are published at a level."""
    if not (tables := facts.tables_at(place.depth)):
        raise InputError(
            f'down_to leaves level "{place.name}" without a table.\nChoose a higher --level.'
        )
    return tables


def read_publication(
    facts: Facts, place: Place, folder: Path, hidden_at_least: int
) -> PublishedLevel:
    """Read those of the spec's tables that lie in the folder, or in its `tables`."""
    number_within("--hidden-at-least", hidden_at_least, 0, MAX_RECORDS)
    level = (folder / "tables" if (folder / "tables").is_dir() else folder) / place.name
    declared = _tables(facts, place)
    paths = {
        name: path
        for name in declared
        for suffix in ("dta", "sav", "xlsx", "csv", "parquet")  # The last that exists is read.
        if (path := level / f"{name}.{suffix}").exists()
    }
    if not paths:
        raise InputError(
            f"{level} holds none of the spec's tables, such as {next(iter(declared))}.csv."
            "\nName a folder that is laid out like a release, or choose another --level."
        )
    units = units_of(place)
    tables = {
        name: _read(path, facts.schema, facts.schema.marginal(declared[name]), units)
        for name, path in paths.items()
    }
    return PublishedLevel(place, tables, hidden_at_least, noisy=(folder / "privacy.json").exists())


def units_of(place: Place) -> Geography:
    """Return a geography whose leaves are the units of a level."""
    return Geography.of(pl.DataFrame(place.columns), [column.name for column in place.columns])


def find_rows(schema: Schema, marginal: Marginal, codes: list[Ints], count: int) -> Ints:
    """Return the marginal's row for each of `count` combinations of codes, or -1 for none."""
    keys, wanted = np.zeros(len(marginal), np.int64), np.zeros(count, np.int64)
    for index, own in zip(marginal.attributes, codes, strict=True):
        size = len(schema.dimensions[index])
        keys = keys * size + schema.codes(index, marginal.first_cell)
        wanted = np.where((own < 0) | (wanted < 0), -1, wanted * size + own)
    rows = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, -1)


def _read(path: Path, schema: Schema, marginal: Marginal, units: Geography) -> PublishedTable:
    """Read one table, or refuse it at its first wrong row."""
    dimensions = [schema.dimensions[index] for index in marginal.attributes]
    names = [*units.columns, *(dimension.name for dimension in dimensions)]
    table = read_rows(path, [*names, "count"], as_public())
    unguarded = pl.col(pl.String).str.replace(r"^'([=+\-@])", "$1")  # Our own CSV guards these.
    table = replace(table, frame=table.frame.with_columns(unguarded))

    refuse = partial(refuse_paths, table)
    unit = find_leaves(table, units)
    refuse(unit < 0, [*units.columns], "is not in the geography.\nRemove rows of totals or notes.")
    codes = [find_categories(table, dimension) for dimension in dimensions]
    for dimension, own in zip(dimensions, codes, strict=True):
        refuse(own < 0, [dimension.name], f"lies outside {dimension.describe()}.\nCorrect it.")
    repeated = ~pl.DataFrame([unit, *codes]).to_struct().is_first_distinct().to_numpy()
    refuse(repeated, names, "comes twice.\nGive each count one row.")

    counts = read_numbers(table, "count").to_numpy()
    marks = as_text(table["count"]).str.to_lowercase().is_in(_HIDDEN_MARKS).fill_null(False)
    hidden = is_missing(table["count"]) | marks.to_numpy()
    whole = (counts == np.floor(counts)) & (np.abs(counts) <= MAX_RECORDS)
    refuse(~(whole | hidden), ["count"], "is no whole number.\nLeave a suppressed count empty.")
    row = find_rows(schema, marginal, codes, len(unit))
    kept = row >= 0  # The other rows count combinations that the spec rules out.
    columns = np.where(whole, counts, 0)[kept], hidden[kept]
    return PublishedTable(marginal, *(Histogram.tally(unit[kept], row[kept], c) for c in columns))
