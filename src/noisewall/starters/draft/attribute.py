"""What a draft makes of one column: an attribute, or the reason for leaving it out."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Coarser:
    """A grouping of an attribute. One without a `rule` is the column `name` of its code list."""

    name: str
    size: int
    rule: dict[str, Any] | None = None


@dataclass(frozen=True)
class Attribute:
    domain: dict[str, Any]  # its keys in the spec
    size: int  # the number of categories, without the missing one
    groupings: tuple[Coarser, ...] = ()
    note: str = ""
    is_public: bool = False  # whether the domain owes nothing to the records
    has_strays: bool = False  # whether some records lie outside the domain
    codes: pl.DataFrame | None = field(default=None, compare=False)  # a list that is yet to write


@dataclass(frozen=True)
class LeftOut:
    reason: str
    otherwise: Attribute | None = None  # what it is if the reason is mistaken


def share_of_singletons(values: pl.Series) -> float:
    """Return the share of values that occur once.

    That is the Good-Turing estimate of the probability that one more record has a new value.
    """
    return float(values.is_unique().sum()) / len(values)
