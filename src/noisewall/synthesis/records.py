"""CONFIDENTIAL: the records as codes, with each person's rows bounded.

The errors and notes are for the steward alone.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Array, Ints, Mask
from noisewall.errors import InputError, counted, quoted
from noisewall.files.categories import find_categories
from noisewall.files.names import describe_path
from noisewall.files.numbers import read_numbers
from noisewall.files.sources import careful, sections_at
from noisewall.files.table import ROW, Table
from noisewall.measuring.locating import RECORDS, offenders, unknown_value, with_counts
from noisewall.measuring.people import hashed_keys
from noisewall.measuring.records import check_total
from noisewall.measuring.truncation import truncated
from noisewall.spec.model import DataSection
from noisewall.synthesis.columns import Column
from noisewall.synthesis.layout import Layout

_PERSON = ["one", "two"]  # the halves of a hashed key

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class Records:
    """The distinct rows, and how many records each one stands for."""

    codes: list[Array]  # by column
    counts: Ints


@dataclass(frozen=True)
class Reader:
    layout: Layout
    source: DataSection
    folder: Path  # that the source's path is relative to
    data: Any = None  # a table or a path, in place of the source's

    def records(self) -> Records:
        """Records of which no person has more than `max_rows`, or else one."""
        places, key = [str(place) for place in range(len(self.layout.columns))], self.source.id
        keys, parts = _PERSON + places if key else places, []
        for table, codes in self.batches():
            part = pl.DataFrame(dict(zip(places, codes, strict=True)))
            if key:
                people = pl.DataFrame(hashed_keys(table, key, 0)[:, :2], _PERSON, orient="row")
                part = part.hstack(people)
            parts.append(part.with_columns(table.frame[RECORDS]).group_by(keys).sum())
        rows = pl.concat(parts).group_by(keys).sum()
        if key:
            rows = self._bounded(rows.sort(keys), key).group_by(places).agg(pl.sum(RECORDS))
        return Records([rows[place].to_numpy() for place in places], rows[RECORDS].to_numpy())

    def batches(self) -> Iterator[tuple[Table, list[Array]]]:
        """The rows that lie in the domain, with their codes by column."""
        total, name = 0.0, ""
        for batch in self._tables():
            table, name = with_counts(batch, self.source.count), batch.name
            check_total(total := total + float(table.frame[RECORDS].sum()), name)
            yield self._coded(table)
        if total == 0:
            raise InputError(f"{name} has no records.\nExport it again, or correct its path.")

    def _tables(self) -> Iterator[Table]:
        source = self.source
        columns = [*self.layout.names, *filter(None, (source.count, source.id))]
        for section in sections_at(self.folder, careful(source), columns, self.data):
            yield from section.batches()

    def _coded(self, table: Table) -> tuple[Table, list[Array]]:
        codes = [_cells(table, column) for column in self.layout.columns]
        known = np.ones(table.frame.height, bool)
        for column, cells in zip(self.layout.columns, codes, strict=True):
            known &= cells >= 0
            if self.source.unknown != "drop" and not known.all():
                raise _outside(table, column, ~known)
        for rule in self.layout.rules:
            matches = [marked[codes[place]] for place, marked in rule.items()]
            if (impossible := known & np.all(matches, axis=0)).any():
                records, first = offenders(table, impossible)
                values = describe_path(first, [self.layout.names[place] for place in rule])
                raise InputError(
                    f"{table.name}: {records} a combination that [[impossible]] rules out (first "
                    f"on {table.place(first[ROW])}: {values}).\nCorrect the records, or the rule."
                )
        if not known.all():
            records, first = offenders(table, ~known)
            _log.warning(
                "%s: %s a value outside the domain, and will be dropped (first on %s).",
                *(table.name, records, table.place(first[ROW])),
            )
        kept = replace(table, frame=table.frame.filter(known))
        return kept, [cells[known].astype(np.int16) for cells in codes]

    def _bounded(self, rows: pl.DataFrame, key: str) -> pl.DataFrame:
        """The rows are sorted by person and then by codes, so no one else's decide what is kept."""
        owners = rows.select(pl.struct(_PERSON).rle_id()).to_series().to_numpy().astype(np.int64)
        hashes = rows["one"].to_numpy()[np.diff(owners, prepend=-1) > 0]
        counts, most = rows[RECORDS].to_numpy(), self.source.max_rows or 1
        kept = truncated(owners, hashes, np.arange(len(counts)), counts, most)
        if (over := rows.filter(kept < counts).select(_PERSON).unique()).height:
            if self.source.max_rows is None:
                raise self._repeated(over, key)
            lost = counted(int((counts - kept).sum()), "record")
            _log.warning("max_rows leaves out %s of %s.", lost, counted(over.height, "key"))
        return rows.with_columns(pl.Series(RECORDS, kept))

    def _repeated(self, people: pl.DataFrame, key: str) -> InputError:
        for table, _ in self.batches():
            if (found := np.isin(hashed_keys(table, key, 0)[:, 0], people["one"])).any():
                first = table.first(pl.Series(found))
                return InputError(
                    f"{table.name}, {table.place(first[ROW])}: {key} {quoted(first[key])} has more "
                    f"than one record ({counted(people.height, 'key')} in all).\nKeep one record "
                    "for each person, or set max_rows under [data] to the most that may count."
                )
        return InputError("the records changed while they were read.\nRun the command again.")


def _cells(table: Table, column: Column) -> Ints:
    cells = find_categories(table, column.attribute)
    if column.wide:
        fractional = (read_numbers(table, column.name) % 1 != 0).fill_null(False).to_numpy()
        cells[fractional & (cells < len(column.attribute.edges) - 1)] = -1
    return cells


def _outside(table: Table, column: Column, rows: Mask) -> InputError:
    error = unknown_value(table, column.attribute, rows)
    if not column.wide:
        return error
    first, stop = (int(column.attribute.edges[end]) for end in (0, -1))
    whole_numbers = f"the whole numbers {first}..{stop - 1}"
    return InputError(str(error).replace(column.attribute.describe(), whole_numbers, 1))
