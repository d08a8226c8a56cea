"""Every table at every level and area, as sums of the lowest level."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from noisewall.arrays import Histogram
from noisewall.measurements.marking import write_parquet
from noisewall.spec.facts import Facts
from noisewall.storage import write_text

_FORMULA = r"^([=+\-@\t\r])"


def tabulate(facts: Facts, leaves: Histogram) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """(level or area, table name, its non-zero rows)."""
    geography, schema = facts.geography, facts.schema
    marginals = {name: schema.marginal(table) for name, table in facts.spec.tables.items()}
    labels = {name: schema.labels(marginal) for name, marginal in marginals.items()}
    places = {
        level: (geography.paths(depth), geography.ancestors(depth, geography.lowest))
        for depth, level in enumerate(geography.levels)
    }
    for area in facts.spec.areas:
        names, unit_of_leaf = geography.area(area)
        places[area] = ([names], unit_of_leaf)
    for place, (paths, unit_of_leaf) in places.items():
        units = leaves.regroup(unit_of_leaf)
        for name, marginal in marginals.items():
            table = units.regroup(new_cell=marginal.row_of_cell)
            columns = [path.gather(table.unit) for path in paths]
            columns += [label.gather(table.cell) for label in labels[name]]
            yield place, name, pl.DataFrame([*columns, pl.Series("count", table.count)])


def write_tables(folder: Path, facts: Facts, leaves: Histogram, private: bool, csv: bool) -> None:
    for place, name, table in tabulate(facts, leaves):
        write_parquet(folder / place / f"{name}.parquet", table, private)
        if csv:
            write_text(folder / place / f"{name}.csv", as_csv(table, private))


def as_csv(table: pl.DataFrame, private: bool) -> str:
    """CSV in which no text can run as a spreadsheet formula."""
    if not private:
        table = table.with_columns(pl.lit("NOT PRIVATE").alias("NOT PRIVATE"))
    header = pl.Series(table.columns).str.replace(_FORMULA, "'$1")
    table = table.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    return table.rename(dict(zip(table.columns, header, strict=True))).write_csv()
