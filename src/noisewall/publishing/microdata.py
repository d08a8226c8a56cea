"""One row for each record of the estimate."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.arrays import Histogram, Ints, running_starts
from noisewall.errors import InputError
from noisewall.measurements.marking import parquet_metadata
from noisewall.spec.facts import Facts
from noisewall.storage import whole_file

_ROWS_AT_ONCE = 1 << 18


def write_microdata(path: Path, facts: Facts, leaves: Histogram, private: bool) -> None:
    """Rows are sorted by all columns, and only a slice of them is in memory at a time."""
    paths = facts.geography.paths(facts.geography.lowest)
    labels = facts.schema.labels(facts.schema.marginal(facts.schema.names))
    if labels:
        order = pl.DataFrame(labels).to_struct().arg_sort().to_numpy()
        labels = [label.gather(order) for label in labels]
        leaves = leaves.regroup(new_cell=np.argsort(order))
    columns = [(_coded(column), leaves.unit) for column in paths]
    columns += [(_coded(column), leaves.cell) for column in labels]
    starts = running_starts(leaves.count)

    def rows_from(first: int) -> pa.Table:
        repeats = np.diff(starts.clip(first, first + _ROWS_AT_ONCE)).astype(np.int64)
        entries = np.repeat(np.arange(len(repeats), dtype=np.uint32), repeats)
        return pl.DataFrame(
            [c.gather(of_entry).gather(entries) for c, of_entry in columns]
        ).to_arrow()

    # Without a stored Arrow schema, readers see plain text in place of dictionaries.
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    schema = rows_from(starts[-1]).schema
    with whole_file(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        writer.add_key_value_metadata(parquet_metadata(private))
        for first in range(0, starts[-1], _ROWS_AT_ONCE):
            writer.write_table(rows_from(first))


def _coded(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    return column.cast(pl.Enum(column.drop_nulls().unique(maintain_order=True)))


def read_microdata(path: Path, facts: Facts) -> Histogram:
    """The counts of a file that `write_microdata` wrote."""
    geography, schema = facts.geography, facts.schema
    try:
        rows = pl.scan_parquet(path, glob=False).group_by(pl.all()).len("count").collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {error}.\nName a finished release.") from None

    def numbers(columns: list[pl.Series]) -> Ints:
        if not columns:
            return np.zeros(rows.height, np.int64)
        known, names = pl.DataFrame(columns).with_row_index("low"), [c.name for c in columns]
        found = rows.join(known, names, "left", nulls_equal=True, maintain_order="left")["low"]
        if found.has_nulls():
            raise InputError(f"{path} does not match its measurements.\nRestore it from a copy.")
        return found.to_numpy().astype(np.int64)

    leaves = numbers(geography.paths(geography.lowest))
    cells = numbers(schema.labels(schema.marginal(schema.names)))
    return Histogram.tally(leaves, cells, rows["count"].to_numpy())
