"""From a steward's records, in any order, to their exact histogram.

Each section is counted by itself and spilled by tile, and then each tile adds up its spills. The
errors are for the steward alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Array, Histogram
from noisewall.errors import InputError, counted
from noisewall.files.leaves import LeafFinder
from noisewall.files.table import ROW, Table, joined
from noisewall.measuring.locating import RECORDS, locate_records, with_counts
from noisewall.measuring.people import PEOPLE_IN_A_BUCKET, check_one_record_each, hashed_keys
from noisewall.measuring.sources import Section, find_sections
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


@dataclass
class _Spills:
    """What one section left on the shelf."""

    file: str = ""
    records: float = 0
    by_tile: list[tuple[Tile, str]] = field(default_factory=list)
    by_bucket: list[tuple[int, str]] = field(default_factory=list)


def count_records(facts: Facts, sections: Sequence[Section], job: Job) -> StoredCounts:
    """The records by leaf and cell, once they are known to agree with the public facts."""
    geography, key = facts.geography, facts.spec.data.id
    tiles = cut_into_tiles(
        geography, geography.lowest, family_costs(geography, geography.lowest, _LEAF_COST)
    )
    buckets = sum(section.rows for section in sections) // PEOPLE_IN_A_BUCKET + 1
    reader = _Reader(facts, LeafFinder(geography), tiles, buckets, job.shelf, job.group)
    spills = job.workers.map("Reading records", reader.spill, [*enumerate(sections)])
    _check_total(total := sum(found.records for found in spills), spills[-1].file)
    if total == 0:
        raise InputError(
            f"{spills[-1].file} has no records.\nExport it again, or correct its path."
        )
    by_tile, by_bucket = defaultdict(list), defaultdict(list)
    for found in spills:
        for tile, name in found.by_tile:
            by_tile[tile].append(name)
        for bucket, name in found.by_bucket:
            by_bucket[bucket].append(name)
    if key:
        check_one_record_each(job, [*by_bucket.values()], sections, key)
    pieces = job.stage("counts", "Counting", partial(_add_up, facts, job.shelf, by_tile), tiles)
    job.shelf.clear(f"{job.group}/spills")
    _check_bounds(facts, pieces)
    return StoredCounts(pieces)


def count_in_memory(facts: Facts, folder: Path, data: Any, workers: Workers) -> Histogram:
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
        spills, edges = _Spills(), [tile.units.start for tile in self.tiles]
        for part, (table, people) in enumerate(self._merged(*numbered, spills)):
            prefix = f"{self.group}/spills/{numbered[0]}/{part}"
            counts = Histogram.tally(*locate_records(table, self.facts, self.finder))
            for index in np.flatnonzero(
                np.diff(np.searchsorted(counts.unit, edges), append=len(counts.unit))
            ):
                tile = self.tiles[index]
                spills.by_tile.append((tile, name := f"{prefix}-tile-{index}"))
                self.shelf.put(
                    name, stored_entries(counts.between(tile.units.start, tile.units.stop), "spill")
                )
            for bucket in np.unique(buckets := people[:, 0] % self.buckets).tolist():
                spills.by_bucket.append((bucket, name := f"{prefix}-bucket-{bucket}"))
                self.shelf.put(name, {"people": people[buckets == bucket]})
        return spills

    def _merged(
        self, number: int, section: Section, spills: _Spills
    ) -> Iterator[tuple[Table, Array]]:
        """The rows in parts, with those that are alike merged, and their hashed keys."""
        spec, nobody = self.facts.spec, np.zeros((0, 5), np.int64)
        merged, people, rows = [], [nobody], 0
        for batch in section.batches():
            batch = with_counts(batch, spec.data.count)
            spills.file = batch.name
            spills.records += float(batch.frame[RECORDS].sum())
            _check_total(spills.records, batch.name)
            if spec.data.id:
                people.append(hashed_keys(batch, spec.data.id, number))
            alike = batch.frame.group_by(spec.level_columns + self.facts.schema.names)
            merged.append(replace(batch, frame=alike.agg(pl.sum(RECORDS), pl.min(ROW))))
            if (rows := rows + merged[-1].frame.height + len(people[-1]) // 4) > _ROWS_AT_ONCE:
                yield joined(merged), np.concatenate(people)
                merged, people, rows = [], [nobody], 0
        if merged:
            yield joined(merged), np.concatenate(people)


def _add_up(facts: Facts, shelf: Shelf, spills: dict[Tile, list[str]], tile: Tile) -> Bundle:
    counts = Histogram.merge(
        read_entries(shelf.get(name), "spill") for name in spills.get(tile, ())
    )
    broken = np.zeros((len(facts.bounds), 2), np.int64)  # how many leaves, and the first
    for row, bound in zip(broken, facts.bounds, strict=True):
        leaves = bound.broken(counts, tile.units)
        row[:] = leaves.sum(), tile.units.start + leaves.argmax()
    return stored_counts(counts, len(tile.units)) | {"broken": broken}


def _check_total(records: float, file: str) -> None:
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
