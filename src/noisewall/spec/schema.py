"""Attributes, and the cells of the histogram that they span."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from noisewall.arrays import Ints, Mask
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.model import Domain, Spec, Value, Where
from noisewall.spec.spelling import plain

MOST_CELLS = 4_000_000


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

    def code_in_spec(self, value: Value, place: str) -> int:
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
class Marginal:
    """A table of some attributes. Its rows are the combinations that can occur, in order."""

    attributes: tuple[int, ...]
    row_of_cell: Ints
    first_cell: Ints  # of each row

    def __len__(self) -> int:
        return len(self.first_cell)

    def refines(self, other: "Marginal") -> bool:
        """Whether the other table is a sum of this one's rows."""
        return np.array_equal(
            other.row_of_cell[self.first_cell][self.row_of_cell], other.row_of_cell
        )


@dataclass(frozen=True)
class Schema:
    """The cells are the combinations of categories that are not impossible, in order."""

    attributes: tuple[Attribute, ...]
    positions: Ints  # of each cell among all combinations

    @classmethod
    def declared(cls, spec: Spec) -> "Schema":
        _check_size(spec)
        attributes = tuple(Attribute.declared(*entry) for entry in spec.attributes.items())
        full = cls(attributes, np.arange(math.prod(map(len, attributes))))
        possible = np.ones(len(full), bool)
        for number, where in enumerate(spec.impossible, 1):
            possible &= ~full.matching(where, f"[[impossible]] number {number}")
        if not possible.any():
            raise InputError("[[impossible]]: every combination is ruled out.\nRemove a rule.")
        return cls(attributes, full.positions[possible])

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    def stride(self, index: int) -> int:
        return math.prod(map(len, self.attributes[index + 1 :]))

    def codes(self, index: int) -> Ints:
        """Each cell's category of one attribute."""
        return self.positions // self.stride(index) % len(self.attributes[index])

    def matching(self, where: Where, place: str) -> Mask:
        mask = np.ones(len(self), bool)
        for name, values in where.items():
            index = self.names.index(name)
            wanted = [self.attributes[index].code_in_spec(value, place) for value in values]
            mask &= np.isin(self.codes(index), wanted)
        return mask

    def marginal(self, names: Iterable[str]) -> Marginal:
        indices = tuple(self.names.index(name) for name in dict.fromkeys(names))
        keys = np.zeros(len(self), np.int64)
        for index in indices:
            keys = keys * len(self.attributes[index]) + self.codes(index)
        _, first_cell, row_of_cell = np.unique(keys, return_index=True, return_inverse=True)
        return Marginal(indices, row_of_cell, first_cell)

    def labels(self, marginal: Marginal) -> list[pl.Series]:
        """The categories of each row of a marginal."""
        return [
            self.attributes[index].column().gather(self.codes(index)[marginal.first_cell])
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
    if (cells := math.prod(sizes.values())) > MOST_CELLS:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        raise InputError(
            f"[attributes]: the histogram is too large to measure. It has {cells:,} cells, and "
            f"the limit is {MOST_CELLS:,}.\nRemove an attribute, or group its values into bins. "
            f"The largest are: {listing((f'{name} ({sizes[name]:,})' for name in largest), 3)}."
        )
