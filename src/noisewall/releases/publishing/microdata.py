"""One row for each record of the estimate."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.compute.arrays import Histogram, Ints, running_starts
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts, keep_counts
from noisewall.compute.sums import tiles_for_sums
from noisewall.errors import InputError
from noisewall.releases.publishing.tables import ROWS_AT_ONCE, coded
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography


def microdata_frames(facts: Facts, leaves: StoredCounts) -> Iterator[pl.DataFrame]:
    """The rows in slices, sorted by all columns."""
    geography, labels = (
        facts.geography,
        facts.schema.labels(facts.schema.marginal(facts.schema.names)),
    )
    order = pl.DataFrame(labels).to_struct().arg_sort().to_numpy() if labels else np.zeros(1, int)
    labels, place_in_order = [coded(label).gather(order) for label in labels], np.argsort(order)
    for tile in leaves.pieces.tiles:
        counts = leaves.read(tile.units).regroup(new_cell=place_in_order)
        columns = [
            path.gather(counts.unit) for path in geography.coded_paths(tile.depth, tile.units)
        ]
        entries = pl.DataFrame(columns + [label.gather(counts.cell) for label in labels])
        starts = running_starts(counts.count)
        for first in range(0, max(starts[-1], 1), ROWS_AT_ONCE):
            repeats = np.diff(starts.clip(first, first + ROWS_AT_ONCE))
            yield entries[np.repeat(np.arange(len(repeats), dtype=np.uint32), repeats)]


def stored_microdata(path: Path, facts: Facts, job: Job) -> StoredCounts:
    geography, counts = facts.geography, read_microdata(path, facts)
    tiles = tiles_for_sums(geography, geography.lowest, len(facts.schema))
    return keep_counts(job.array_store, f"{job.group}/microdata", tiles, counts)


def read_microdata(path: Path, facts: Facts) -> Histogram:
    """The counts of a release's microdata."""
    schema = facts.schema
    try:
        rows = pl.scan_parquet(path, glob=False).group_by(pl.all()).len("count").collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {error}.\nName a finished release.") from None
    cells = _numbers(rows, schema.labels(schema.marginal(schema.names)), path)
    return Histogram.tally(leaves_of(rows, facts.geography, path), cells, rows["count"].to_numpy())


def leaves_of(rows: pl.DataFrame, geography: Geography, path: Path) -> Ints:
    return _numbers(rows, geography.paths(geography.lowest), path)


def _numbers(rows: pl.DataFrame, columns: list[pl.Series], path: Path) -> Ints:
    """Each row's place among the combinations that `columns` list."""
    if not columns:
        return np.zeros(rows.height, np.int64)
    known, names = pl.DataFrame(columns).with_row_index("low"), [c.name for c in columns]
    found = rows.join(known, names, "left", nulls_equal=True, maintain_order="left")["low"]
    if found.has_nulls():
        raise InputError(f"{path} does not match its measurements.\nRestore it from a copy.")
    return found.to_numpy().astype(np.int64)
