"""The microdata: one row for each record or household of the estimate."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.compute.arrays import Histogram, Ints, running_starts
from noisewall.compute.pieces import StoredCounts
from noisewall.errors import InputError
from noisewall.releases.estimation.amounts.estimate import Valued
from noisewall.releases.publishing.tables import ROWS_AT_ONCE, coded, table_frame
from noisewall.spec.amounts import amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography, take
from noisewall.spec.household_rules import KEY, SIZE
from noisewall.spec.households import Households
from noisewall.spec.population import Population


def microdata_frames(
    facts: Facts, leaves: StoredCounts, valued: Valued | None = None
) -> Iterator[pl.DataFrame]:
    """Yield a row for each record, in slices, sorted by all columns but the amounts."""
    schema = facts.schema.wide
    columns = [attribute.column() for attribute in schema.attributes]
    orders = [column.alias("").arg_sort().to_numpy() for column in columns]
    labels = [coded(column)[order] for column, order in zip(columns, orders, strict=True)]
    ranks = [*map(np.argsort, orders)]
    passed = 0  # records
    for tile in leaves.pieces.tiles:
        unit, cell, count = leaves.read(tile.units)
        codes = {index: own[facts.schema.codes(index, cell)] for index, own in enumerate(ranks)}
        order = np.lexsort((*schema.packing.pack(codes, len(unit)).T[::-1], unit))
        paths = facts.geography.coded_paths(tile.depth, tile.units)
        entries = take(paths, unit[order]) + [own[codes[n][order]] for n, own in enumerate(labels)]
        starts = running_starts(count[order])
        shifts, passed = passed + running_starts(count)[order] - starts[:-1], passed + starts[-1]
        for first in range(0, max(starts[-1], 1), ROWS_AT_ONCE):
            repeats = np.diff(starts.clip(first, first + ROWS_AT_ONCE))
            rows = np.arange(len(repeats), dtype=np.uint32).repeat(repeats)
            values = (
                valued.columns(shifts[rows] + np.arange(first, first + len(rows))) if valued else []
            )
            yield pl.DataFrame(take(entries, rows) + values)


def housed_microdata(households: Households, population: Population) -> dict[str, pl.DataFrame]:
    """Return by file name the households, and the people too if they are linked to them."""
    homes, people, geography = population.homes, population.people, households.people.geography
    paths, keys = geography.coded_paths(geography.lowest), np.arange(len(homes.leaf)) + 1
    rows, sizes = Histogram(homes.leaf, homes.cell, keys), {SIZE: homes.size}
    frame = table_frame(
        paths, _cell_labels(households.own), rows, sizes if households.linked else {}
    )
    frames = {"households": pl.DataFrame([pl.Series(KEY, keys), *frame])}
    if households.linked:
        schema, places = households.people.schema, [column[people.leaf] for column in paths]
        labels = [
            own.column()[schema.codes(n, people.cell)] for n, own in enumerate(schema.attributes)
        ]
        frame = pl.DataFrame(places + labels)
        key = pl.Series(KEY, people.home + 1).replace(0, None)
        frames["microdata"] = frame.with_columns(key).sort(pl.all())
    return frames


def read_microdata(path: Path, facts: Facts) -> Histogram:
    """Return the counts of a release's microdata, by leaf and cell."""
    return Histogram.tally(*_entries(path, facts, [])[:3])


def read_valued(path: Path, facts: Facts) -> Valued:
    """Return the records of a release's microdata with their amounts, if it has any."""
    amounts = amounts_of(facts.spec)
    leaves, cells, counts, rows = _entries(path, facts, [*amounts])
    order = np.lexsort((*np.atleast_2d(cells.T)[::-1], leaves))
    values = {
        name: np.rint(rows[name][order].explode().cast(pl.Float64).to_numpy() / float(own.step))
        for name, own in amounts.items()
    }
    return Valued(Histogram(leaves[order], cells[order], counts[order]), amounts, values)


def _entries(path: Path, facts: Facts, listed: list[str]) -> tuple[Ints, Ints, Ints, pl.DataFrame]:
    """Return the leaf, cell and count of each kind of record, with lists of some columns."""
    try:
        scan = pl.scan_parquet(path, glob=False)
        names, own = scan.collect_schema().names(), {*facts.spec.level_columns, *facts.schema.names}
        keys = [place for place, name in enumerate(names) if name in own]
        lists = (pl.nth(names.index(name)) for name in listed)
        rows = scan.group_by(pl.nth(keys)).agg(pl.len().alias("count"), *lists).collect()
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {error}.\nName a finished release.") from None
    codes = [_numbers(rows, [attribute.column()], path) for attribute in facts.schema.attributes]
    cells, possible = facts.schema.cells_of(codes, rows.height)
    if not possible.all():
        raise _mismatch(path)
    return (
        leaves_of(rows, facts.geography, path),
        cells,
        rows["count"].to_numpy().astype(np.int64),
        rows,
    )


def leaves_of(rows: pl.DataFrame, geography: Geography, path: Path) -> Ints:
    """Return the leaf of each row of a published file."""
    return _numbers(rows, geography.paths(geography.lowest), path)


def _cell_labels(facts: Facts) -> list[pl.Series]:
    return facts.schema.labels(facts.schema.marginal(facts.schema.names))


def _numbers(rows: pl.DataFrame, columns: list[pl.Series], path: Path) -> Ints:
    """Return each row's place among the combinations that `columns` list."""
    if not columns:
        return np.zeros(rows.height, np.int64)
    # Polars would take a name such as "^x$" for a pattern, so the columns go by number.
    known = pl.DataFrame({f"{number}": column for number, column in enumerate(columns)})
    given = pl.DataFrame({f"{number}": rows[column.name] for number, column in enumerate(columns)})
    found = given.join(
        known.with_row_index(), known.columns, "left", nulls_equal=True, maintain_order="left"
    )["index"]
    if found.has_nulls():
        raise _mismatch(path)
    return found.to_numpy().astype(np.int64)


def _mismatch(path: Path) -> InputError:
    return InputError(f"{path} does not match its measurements.\nRestore it from a copy.")
