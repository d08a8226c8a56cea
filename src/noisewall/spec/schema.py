"""Attributes, and the cells of the histogram that they span."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, Mask, classify
from noisewall.errors import InputError, listing
from noisewall.spec.base import Where
from noisewall.spec.column import Column
from noisewall.spec.grouping import Grouping
from noisewall.spec.model import Spec

MAX_CELLS = 4_000_000


def _bands(spec: Spec, attributes: tuple[Column, ...]) -> Iterator[Grouping]:
    """Yield groupings into runs of 2, 4, 8 and more categories, so that a range has few pieces."""
    ranged = {name for section in spec.workload.values() for name in section.ranges}
    for source, attribute in enumerate(attributes):
        for power in range(1, (len(attribute) - 1).bit_length() * (attribute.name in ranged)):
            if (name := f"{attribute.name}/{2**power}") not in spec.dimensions:
                band = np.arange(len(attribute)) >> power
                yield Grouping(Column(name, tuple(range(band[-1] + 1))), source, band)


@dataclass(frozen=True)
class Marginal:
    """A marginal counts by some attributes. Its rows are the possible combinations, in order."""

    attributes: tuple[int, ...]  # places among the schema's dimensions
    row_of_cell: Ints
    first_cell: Ints  # of each row
    _refined: dict[tuple[int, ...], bool] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.first_cell)

    def refines(self, other: "Marginal") -> bool:
        """Return whether the other table, of the same schema, is a sum of this one's rows."""
        if other.attributes not in self._refined:
            by_own_row = other.row_of_cell[self.first_cell][self.row_of_cell]
            self._refined[other.attributes] = np.array_equal(by_own_row, other.row_of_cell)
        return self._refined[other.attributes]


@dataclass(frozen=True)
class Schema:
    """The cells are the combinations of categories that are not impossible, in order."""

    attributes: tuple[Column, ...]
    positions: Ints  # of each cell among all combinations
    groupings: tuple[Grouping, ...] = ()
    _marginals: dict[tuple[int, ...], Marginal] = field(default_factory=dict, init=False)

    @classmethod
    def declared(cls, spec: Spec) -> "Schema":
        attributes = tuple(Column.declared(*entry) for entry in spec.attributes.items())
        check_cell_count({own.name: len(own) for own in attributes}, "[attributes]")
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
    def dimensions(self) -> tuple[Column, ...]:
        """Return what a table can count by: the attributes, and then their groupings."""
        return (*self.attributes, *(grouping.coarse for grouping in self.groupings))

    def index(self, name: str) -> int:
        return [dimension.name for dimension in self.dimensions].index(name)

    def source_of(self, name: str) -> str:
        """Return the attribute that a dimension is, or that it groups."""
        grouping = self.index(name) - len(self.attributes)
        return name if grouping < 0 else self.attributes[self.groupings[grouping].source].name

    def group_of_category(self, name: str) -> Ints:
        """Return a dimension's category for each category of its source."""
        if (index := self.index(name)) < len(self.attributes):
            return np.arange(len(self.attributes[index]))
        return self.groupings[index - len(self.attributes)].group_of_category

    def stride(self, index: int) -> int:
        return math.prod(map(len, self.attributes[index + 1 :]))

    def codes(self, index: int, cells: Ints | None = None) -> Ints:
        """Return each cell's category of one dimension."""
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
        """Return the categories of each row of a marginal."""
        return [
            self.dimensions[index].column()[self.codes(index, marginal.first_cell)]
            for index in marginal.attributes
        ]


def check_cell_count(sizes: dict[str, int], place: str) -> None:
    if (cells := math.prod(sizes.values())) > MAX_CELLS:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        raise InputError(
            f"{place}: the histogram is too large to measure. It has {cells:,} cells, and "
            f"the limit is {MAX_CELLS:,}.\nRemove an attribute, or give it bins or a larger step. "
            f"The largest are: {listing((f'{name} ({sizes[name]:,})' for name in largest), 3)}."
        )
