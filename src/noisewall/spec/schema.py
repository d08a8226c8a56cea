"""Attributes, and the cells of the histogram that they span."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, Mask, classify
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.base import Value, Where
from noisewall.spec.model import Domain, GroupingSection, Spec
from noisewall.spec.spelling import plain

MAX_CELLS = 4_000_000


def as_text(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Attribute:
    """A column with a public list of categories. A category's code is its place in the list."""

    name: str
    categories: tuple[Value | None, ...]
    edges: tuple[float, ...] = ()  # of bins, which are then the first categories
    missing: int | None = None  # the code of empty values

    @classmethod
    def declared(cls, name: str, domain: Domain) -> "Attribute":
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

    coarse: Attribute
    source: int  # the attribute's place
    group_of_category: Ints

    @classmethod
    def declared(
        cls, name: str, section: GroupingSection, fine: Attribute, source: int
    ) -> "Grouping":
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
        return cls(Attribute(name, tuple(labels), missing=missing), source, group_of)


def _bands(spec: Spec, attributes: tuple[Attribute, ...]) -> Iterator[Grouping]:
    """Runs of 2, 4, 8 and more categories, which let ranges be measured in few pieces."""
    ranged = {name for section in spec.workload.values() for name in section.ranges}
    for source, attribute in enumerate(attributes):
        for power in range(1, (len(attribute) - 1).bit_length() * (attribute.name in ranged)):
            if (name := f"{attribute.name}/{2**power}") not in spec.dimensions:
                band = np.arange(len(attribute)) >> power
                yield Grouping(Attribute(name, tuple(range(band[-1] + 1))), source, band)


@dataclass(frozen=True)
class Marginal:
    """A table of some attributes. Its rows are the combinations that can occur, in order."""

    attributes: tuple[int, ...]  # places among the schema's dimensions
    row_of_cell: Ints
    first_cell: Ints  # of each row
    _refined: dict[tuple[int, ...], bool] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.first_cell)

    def refines(self, other: "Marginal") -> bool:
        """Whether the other table, of the same schema, is a sum of this one's rows."""
        if other.attributes not in self._refined:
            by_own_row = other.row_of_cell[self.first_cell][self.row_of_cell]
            self._refined[other.attributes] = np.array_equal(by_own_row, other.row_of_cell)
        return self._refined[other.attributes]


@dataclass(frozen=True)
class Schema:
    """The cells are the combinations of categories that are not impossible, in order."""

    attributes: tuple[Attribute, ...]
    positions: Ints  # of each cell among all combinations
    groupings: tuple[Grouping, ...] = ()
    _marginals: dict[tuple[int, ...], Marginal] = field(default_factory=dict, init=False)

    @classmethod
    def declared(cls, spec: Spec) -> "Schema":
        _check_size(spec)
        attributes = tuple(Attribute.declared(*entry) for entry in spec.attributes.items())
        sources = [list(spec.attributes).index(section.of) for section in spec.groupings.values()]
        groupings = tuple(
            Grouping.declared(name, section, attributes[source], source)
            for (name, section), source in zip(spec.groupings.items(), sources, strict=True)
        )
        groupings += tuple(_bands(spec, attributes))
        full = cls(attributes, np.arange(math.prod(map(len, attributes))), groupings)
        possible = np.ones(len(full), bool)
        for number, where in enumerate(spec.impossible, 1):
            possible &= ~full.matching(where, f"[[impossible]] number {number}")
        if not possible.any():
            raise InputError("[[impossible]]: every combination is ruled out.\nRemove a rule.")
        return cls(attributes, full.positions[possible], groupings)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    @property
    def dimensions(self) -> tuple[Attribute, ...]:
        """What a table can count by: the attributes, and then their groupings."""
        return (*self.attributes, *(grouping.coarse for grouping in self.groupings))

    def index(self, name: str) -> int:
        return [dimension.name for dimension in self.dimensions].index(name)

    def source_of(self, name: str) -> str:
        """The attribute that a dimension is, or groups."""
        grouping = self.index(name) - len(self.attributes)
        return name if grouping < 0 else self.attributes[self.groupings[grouping].source].name

    def group_of_category(self, name: str) -> Ints:
        """A dimension's category for each one of its source."""
        if (index := self.index(name)) < len(self.attributes):
            return np.arange(len(self.attributes[index]))
        return self.groupings[index - len(self.attributes)].group_of_category

    def stride(self, index: int) -> int:
        return math.prod(map(len, self.attributes[index + 1 :]))

    def codes(self, index: int, cells: Ints | None = None) -> Ints:
        """Each cell's category of one dimension."""
        if index >= len(self.attributes):
            grouping = self.groupings[index - len(self.attributes)]
            return grouping.group_of_category[self.codes(grouping.source, cells)]
        positions = self.positions if cells is None else self.positions[cells]
        return positions // self.stride(index) % len(self.attributes[index])

    def matching(self, where: Where, place: str) -> Mask:
        mask = np.ones(len(self), bool)
        for name, values in where.items():
            index = self.index(name)
            wanted = [self.dimensions[index].code_in_spec(value, place) for value in values]
            mask &= np.isin(self.codes(index), wanted)
        return mask

    def marginal(self, names: Iterable[str]) -> Marginal:
        indices = tuple(map(self.index, dict.fromkeys(names)))
        if indices not in self._marginals:
            rows = classify(map(self.codes, indices), len(self))
            self._marginals[indices] = Marginal(indices, *rows)
        return self._marginals[indices]

    def labels(self, marginal: Marginal) -> list[pl.Series]:
        """The categories of each row of a marginal."""
        return [
            self.dimensions[index].column().gather(self.codes(index, marginal.first_cell))
            for index in marginal.attributes
        ]


def _check_size(spec: Spec) -> None:
    sizes = {}
    for name, domain in spec.attributes.items():
        if domain.first is not None and domain.last is not None:
            sizes[name] = domain.last - domain.first + 1
        else:
            sizes[name] = len(domain.bins) - 1 if domain.bins else len(domain.values or ())
        sizes[name] += domain.missing is not None and domain.missing is not False
    check_cell_count(sizes, "[attributes]")


def check_cell_count(sizes: dict[str, int], place: str) -> None:
    if (cells := math.prod(sizes.values())) > MAX_CELLS:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        raise InputError(
            f"{place}: the histogram is too large to measure. It has {cells:,} cells, and "
            f"the limit is {MAX_CELLS:,}.\nRemove an attribute, or group its values into bins. "
            f"The largest are: {listing((f'{name} ({sizes[name]:,})' for name in largest), 3)}."
        )
