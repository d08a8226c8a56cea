"""Refusing files of people and households that disagree. The errors are for the steward alone."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, Mask, add_by, sum_by
from noisewall.errors import InputError, counted, quoted
from noisewall.io.table import ROW, Table
from noisewall.spec.households import Households

MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class LocatedRows:
    """These rows have their leaves and cells, and can still cite their file and line."""

    frame: pl.DataFrame
    files: list[Table]

    def __getitem__(self, column: str) -> Ints:
        return self.frame[column].to_numpy()

    def refuse(self, rows: Mask, problem: str, fix: str) -> None:
        """Refuse any of `rows`. In `problem`, `{key}` stands for the first one's key."""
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


def check_size(records: float, file: str) -> None:
    if records > MAX_ROWS:
        raise InputError(
            f"{file}: with [households], there may be at most {MAX_ROWS:,} records.\n"
            "Release each region by itself."
        )


def check_room(households: Households, members: LocatedRows, rows: LocatedRows) -> None:
    """Refuse a unit whose households cannot hold its residents, where no key links them."""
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


def check_keys(members: LocatedRows, rows: LocatedRows, resident: Mask) -> None:
    keys = rows.frame["key"]
    members.refuse(
        resident & members.frame["key"].is_null().to_numpy(),
        "this person has no household: the key is empty, or a mark such as NA",
        "Fill in the key, or say with residents under [households] who lives in one.",
    )
    rows.refuse(keys.is_null().to_numpy(), "this household has no key, or NA", "Fill it in.")
    rows.refuse(
        ~keys.is_first_distinct().to_numpy(),
        "the household {key} is listed again",
        "List each once. If numbers repeat from place to place, add the level columns to key.",
    )


def check_members(members: LocatedRows, rows: LocatedRows, home: Ints, resident: Mask) -> None:
    members.refuse(
        resident & (home < 0),
        f"the household {{key}} is not in {rows.files[0].name}",
        "Add the household, or correct the key.",
    )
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


def check_sizes(households: Households, rows: LocatedRows, sizes: Ints) -> None:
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
