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
    the record's own, or its step, which may also be a date.
    """

    stored: str  # its name in DuckDB
    column: Column
    kind: Literal["text", "place", "category", "number", "whole"]
    values: pl.Series = field(default_factory=pl.Series)
    clipped: tuple[float, float] = (-math.inf, math.inf)


def times_as_text(values: pl.Series) -> pl.Series:
    """Return dates and date-times in the spelling that SQL compares, which sorts as they do."""
    return values.dt.strftime("%F" if values.dtype == pl.Date else "%F %T")


class PrivateRelation(NamedTuple):
    stored: str
    source: Source
    key: str | None  # the column that names the unit of privacy
    count_column: str | None
    fields: tuple[Field, ...]
    given: Any = None  # a table or a path, in place of the source's


class Relations(NamedTuple):
    spec: Spec
    folder: Path  # that its paths are relative to
    geography: Geography
    private: Sequence[PrivateRelation]  # the records come first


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
    """A private table is joined on the unit of privacy, and a public one on the `equal` pairs."""

    table: str
    optional: bool
    equal: tuple[tuple[str, str], ...]  # one of its columns, and an expression on the row so far
    condition: str


class RowQuery(NamedTuple):
    first: str
    joins: tuple[Join, ...]
    where: str
    keys: tuple[Scalar, ...]  # at least one
    values: tuple[Scalar, ...]
    public: Mapping[str, pl.DataFrame]  # the tables that are joined
    groups: pl.DataFrame | None  # their keys; None if they are to be selected
    bounds: ContributionBounds

    @property
    def key_names(self) -> list[str]:
        return [f"k{number}" for number in range(len(self.keys))]

    @property
    def tables(self) -> list[str]:
        return [self.first, *(join.table for join in self.joins)]
