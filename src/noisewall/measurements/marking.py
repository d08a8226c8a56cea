"""Parquet files that say so when their noise came from a seed."""

import io
from pathlib import Path

import polars as pl

from noisewall.storage import whole_file

NOT_PRIVATE = "NOT PRIVATE: made with a seed, so anyone can remove the noise. Do not publish."


def parquet_metadata(private: bool) -> dict[str, str]:
    return {} if private else {"noisewall": NOT_PRIVATE}


def write_parquet(path: Path, frame: pl.DataFrame, private: bool = True) -> None:
    buffer = io.BytesIO()  # Polars' own writing hides why a write failed
    frame.write_parquet(buffer, metadata=parquet_metadata(private), statistics=False)
    with whole_file(path) as file:
        file.write(buffer.getbuffer())
