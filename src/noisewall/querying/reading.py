"""Confidential: the private tables, in the types that the spec declares.

Each value is read on its own, and every declared column is checked whatever the query. The errors
and notes are for the steward alone.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Ints, Mask
from noisewall.errors import InputError, counted, quoted
from noisewall.files.categories import find_categories
from noisewall.files.leaves import find_leaves
from noisewall.files.names import as_text, describe_path, distinct_names
from noisewall.files.numbers import read_counts, read_numbers
from noisewall.files.sources import record_paths, unguessed
from noisewall.files.table import ROW, Table, frame_table, read_table
from noisewall.measuring.people import plain_keys
from noisewall.measuring.records import MOST_RECORDS
from noisewall.querying.catalog import Catalog, Relation, grouping, listed_attribute, stored_values
from noisewall.querying.terms import Column
from noisewall.spec.asking import QueryColumn
from noisewall.spec.base import Source
from noisewall.spec.model import Domain
from noisewall.spec.schema import Attribute

WEIGHT = "t0_records"  # how many records a row stands for, if the spec has a count

Frames = dict[str, pl.DataFrame]  # under their names in DuckDB

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class _Read:
    """Columns under their stored names, and the rows that do not fit the spec."""

    values: list[pl.Series]
    unfit: Mask
    names: list[str]  # in the file
    fix: str


def read_private(catalog: Catalog, folder: Path, given: Mapping[str, Any], notes: bool) -> Frames:
    """`given` holds data frames or paths, by table, to use in place of the spec's."""
    spec, frames = catalog.spec, {}
    private = [relation for relation in catalog.relations if relation.public is None]
    for relation in private:
        source: Source = spec.query.private.get(relation.name, spec.data)
        if _takes_any_text(catalog, relation):
            # One record could tip a guess, and so change how many others are read.
            source = unguessed(source)
        tables = _tables(catalog, relation, source, folder, given.get(relation.name))
        parts = [convert(table, catalog, relation, notes) for table in tables]
        frames[relation.stored] = pl.concat(parts, how="vertical_relaxed")
    if WEIGHT in (data := frames[catalog.data.stored]) and data[WEIGHT].sum() > MOST_RECORDS:
        raise InputError(
            f"there are more than {MOST_RECORDS:,} records, which is the limit.\n"
            "Check that [data] count names a column of records, not of weights."
        )
    return _numbered(frames, private) if catalog.data.key else frames


def convert(table: Table, catalog: Catalog, relation: Relation, notes: bool) -> pl.DataFrame:
    """Those of the relation's columns that the table has."""
    columns, fits = [], np.ones(table.frame.height, bool)
    for read in _reads(table, catalog, relation):
        columns += read.values
        if not read.unfit.any():
            continue
        first, fits = table.first(pl.Series(read.unfit)), fits & ~read.unfit
        found = f"{table.name}: {counted(int(read.unfit.sum()), 'row')} did not fit the spec"
        if catalog.spec.data.unknown == "error":
            raise InputError(
                f"{found} (first on {table.place(first[ROW])}: {describe_path(first, read.names)})."
                f'\n{read.fix}, correct the record, or set unknown = "drop" under [data].'
            )
        if notes:
            _log.warning("%s in %s, and will be dropped.", found, quoted(", ".join(read.names)))
    if relation is catalog.data and (count := catalog.spec.data.count) in table.frame.columns:
        columns.append(read_counts(table, str(count), whole=True).cast(pl.Int64).alias(WEIGHT))
        fits &= columns[-1].to_numpy() > 0
    frame = pl.DataFrame(columns)
    return frame if fits.all() else frame.filter(pl.Series(fits))


def _declared_columns(catalog: Catalog, relation: Relation) -> dict[str, QueryColumn]:
    section = catalog.spec.query
    return section.private.get(relation.name, section).columns


def _takes_any_text(catalog: Catalog, relation: Relation) -> bool:
    """Whether misread text would pass without an error."""
    columns = _declared_columns(catalog, relation).values()
    is_open = any(column.type == "text" or column.other is not None for column in columns)
    return is_open or relation.key is not None or catalog.spec.data.unknown == "drop"


def _tables(
    catalog: Catalog, relation: Relation, source: Source, folder: Path, given: Any
) -> Iterator[Table]:
    spec = catalog.spec
    names = [column.name for column in relation.columns]
    if relation is catalog.data:
        names = [name for name in names if name not in (*spec.areas, *spec.groupings)]
        names += filter(None, [spec.data.count])
    names += filter(None, [relation.key])
    if given is not None and not isinstance(given, str | Path):
        yield frame_table(given, names, source)
        return
    if given is None and source.path is None and relation is not catalog.data:
        raise InputError(f'[query.private] {relation.name} has no path.\nAdd path = "...".')
    paths = record_paths(folder, source.path) if given is None else record_paths(Path(), str(given))
    for path in paths:
        yield read_table(path, names, source)


def _reads(table: Table, catalog: Catalog, relation: Relation) -> Iterator[_Read]:
    spec, present = catalog.spec, set(table.frame.columns)
    columns = {column.name: column for column in relation.columns}
    if relation.key is not None and relation.key in present:
        keys = _person_keys(table.frame[relation.key]).alias(relation.person)
        yield _Read([keys], keys.is_null().to_numpy(), [relation.key], "Give each row its key")
    for name, declared in _declared_columns(catalog, relation).items():
        if name in present:
            yield _declared(table, columns[name], declared)
    if relation is not catalog.data:
        return
    if spec.geography and present >= set(spec.level_columns):
        leaves, places = find_leaves(table, catalog.geography), spec.level_columns + spec.areas
        named = [_at(catalog.geography.column(name), leaves, columns[name]) for name in places]
        yield _Read(named, leaves < 0, spec.level_columns, f"Add the unit to {spec.geography.path}")
    for name in filter(present.__contains__, spec.attributes):
        yield _attribute(table, columns[name], spec.attributes[name])
    for name, groups in spec.groupings.items():
        if groups.of in present:
            fine, coarser = grouping(spec, name)
            labels = stored_values(coarser.coarse.column()).gather(coarser.group_of_category)
            codes = _codes(table, fine)
            yield _Read([_at(labels, codes, columns[name])], codes < 0, [groups.of], "Declare it")


def _attribute(table: Table, column: Column, domain: Domain) -> _Read:
    name, fix = column.name, "Add the value to [attributes], or missing = true for an empty one"
    if domain.first is not None and domain.last is not None:
        return _Read(*_whole_numbers(table, column, domain), [name], fix)
    attribute = Attribute.declared(name, domain)
    if column.bins is None:
        codes = _codes(table, attribute)
        return _Read(
            [_at(stored_values(attribute.column()), codes, column)], codes < 0, [name], fix
        )
    codes, numbers = find_categories(table, attribute), read_numbers(table, name)
    # A bin's label, as in published microdata, stands for its lower edge.
    edges = _at(pl.Series([*attribute.edges[:-1], None], dtype=pl.Float64), codes, column)
    values = edges.zip_with(edges.is_null() | numbers.is_null(), numbers)
    return _Read([values, pl.Series(column.bins.stored, codes)], codes < 0, [name], fix)


def _whole_numbers(table: Table, column: Column, domain: Domain) -> tuple[list[pl.Series], Mask]:
    """Of a range, which may be too long to list. What is no number is matched as in a release."""
    (low, high), numbers = column.range, read_numbers(table, column.name).alias(column.stored)
    fits = (numbers.is_between(low, high) & (numbers == numbers.floor())).fill_null(False)
    unfit, strays = np.zeros(len(numbers), bool), (~fits).arg_true()
    if len(strays):
        truths = [value for value in (0, 1) if low <= value <= high] or [int(low)]
        listed = Domain.model_validate({"values": truths, "missing": domain.missing})
        stub = Attribute.declared(column.name, listed)
        codes = _codes(replace(table, frame=table.frame[strays]), stub)
        meant = [v if type(v) is int and low <= v <= high else None for v in stub.categories]
        numbers = numbers.clone().scatter(strays, pl.Series(meant, dtype=pl.Float64).gather(codes))
        unfit[strays.to_numpy()] = codes < 0
    return [numbers], unfit


def _declared(table: Table, column: Column, declared: QueryColumn) -> _Read:
    name, unfit = column.name, np.zeros(table.frame.height, bool)
    if declared.values:
        attribute = listed_attribute(name, declared)
        codes = _codes(table, attribute)
        if attribute.missing is not None:
            codes[codes < 0] = attribute.missing
        values = _at(stored_values(attribute.column()), codes, column)
        return _Read([values], codes < 0, [name], 'Add the value or other = "..." to its column')
    if declared.type == "text":
        text = as_text(table.frame[name]).str.normalize("NFC")
        return _Read([text.alias(column.stored)], unfit, [name], "")
    numbers = read_numbers(table, name).alias(column.stored)
    if len(strays := numbers.is_null().arg_true()):
        empty = Attribute(name, (None,), missing=0)
        unfit[strays.to_numpy()] = _codes(replace(table, frame=table.frame[strays]), empty) < 0
    if declared.type == "whole":
        unfit |= (numbers != numbers.floor()).fill_null(False).to_numpy()
    return _Read([numbers.clip(declared.low, declared.high)], unfit, [name], "Correct its type")


def _codes(table: Table, attribute: Attribute) -> Ints:
    """`find_categories`, with each distinct value looked up once."""
    if table.frame.is_empty():
        return np.zeros(0, np.int64)
    names, places = distinct_names(table, attribute.name)
    rows = np.zeros(len(names), np.int64)
    rows[places] = np.arange(len(places))
    return find_categories(replace(table, frame=table.frame[rows]), attribute)[places]


def _at(values: pl.Series, codes: Ints, column: Column) -> pl.Series:
    """The code -1 gives the last value, in a row that will be refused or dropped."""
    return values.gather(codes).alias(column.stored)


def _person_keys(keys: pl.Series) -> pl.Series:
    """Whole numbers, which are faster, if all are. Either way 7, "007" and "7.0" are one person."""
    numbers = (keys if keys.dtype.is_integer() else as_text(keys)).cast(pl.Int64, strict=False)
    if numbers.null_count() == keys.null_count():
        return numbers
    return numbers.cast(pl.String).fill_null(plain_keys(as_text(keys)))


def _numbered(frames: Frames, relations: list[Relation]) -> Frames:
    """People as numbers that are the same in every table, beside their own numbers."""
    keys = pl.concat(
        [frames[r.stored].select(key=r.person) for r in relations], how="vertical_relaxed"
    )
    people = own = keys["key"]
    if people.dtype == pl.String:
        own = people.cast(pl.Int64, strict=False).fill_null(people.hash().reinterpret(signed=True))
        people = people.cast(pl.Categorical(pl.Categories.random())).to_physical().cast(pl.Int64)
    numbered, start = {}, 0
    for relation in relations:
        frame = frames[relation.stored]
        part, start = slice(start, start + frame.height), start + frame.height
        numbered[relation.stored] = frame.with_columns(
            people[part].alias(relation.person), own[part].alias(relation.own_number)
        )
    return numbered
