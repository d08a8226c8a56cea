"""Noisy statistics of SQL's groups. Each row has one owner and one group, and is bounded before
any statistic sees it; `statistics` gives the sensitivity of each."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from threading import Lock

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Ints, sum_by
from noisewall.compute.database import Database, database_of
from noisewall.errors import InputError, KernelError
from noisewall.io.records import check_not_the_records
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.records.row_bounds import bounded, thinned
from noisewall.privacy.records.rows import Frames, RowWriter
from noisewall.privacy.records.tables import read_table, read_tables, with_one_zero
from noisewall.privacy.session import MeteredMechanism, MeteredSession
from noisewall.privacy.statistics import SIZES, Statistic, size_sql, threshold
from noisewall.spec.fields import PrivateRelation, Relations, RowQuery


class PrivateTables:
    """The private tables of one spec, which are read once. Threads may share them."""

    def __init__(self, declared: Relations, public: Frames | None = None) -> None:
        self._declared, self._reading, self._public = declared, Lock(), public or {}
        self._database = database_of(__name__)
        self._frames: Frames = {}
        self._sizes: dict[str, pl.DataFrame] = {}

    def read(self, for_analyst: bool = False) -> None:
        with self._reading:
            try:
                if not self._frames:
                    frames = read_tables(self._declared, quiet=for_analyst)
                    if len(frames) > 1:  # For one table, the copy would cost more than it saves.
                        self._database = Database({**self._public, **frames})
                    self._frames = frames
            except (Exception, pl.exceptions.PanicException):  # Any message could cite a record.
                if not for_analyst:
                    raise
                raise InputError(
                    "the records cannot be used.\nThe steward sees why by asking without --analyst."
                ) from None

    def read_published(self, relation: PrivateRelation) -> pl.DataFrame:
        """Return the rows of a file that the steward names as public, coded as the records are."""
        for own in self._declared.private:
            check_not_the_records(Path(relation.given), self._declared.folder, own)
        return read_table(self._declared, relation, quiet=False)


class PrivateAggregates(MeteredMechanism):
    """One query. Without a public list of groups, `totals` selects them."""

    def __init__(
        self, tables: PrivateTables, request: Request, price: Guarantee, name: str, query: RowQuery
    ) -> None:
        unit = tables._declared.spec.row_unit
        self._session = MeteredSession(request, replace(price, unit=unit), name)
        tables.read(request.analyst is not None)
        self._writer = RowWriter(query, tables._declared, tables._frames)
        self._query, self._tables, self._groups = query, tables, query.groups
        self._frames: Frames = {}
        self._names, self._has_people = query.key_names, unit.key is not None
        self._one_group = query.groups is not None and query.groups.height == 1
        if query.stages or query.rows.lookups:  # DuckDB cannot plan every subquery.
            empty = {name: frame.clear() for name, frame in tables._frames.items()}
            tables._database.run(self._writer.sql, self._inputs(empty, {}))

    @staticmethod
    def check(request: Request, price: Guarantee, name: str) -> None:
        """Refuse what the ledger would, and read no record."""
        MeteredSession(request, price, name)

    def charge(self, purpose: str) -> None:
        self._session.charge(purpose)

    def totals(
        self, statistics: Sequence[Statistic], budget: Budget, delta: Fraction
    ) -> tuple[pl.DataFrame, list[Ints]]:
        """Return the groups and each statistic, which costs `budget`, as does selecting groups.
        Selected groups have the noisy number of `people` that they were selected by."""
        asked = dict(enumerate([*statistics, *[Statistic("people")] * (self._groups is None)]))
        places = "".join(f", {own.place_sql} AS p{n}" for n, own in asked.items() if own.on_grid)
        sums = (f", {own.total_sql(f'p{n}', self._has_people)} AS m{n}" for n, own in asked.items())
        keys, rows = ", ".join(self._names), f"SELECT *{places} FROM {self._rows()}"
        found = self._run(f"SELECT {keys}{''.join(sums)} FROM ({rows}) GROUP BY {keys}")
        if (groups := self._groups) is None:
            people = found.select(*self._names, people=f"m{len(statistics)}")
            groups = self._select(people.sort(self._names, nulls_last=True), budget, delta)
        self._groups = groups.select(self._names)
        found = self._groups.join(
            found, self._names, "left", nulls_equal=True, maintain_order="left"
        )
        exact = [found[f"m{n}"].fill_null(0).to_numpy() for n in range(len(statistics))]
        return groups, [self._noisy(own, exact[n], budget) for n, own in enumerate(statistics)]

    def sizes(self, value: int, budget: Budget) -> Ints:
        """Count units by the sign and power of two of their least value, and of their greatest."""
        x, counts = Statistic("bounds", value).column, np.zeros((2, 2 * SIZES + 1), np.int64)
        ends = f"SELECT {x} AS low, {x} AS high, w FROM {self._rows()}"
        if self._has_people:
            ends = f"SELECT min({x}) low, max({x}) high, 1 w FROM {self._rows()} GROUP BY person"
        columns = f"{size_sql('low')}, {size_sql('high')}, CAST(sum(w) AS BIGINT)"
        *sides, units = self._run(f"SELECT {columns} FROM ({ends}) WHERE low = low GROUP BY ALL")
        for row, side in zip(counts, sides, strict=True):
            np.add.at(row, side.to_numpy(), units.to_numpy())
        return self._noisy(Statistic("bounds", value), counts, budget)

    def quantiles(self, statistic: Statistic, offsets: Ints, budget: Budget) -> tuple[Ints, Ints]:
        """Return each group's chosen place on the grid, and its rows between the `offsets` from
        that. Each of the two costs `budget`."""
        statistic, keys = statistic._replace(kind="quantile"), ", ".join(self._names)
        part, whole = statistic.rank.as_integer_ratio()
        if self._groups is None or not 0 < part < whole <= 2**20:
            raise KernelError("a quantile needs its groups, and a simple rank")
        rows = self._run(
            f"SELECT {keys}, {statistic.place_sql} AS place, CAST(sum(w) AS BIGINT) AS n "
            f"FROM {self._rows()} WHERE {statistic.column} IS NOT NULL GROUP BY ALL"
        ).join(self._groups.with_row_index("group"), self._names, nulls_equal=True)
        groups, places, weights = rows.sort("group")["group", "place", "n"].to_numpy().T
        starts = np.searchsorted(groups, np.arange(self._groups.height + 1))

        def scores(start: int, stop: int) -> Ints:
            """Minus the rows that a place has too many on either side; its own are on neither."""
            counts = sum_by(places[start:stop], weights[start:stop], statistic.grid.width + 1)
            upto, wanted = np.cumsum(counts), part * counts.sum()
            return -np.maximum(whole * (upto - counts) - wanted, wanted - whole * upto)

        change = statistic.sensitivities(self._query.bounds, self._one_group)
        lists = map(scores, starts, starts[1:])
        chosen = self._session.choose(repr(statistic), lists, change, budget)
        around = np.zeros((len(chosen), len(offsets) + 1), np.int64)
        bins = np.searchsorted(np.sort(offsets), places - chosen[groups], "right")
        np.add.at(around, (groups, bins), weights)
        return chosen, self._noisy(statistic._replace(kind="ranks"), around, budget)

    def _select(self, found: pl.DataFrame, budget: Budget, delta: Fraction) -> pl.DataFrame:
        change = Statistic("people").sensitivities(self._query.bounds, one_group=False)
        noise = budget.noise_for(change[budget.neighbors])
        least = threshold(noise, delta, self._query.bounds.groups)

        def draw(source: NoiseSource) -> Array:
            shown = above_threshold(source, found, noise, least)
            return np.frombuffer(shown.write_ipc(None).getbuffer(), np.uint8)

        cost = Guarantee.of_noise(self._session.unit, noise, change, delta)
        return pl.read_ipc(self._session.answer("groups", cost, draw).tobytes())

    def _noisy(self, statistic: Statistic, exact: Ints, budget: Budget) -> Ints:
        change = statistic.sensitivities(self._query.bounds, self._one_group)
        return self._session.noisy(repr(statistic), exact, change, budget)

    def _rows(self) -> str:
        """Rows are made only after the charge, since running out of memory could tell of them."""
        if not self._session.is_charged:
            raise KernelError("rows are made only after the charge")
        if not self._frames:
            frames = self._inputs(self._tables._frames, self._tables._sizes)
            if self._has_people:
                kept = bounded(self._writer.sql, self._query, frames, self._tables._database)
                frames = {"kept": kept}
            self._frames = frames
        return "(SELECT * FROM kept WHERE w > 0)" if self._has_people else f"({self._writer.sql})"

    def _inputs(self, private: Frames, sizes: dict[str, pl.DataFrame]) -> Frames:
        most = self._tables._declared.spec.data.max_rows or 1
        frames = {**self._query.public, **thinned(self._writer, private, sizes, most)}
        frames = self._tables._database.named_in(self._writer.sql, frames)
        if self._query.stages or self._query.rows.lookups:
            frames |= {n: with_one_zero(frames[n]) for n in frames.keys() & self._query.public}
        return frames

    def _run(self, sql: str) -> pl.DataFrame:
        return database_of(__name__).run(sql, self._frames)


def above_threshold(
    source: NoiseSource, groups: pl.DataFrame, noise: Distribution, least: int
) -> pl.DataFrame:
    """Return the groups and their noisy counts, made anew: no buffer of others may come along."""
    noisy = source.noisy(groups["people"].to_numpy(), noise, "groups")
    shown = groups.with_columns(people=noisy).filter(noisy >= least)
    return pl.DataFrame(shown.to_dict(as_series=False), shown.schema)
