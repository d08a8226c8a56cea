"""Junction trees, made by eliminating the column with the smallest table first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.compute.compiled import kernel
from noisewall.synthesis.marginals import Clique


@dataclass(frozen=True)
class Node:
    """A table of one column, given those that it shares with the rest of the tree."""

    column: int
    given: Clique
    parent: int | None  # the place of an earlier node that holds all that is given

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.column, *self.given)


class Graph:
    """Columns, linked where some clique holds both."""

    def __init__(self, sizes: Sequence[int], cliques: Iterable[Clique]) -> None:
        self.sizes, self.linked = np.array(sizes, float), np.eye(len(sizes), dtype=bool)
        for clique in cliques:
            self.linked[np.ix_(clique, clique)] = True
        self.cells = _eliminate(self.linked.copy(), self.sizes)[1]  # of the whole tree

    def new_links(self, clique: Clique) -> int:
        """Return how many pairs of a clique's columns are not linked yet."""
        return sum(not self.linked[pair] for pair in combinations(clique, 2))

    def admits(self, clique: Clique, max_cells: float) -> bool:
        """Return whether with this clique the tree stays within the limit, or does not grow."""
        return self.growth(clique) <= max(max_cells - self.cells, 0)

    def growth(self, clique: Clique) -> float:
        """Return how many cells a clique would add to the tree."""
        linked = self.linked.copy()
        for first, second in combinations(clique, 2):
            linked[first, second] = linked[second, first] = True
        return _eliminate(linked, self.sizes)[1] - self.cells

    def tree(self) -> list[Node]:
        """Return a node for each column, parents first."""
        order = _eliminate(filled := self.linked.copy(), self.sizes)[0][::-1].tolist()
        nodes = []
        for place, column in enumerate(order):
            earlier = [other for other in range(place) if filled[column, order[other]]]
            given = tuple(sorted(order[other] for other in earlier))
            nodes.append(Node(column, given, max(earlier, default=None)))
        return nodes


@kernel
def _eliminate(linked: Mask, sizes: Floats) -> tuple[Ints, float]:
    """Return the order of elimination and the cells of all tables, and add fill-in to `linked`."""
    count, total = len(sizes), 0.0
    order, cells = np.empty(count, np.int64), np.zeros(count)  # zero: yet to be worked out
    for step in range(count):
        best = -1
        for column in range(count):
            if cells[column] == 0:
                size = 1.0
                for other in range(count):
                    if linked[column, other] and cells[other] >= 0:
                        size *= sizes[other]
                cells[column] = size
            if cells[column] > 0 and (best < 0 or cells[column] < cells[best]):
                best = column
        order[step], total, cells[best] = best, total + cells[best], -1.0  # eliminated
        for column in range(count):
            if linked[best, column] and cells[column] >= 0:
                cells[column] = 0.0
                for other in range(count):
                    linked[column, other] |= linked[best, other] and cells[other] >= 0
    return order, total
