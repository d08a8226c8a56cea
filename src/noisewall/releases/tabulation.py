"""Counts and intervals for districts that a data user draws, from a release folder alone."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, narrow
from noisewall.compute.pieces import keep_counts
from noisewall.compute.sums import tiles_for_sums
from noisewall.compute.workers import workers
from noisewall.errors import InputError, check_among, listing
from noisewall.io.areas import read_areas
from noisewall.io.storage import refuse_to_overwrite
from noisewall.io.writing import marked, write_table
from noisewall.releases.estimation.methods import error_model
from noisewall.releases.estimation.result import PartEstimate
from noisewall.releases.estimation.unbiased import Unbiased
from noisewall.releases.estimation.uncertainty import NORMAL_90
from noisewall.releases.measurements.folder import check_finished
from noisewall.releases.measurements.progress import resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.marginal_sums import sums_of
from noisewall.releases.publishing.microdata import read_microdata
from noisewall.releases.publishing.sums import Areas
from noisewall.releases.strategy.needs import prepare_workers
from noisewall.spec.facts import Facts

_MAX_COUNTS = 50_000_000


def tabulate(
    release: str | Path,
    areas: Any,
    out: str | Path | None = None,
    *,
    tables: Sequence[str] = (),
    column: str | None = None,
    unbiased: bool = False,
    progress: bool = False,
) -> pl.DataFrame:
    """Count a release's tables in areas of your own. It needs only the published folder.

    Args:
        release: The folder of a finished release.
        areas: A file or a data frame with the release's level columns, from the top down to any
            level, and a column of area names. Units that it leaves out are in no area.
        out: A new CSV, Parquet or JSON file to write the result to.
        tables: The names of the tables to count. The default is all that are published for the
            smallest units.
        column: The column of area names, if `areas` has several other columns.
        unbiased: Whether to give linear unbiased estimates, which may be negative or fractional, in
            place of sums of the microdata.
        progress: Whether to show progress bars.

    Returns:
        A row for each table, area and category, zeros included. Its columns are `table` (or
        `table_`, if an attribute has that name), the area, the attributes, `count`, and the ends of
        a 90% interval, `low` and `high`. An attribute that a table lacks is null.

    Raises:
        InputError: The release is unfinished or damaged, `areas` does not fit its geography, a
            table is unknown, too large or not published for the smallest units, or `out` exists.

    Example:
        >>> import noisewall, polars as pl
        >>> towns = pl.DataFrame({"town": ["Ayr", "Bath", "Cork"], "coast": ["yes", "no", "yes"]})
        >>> towns.write_csv("towns.csv")
        >>> spec = {
        ...     "name": "visits",
        ...     "geography": {"path": "towns.csv", "levels": ["town"]},
        ...     "tables": {"total": []},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"town": ["Ayr", "Bath", "Cork"] * 100})
        >>> done = noisewall.release(spec, "visits", data=records, ledger="ledger.sqlite")
        >>> noisewall.tabulate(done.path, towns)["coast"].to_list()
        ['no', 'yes']
    """
    refuse_to_overwrite(out)
    measurements = Measurements.completed(Path(release))
    check_finished(Path(release))
    facts, known = measurements.facts, measurements.facts.spec.tables
    tables = _chosen_tables(facts, [tables] if isinstance(tables, str) else tables)
    names, area_of_leaf = read_areas(areas, facts.geography, column)
    table_column = "table"
    while table_column in facts.spec.dimensions:
        table_column += "_"
    if names.name in (table_column, "count", "low", "high", *facts.spec.dimensions):
        raise InputError(f'the result has a column "{names.name}" already.\nRename your column.')
    own = _areas(measurements, names, area_of_leaf)
    marginals = {name: facts.schema.marginal(known[name]) for name in tables}
    units = facts.geography.size(facts.geography.lowest) if unbiased else len(names)
    if too_large := [name for name, table in marginals.items() if units * len(table) > _MAX_COUNTS]:
        raise InputError(
            f"{listing(too_large)}: more than {_MAX_COUNTS:,} counts would be worked out.\n"
            "Choose smaller tables with --table."
        )

    with tempfile.TemporaryDirectory() as scratch, workers(progress) as pool:
        prepare_workers(pool, measurements)
        measurements.verify(pool)
        job = resumable_job(Path(scratch), pool)
        linear = Unbiased(measurements, job) if unbiased else None
        model = None if unbiased else error_model(measurements, job)
        counts = read_microdata(Path(release, "microdata.parquet"), facts)
        tiles = tiles_for_sums(facts.geography, facts.geography.lowest, facts.schema.combinations)
        leaves = keep_counts(job.array_store, f"{job.group}/microdata", tiles, counts)
        sums = sums_of(job, PartEstimate(measurements, leaves, model), [*marginals.values()], own)

        def frame_of(name: str) -> pl.DataFrame:
            frame = sums.area_frame(marginals[name], 0, names, zeros=True)
            if linear is not None:
                estimate, variance = linear.areas(marginals[name], area_of_leaf)
                if own.noise is not None and len(marginals[name]) == 1:
                    variance = variance * own.noise / (variance + own.noise)
                count, margin = estimate.ravel(), NORMAL_90 * np.sqrt(variance.ravel())
                frame = frame.with_columns(count=count, low=count - margin, high=count + margin)
            return frame.with_columns(pl.lit(name).alias(table_column))

        frame = pl.concat(map(frame_of, tables), how="diagonal")
    attributes = [name for name in facts.spec.dimensions if name in frame.columns]
    frame = frame[[table_column, names.name, *attributes, "count", "low", "high"]]
    frame = marked(frame, measurements.private)
    if out is not None:
        write_table(Path(out), frame, measurements.private)
    return frame


def _chosen_tables(facts: Facts, names: Sequence[str]) -> list[str]:
    """Return the named tables, or else all that reach the smallest units."""
    geography, chosen = facts.geography, names or facts.tables_at(None) or facts.spec.tables
    for name in chosen:
        check_among(name, facts.spec.tables, f'the release has no table "{name}"')
        if (depth := facts.deepest(name)) < geography.lowest:
            raise InputError(
                f'the table "{name}" is published only down to "{geography.levels[depth]}", and '
                f'areas are made of "{geography.levels[-1]}".\nAdd up its published counts instead.'
            )
    return [*dict.fromkeys(chosen)]


def _areas(measurements: Measurements, names: pl.Series, area_of_leaf: Ints) -> Areas:
    """Return the user's areas. Those that equal a published level or column get its intervals."""
    geography = measurements.facts.geography
    own = Areas(names.name, None, narrow(area_of_leaf))
    for name in reversed(measurements.facts.spec.areas):
        if np.array_equal(geography.area(name)[1], area_of_leaf):
            return replace(own, noise=Areas.published(measurements.plan, name).noise)
    for depth in reversed(geography.depths):
        if np.array_equal(geography.ancestors(depth, geography.lowest), area_of_leaf):
            return replace(own, depth=depth)
    return own
