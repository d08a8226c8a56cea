"""From a steward's records to their exact histogram. Its errors are for the steward alone."""

import glob
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Histogram, Ints, Mask
from noisewall.errors import InputError, counted, quoted
from noisewall.files.categories import find_categories
from noisewall.files.delimited import UNICODE
from noisewall.files.numbers import read_counts
from noisewall.files.places import describe_path, find_leaves
from noisewall.files.table import ROW, Table, frame_table, joined, read_batches
from noisewall.spec.facts import Facts
from noisewall.spec.model import DataSection, Spec
from noisewall.spec.schema import Attribute

MOST_RECORDS = 2_000_000_000

_log = logging.getLogger("noisewall")
_RECORDS = "\0records"


def count_records(facts: Facts, folder: Path, data: Any = None) -> Histogram:
    """The records by leaf and cell, once they are known to agree with the public facts."""
    spec = facts.spec
    pieces, people, total = [], [], 0.0
    for batches in _sources(spec, folder, data):
        merged = []
        for batch in batches:
            batch = _with_counts(batch, spec.data.count)
            if (total := total + float(batch.frame[_RECORDS].sum())) > MOST_RECORDS:
                raise InputError(
                    f"{batch.name}: there are more than {MOST_RECORDS:,} records, which is the "
                    "limit.\nCheck that [data] count names a column of records, not of weights."
                )
            if spec.data.id:
                people.append(_people(batch, spec.data.id))
            alike = batch.frame.group_by(spec.level_columns + facts.schema.names)
            merged.append(replace(batch, frame=alike.agg(pl.sum(_RECORDS), pl.min(ROW))))
        pieces.append(_locate(joined(merged), facts))
    if total == 0:
        raise InputError(f"{batch.name} has no records.\nExport it again, or correct its path.")
    if people:
        _check_one_record_each(pl.concat(people), str(spec.data.id))
    histogram = Histogram.merge(pieces)
    _check_bounds(histogram, facts)
    return histogram


def count_microdata(facts: Facts, path: Path) -> Histogram:
    """The rows of someone's microdata, which need not keep the spec's bounds."""
    spec = facts.spec.model_copy(update={"data": DataSection()})
    return count_records(replace(facts, spec=spec, bounds=()), Path(), path)


def _sources(spec: Spec, folder: Path, data: Any) -> Iterable[Iterator[Table]]:
    """The batches of each file."""
    source = spec.data
    columns = [*spec.level_columns, *spec.attributes, *filter(None, (source.count, source.id))]
    if data is not None and not isinstance(data, str | Path):
        return [frame_table(data, columns, source).slices()]
    if source.unknown == "drop" and source.encoding is None:
        # One record could tip a guess, and so have many others dropped.
        source = source.model_copy(update={"encoding": UNICODE})
    paths = _paths(folder, source.path) if data is None else _paths(Path(), str(data))
    return (read_batches(path, columns, source) for path in paths)


def _with_counts(table: Table, column: str | None) -> Table:
    if column is None:
        return replace(table, frame=table.frame.with_columns(pl.lit(1, pl.Int64).alias(_RECORDS)))
    counts = read_counts(table, column, whole=True).cast(pl.Int64).alias(_RECORDS)
    return replace(table, frame=table.frame.with_columns(counts).filter(counts > 0))


def _paths(folder: Path, pattern: str | None) -> list[Path]:
    if pattern is None:
        raise InputError('[data] has no path.\nAdd path = "..." for the records.')
    pattern = str(Path(pattern).expanduser())
    if (folder / pattern).exists() or not glob.has_magic(pattern):
        return [folder / pattern]
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    # A file that is reached twice would count its people twice.
    paths = {(folder / match).resolve(): folder / match for match in matches}
    if not (files := [path for path in paths.values() if path.is_file()]):
        raise InputError(f"no file matches {folder / pattern}.\nCorrect the path under [data].")
    return files


def _locate(table: Table, facts: Facts) -> tuple[Ints, Ints, Ints]:
    """Each row's leaf, cell and number of records."""
    spec, schema = facts.spec, facts.schema
    drop = spec.data.unknown == "drop"

    leaves = find_leaves(table, facts.geography)
    known = leaves >= 0
    if not (drop or known.all()):
        raise _unknown_unit(table, spec, ~known)
    positions = np.zeros(len(leaves), np.int64)
    for index, attribute in enumerate(schema.attributes):
        codes = find_categories(table, attribute)
        known &= codes >= 0
        if not (drop or known.all()):
            raise _unknown_value(table, attribute, ~known)
        positions += codes * schema.stride(index)

    cells = np.minimum(np.searchsorted(schema.positions, positions), len(schema) - 1)
    if (impossible := known & (schema.positions[cells] != positions)).any():
        records, first = _offenders(table, impossible)
        raise InputError(
            f"{table.name}: {records} a combination that [[impossible]] rules out (first on "
            f"{table.place(first[ROW])}: {describe_path(first, schema.names)}).\n"
            "Correct the records, or the rule."
        )
    if not known.all():
        records, first = _offenders(table, ~known)
        _log.warning(
            "%s: %s a unit or value outside the domain, and will be dropped (first on %s).",
            *(table.name, records, table.place(first[ROW])),
        )
    return leaves[known], cells[known], table.frame[_RECORDS].to_numpy()[known]


def _offenders(table: Table, rows: Mask) -> tuple[str, dict[str, Any]]:
    mask = pl.Series(rows)
    number = int(table.frame[_RECORDS].filter(mask).sum())
    return f"{counted(number, 'record')} {'has' if number == 1 else 'have'}", table.first(mask)


def _unknown_unit(table: Table, spec: Spec, rows: Mask) -> InputError:
    records, first = _offenders(table, rows)
    geography = spec.geography.path if spec.geography else ""
    return InputError(
        f"{table.name}: {records} a unit that is missing from the geography (first on "
        f"{table.place(first[ROW])}: {describe_path(first, spec.level_columns)}).\n"
        f"Add the unit to {geography}, correct the record, or remove it if it is a row of totals "
        "or notes."
    )


def _unknown_value(table: Table, attribute: Attribute, rows: Mask) -> InputError:
    records, first = _offenders(table, rows)
    value = first[attribute.name]
    found, fix = quoted(value), "Add the value to [attributes]"
    if value is None or value != value:
        found, fix = "empty", "Declare missing = true for the attribute"
    return InputError(
        f'{table.name}, column "{attribute.name}": {records} a value outside '
        f"{attribute.describe()} (first on {table.place(first[ROW])}: {found}).\n"
        f'{fix}, correct the record, or set unknown = "drop" under [data].'
    )


def _people(table: Table, column: str) -> pl.DataFrame:
    keys = table.frame[column].cast(pl.String).str.strip_chars().replace("", None)
    if keys.has_nulls():
        raise InputError(
            f'{table.name}, column "{column}": {table.place(table.first(keys.is_null())[ROW])} has '
            "no value.\nGive every record its person's key."
        )
    return table.frame.select(
        key=keys.str.replace(r"^0*(\d+?)(\.0)?$", "$1"),
        records=_RECORDS,
        row=ROW,
        file=pl.lit(f"{table.name}, {table.row_word}"),
    )


def _check_one_record_each(people: pl.DataFrame, column: str) -> None:
    repeats = people.filter(~pl.col("key").is_first_distinct() | (pl.col("records") > 1))
    if repeats.height:
        first = repeats.row(0, named=True)
        raise InputError(
            f"{first['file']} {first['row']:,}: {column} {quoted(first['key'])} has more than one "
            f"record ({counted(repeats['key'].n_unique(), 'key')} in all), and the guarantee "
            "covers one record.\nKeep one record for each person."
        )


def _check_bounds(histogram: Histogram, facts: Facts) -> None:
    for bound in facts.bounds:
        if len(leaves := np.flatnonzero(bound.broken(histogram))):
            leaf, count = leaves[0], int(bound.counts(histogram)[leaves[0]])
            limit = f"at most {bound.high[leaf]:,.0f}"
            if count < bound.low[leaf]:
                limit = f"at least {bound.low[leaf]:,.0f}"
            raise InputError(
                f"{bound.place}: the records break this bound in {counted(len(leaves), 'unit')}. "
                f"In {facts.geography.describe(leaf)} it asks for {limit}, and there are "
                f"{count:,}.\nCorrect the records, the bound, or its geography column."
            )
