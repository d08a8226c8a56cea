"""Exact marginals of a graphical model, by passing messages over its junction tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse

from noisewall.compute.arrays import Floats, Ints, running_starts
from noisewall.synthesis.marginals import Clique, Rule, cells_of
from noisewall.synthesis.tree import Graph, Node

_NEVER = -1e30  # the logarithm of a probability of exactly zero, with which sums stay finite


@dataclass(frozen=True)
class GraphicalModel:
    """A distribution of rows, as each column's probabilities given some earlier columns."""

    sizes: tuple[int, ...]
    nodes: list[Node]
    conditionals: list[Floats]  # by the column's value, and then by the flat cell of the given


class JunctionTree:
    """The distributions that have a factor for each of `cliques`, and never match a rule.

    The factors' logarithms are the `potentials`, laid end to end like the marginals. Those that
    are `fixed` are part of every distribution.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        cliques: Sequence[Clique],
        rules: Sequence[Rule],
        fixed: Sequence[tuple[Clique, Floats]] = (),
    ) -> None:
        self.sizes = sizes = tuple(sizes)
        self.nodes = nodes = Graph(sizes, [*cliques, *map(tuple, rules), *dict(fixed)]).tree()
        self._starts = running_starts(np.array([cells_of(node.axes, sizes) for node in nodes]))
        self._given_of_parent = {
            place: self._projection(node.parent, node.given)
            for place, node in enumerate(nodes)
            if node.parent is not None
        }
        self._base = np.zeros(self._starts[-1])
        for clique, logs in fixed:
            host = self._host(clique)
            self._tables(self._base)[host].ravel()[:] += logs[self._projection(host, clique)]
        for rule in rules:
            host = self._host(tuple(rule))
            matches = [marked[self._projection(host, (c,))] for c, marked in rule.items()]
            self._tables(self._base)[host].ravel()[np.all(matches, axis=0)] = _NEVER
        self._sums = self._summing(cliques)
        self._spread = self._sums.T

    def is_possible(self) -> bool:
        """Return whether the rules allow any row at all."""
        return self._condition(self._base.copy()) > _NEVER / 2

    def marginals(self, potentials: Floats) -> Floats:
        """Return the cliques' marginals, as probabilities."""
        self._condition(cells := self._base + self._spread @ potentials)
        tables = self._tables(cells)
        for place, node in enumerate(self.nodes):
            if node.parent is not None:
                tables[place] *= np.bincount(
                    self._given_of_parent[place], tables[node.parent].ravel()
                )
        return self._sums @ cells

    def model(self, potentials: Floats) -> GraphicalModel:
        """Return the distribution that has these potentials."""
        self._condition(cells := self._base + self._spread @ potentials)
        return GraphicalModel(self.sizes, self.nodes, self._tables(cells))

    def _condition(self, cells: Floats) -> float:
        """Turn log factors into conditional probabilities, and return their log total mass."""
        tables, mass = self._tables(cells), 0.0
        for place in reversed(range(len(tables))):
            table, parent = tables[place], self.nodes[place].parent
            table -= (top := table.max(axis=0))
            table /= (sums := np.exp(table, out=table).sum(axis=0))
            message = np.log(sums) + top
            if parent is None:
                mass += message[0]
            else:
                tables[parent].ravel()[:] += message[self._given_of_parent[place]]
        return mass

    def _tables(self, cells: Floats) -> list[Floats]:
        return [
            cells[start:stop].reshape(self.sizes[node.column], -1)
            for node, (start, stop) in zip(self.nodes, pairwise(self._starts), strict=True)
        ]

    def _host(self, clique: Clique) -> int:
        """Return the smallest node that holds a clique."""
        holders = [place for place, node in enumerate(self.nodes) if {*clique} <= {*node.axes}]
        return min(holders, key=lambda place: self._starts[place + 1] - self._starts[place])

    def _projection(self, place: int, clique: Clique) -> Ints:
        """Return, for each cell of a node, the cell of the clique that it lies in."""
        cells = np.zeros(1, np.int64)
        for column in self.nodes[place].axes:
            later = [other for other in clique if other > column]
            stride = cells_of(later, self.sizes) * (column in clique)
            cells = np.add.outer(cells, np.arange(self.sizes[column]) * stride).ravel()
        return cells

    def _summing(self, cliques: Sequence[Clique]) -> scipy.sparse.csc_array:
        """Return the matrix that adds up the nodes' cells to the marginals."""
        starts = running_starts(np.array([cells_of(clique, self.sizes) for clique in cliques]))
        guests: list[list[Ints]] = [[] for _ in self.nodes]
        for clique, start in zip(cliques, starts[:-1], strict=True):
            guests[host := self._host(clique)].append(start + self._projection(host, clique))
        rows = [np.zeros(0, np.int64), *(np.stack(own, axis=1).ravel() for own in guests if own)]
        entries = np.repeat([len(own) for own in guests], np.diff(self._starts))
        ends = running_starts(entries)
        return scipy.sparse.csc_array(
            (np.ones(ends[-1]), np.concatenate(rows), ends), (starts[-1], self._starts[-1])
        )
