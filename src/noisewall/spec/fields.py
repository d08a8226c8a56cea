"""What SQL asks the kernel to read, and which rows to make of it. All of it is public."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.geography import Geography
from noisewall.spec.model import Spec


@dataclass(frozen=True, eq=False)
class Field:
    """A field is a column as SQL sees it.

    A "place" has one of `values` for each leaf, and a "category" one for each code. A "number" is
    the record's own, or its step, which may also be a date. A "key" is a number that stands for a
    key of a table's rows.
    """

    stored: str  # its name in DuckDB
    column: Column
    kind: Literal["text", "place", "category", "number", "whole", "date", "datetime", "key"]
    values: pl.Series = field(default_factory=pl.Series)
    clipped: tuple[float, float] = (-math.inf, math.inf)


def times_as_numbers(values: pl.Series) -> pl.Series:
    """Return dates as days since 1970, and date-times as seconds."""
    if values.dtype == pl.Date:
        return values.to_physical().cast(pl.Float64)
    return values.dt.epoch("s").cast(pl.Float64)


class Parent(NamedTuple):
    """Each row belongs to whoever owns the row of an earlier table that has the same key."""

    table: str
    key: str  # the stored name of that table's key
    own_key: str


class PrivateRelation(NamedTuple):
    stored: str
    source: Source
    key: str | None  # the column that names the unit of privacy
    count_column: str | None
    fields: tuple[Field, ...]
    given: Any = None  # a table or a path, in place of the source's
    parent: Parent | None = None  # in place of a key


class Relations(NamedTuple):
    spec: Spec
    folder: Path  # that its paths are relative to
    geography: Geography
    private: Sequence[PrivateRelation]  # the records come first

    def key_of(self, relation: PrivateRelation) -> str | None:
        """Return the column that names a table's units, in it or in a table that it refers to."""
        if relation.parent is None:
            return relation.key
        return self.key_of(next(own for own in self.private if own.stored == relation.parent.table))


class ContributionBounds(NamedTuple):
    """These limit how much is kept of one unit of privacy."""

    rows: int
    groups: int
    rows_per_group: int


class Scalar(NamedTuple):
    """A scalar is an expression on one row."""

    sql: str
    type: str  # DOUBLE, VARCHAR or BOOLEAN


class Join(NamedTuple):
    """A private table is joined on the unit of privacy, and any table on the `equal` pairs."""

    table: str
    optional: bool
    equal: tuple[tuple[str, str], ...]  # one of its columns, and an expression on the row so far
    condition: str


class Rows(NamedTuple):
    """Joined rows. A test is a condition, or two expressions that must be equal."""

    first: str
    joins: tuple[Join, ...] = ()
    where: tuple[str | tuple[Scalar, Scalar], ...] = ()
    lookups: tuple["Lookup", ...] = ()

    @property
    def tables(self) -> list[str]:
        return [self.first, *(join.table for join in self.joins)]


class Lookup(NamedTuple):
    """A column that a subquery gives each row, from public rows or from those of its owner."""

    name: str
    rows: Rows  # whose expressions may name the outer row's columns
    function: str  # exists, count, distinct, sum, min or max
    value: Scalar


class Stage(NamedTuple):
    """A private table that is made from others. With aggregates, each unit's rows are grouped."""

    name: str
    rows: Rows
    keys: Mapping[str, Scalar]
    aggregates: Mapping[str, tuple[str, Scalar]]  # with the functions of a lookup


class RowQuery(NamedTuple):
    rows: Rows
    keys: tuple[Scalar, ...]  # at least one
    values: tuple[Scalar, ...]
    public: Mapping[str, pl.DataFrame]  # the tables that are joined
    groups: pl.DataFrame | None  # their keys; None if they are to be selected
    bounds: ContributionBounds
    stages: tuple[Stage, ...] = ()  # each may use those before it
    copies: Mapping[str, str] = {}  # further names of private tables, and so of their columns

    @property
    def key_names(self) -> list[str]:
        return [f"k{number}" for number in range(len(self.keys))]
