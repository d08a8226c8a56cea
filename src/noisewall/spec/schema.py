"""Attributes, and the cells of the histogram that they span."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Histogram, Ints, Mask, classify
from noisewall.compute.packing import Lookup, Packing
from noisewall.errors import InputError, listing
from noisewall.spec.base import Where
from noisewall.spec.column import Column
from noisewall.spec.grouping import MAX_GROUPED, Grouping
from noisewall.spec.model import Spec
from noisewall.spec.possible import Condition, Linked, link, representatives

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
    row_of_cell: Ints  # in a wide schema a `Lookup`, which can only be indexed
    first_cell: Ints  # of each row
    _refined: dict[tuple[int, ...], bool] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.first_cell)

    @property
    def definition(self) -> Ints:
        """Return the numbers that decide each cell's row, for a digest."""
        return self.row_of_cell

    def refines(self, other: "Marginal") -> bool:
        """Return whether the other table, of the same schema, is a sum of this one's rows."""
        if other.attributes not in self._refined:
            by_own_row = other.row_of_cell[self.first_cell][self.row_of_cell]
            self._refined[other.attributes] = np.array_equal(by_own_row, other.row_of_cell)
        return self._refined[other.attributes]


@dataclass(frozen=True)
class _WideMarginal(Marginal):
    implied: frozenset[int] = frozenset()  # the dimensions that its own determine

    @property
    def definition(self) -> Ints:
        return cast(Lookup, self.row_of_cell).definition

    def refines(self, other: Marginal) -> bool:
        return self.implied.issuperset(other.attributes)


@dataclass(frozen=True)
class Schema:
    """The cells are the combinations of categories that are not impossible, numbered in order."""

    attributes: tuple[Column, ...]
    positions: Ints  # of each cell among all combinations
    groupings: tuple[Grouping, ...] = ()
    linked: tuple[Linked, ...] = ()  # by [[impossible]]
    _marginals: dict[tuple[int, ...], Marginal] = field(default_factory=dict, init=False)

    @staticmethod
    def declared(spec: Spec) -> "Schema":
        """Return a spec's schema, which is wide if it has too many cells to number."""
        attributes = tuple(Column.declared(*entry) for entry in spec.attributes.items())
        for own in attributes:
            if len(own) > MAX_GROUPED:
                check_cell_count({own.name: len(own)}, "[attributes]")
        sources = [list(spec.attributes).index(section.of) for section in spec.groupings.values()]
        groupings = tuple(
            Grouping.declared(name, section, attributes[source], source)
            for (name, section), source in zip(spec.groupings.items(), sources, strict=True)
        )
        groupings += tuple(_bands(spec, attributes))
        free = Schema(attributes, np.zeros(0, np.int64), groupings)
        numbered = enumerate(spec.impossible, 1)
        linked = link([free.condition(own, f"[[impossible]] number {n}") for n, own in numbered])
        if (cells := math.prod(map(len, attributes))) > MAX_CELLS:
            return WideSchema(attributes, free.positions, groupings, linked)
        full, possible = Schema(attributes, np.arange(cells)), np.ones(cells, bool)
        for each in linked:
            possible &= each.allows({index: full.codes(index) for index in each.classes})
        return Schema(attributes, full.positions[possible], groupings, linked)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def combinations(self) -> int:
        """Return the number of combinations of categories, with the impossible ones."""
        return math.prod(map(len, self.attributes))

    @property
    def is_wide(self) -> bool:
        return False

    @cached_property
    def wide(self) -> "WideSchema":
        """Return the same schema in the form whose cost does not grow with its cells."""
        return WideSchema(self.attributes, np.zeros(0, np.int64), self.groupings, self.linked)

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    @property
    def dimensions(self) -> tuple[Column, ...]:
        """Return what a table can count by: the attributes, and then their groupings."""
        return (*self.attributes, *(grouping.coarse for grouping in self.groupings))

    def index(self, name: str) -> int:
        return [dimension.name for dimension in self.dimensions].index(name)

    def source(self, index: int) -> int:
        """Return the place of the attribute that a dimension is, or that it groups."""
        grouping = index - len(self.attributes)
        return index if grouping < 0 else self.groupings[grouping].source

    def source_of(self, name: str) -> str:
        return self.attributes[self.source(self.index(name))].name

    def groups(self, index: int) -> Ints:
        """Return a dimension's category for each category of its source."""
        if index < len(self.attributes):
            return np.arange(len(self.attributes[index]))
        return self.groupings[index - len(self.attributes)].group_of_category

    def group_of_category(self, name: str) -> Ints:
        return self.groups(self.index(name))

    def stride(self, index: int) -> int:
        return math.prod(map(len, self.attributes[index + 1 :]))

    def codes(self, index: int, cells: Ints | None = None) -> Ints:
        """Return each cell's category of one dimension."""
        if index >= len(self.attributes):
            return self.groups(index)[self.codes(self.source(index), cells)]
        return self._attribute_codes(index, cells)

    def _attribute_codes(self, index: int, cells: Ints | None) -> Ints:
        positions = self.positions if cells is None else self.positions[cells]
        return positions // self.stride(index) % len(self.attributes[index])

    def cells_of(self, codes: Sequence[Array], records: int) -> tuple[Ints, Mask]:
        """Return the cell of each record, from its categories, and whether that is possible."""
        positions = np.zeros(records, np.int64)
        for index, own in enumerate(codes):
            positions += own.astype(np.int64) * self.stride(index)
        cells = np.minimum(np.searchsorted(self.positions, positions), len(self) - 1)
        return cells, self.positions[cells] == positions

    @property
    def no_records(self) -> Histogram:
        none = np.zeros(0, np.int64)
        return Histogram(none, self.cells_of([], 0)[0], none)

    def condition(self, where: Where, place: str) -> Condition:
        """Return, for each attribute that `where` concerns, the categories that it matches."""
        masks: Condition = {}
        for name, values in where.items():
            index = self.index(name)
            mask = self.dimensions[index].matching(values, place)[self.groups(index)]
            masks[self.source(index)] = mask & masks.get(self.source(index), True)
        return masks

    def matching(self, where: Where, place: str) -> Mask:
        """Return whether `where` matches each cell. A wide schema gives a `Lookup`."""
        mask = np.ones(len(self), bool)
        for index, matched in self.condition(where, place).items():
            mask &= matched[self.codes(index)]
        return mask

    def marginal(self, names: Iterable[str]) -> Marginal:
        indices = tuple(map(self.index, dict.fromkeys(names)))
        if indices not in self._marginals:
            self._marginals[indices] = self._marginal(indices)
        return self._marginals[indices]

    def _marginal(self, indices: tuple[int, ...]) -> Marginal:
        return Marginal(indices, *classify(map(self.codes, indices), len(self)))

    def labels(self, marginal: Marginal) -> list[pl.Series]:
        """Return the categories of each row of a marginal."""
        return [
            self.dimensions[index].column()[self.codes(index, marginal.first_cell)]
            for index in marginal.attributes
        ]


@dataclass(frozen=True)
class WideSchema(Schema):
    """A schema whose cells have no numbers: a cell is a row of words that pack its categories.

    Whatever asks for the list of all its cells is refused, with advice for the steward.
    """

    def __len__(self) -> int:
        raise _too_large({own.name: len(own) for own in self.attributes}, "[attributes]")

    def __bool__(self) -> bool:
        return True

    @property
    def is_wide(self) -> bool:
        return True

    @cached_property
    def packing(self) -> Packing:
        return Packing.of([*map(len, self.attributes)])

    def _attribute_codes(self, index: int, cells: Ints | None) -> Ints:
        return self.packing.field(np.arange(len(self)) if cells is None else cells, index)

    def cells_of(self, codes: Sequence[Array], records: int) -> tuple[Ints, Mask]:
        by_attribute = {index: np.maximum(own, 0) for index, own in enumerate(codes)}
        possible = np.ones(records, bool)
        for each in self.linked:
            possible &= each.allows(by_attribute)
        return self.packing.pack(by_attribute, records), possible

    def matching(self, where: Where, place: str) -> Mask:
        masks = self.condition(where, place)
        misses = {index: 1 - mask for index, mask in masks.items()}
        return cast(Mask, Lookup(self.packing, misses, np.arange(len(masks) + 1) == 0))

    def examples(self, labellings: Mapping[int, Sequence[Array]]) -> Ints:
        """Return a cell for each possible combination of these labels of some attributes.

        Its other attributes mean nothing, and a combination may come several times.
        """
        codes = representatives(labellings, self.linked)
        return self.packing.pack(codes, max(map(len, codes.values()), default=1))

    def _marginal(self, indices: tuple[int, ...]) -> Marginal:
        by_source: dict[int, list[Any]] = {}
        for index in indices:
            by_source.setdefault(self.source(index), []).append(self.groups(index))
        kinds = {source: classify(own, len(own[0])) for source, own in by_source.items()}
        sizes = {self.attributes[source].name: len(own[1]) for source, own in kinds.items()}
        check_cell_count(sizes, "[tables]", "a table")
        cells, strides, size = self.examples(by_source), {}, 1
        for source, (kind, firsts) in reversed(kinds.items()):
            strides[source], size = kind * size, size * len(firsts)
        rows, firsts = classify((self.codes(index, cells) for index in indices), len(cells))
        row_of_position = np.zeros(size, np.int64)
        row_of_position[Lookup(self.packing, strides, np.arange(size))[cells]] = rows
        implied = frozenset(
            index
            for index in range(len(self.dimensions))
            if _is_function(self.groups(index), kinds.get(self.source(index)))
        )
        lookup = cast(Ints, Lookup(self.packing, strides, row_of_position))
        return _WideMarginal(indices, lookup, cells[firsts], implied)


def _is_function(groups: Ints, kinds: tuple[Ints, Ints] | None) -> bool:
    """Return whether the groups are unions of the kinds, which come with their first members."""
    return bool((groups == (groups[0] if kinds is None else groups[kinds[1]][kinds[0]])).all())


def check_cell_count(sizes: dict[str, int], place: str, what: str = "the histogram") -> None:
    if math.prod(sizes.values()) > MAX_CELLS:
        raise _too_large(sizes, place, what)


def _too_large(sizes: dict[str, int], place: str, what: str = "the histogram") -> InputError:
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
    return InputError(
        f"{place}: {what} is too large to measure. It has {math.prod(sizes.values()):,} cells, and "
        f"the limit is {MAX_CELLS:,}.\nRemove an attribute, or give it bins or a larger step. "
        f"The largest are: {listing((f'{name} ({sizes[name]:,})' for name in largest), 3)}."
    )
