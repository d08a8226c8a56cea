"""Parquet files that say so when their noise came from a seed."""

import io
from collections.abc import Iterable
from itertools import chain

import polars as pl
import pyarrow.parquet as pq

from noisewall.io.locations import Location
from noisewall.io.storage import whole_file
from noisewall.privacy.guarantee import NOT_PRIVATE


def parquet_metadata(private: bool) -> dict[str, str]:
    return {} if private else {"noisewall": NOT_PRIVATE}


def write_parquet(path: Location, frame: pl.DataFrame, private: bool = True) -> None:
    buffer = io.BytesIO()  # Polars' own writing hides why a write failed
    frame.write_parquet(buffer, metadata=parquet_metadata(private), statistics=False)
    with whole_file(path) as file:
        file.write(buffer.getbuffer())


def write_row_groups(path: Location, groups: Iterable[pl.DataFrame], private: bool) -> None:
    """One file from at least one frame, with a single frame in memory at a time."""
    tables = (frame.to_arrow() for frame in groups)
    first = next(tables)
    # Without a stored Arrow schema, readers see plain text in place of dictionaries.
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    with whole_file(path) as file, pq.ParquetWriter(file, first.schema, **options) as writer:
        writer.add_key_value_metadata(parquet_metadata(private))
        for table in chain([first], tables):
            if table.num_rows:
                writer.write_table(table)
