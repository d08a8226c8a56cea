"""Records that a program passes as arrays: whose rows are whose, and which are kept."""

from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, is_missing
from noisewall.errors import ArgumentError, counted, quoted
from noisewall.privacy.records.bounding import kept_of_each
from noisewall.privacy.records.keys import hashes, unit_keys
from noisewall.spec.model import DataSection

MAX_ROWS = 2**27  # so that no sum of whole numbers overflows


def owners_of(rows: int, ids: Any, rules: DataSection) -> Ints:
    """Return each row's unit, as the place of its first row, or -1 if the row is not kept."""
    if rows > MAX_ROWS:
        raise ArgumentError(f"there are more than {MAX_ROWS:,} rows.\nTake a sample of them.")
    if ids is None and rules.id is not None:
        raise ArgumentError(
            f"the spec protects people, by their key {quoted(rules.id)}.\nPass that column as ids."
        )
    if ids is None:
        return np.arange(rows)
    if (given := np.asarray(ids, object)).shape != (rows,):
        raise ArgumentError("ids does not match the rows.\nPass one key for each row.")
    texts = pl.Series([None if is_missing(key) else str(key) for key in given], dtype=pl.String)
    if (keys := unit_keys(texts, rules.keys == "exact")).has_nulls():
        raise ArgumentError("ids has a missing value, or NA.\nGive every row its person's key.")
    kept = kept_of_each(
        *hashes(keys), [np.arange(rows)], np.ones(rows, np.int64), rules.max_rows or 1
    )
    if rules.max_rows is None and not kept.all():
        raise ArgumentError(
            f"ids repeats {counted(keys.filter(kept == 0).n_unique(), 'key')}, and the guarantee "
            "covers one row.\nKeep one row for each person, or set id and max_rows under [data] in "
            "a spec."
        )
    first = pl.DataFrame({"key": keys}).with_row_index().select(pl.first("index").over("key"))
    return np.where(kept, first.to_series().cast(pl.Int64).to_numpy(), -1)
