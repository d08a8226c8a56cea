"""Reading the table that `[estimate] prior` names. It is public, so messages may cite its rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.compute.arrays import Histogram, Mask
from noisewall.errors import InputError, counted, listing, log, without_notes
from noisewall.io.categories import find_categories, numbers_of
from noisewall.io.copies import confidential_origins, first_shared, origins_of
from noisewall.io.formats.request import alike, find_column
from noisewall.io.leaves import LeafFinder
from noisewall.io.locations import Location
from noisewall.io.names import describe_path
from noisewall.io.reading import Section, as_public, read_batches, sections
from noisewall.io.records import RECORDS, counted_batches
from noisewall.io.table import ROW, Table
from noisewall.spec.column import Column
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.loading import LoadedSpec
from noisewall.spec.model import PriorSection
from noisewall.spec.prior import CodedPrior, packing_of

_SEEDED = "NOT PRIVATE"  # names a column of such output, or starts its Parquet metadata


@dataclass(frozen=True)
class PriorTable:
    """A table in any format, which has been checked not to be the confidential records."""

    name: str
    source: PriorSection
    folder: Path
    microdata: Location | None  # of a release, which is read in place of the source's path
    columns: Sequence[str]
    is_seeded: bool

    @classmethod
    def opened(
        cls, loaded: LoadedSpec, source: PriorSection, microdata: Location | None, data: Any
    ) -> "PriorTable":
        """Read the table's heading. `data` is what the run reads in place of the spec's records."""
        spec, origins = loaded.spec, origins_of(microdata, source, loaded.folder)
        if shared := first_shared(origins, [*confidential_origins(loaded, data)]):
            raise InputError(
                f"{shared} holds the confidential records, and a prior is published without "
                "noise.\nName an earlier release, or a public table that is kept apart from them."
            )
        stored = (own.column for own in spec.attributes.values())
        named = [*filter(None, (*spec.level_columns, *spec.attributes, *stored, source.count))]
        with without_notes():
            head = next(read_batches(microdata, None, as_public(source), loaded.folder, named))
        columns = [column for column in head.frame.columns if column != ROW]
        marks = (_metadata(origin).get(b"noisewall", b"") for origin, _ in origins)
        is_seeded = _SEEDED in columns or any(own.startswith(_SEEDED.encode()) for own in marks)
        name = head.name if len(origins) == 1 else str(source.path)
        return cls(name, source, loaded.folder, microdata, columns, is_seeded)

    def coded(self, facts: Facts) -> CodedPrior:
        """Count its rows by the levels that it has, and the attributes that tables need."""
        schema, geography = facts.schema, facts.geography
        present = {
            own.name: name
            for own in schema.attributes
            if (name := self._first(None if self.microdata else own.stored_as, own.name))
        }
        levels = self._levels(geography)
        if not (present or levels or self.source.count):
            raise InputError(
                f"{self.name} shares no column with the spec. It has: {listing(self.columns)}.\n"
                f"Use the spec's names: {listing([*geography.columns, *schema.names])}."
            )
        used = {schema.source_of(name) for by in facts.spec.tables.values() for name in by}
        attributes = tuple(
            index
            for index, own in enumerate(schema.attributes)
            if own.name in used & present.keys() and not self._is_of_another_time(own, present)
        )
        columns = {name: name for name in levels}
        columns |= {schema.names[index]: present[schema.names[index]] for index in attributes}
        if count := self._count_column(facts):
            columns[count] = count
        depth = geography.depth_of(levels[-1]) if levels else 0
        coder = _Coder(facts, attributes, LeafFinder(geography.down_to(depth, levels)))
        # Rows can only be counted by reading some column.
        batches = counted_batches(self._sections(columns or present), count)
        counts = Histogram.merge(map(coder.count, batches))
        coder.report(self.name, int(counts.count.sum()))
        return CodedPrior(attributes, depth, counts, self.microdata is not None)

    def _first(self, *names: str | None) -> str | None:
        """Return the first of these names that the table has as a column."""
        return next((name for name in names if name and alike(name, self.columns)), None)

    def _sections(self, columns: dict[str, str]) -> list[Section]:
        choices = {column: [name] for column, name in columns.items()}
        return sections(self.microdata, choices, self.source, self.folder)

    def _levels(self, geography: Geography) -> list[str]:
        """Return the level columns from the top, up to the first that it lacks.

        It need not name a top level that has only one unit.
        """
        levels: list[str] = []
        for place, column in enumerate(geography.columns):
            if self._first(column):
                levels.append(column)
            elif geography.depth_of(column) > 0:
                if lower := self._first(*geography.columns[place:]):
                    log.warning(
                        '%s has no column "%s", so the prior does not use "%s" below it.',
                        *(self.name, column, lower),
                    )
                break
        return levels

    def _count_column(self, facts: Facts) -> str | None:
        if self.source.count:
            find_column(self.name, self.source.count, self.columns)
            if alike(self.source.count, [*facts.geography.columns, *facts.schema.names]):
                raise InputError(
                    f'count: "{self.source.count}" is a level or an attribute.\n'
                    "Name the column that says how many records a row stands for."
                )
            return self.source.count
        if self.microdata:
            return None
        stored = [own.stored_as for own in facts.schema.attributes if own.stored_as]
        return self._first(facts.spec.data.count, None if alike("count", stored) else "count")

    @without_notes()
    def _is_of_another_time(self, attribute: Column, present: dict[str, str]) -> bool:
        """Return whether it has dates for this attribute, and all lie outside the range."""
        if not attribute.is_time:
            return False
        has_dates, found = False, self._sections({attribute.name: present[attribute.name]})
        for table in (table for section in found for table in section.batches()):
            moments = numbers_of(table, attribute)
            if (attribute.codes_of_numbers(moments) >= 0).any():
                return False
            has_dates |= not np.isnan(moments).all()
        return has_dates


@dataclass
class _Coder:
    """Codes the batches of a prior, and keeps count of the records that do not fit the spec."""

    facts: Facts
    attributes: tuple[int, ...]
    finder: LeafFinder
    left_out: dict[str, int] = field(default_factory=dict)  # by reason
    examples: dict[str, str] = field(default_factory=dict)

    def count(self, table: Table) -> Histogram:
        schema, units = self.facts.schema, self.finder.find(table)
        codes = {i: find_categories(table, schema.attributes[i]) for i in self.attributes}
        fits = np.ones(len(units), bool)

        def checks() -> Iterator[tuple[str, Sequence[str], Mask]]:
            yield "a unit that the geography lacks", self.finder.geography.columns, units >= 0
            for index, own in codes.items():
                name = schema.names[index]
                yield f'a value that "{name}" lacks', [name], own >= 0
            for rule in schema.linked:
                names = [schema.names[index] for index in rule.classes if index in codes]
                yield "an impossible combination", names, rule.allows(codes)

        for reason, columns, good in checks():
            if (rows := fits & ~good).any():
                self._leave_out(table, rows, reason, columns)
                fits &= good
        kept = dict(enumerate(own[fits] for own in codes.values()))
        cells = packing_of(schema, self.attributes).pack(kept, int(fits.sum()))
        return Histogram.tally(units[fits], cells, table[RECORDS].to_numpy()[fits])

    def _leave_out(self, table: Table, rows: Mask, reason: str, columns: Sequence[str]) -> None:
        records = int(table[RECORDS].to_numpy()[rows].sum())
        self.left_out[reason] = self.left_out.get(reason, 0) + records
        if reason not in self.examples:
            first = table.first(rows)
            self.examples[reason] = f"{table.place(first[ROW])}: {describe_path(first, [*columns])}"

    def report(self, name: str, kept: int) -> None:
        """Warn of the records that were left out, or refuse a prior that lost most of them."""
        if not self.left_out:
            if not kept:
                raise InputError(f"{name} has no records.\nExport it again, or correct its path.")
            return
        lost, reason = (
            sum(self.left_out.values()),
            max(self.left_out, key=self.left_out.__getitem__),
        )
        found = (
            f"{name}: the spec has no place for {lost:,} of its {counted(lost + kept, 'record')}. "
            f"The commonest reason is {reason} (first on {self.examples[reason]})."
        )
        if kept < lost:
            raise InputError(
                f"{found}\nAt least half must fit. Recode that column to the spec's, or remove it."
            )
        log.warning("%s They are left out of the prior.", found)


def _metadata(origin: Location | str) -> dict[bytes, bytes]:
    """Return the keys and values of a Parquet file, and none for any other table."""
    if not isinstance(origin, str):
        with suppress(OSError, pa.ArrowException), origin.open("rb") as file:
            return pq.read_metadata(file).metadata or {}
    return {}
