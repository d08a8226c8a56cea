"""From a steward's records, in any order, to their exact histogram.

Each section is counted by itself and spilled by tile, and then each tile adds up its spills. The
errors are for the steward alone.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Array, Histogram, classify, rank
from noisewall.errors import InputError, counted
from noisewall.files.leaves import LeafFinder
from noisewall.files.sources import Section, find_sections
from noisewall.files.table import ROW, Table, joined
from noisewall.measuring.locating import RECORDS, locate_records, locate_rows, with_counts
from noisewall.measuring.people import PEOPLE_IN_A_BUCKET, check_one_record_each, hashed_keys
from noisewall.measuring.truncation import truncated
from noisewall.spec.facts import Facts
from noisewall.spec.model import DataSection
from noisewall.work.job import Job
from noisewall.work.pieces import Pieces, StoredCounts, read_entries, stored_counts, stored_entries
from noisewall.work.shelf import Bundle, Shelf
from noisewall.work.tiles import Tile, cut_into_tiles, family_costs
from noisewall.work.workers import Workers

MOST_RECORDS = 2_000_000_000

_LEAF_COST = 80
_ROWS_AT_ONCE = 400_000  # once rows that are alike have been merged

_log = logging.getLogger("noisewall")


@dataclass
class _Spills:
    """What one section left on the shelf."""

    file: str = ""
    records: float = 0
    by_tile: list[tuple[Tile, str]] = field(default_factory=list)
    by_bucket: list[tuple[int, str]] = field(default_factory=list)


def count_records(facts: Facts, sections: Sequence[Section], job: Job) -> StoredCounts:
    """The records by leaf and cell, once they are known to agree with the public facts."""
    tiles, data = _tiles(facts), facts.spec.data
    buckets = sum(section.rows for section in sections) // PEOPLE_IN_A_BUCKET + 1
    reader = _Reader(facts, LeafFinder(facts.geography), tiles, buckets, job.shelf, job.group)
    spills = job.workers.map("Reading records", reader.spill, [*enumerate(sections)])
    check_total(total := sum(found.records for found in spills), spills[-1].file)
    if total == 0:
        raise InputError(
            f"{spills[-1].file} has no records.\nExport it again, or correct its path."
        )
    by_bucket = defaultdict(list)
    for bucket, name in (entry for found in spills for entry in found.by_bucket):
        by_bucket[bucket].append(name)
    if data.max_rows:
        work = partial(reader.truncate, data.max_rows)
        spills = job.workers.map("Limiting rows", work, [*by_bucket.items()])
        if left_out := int(total - sum(found.records for found in spills)):
            _log.warning("%s left out, as over max_rows or unknown.", counted(left_out, "record"))
    elif data.id:
        check_one_record_each(job, [*by_bucket.values()], sections, data.id)
    return _added_up(facts, job, [entry for found in spills for entry in found.by_tile])


def store_counts(facts: Facts, counts: Histogram, job: Job) -> StoredCounts:
    """The same for records that are counted already."""
    prefix = f"{job.group}/spills/counted"
    return _added_up(facts, job, _spill_by_tile(counts, _tiles(facts), job.shelf, prefix))


def count_in_memory(facts: Facts, folder: Path, data: Any, workers: Workers) -> Histogram:
    """All records, also those that max_rows would leave out."""
    if (source := facts.spec.data).max_rows:
        source = source.model_copy(update={"id": None, "max_rows": None})
        facts = replace(facts, spec=facts.spec.model_copy(update={"data": source}))
    return count_records(facts, find_sections(facts, folder, data), Job(workers, Shelf())).read()


def count_microdata(facts: Facts, path: Path, workers: Workers) -> Histogram:
    """The rows of someone's microdata, which need not keep the spec's bounds."""
    spec = facts.spec.model_copy(update={"data": DataSection()})
    return count_in_memory(replace(facts, spec=spec, bounds=()), Path(), path, workers)


@dataclass(frozen=True)
class _Reader:
    facts: Facts
    finder: LeafFinder
    tiles: tuple[Tile, ...]
    buckets: int
    shelf: Shelf
    group: str

    def spill(self, numbered: tuple[int, Section]) -> _Spills:
        spills = _Spills()
        for part, (table, people) in enumerate(self._merged(*numbered, spills)):
            prefix = f"{self.group}/spills/{numbered[0]}/{part}"
            if table is not None:
                counts = Histogram.tally(*locate_records(table, self.facts, self.finder))
                spills.by_tile += _spill_by_tile(counts, self.tiles, self.shelf, prefix)
            for bucket in np.unique(buckets := people[:, 0] % self.buckets).tolist():
                spills.by_bucket.append((bucket, name := f"{prefix}-bucket-{bucket}"))
                self.shelf.put(name, {"people": people[buckets == bucket]})
        return spills

    def truncate(self, most: int, bucket: tuple[int, list[str]]) -> _Spills:
        """Spill the records that the people of one bucket keep."""
        people = np.concatenate([self.shelf.get(name)["people"] for name in bucket[1]])
        one, two, leaves, cells, counts = people.T
        owners, firsts = classify(
            (rank(one.view(np.uint64))[0], rank(two.view(np.uint64))[0]), len(one)
        )
        kept = truncated(owners, one[firsts], leaves * len(self.facts.schema) + cells, counts, most)
        prefix, found = (
            f"{self.group}/spills/kept/{bucket[0]}",
            Histogram.tally(leaves, cells, kept),
        )
        return _Spills("", kept.sum(), _spill_by_tile(found, self.tiles, self.shelf, prefix))

    def _merged(
        self, number: int, section: Section, spills: _Spills
    ) -> Iterator[tuple[Table | None, Array]]:
        """The rows in parts, with those that are alike merged, and their hashed keys.

        With max_rows the keys come alone, each with its leaf and cell in place of its origin.
        """
        spec, nobody = self.facts.spec, np.zeros((0, 5), np.int64)
        merged, people, rows = [], [nobody], 0
        for batch in section.batches():
            batch = with_counts(batch, spec.data.count)
            spills.file = batch.name
            spills.records += float(batch.frame[RECORDS].sum())
            check_total(spills.records, batch.name)
            keys = hashed_keys(batch, spec.data.id, number) if spec.data.id else nobody
            if spec.data.max_rows:
                keys[:, 2], keys[:, 3], known = locate_rows(batch, self.facts, self.finder)
                yield None, keys[known]
                continue
            people.append(keys)
            alike = batch.frame.group_by(spec.level_columns + self.facts.schema.names)
            merged.append(replace(batch, frame=alike.agg(pl.sum(RECORDS), pl.min(ROW))))
            if (rows := rows + merged[-1].frame.height + len(keys) // 4) > _ROWS_AT_ONCE:
                yield joined(merged), np.concatenate(people)
                merged, people, rows = [], [nobody], 0
        if merged:
            yield joined(merged), np.concatenate(people)


def _tiles(facts: Facts) -> tuple[Tile, ...]:
    geography, lowest = facts.geography, facts.geography.lowest
    return cut_into_tiles(geography, lowest, family_costs(geography, lowest, _LEAF_COST))


def _spill_by_tile(
    counts: Histogram, tiles: tuple[Tile, ...], shelf: Shelf, prefix: str
) -> list[tuple[Tile, str]]:
    edges, names = np.searchsorted(counts.unit, [tile.units.start for tile in tiles]), []
    for index in np.flatnonzero(np.diff(edges, append=len(counts.unit))):
        units = tiles[index].units
        names.append((tiles[index], name := f"{prefix}-tile-{index}"))
        shelf.put(name, stored_entries(counts.between(units.start, units.stop), "spill"))
    return names


def _added_up(facts: Facts, job: Job, spills: list[tuple[Tile, str]]) -> StoredCounts:
    if facts.spec.data.max_rows or facts.spec.protected_unit == "household":
        # Truncation may take a unit below a bound that its records keep.
        facts = replace(facts, bounds=tuple(bound.without_minimum() for bound in facts.bounds))
    by_tile = defaultdict(list)
    for tile, name in spills:
        by_tile[tile].append(name)
    work = partial(_add_up, facts, job.shelf, by_tile)
    pieces = job.stage("counts", "Counting", work, _tiles(facts))
    job.shelf.clear(f"{job.group}/spills")
    _check_bounds(facts, pieces)
    return StoredCounts(pieces)


def _add_up(facts: Facts, shelf: Shelf, spills: dict[Tile, list[str]], tile: Tile) -> Bundle:
    counts = Histogram.merge(
        read_entries(shelf.get(name), "spill") for name in spills.get(tile, ())
    )
    broken = np.zeros((len(facts.bounds), 2), np.int64)  # how many leaves, and the first
    for row, bound in zip(broken, facts.bounds, strict=True):
        leaves = bound.broken(counts, tile.units)
        row[:] = leaves.sum(), tile.units.start + leaves.argmax()
    return stored_counts(counts, len(tile.units)) | {"broken": broken}


def check_total(records: float, file: str) -> None:
    if records > MOST_RECORDS:
        raise InputError(
            f"{file}: there are more than {MOST_RECORDS:,} records, which is the limit.\n"
            "Check that [data] count names a column of records, not of weights."
        )


def _check_bounds(facts: Facts, counts: Pieces) -> None:
    by_tile = np.array([bundle["broken"] + 0 for bundle in counts])
    for index, bound in enumerate(facts.bounds):
        leaves, firsts = by_tile[:, index].T
        if leaves.any():
            leaf = range(first := firsts[leaves > 0][0], first + 1)
            count = int(bound.counts(StoredCounts(counts).read(leaf), leaf)[0])
            units = counted(int(leaves.sum()), "unit")
            limit = f"at most {bound.high(leaf)[0]:,.0f}"
            if count < bound.low(leaf)[0]:
                limit = f"at least {bound.low(leaf)[0]:,.0f}"
            raise InputError(
                f"{bound.place}: the records break this bound in {units}. "
                f"In {facts.geography.describe(first)} it asks for {limit}, and there are "
                f"{count:,}.\nCorrect the records, the bound, or its geography column."
            )
