"""All that the measurements say of one amount in each table and level, before any prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.amounts import AmountPlan, Kind, tables_of_amount
from noisewall.releases.strategy.lattice import TOTAL, Lattice, Node

UNMEASURED = 1e-60  # a precision


class Noisy(NamedTuple):
    """Unbiased estimates by unit, row and column, and their precision by unit and row."""

    values: Array
    precision: Floats

    def __add__(self, other: "Noisy") -> "Noisy":  # type: ignore[override]
        """Combine independent estimates of the same values."""
        precision = self.precision + other.precision
        weight = (other.precision / precision).astype(self.values.dtype)[..., None]
        return Noisy(self.values + weight * (other.values - self.values), precision)

    def summed(self, starts: Ints, axis: int) -> "Noisy":
        variance = np.add.reduceat(1 / self.precision, starts, axis)
        return Noisy(np.add.reduceat(self.values, starts, axis), 1 / variance)


@dataclass(frozen=True)
class Evidence:
    measurements: Measurements
    plan: AmountPlan

    @cached_property
    def lattice(self) -> Lattice:
        tables = tables_of_amount(self.measurements.facts.spec, self.plan.amount).values()
        return Lattice(
            self.measurements.facts.schema,
            [own.by for own in tables] + [[*own.by] for own in self.plan.asked],
        )

    @cached_property
    def deepest(self) -> dict[Node, int]:
        """Return the lowest depth of each table that is estimated, with its margins before it."""
        facts, node = self.measurements.facts, self.lattice.node
        published = tables_of_amount(facts.spec, self.plan.amount).items()
        found = [(node(own.by), facts.deepest(name)) for name, own in published]
        found += [(node(own.by), own.depth) for own in self.plan.asked]
        depths = dict(sorted(found, key=lambda own: own[1])) | {TOTAL: max(d for _, d in found)}
        return {own: depths[own] for own in self.lattice.nodes if own in depths}

    def pooled(self, kind: Kind) -> dict[tuple[int, Node], Noisy]:
        """Return, by depth and table, what it and the levels below it measured."""
        geography, found = self.measurements.facts.geography, dict[tuple[int, Node], Noisy]()
        for depth in reversed(geography.depths):
            own = {
                self.lattice.node(asked.by): self._read(index)
                for index, asked in enumerate(self.plan.asked)
                if (asked.kind, asked.depth) == (kind, depth)
            }
            for node in self.deepest:
                parts = [own[node]] if node in own else []
                if below := found.get((depth + 1, node)):
                    parts.append(below.summed(geography.starts(depth, depth + 1)[:-1], 0))
                if parts:
                    found[depth, node] = sum(parts[1:], parts[0])
        return found

    def of_table(
        self, pooled: dict[tuple[int, Node], Noisy], depth: int, node: Node
    ) -> Noisy | None:
        """Combine a table with the sums of the finer ones."""
        parts = []
        for (at, finer), noisy in pooled.items():
            if at == depth and node < finer:
                order = np.argsort(rows := self.lattice.rows(finer, node), kind="stable")
                if (np.diff(rows) < 0).any():
                    noisy = Noisy(noisy.values[:, order], noisy.precision[:, order])
                parts.append(noisy.summed(np.flatnonzero(np.diff(rows[order], prepend=-1)), 1))
        parts += filter(None, [pooled.get((depth, node))])
        return sum(parts[1:], parts[0]) if parts else None

    def count_variance(self, depth: int, node: Node, counts: Floats) -> Floats:
        """Return about that of some published counts, from the noise of the queries that give them.

        The estimator ignores cells that are empty, so a sum of many has less than all their noise.
        """
        facts, plan = self.measurements.facts, self.measurements.plan
        if facts.is_invariant(facts.schema.marginal(self.lattice.names(node)), depth):
            return 0 * counts
        of_sums = of_one = UNMEASURED  # precisions
        cells = len(self.lattice.tables[node]) * facts.geography.size(depth)
        for below in facts.geography.depths[depth:]:
            for query in plan.queries[below]:
                if node <= self.lattice.node(query.attributes):
                    terms = len(facts.schema.marginal(query.attributes)) * facts.geography.size(
                        below
                    )
                    precision = 1 / max(plan.noise(query).variance, UNMEASURED)
                    of_sums, of_one = of_sums + precision * cells / terms, max(of_one, precision)
        least = 1 / of_one if of_one > UNMEASURED else 0
        # The posterior is linear in the count's error, which must so stay well below the count.
        return np.minimum(1 / of_sums, np.maximum(2 * counts + 2, np.minimum(least, counts**2 / 9)))

    def _read(self, index: int) -> Noisy:
        query, plan = self.plan.queries[index], self.plan
        stored = self.measurements.read_amounts(plan, index)
        # Single precision halves the memory, wherever the numbers fit in it.
        values = stored.astype(np.float32 if stored.itemsize <= 2 and query.knots else float)
        values *= plan.unit(query)
        if (np.diff(rows := self.lattice.rows_of(query.by)) < 0).any():
            values = values[:, np.argsort(rows)]
        return Noisy(values, np.full(values.shape[:2], 1 / plan.variance(query)))
