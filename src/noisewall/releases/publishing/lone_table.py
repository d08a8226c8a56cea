"""A table that is published by itself, outside a release folder."""

from pathlib import Path

import polars as pl

from noisewall.io.storage import write_text
from noisewall.releases.measurements.marking import write_parquet
from noisewall.releases.publishing.tables import as_csv

_MARK = "NOT PRIVATE"


def marked(table: pl.DataFrame, private: bool) -> pl.DataFrame:
    return table if private else table.with_columns(pl.lit(_MARK).alias(_MARK))


def as_text(table: pl.DataFrame, as_json: bool) -> str:
    return table.write_json() if as_json else as_csv(table, private=True).rstrip("\n")


def write_table(path: Path, table: pl.DataFrame, private: bool) -> None:
    """A `marked` table as Parquet, JSON or else CSV, by the extension."""
    if path.suffix.lower() == ".parquet":
        write_parquet(path, table, private)
    else:
        write_text(path, as_text(table, path.suffix.lower() == ".json") + "\n")
