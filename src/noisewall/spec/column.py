"""A column's public domain, and its groupings."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.base import Value
from noisewall.spec.model import ColumnSection, GroupingSection
from noisewall.spec.spelling import plain


def as_text(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Column:
    """A column with a public list of categories. A category's code is its place in the list."""

    name: str
    categories: tuple[Value | None, ...]
    edges: tuple[float, ...] = ()  # of bins, which are then the first categories
    missing: int | None = None  # the code of empty values

    @classmethod
    def declared(cls, name: str, domain: ColumnSection) -> "Column":
        categories: list[Value | None]
        if domain.bins:
            categories = [f"[{as_text(a)}, {as_text(b)})" for a, b in pairwise(domain.bins)]
        elif domain.first is not None and domain.last is not None:
            categories = list(range(domain.first, domain.last + 1))
        else:
            categories = list(domain.values or ())
        spellings = [plain(as_text(value)) for value in categories if value is not None]
        if len(set(spellings)) < len(spellings) or "" in spellings:
            raise InputError(
                f"[attributes] {name}: a value is empty or listed twice.\n"
                "List each value once, and declare empty values with missing = true."
            )
        missing = None
        if domain.missing is not None and domain.missing is not False:
            label = None if domain.missing is True else domain.missing
            if label is not None and plain(as_text(label)) in spellings:
                missing = spellings.index(plain(as_text(label)))
            else:
                missing = len(categories)
                categories.append(label)
        return cls(name, tuple(categories), tuple(domain.bins or ()), missing)

    def __len__(self) -> int:
        return len(self.categories)

    def column(self) -> pl.Series:
        """The categories as they are published: as text if their types differ."""
        kinds = {type(value) for value in self.categories if value is not None}
        if len(kinds) == 1 or kinds == {int, float}:
            return pl.Series(self.name, self.categories, strict=False)
        texts = [None if value is None else as_text(value) for value in self.categories]
        return pl.Series(self.name, texts)

    def describe(self) -> str:
        if self.edges:
            return f"[{as_text(self.edges[0])}, {as_text(self.edges[-1])})"
        values = [value for value in self.categories if value is not None]
        if len(values) > 2 and type(first := values[0]) is int:
            last = first + len(values) - 1
            if values == list(range(first, last + 1)):
                return f"{first}..{last}"
        return "{" + listing(map(as_text, values), most=8) + "}"

    def code_in_spec(self, value: Any, place: str) -> int:
        """The category that a spec means. A bin goes by its label or its lower edge."""
        for names in (self.categories, self.edges[:-1]):
            for code, name in enumerate(names):
                if name is not None and as_text(name) == as_text(value):
                    return code
        advice = "Name a bin by its lower edge." if self.edges else "Use one of its values."
        raise InputError(
            f'{place}: {quoted(as_text(value))} is no category of "{self.name}", which covers '
            f"{self.describe()}.\n{advice}"
        )


@dataclass(frozen=True)
class Grouping:
    """Coarser categories of an attribute."""

    coarse: Column
    source: int  # the attribute's place
    group_of_category: Ints

    @classmethod
    def declared(cls, name: str, section: GroupingSection, fine: Column, source: int) -> "Grouping":
        place, group_of = f"[groupings] {name}", np.full(len(fine), -1)
        for number, (label, group) in enumerate(section.groups.items()):
            if group.values is None:
                first, last = (fine.code_in_spec(end, place) for end in (group.first, group.last))
                codes = list(range(first, last + 1))
            else:
                codes = [fine.code_in_spec(value, place) for value in group.values]
            if not codes or (group_of[codes] >= 0).any():
                raise InputError(
                    f"{place}: the group {quoted(label)} is empty, or overlaps another.\n"
                    f'Put each category of "{fine.name}" in one group.'
                )
            group_of[codes] = number
        labels: list[Value | None] = list(section.groups)
        if all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) for label in section.groups):
            labels = [int(label) for label in section.groups]
        missing = None
        if fine.missing is not None and group_of[fine.missing] < 0:
            group_of[fine.missing] = missing = len(labels)
            labels.append(None)
        if len(left := np.flatnonzero(group_of < 0)):
            raise InputError(
                f"{place}: no group holds {listing(fine.categories[code] for code in left)}.\n"
                f'Put each category of "{fine.name}" in one group.'
            )
        return cls(Column(name, tuple(labels), missing=missing), source, group_of)
