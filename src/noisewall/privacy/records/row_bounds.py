"""The bounds on a unit's rows in SQL: before tables multiply, and before any statistic is made."""

import math

import numpy as np
import polars as pl

from noisewall.compute.database import Database
from noisewall.privacy.records.bounding import kept_counts
from noisewall.privacy.records.rows import Frames, RowWriter
from noisewall.spec.fields import ContributionBounds, RowQuery

_MAX_JOINED = 1_000_000  # rows of one unit, which could otherwise fill the memory


def thinned(
    writer: RowWriter, private: Frames, sizes: dict[str, pl.DataFrame], max_rows: int
) -> Frames:
    """Return the tables by their names in a query, with fewer rows of each unit whose own could
    multiply past the limit. Unless a table meets itself, at least `max_rows` of each stay.

    `sizes` keeps the number of each unit's rows in each table, for later queries.
    """
    frames = {table: private[table] for table in writer.sources.values()}
    for uses in (own for own in writer.products if len(own) > 1):
        for table in {*uses} - sizes.keys():
            sizes[table] = (
                private[table].group_by(person=f"{table}_person").agg(n=pl.len().cast(float))
            )
        if math.prod(sizes[own]["n"].to_numpy().max(initial=1) for own in uses) <= _MAX_JOINED:
            continue
        joined = pl.concat(sizes[own] for own in uses).group_by("person").agg(pl.col("n").product())
        heavy = joined.filter(pl.col("n") > _MAX_JOINED)["person"]
        most = max(
            int(_MAX_JOINED ** (1 / len(uses)) + 1e-9), max_rows * (len({*uses}) == len(uses))
        )
        for table, rows in [(own, frames[own]) for own in {*uses}]:
            is_heavy = rows[f"{table}_person"].is_in(heavy.implode())
            own, bounds = rows.filter(is_heavy), ContributionBounds(most, 1, most)
            owners, ones = own[f"{table}_person"], np.ones(len(own), int)
            columns = [own[f"{table}_own"], *own.drop(owners.name)]
            kept = kept_counts(owners.to_numpy(), columns, 0, ones, bounds)
            frames[table] = pl.concat([rows.filter(~is_heavy), own.filter(kept > 0)])
    return {
        name: frames[table]
        if name == table
        else frames[table].rename(
            {own: own.replace(table, name, 1) for own in frames[table].columns}
        )
        for name, table in writer.sources.items()
    }


def bounded(sql: str, query: RowQuery, frames: Frames, database: Database) -> pl.DataFrame:
    """Return the rows, with the weights that are kept."""
    hashed = f"CAST(hash(own, {', '.join(query.key_names)}) >> 1 AS BIGINT) AS hashed"
    rows = database.run(f"SELECT {hashed}, * EXCLUDE (own) FROM ({sql})", frames)
    people, counts = rows["person"].to_numpy(), rows["w"].to_numpy()
    kept = kept_counts(people, [*rows.drop("w", "person")], len(query.keys), counts, query.bounds)
    return rows.with_columns(w=kept)
