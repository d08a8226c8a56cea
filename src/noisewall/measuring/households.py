"""From a steward's people and households to their exact histograms. Both are held in memory.

The errors are for the steward alone.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.arrays import Ints, Mask, add_by, sum_by
from noisewall.errors import InputError, counted, quoted
from noisewall.files.leaves import LeafFinder
from noisewall.files.sources import Section, sections_at, unguessed
from noisewall.files.table import ROW, Table
from noisewall.measuring.locating import RECORDS, locate_records, with_counts
from noisewall.measuring.people import plain_keys
from noisewall.measuring.truncation import truncated
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households
from noisewall.spec.population import Homes, People, Population

MOST_ROWS = 50_000_000

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class _Rows:
    """Located rows, which can still say where they came from."""

    frame: pl.DataFrame
    files: list[Table]

    def __getitem__(self, column: str) -> Ints:
        return self.frame[column].to_numpy()

    def refuse(self, rows: Mask, problem: str, fix: str) -> None:
        """`{key}` in `problem` stands for that of the first of the rows."""
        if rows.any():
            first = self.frame.row(int(rows.argmax()), named=True)
            key = quoted(str(first.get("key")).replace("\0", " "))
            raise InputError(
                f"{self.place(int(rows.argmax()))}: {problem.replace('{key}', key)} "
                f"({counted(int(rows.sum()), 'row')} in all).\n{fix}"
            )

    def place(self, index: int) -> str:
        file = self.files[self.frame["file"][index]]
        return f"{file.name}, {file.place(self.frame[ROW][index])}"


def read_population(households: Households, folder: Path, data: Any = None) -> Population:
    """All people and households, once they are known to agree with each other."""
    section, people, own = households.section, households.people, households.own
    source, has_file = people.spec.data, section.path is not None
    named = [*section.key, *([] if has_file else own.schema.names), source.count, source.id]
    columns = [*people.spec.level_columns, *people.schema.names, *filter(None, named)]
    # A guessed encoding would let one record change the keys of others, and so who is kept.
    sections = sections_at(folder, unguessed(source) if section.key else source, columns, data)
    members = _read(
        sections, people, None if has_file else households, section.key, source.count, source.id
    )
    if members.frame.is_empty():
        raise InputError(f"{members.files[-1].name} has no records.\nExport it again.")
    if source.id:
        ids = members.frame["id"]
        members.refuse(ids.is_null().to_numpy(), f"{source.id} is empty", "Give everyone a key.")
        members.refuse(
            ~ids.is_first_distinct().to_numpy() | (members["count"] > 1),
            f"this {source.id} has more than one record",
            "Keep one record for each person.",
        )
    rows = None
    if has_file:
        named = [*section.key, section.count]
        columns = [*own.spec.level_columns, *own.schema.names, *filter(None, named)]
        sections = sections_at(folder, unguessed(section) if section.key else section, columns)
        rows = _read(sections, own, None, section.key, section.count, None)
    if rows is not None and not households.linked:
        return _unlinked(households, members, rows)
    return _linked(households, members, rows)


def within_cap(population: Population, cap: int) -> People:
    """The people, with at most `cap` of each household."""
    people, hashes = population.people, population.homes.hashes
    inside, counts = people.home >= 0, people.count.copy()
    counts[inside] = truncated(
        people.home[inside], hashes, people.cell[inside], counts[inside], cap
    )
    if left_out := int((people.count - counts).sum()):
        over = counted(int((population.homes.size > cap).sum()), "household")
        _log.warning(
            "%s over max_size: %s left out wherever the cap applies.",
            *(over, counted(left_out, "member")),
        )
    return replace(people, count=counts)


def _read(
    sections: Sequence[Section],
    facts: Facts,
    also: Households | None,
    key: list[str],
    count: str | None,
    person: str | None,
) -> _Rows:
    """With `also`, residents have the attributes of their household too."""
    finder, frames, rows = LeafFinder(facts.geography), [], 0.0
    files: list[Table] = []
    for batch in (batch for section in sections for batch in section.batches()):
        batch = with_counts(batch, count)
        if (rows := rows + float(batch.frame[RECORDS].sum())) > MOST_ROWS:
            raise InputError(
                f"{batch.name}: with [households], there may be at most {MOST_ROWS:,} records.\n"
                "Release each region by itself."
            )
        leaves, cells, counts = locate_records(batch, facts, finder)
        columns = {"leaf": leaves, "cell": cells, "count": counts, ROW: batch.frame[ROW]}
        frame = pl.DataFrame(columns).with_columns(file=len(files))
        if also is not None:
            resident, own = also.residents[cells], np.zeros_like(cells)
            residents = replace(batch, frame=batch.frame.filter(resident))
            own[resident] = locate_records(residents, also.own, finder)[1]
            frame = frame.with_columns(own=own)
        if key:
            parts = pl.DataFrame(plain_keys(batch.frame[name]) for name in key)
            frame = frame.hstack(parts.select(key=pl.concat_str(pl.all(), separator="\0")))
        if person:
            frame = frame.with_columns(id=plain_keys(batch.frame[person]))
        frames.append(frame)
        files.append(replace(batch, frame=pl.DataFrame()))
    return _Rows(pl.concat(frames, rechunk=True), files)


def _unlinked(households: Households, members: _Rows, rows: _Rows) -> Population:
    geography = households.people.geography
    leaves, cells = (np.repeat(rows[column], rows["count"]) for column in ("leaf", "cell"))
    size = geography.size(geography.lowest)
    counts = members["count"] * households.residents[members["cell"]]
    residents = sum_by(members["leaf"], counts, size)
    least, most = (
        add_by(leaves, n[cells], size) for n in (households.smallest, households.largest)
    )
    if (wrong := (residents < least) | (residents > most)).any():
        leaf = int(wrong.argmax())
        homes = int(households.occupied[cells[leaves == leaf]].sum())
        raise InputError(
            f"{rows.files[0].name}: the households cannot hold the residents in "
            f"{counted(int(wrong.sum()), 'unit')}. In {geography.describe(leaf)} there are "
            f"{counted(int(residents[leaf]), 'resident')} and "
            f"{counted(homes, 'occupied household')}.\nCorrect the files, or residents, occupied "
            "or max_size under [households]."
        )
    nobody = np.full(members.frame.height, -1)
    people = People(members["leaf"], members["cell"], members["count"], nobody)
    return Population(people, Homes(leaves, cells, np.zeros_like(cells)))


def _linked(households: Households, members: _Rows, rows: _Rows | None) -> Population:
    resident = households.residents[members["cell"]]
    members.refuse(
        resident & members.frame["key"].is_null().to_numpy(),
        "this person has no household",
        "Fill in the key, or say with residents under [households] who lives in one.",
    )
    if rows is None:
        firsts = members.frame.filter(resident).unique("key", keep="first", maintain_order=True)
        rows = replace(members, frame=firsts.with_columns(cell="own"))
    keys = rows.frame["key"]
    rows.refuse(keys.is_null().to_numpy(), "this household has no key", "Fill it in.")
    rows.refuse(
        ~keys.is_first_distinct().to_numpy(),
        "the household {key} is listed again",
        "List each once. If numbers repeat from place to place, add the level columns to key.",
    )
    numbered = pl.DataFrame({"key": keys, "home": np.arange(len(keys))})
    found = members.frame.join(numbered, "key", "left", maintain_order="left")["home"]
    home = np.where(resident, found.fill_null(-1).to_numpy(), -1)
    members.refuse(
        resident & (home < 0),
        f"the household {{key}} is not in {rows.files[0].name}",
        "Add the household, or correct the key.",
    )
    _check_members(members, rows, home)
    cells, sizes = rows["cell"], sum_by(home[resident], members["count"][resident], len(keys))
    _check_sizes(households, rows, sizes)
    people = People(members["leaf"], members["cell"], members["count"], home)
    return Population(people, Homes(rows["leaf"], cells, sizes, keys.hash(1).to_numpy()))


def _check_members(members: _Rows, rows: _Rows, home: Ints) -> None:
    alike = {
        "leaf": (
            "lies in another unit",
            "Put all members in one unit. If numbers repeat from place to place, add the level "
            "columns to key.",
        ),
        "own": ("has other attributes", "Give all members the same attributes of the household."),
    }
    for column in filter(members.frame.columns.__contains__, alike):
        if (differs := (home >= 0) & (members[column] != np.append(rows[column], 0)[home])).any():
            elsewhere = rows.place(int(home[differs.argmax()]))
            problem, fix = alike[column]
            members.refuse(differs, f"the household {{key}} {problem} in {elsewhere}", fix)


def _check_sizes(households: Households, rows: _Rows, sizes: Ints) -> None:
    cells, own = rows["cell"], households.own
    occupied = households.occupied[cells]
    rows.refuse(
        occupied & (sizes == 0),
        "the household {key} has no members",
        "Add them, or say with occupied under [households] which households have any.",
    )
    rows.refuse(
        ~occupied & (sizes > 0),
        "the household {key} has members, but is not occupied",
        "Correct it, or occupied under [households].",
    )
    for number, limits in enumerate(households.section.sizes, 1):
        outside = (sizes < (limits.at_least or 0)) | (sizes > (limits.at_most or np.inf))
        rows.refuse(
            occupied & own.schema.matching(limits.where, "")[cells] & outside,
            f"the size of the household {{key}} breaks [[households.sizes]] number {number}",
            "Correct the records, or the limit.",
        )
