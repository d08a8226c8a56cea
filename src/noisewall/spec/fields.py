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
    """A "place" has one of `values` for each leaf, and a "category" one for each code;
    "other" is the same, but takes any value. A "number" is itself if it is `accepted`, and
    otherwise a category."""

    stored: str  # its name in DuckDB
    sources: tuple[str, ...]  # the columns of the file
    kind: Literal["text", "place", "category", "other", "number"]
    values: pl.Series = field(default_factory=pl.Series)
    attribute: Column = field(default_factory=lambda: Column("", ()))
    accepted: tuple[float, float] = (-math.inf, math.inf)
    clipped: tuple[float, float] = (-math.inf, math.inf)
    whole: bool = False

    def describe(self) -> str:
        low, high = self.accepted
        numbers = "the whole numbers" if self.whole else "the numbers"
        if self.attribute.edges:
            return self.attribute.describe()
        return f"{numbers} {low:.0f}..{high:.0f}" if math.isfinite(low) else numbers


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
    """The most that is kept of one unit of privacy."""

    rows: int
    groups: int
    rows_per_group: int


class Scalar(NamedTuple):
    """An expression on one row."""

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
