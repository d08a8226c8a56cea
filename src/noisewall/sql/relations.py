"""A table as SQL sees it, and its columns with their public facts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from noisewall.spec.spelling import column_key
from noisewall.sql.ranges import Range
from noisewall.sql.terms import PERSON, SHEET, TIMES, Kind, SqlColumn


@dataclass(frozen=True, eq=False)
class Relation:
    name: str
    stored: str  # its name in DuckDB
    columns: tuple[SqlColumn, ...]
    key: str | None = None  # the column that names a person
    public: pl.DataFrame | None = None  # all its rows, if it is public
    unit_key: str | None = None  # `key`, or that of the table that its rows belong to
    links: tuple[SqlColumn, ...] = ()  # the keys by which its rows refer, or are referred to
    has_one_row_each: bool = False

    @property
    def is_private(self) -> bool:
        return self.public is None and self.stored != SHEET

    @cached_property
    def person(self) -> SqlColumn:
        """The key of a row's owner, which has no value, and is NULL only if the row is missing."""
        stored = f"{self.stored}_person"
        return SqlColumn(
            self.key or "", stored, "truth", nullable=False, identifies=PERSON, is_opaque=True
        )

    @cached_property
    def named(self) -> dict[str, SqlColumn]:
        """All that a query may name. A declared column stands in for the link of its name."""
        own = [*self.links, *self.columns, *[self.person] * bool(self.key)]
        return {column_key(column.name): column for column in own}

    def is_unique(self, columns: frozenset[str]) -> bool:
        """Return whether these columns tell the rows of a public table apart."""
        if not columns:
            return self.public is not None and self.public.height <= 1
        if columns not in self._unique and self.public is not None:
            keys = self.public.select(*columns).drop_nulls()
            self._unique[columns] = keys.n_unique() == keys.height
        return self._unique.get(columns, False)

    @cached_property
    def _unique(self) -> dict[frozenset[str], bool]:
        return {}

    def copied(self, stored: str) -> "Relation":
        """Return it under another name in DuckDB, for a query that uses it again."""
        frames: dict[int, pl.DataFrame] = {}

        def name(old: str) -> str:
            return old.replace(self.stored, stored, 1)

        def frame(old: pl.DataFrame | None) -> pl.DataFrame | None:
            return None if old is None else frames.setdefault(id(old), old.rename(name))

        def column(old: SqlColumn) -> SqlColumn:
            bins, link = (own and column(own) for own in (old.bins, old.link))
            return replace(
                old, stored=name(old.stored), domain=frame(old.domain), bins=bins, link=link
            )

        columns, links = (tuple(map(column, own)) for own in (self.columns, self.links))
        return replace(self, stored=stored, columns=columns, links=links, public=frame(self.public))


def public_relation(
    name: str, stored: str, table: pl.DataFrame, kinds: Mapping[str, Kind] | None = None
) -> Relation:
    """`kinds` says which of its numbers are dates or the like."""
    names = {own: f"{stored}_c{number}" for number, own in enumerate(table.columns)}
    rows = table.rename(names)
    columns = (of_domain(own, names[own], rows, (kinds or {}).get(own)) for own in names)
    return Relation(name, stored, tuple(columns), public=rows)


def of_domain(name: str, stored: str, domain: pl.DataFrame, kind: Kind | None = None) -> SqlColumn:
    """Return the column whose values all stand under `stored` in a public frame."""
    values = domain[stored]
    column = SqlColumn(name, stored, "text", nullable=values.has_nulls(), domain=domain)
    if not values.dtype.is_numeric():
        return replace(column, kind="truth") if values.dtype == pl.Boolean else column
    numbers = values.drop_nulls().to_numpy()
    ends = Range(float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf)))
    whole = (values == values.floor()).all()
    return replace(column, kind=kind if kind in TIMES else "number", range=ends, whole=whole)
