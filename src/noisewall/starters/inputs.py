"""A folder of records, a geography and a spec, ready for `release`."""

from pathlib import Path

import polars as pl

from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.io.writing import write_table

RECORDS, GEOGRAPHY, SPEC = "persons.parquet", "blocks.csv", "spec.toml"


def check_free(folder: Path) -> None:
    """Refuse a folder that has any of the three files."""
    refuse_to_overwrite(folder / RECORDS, folder / GEOGRAPHY, folder / SPEC)


def write_inputs(folder: Path, records: pl.DataFrame, blocks: pl.DataFrame, spec: str) -> Path:
    """Write the three files, and return the path of the spec."""
    write_table(folder / RECORDS, records)
    write_table(folder / GEOGRAPHY, blocks)
    write_text(folder / SPEC, spec)
    return folder / SPEC
