"""Confidential: exact statistics of the rows that are kept. All sums are of whole numbers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.arrays import Ints
from noisewall.querying.bounding import kept_weights
from noisewall.querying.catalog import Relation
from noisewall.querying.database import Database
from noisewall.querying.grids import LARGEST_POWER, SMALLEST_POWER, Grid
from noisewall.querying.plan import ON_A_GRID, Measurement, Plan
from noisewall.querying.reading import WEIGHT, Frames
from noisewall.querying.terms import Term

SIZES = LARGEST_POWER - SMALLEST_POWER + 1  # on each side of zero

_LARGEST_SUM = 2**62  # clipping there moves no two sums further apart
_MOST_JOINED = 1_000_000  # rows of one person, who could otherwise fill the memory


@dataclass(frozen=True)
class Exact:
    """`rows` is SQL on `frames`. It gives keys, arguments, a weight `w`, and any `person`."""

    rows: str
    frames: Frames
    keys: str
    arguments: dict[Term, str]
    has_people: bool
    database: Database

    @classmethod
    def of(cls, plan: Plan, private: Frames, database: Database) -> "Exact":
        question, first = plan.question, plan.question.source.first
        terms = dict.fromkeys(m.argument for m in plan.measurements if m.argument)
        arguments = {term: f"x{number}" for number, term in enumerate(terms)}
        keys, frames = ", ".join(question.key_names), _tables(plan, private, database)
        named = dict(zip(question.key_names, question.key_sql, strict=True))
        named |= {name: term.sql for term, name in arguments.items()}
        # TRY is a second guard: no expression on the allow-list is known to fail.
        columns = ", ".join(f"TRY({sql}) AS {name}" for name, sql in named.items())
        is_weighted = any(WEIGHT in frame for frame in frames.values())
        columns += f", CAST({f'coalesce({WEIGHT}, 1)' if is_weighted else 1} AS INTEGER) AS w"
        if first.key is None:
            sql = f"SELECT {columns} {question.rows_sql}"
            return cls(sql, frames, keys, arguments, False, database)

        rows = database.run(
            f"SELECT * EXCLUDE (own), CAST(hash(own, {keys}) >> 1 AS BIGINT) AS luck FROM (SELECT "
            f"{columns}, {first.person} AS person, {first.own_number} AS own {question.rows_sql})",
            frames,
        )
        kept = kept_weights(rows, question.key_names, [*arguments.values()], plan.caps)
        frames = {"bounded": rows.with_columns(w=kept)}
        return cls("SELECT * FROM bounded WHERE w > 0", frames, keys, arguments, True, database)

    def totals(
        self, measurements: list[Measurement], grids: dict[Measurement, Grid]
    ) -> pl.DataFrame:
        """Each group that has a kept row: its keys, then a column for each measurement.

        Each is summed on its own grid, which is the one that its noise is made for.
        """
        places = [
            f"{grids[m].place_sql(self.arguments[m.argument])} AS place{number}"
            for number, m in enumerate(measurements)
            if m in grids and m.argument
        ]
        totals = (
            f"CAST(least(greatest(coalesce({self._total(measurement, grids, number)}, 0), "
            f"-{_LARGEST_SUM}), {_LARGEST_SUM}) AS BIGINT) AS m{number}"
            for number, measurement in enumerate(measurements)
        )
        return self._run(
            f"SELECT {', '.join([self.keys, *totals])} "
            f"FROM (SELECT {', '.join(['*', *places])} FROM ({self.rows})) GROUP BY {self.keys}"
        )

    def places(self, term: Term, grid: Grid) -> pl.DataFrame:
        """The keys, a `place` on the grid, and the number `n` of kept rows there."""
        name = self.arguments[term]
        return self._run(
            f"SELECT {self.keys}, {grid.place_sql(name)} AS place, CAST(sum(w) AS BIGINT) AS n "
            f"FROM ({self.rows}) WHERE {name} IS NOT NULL GROUP BY ALL"
        )

    def sizes(self, term: Term) -> Ints:
        """People by the sign and the power of two of their least value, and of their greatest."""
        name = self.arguments[term]
        ends = f"SELECT {name} AS low, {name} AS high, w FROM ({self.rows})"
        if self.has_people:
            ends = f"SELECT min({name}) AS low, max({name}) AS high, 1 AS w FROM ({self.rows})"
            ends += " GROUP BY person"
        found = self._run(
            f"SELECT {_size('low')} AS below, {_size('high')} AS above, "
            f"CAST(sum(w) AS BIGINT) AS n FROM ({ends}) WHERE low IS NOT NULL GROUP BY ALL"
        )
        counts = np.zeros((2, 2 * SIZES + 1), np.int64)
        for row, side in zip(counts, ("below", "above"), strict=True):
            np.add.at(row, found[side].to_numpy() + SIZES, found["n"].to_numpy())
        return counts

    def _total(self, measurement: Measurement, grids: dict[Measurement, Grid], number: int) -> str:
        """A weight and a row's amount are at most 2^31 each, and DuckDB adds in 128 bits."""
        statistic, term = measurement.statistic, measurement.argument
        name = "w" if term is None else self.arguments[term]
        if statistic == "distinct":
            return f"count(DISTINCT {name})"
        if statistic in ("keys", "people") and self.has_people:
            return f"count(DISTINCT CASE WHEN {name} IS NOT NULL THEN person END)"
        if term is None or statistic not in ON_A_GRID:
            return f"sum(CASE WHEN {name} IS NOT NULL THEN w END)"
        grid, place = grids[measurement], f"place{number}"
        if statistic == "sum":
            return f"sum(w * ({place} + ({grid.low})))"
        centred = f"(2 * {place} - {grid.width})"
        if statistic == "centred":
            return f"sum(w * {centred})"
        return f"sum(w * (2 * ({centred} * {centred} // {grid.square_step}) - {grid.square_width}))"

    def _run(self, sql: str) -> pl.DataFrame:
        return self.database.run(sql, self.frames)


def _tables(plan: Plan, private: Frames, database: Database) -> Frames:
    tables = plan.question.source.tables.values()
    frames = {r.stored: private[r.stored] if r.public is None else r.public for r in tables}
    if len(keyed := [relation for relation in tables if relation.key]) > 1:
        most = max(round(_MOST_JOINED ** (1 / len(keyed))), plan.caps.rows)
        for relation in keyed:
            frames[relation.stored] = _thinned(relation, frames[relation.stored], most, database)
    return frames


def _thinned(relation: Relation, rows: pl.DataFrame, most: int, database: Database) -> pl.DataFrame:
    # With one zero, rows that tie in the order are the same in every way.
    numbers = pl.col(pl.Float64)
    rows = rows.with_columns(pl.when(numbers.ne_missing(0)).then(numbers).otherwise(0.0))
    if not (rows[relation.person].unique_counts() > most).any():
        return rows
    values = ", ".join(rows.drop(relation.person).columns)
    turn = f"row_number() OVER (PARTITION BY {relation.person} ORDER BY hash({values}), {values})"
    return database.run(f"SELECT * FROM own QUALIFY {turn} <= {most}", {"own": rows})


def _size(value: str) -> str:
    power = f"ceil(log2(greatest(abs({value}), 1e-300))) - ({SMALLEST_POWER - 1})"
    return f"CAST(sign({value}) * least(greatest({power}, 1), {SIZES}) AS BIGINT)"
