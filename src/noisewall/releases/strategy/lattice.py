"""Tables and all their margins, ordered by which is a sum of which."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from noisewall.compute.arrays import Ints, classify
from noisewall.spec.schema import Marginal, Schema

# A table, as all the dimensions that its rows determine. So a margin of it is a subset.
Node = frozenset[int]
TOTAL: Node = frozenset()

_MOST_WITH_ALL_MARGINS = 4  # a table with more dimensions keeps its pairs and what it shares


class Lattice:
    """The margins of some tables, with those that the schema's groupings give."""

    def __init__(self, schema: Schema, tables: Iterable[Iterable[str]]) -> None:
        self.schema = schema.wide
        self._coarser = [*map(self._coarser_than, range(len(schema.dimensions)))]
        self._rows: dict[tuple[Node, Node], Ints] = {}
        tops = {*map(self.node, tables)}
        found, waiting = {TOTAL}, [*tops]
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += self._margins(node, tops)
        # Each table comes after all its margins.
        self.nodes = sorted(found, key=lambda node: (len(node), sorted(node)))

    def _coarser_than(self, fine: int) -> Node:
        schema = self.schema
        own, firsts = classify([schema.groups(fine)], len(schema.groups(fine)))
        kin = (n for n in range(len(schema.dimensions)) if schema.source(n) == schema.source(fine))
        return frozenset(
            index
            for index in kin
            if len(schema.dimensions[index]) > 1
            and np.array_equal(schema.groups(index)[firsts][own], schema.groups(index))
        )

    def _margins(self, node: Node, tops: set[Node]) -> Iterator[Node]:
        axes = self.axes(node)
        if len(axes) > _MOST_WITH_ALL_MARGINS:
            yield from map(self.spanned, combinations(axes, 2))
            yield from (node & other for other in tops)
            return
        for axis in axes:
            others = self.spanned(index for index in axes if index != axis)
            yield others
            yield from (others | self._coarser[coarse] for coarse in self._coarser[axis])

    def spanned(self, dimensions: Iterable[int]) -> Node:
        return TOTAL.union(*(self._coarser[index] for index in dimensions))

    def node(self, names: Iterable[str]) -> Node:
        return self.spanned(map(self.schema.index, names))

    def axes(self, node: Node) -> list[int]:
        """Return the fewest dimensions that give a table."""
        found: list[int] = []
        for index in sorted(node, key=lambda index: (-len(self._coarser[index]), index)):
            found += [index] * (index not in self.spanned(found))
        return sorted(found)

    def names(self, node: Node) -> tuple[str, ...]:
        return tuple(self.schema.dimensions[index].name for index in self.axes(node))

    @cached_property
    def tables(self) -> dict[Node, Marginal]:
        return {node: self.schema.marginal(self.names(node)) for node in self.nodes}

    @cached_property
    def margins(self) -> dict[Node, list[Node]]:
        """Return each table's finest margins, of which all its others are sums."""
        return {node: finest([own for own in self.nodes if own < node]) for node in self.nodes}

    def rows(self, fine: Node, coarse: Node) -> Ints:
        """Return the row of a margin that each row of a table adds to."""
        if (fine, coarse) not in self._rows:
            cells = self.tables[fine].first_cell
            self._rows[fine, coarse] = self.tables[coarse].row_of_cell[cells]
        return self._rows[fine, coarse]

    def rows_of(self, names: Iterable[str]) -> Ints:
        """Return, for each row of a table whose attributes come in any order, its node's row."""
        names = [*names]
        return self.tables[self.node(names)].row_of_cell[self.schema.marginal(names).first_cell]


def finest(nodes: list[Node]) -> list[Node]:
    """Return the tables that are no margin of another."""
    return [node for node in nodes if not any(node < other for other in nodes)]
