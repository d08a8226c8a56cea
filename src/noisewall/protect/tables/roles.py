"""What the columns of a table's input mean, and the contributions that are read from them."""

from dataclasses import dataclass, field

import polars as pl

from noisewall.compute.arrays import Floats, Ints
from noisewall.errors import InputError
from noisewall.protect.tables.layout import LinkedTables


@dataclass(frozen=True)
class Roles:
    """The columns that are not dimensions. With a `frequency`, the input is a finished table."""

    value: str | None = None
    weight: str | None = None
    count: str | None = None
    contributor: str | None = None
    id: str | None = None
    shadow: str | None = None
    frequency: str | None = None
    largest: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.frequency and (self.weight or self.count or self.contributor):
            raise InputError(
                "--frequency is for a finished table, and --weight, --count and --id are "
                "for records.\nLeave out one or the other."
            )
        if self.largest and not (self.frequency and self.value):
            raise InputError("--largest is for a finished table.\nAdd --frequency and --value.")
        if self.shadow and not self.value:
            raise InputError("--shadow stands in for an amount.\nName that with --value.")

    @property
    def is_count(self) -> bool:
        return self.value is None and self.weight is None

    @property
    def heading(self) -> str:
        return self.value or "count"


@dataclass(frozen=True)
class Rows:
    """Each row stands for some equal contributions to one combination of categories.

    Attributes:
        count: How many contributors the row has.
        amount: What it adds to its cells, with its weight.
        size: How large the rules take one contribution to be: its absolute value, or its shadow's.
        mass: The same for the whole row, with its weight.
        keys: Each row's contributor or id. It is empty if no column has them.
    """

    layout: LinkedTables
    paths: Ints
    count: Floats
    amount: Floats
    size: Floats
    mass: Floats
    keys: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String), kw_only=True)
