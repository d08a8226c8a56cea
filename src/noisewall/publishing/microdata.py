"""One row for each record of the estimate."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.arrays import Histogram, running_starts
from noisewall.measurements.marking import parquet_metadata
from noisewall.spec.facts import Facts
from noisewall.storage import whole_file

_ROWS_AT_ONCE = 1 << 19


def write_microdata(path: Path, facts: Facts, leaves: Histogram, private: bool) -> None:
    """Rows are sorted by all columns, and only a slice of them is in memory at a time."""
    paths = facts.geography.paths(facts.geography.lowest)
    labels = facts.schema.labels(facts.schema.marginal(facts.schema.names))
    if labels:
        order = pl.DataFrame(labels).to_struct().arg_sort().to_numpy()
        labels = [label.gather(order) for label in labels]
        leaves = leaves.regroup(new_cell=np.argsort(order))
    columns = [(column, leaves.unit) for column in paths] + [(c, leaves.cell) for c in labels]
    sources = [(_compact(column), entries) for column, entries in columns]
    schema = pa.schema(
        [
            (column.name, source.type)
            for (column, _), (source, _) in zip(columns, sources, strict=True)
        ]
    )

    starts = running_starts(leaves.count)
    # Without a stored Arrow schema, readers see plain text in place of dictionaries.
    with (
        whole_file(path) as file,
        pq.ParquetWriter(
            file, schema, compression="zstd", store_schema=False, write_statistics=False
        ) as writer,
    ):
        writer.add_key_value_metadata(parquet_metadata(private))
        for first in range(0, starts[-1], _ROWS_AT_ONCE):
            repeats = np.diff(np.clip(starts, first, first + _ROWS_AT_ONCE))
            arrays = [
                source.take(pl.Series(np.repeat(entries, repeats)).to_arrow())
                for source, entries in sources
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))


def _compact(column: pl.Series) -> pa.Array:
    array = column.to_arrow()
    return array.cast(pa.string()).dictionary_encode() if column.dtype == pl.String else array
