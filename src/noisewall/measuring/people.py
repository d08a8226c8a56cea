"""Refusing a person who has several records, without holding every key in memory.

Keys are spilled as 128-bit hashes, into buckets that are then checked one by one.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from noisewall.arrays import Array
from noisewall.errors import InputError, counted, quoted
from noisewall.files.sources import Section
from noisewall.files.table import ROW, Table
from noisewall.measuring.locating import RECORDS
from noisewall.work.job import Job
from noisewall.work.shelf import Shelf

PEOPLE_IN_A_BUCKET = 2_000_000


def hashed_keys(table: Table, column: str, section: int) -> Array:
    """A row for each of the table's: two hashes, its section, its row and its records."""
    keys = _keys(table, column)
    hashes = [keys.hash(seed).to_numpy().view(np.int64) for seed in (1, 2)]
    others = [table.frame[name].to_numpy().astype(np.int64) for name in (ROW, RECORDS)]
    return np.column_stack((*hashes, np.full(len(keys), section), *others))


def check_one_record_each(
    job: Job, buckets: list[list[str]], sections: Sequence[Section], column: str
) -> None:
    by_bucket = job.workers.map("Checking keys", partial(_repeats, job.shelf), buckets)
    if not (found := [repeats for repeats in by_bucket if repeats]):
        return
    section, row, _ = min(found)
    for table in sections[section].batches():
        if (is_first := table.frame[ROW] == row).any():
            key = plain_keys(table.frame[column].filter(is_first))[0]
            raise InputError(
                f"{table.name}, {table.place(row)}: {column} {quoted(key)} has more than one "
                f"record ({counted(sum(keys for _, _, keys in found), 'key')} in all), and the "
                "guarantee covers one record.\nKeep one record for each person, or set max_rows "
                "under [data]."
            )
    raise InputError("the records changed while they were read.\nRun the command again.")


def _repeats(shelf: Shelf, names: list[str]) -> tuple[int, int, int] | None:
    """The section and row of the first repeat, and how many keys repeat."""
    people = np.concatenate([np.zeros((0, 5), np.int64), *(shelf.get(n)["people"] for n in names)])
    frame = pl.DataFrame(people, ["one", "two", "section", "row", "records"], orient="row")
    repeats = frame.filter(~pl.struct("one", "two").is_first_distinct() | (pl.col("records") > 1))
    if repeats.is_empty():
        return None
    return repeats["section"][0], repeats["row"][0], repeats.n_unique(["one", "two"])


def plain_keys(keys: pl.Series) -> pl.Series:
    text = keys.cast(pl.String).str.strip_chars().replace("", None)
    return text.str.replace(r"^0*(\d+?)(\.0)?$", "$1")


def _keys(table: Table, column: str) -> pl.Series:
    keys = plain_keys(table.frame[column])
    if keys.has_nulls():
        raise InputError(
            f'{table.name}, column "{column}": {table.place(table.first(keys.is_null())[ROW])} has '
            "no value.\nGive every record its person's key."
        )
    return keys
