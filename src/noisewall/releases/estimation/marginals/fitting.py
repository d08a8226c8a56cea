"""Whole records for a run of leaves, whose tables lie near their targets at every level.

The cost of a count is its weighted squared distance from its target. The attributes get their
values one after another, each against the margins of those that have values already, which is a
convex problem. Annealing then fits the published tables together.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from noisewall.compute.arrays import Array, Ints, owners, running_starts
from noisewall.compute.packing import Lookup
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.estimation.marginals.annealing import EXPONENTIALS, Proposals, Terms, sweep
from noisewall.releases.estimation.marginals.targets import Target, Targets
from noisewall.releases.strategy.lattice import Lattice, Node, finest
from noisewall.spec.possible import Linked

_FORBIDDEN = 1e30


class Records:
    """The records of a run of leaves, in the order of their leaves.

    Args:
        codes: Their categories, by record and attribute. They are changed in place.
        classes: For some attributes, each category's class, which a record must keep.
    """

    def __init__(
        self, lattice: Lattice, sizes: Ints, codes: Array, classes: dict[int, Ints], seed: list[int]
    ) -> None:
        self.lattice, self.codes, self.classes = lattice, codes, classes
        self.leaf, self.leaf_starts = owners(sizes), running_starts(sizes)
        self.random = np.random.default_rng(seed)

    def fit(self, targets: Targets, published: Targets, sweeps: int) -> None:
        schema, placed = self.lattice.schema, set[int]()
        proposals = [self._proposals(index, targets) for index in range(len(schema.attributes))]
        for attribute in self._order(targets):
            placed.add(attribute)
            nodes = [n for n in targets if attribute in (own := self.sources(n)) and own <= placed]
            by_depth: dict[Node, list[Target]] = {}
            for depth in range(max(map(len, targets.values()))):
                for node in finest([own for own in nodes if len(targets[own]) > depth]):
                    by_depth.setdefault(node, []).append(targets[node][depth])
            rules = [own.among(placed) for own in schema.linked if attribute in own.classes]
            self._draw(attribute, proposals[attribute], rules)
            costs = _Costs(self, by_depth, rules)
            costs.anneal(
                {attribute: proposals[attribute]},
                max(sweeps // tuning.PLACING, 4),
                tuning.PLACING_HEAT,
            )
        costs = _Costs(self, published, schema.linked)
        costs.anneal(dict(enumerate(proposals)), sweeps, tuning.HEAT)

    def sources(self, node: Node) -> set[int]:
        return {*map(self.lattice.schema.source, node)}

    def _order(self, targets: Targets) -> list[int]:
        """Return the attributes, each as closely tied as can be to those before it."""
        order = [*self.classes]
        waiting = [own for own in range(self.codes.shape[1]) if own not in order]
        tables = [*map(self.sources, finest([*targets]))]

        def ties(attribute: int) -> tuple[int, int]:
            own = [table for table in tables if attribute in table]
            return sum(len(table.intersection(order)) for table in own), len(own)

        while waiting:
            order.append(max(waiting, key=ties))
            waiting.remove(order[-1])
        return order

    def _proposals(self, attribute: int, targets: Targets) -> Proposals:
        """Propose a category by how common it is in the smallest units that tell of it."""
        lattice, schema = self.lattice, self.lattice.schema
        size, leaves = len(schema.attributes[attribute]), len(self.leaf_starts) - 1
        weights, unit_of_leaf = np.ones((1, size)), np.zeros(leaves, np.int64)
        kin = classes = self.classes.get(attribute, np.zeros(size, np.int64))
        own = [node for node in targets if self.sources(node) == {attribute}]
        if own:
            target, rows = targets[own[-1]][-1], self.lookup(own[-1])
            row_of = rows.values[rows.offsets[attribute]]
            weights = (target.counts / np.bincount(row_of))[:, row_of] ** tuning.FLATTENING + 1e-9
            unit_of_leaf = target.unit_of_leaf
        for node in own if attribute not in self.classes else ():
            if len(lattice.tables[node]) < size:
                kin = self.lookup(node).offsets[attribute]
        order = np.argsort(kin, kind="stable")
        first, stop = (np.searchsorted(kin[order], kin, side) for side in ("left", "right"))
        is_useful = attribute in self.classes or kin.any()
        runs = np.column_stack((first, (stop - first) * is_useful))
        cumulative = np.ascontiguousarray(weights.cumsum(axis=1))
        return Proposals(cumulative, unit_of_leaf, order, runs, classes, tuning.TRIES)

    def _draw(self, attribute: int, proposals: Proposals, rules: list[Linked]) -> None:
        """Give each record a first category, which its earlier attributes allow."""
        if attribute in self.classes:
            return
        weights = np.diff(proposals.cumulative, prepend=0) ** (1 / tuning.FLATTENING)
        edges = np.append(0, (weights / weights.sum(axis=1, keepdims=True)).cumsum())
        units, size = proposals.unit_of_leaf[self.leaf], weights.shape[1]
        drawn = np.searchsorted(edges, units + self.random.random(len(units)), "right") - 1
        self.codes[:, attribute] = (drawn - units * size).clip(0, size - 1)
        for rule in rules:
            wrong = np.flatnonzero(~rule.allows({own: self.codes[:, own] for own in rule.classes}))
            shuffled = self.random.permutation(size)
            firsts = np.unique(rule.classes[attribute][shuffled], return_index=True)[1]
            for category in shuffled[np.sort(firsts)]:
                self.codes[wrong, attribute] = category
                wrong = wrong[~rule.allows({own: self.codes[wrong, own] for own in rule.classes})]

    def lookup(self, node: Node) -> Lookup:
        return cast(Lookup, self.lattice.tables[node].row_of_cell)

    def positions(self, node: Node) -> Ints:
        """Return each record's place among the table's combinations, the impossible included."""
        places = np.zeros(len(self.leaf), np.int64)
        for attribute, offsets in self.lookup(node).offsets.items():
            places += offsets[self.codes[:, attribute]]
        return places

    def counts(self, node: Node, target: Target) -> Ints:
        (units, size), rows = target.counts.shape, self.lookup(node).values[self.positions(node)]
        keys = target.unit_of_leaf[self.leaf] * size + rows
        return np.bincount(keys, minlength=units * size).reshape(units, size)


class _Costs:
    """What one more record costs in each entry of some tables. The higher levels come first."""

    def __init__(self, records: Records, targets: Targets, rules: Iterable[Linked]) -> None:
        self._records, leaves = records, len(records.leaf_starts) - 1
        self._tables: list[tuple[dict[int, Ints], list[Ints]]] = []
        pairs = [(node, own) for node, by_depth in targets.items() for own in by_depth]
        pairs.sort(key=lambda pair: len(pair[1].counts) == leaves)
        gaps, weights, size, self._above = [np.zeros(0)], [np.zeros(0)], 0, 0
        starts: dict[Node, list[Ints]] = {}
        for node, target in pairs:
            rows = records.lookup(node).values
            starts.setdefault(node, []).append(size + target.unit_of_leaf * len(rows))
            gaps.append((records.counts(node, target) - target.counts)[:, rows].ravel())
            weights.append(target.weights[:, rows].ravel())
            size += len(gaps[-1])
            self._above = self._above if len(target.counts) == leaves else size
        self._tables = [(dict(records.lookup(node).offsets), own) for node, own in starts.items()]
        gap, weight = np.concatenate(gaps), np.concatenate(weights)
        costs = [np.column_stack((weight * (2 * gap + 1), 2 * weight))]
        for rule in rules:
            strides = np.array(np.ascontiguousarray(rule.allowed).strides)
            offsets = {
                a: own * s for (a, own), s in zip(rule.classes.items(), strides, strict=True)
            }
            self._tables.append((offsets, [np.full(leaves, size)]))
            costs.append(np.outer(~rule.allowed.ravel(), (_FORBIDDEN, 0)))
            size += rule.allowed.size
        self._costs = np.concatenate(costs, dtype=np.float32)

    def _terms(self, attribute: int) -> Terms:
        tables = [table for table in self._tables if attribute in table[0]]
        others = [[pair for pair in own.items() if pair[0] != attribute] for own, _ in tables]
        offsets = [own for pairs in others for _, own in pairs]
        starts = [own for _, by_depth in tables for own in by_depth]
        size, leaves = (
            len(self._records.lattice.schema.attributes[attribute]),
            len(self._records.leaf_starts) - 1,
        )
        return Terms(
            np.array([own[attribute] for own, _ in tables], np.int64).reshape(len(tables), size),
            running_starts(np.array([*map(len, others)], int)),
            np.array([index for pairs in others for index, _ in pairs], np.int64),
            running_starts(np.array([*map(len, offsets)], int)),
            np.concatenate([np.zeros(0, np.int64), *offsets]),
            running_starts(np.array([len(own) for _, own in tables], int)),
            np.array(starts, np.int64).reshape(len(starts), leaves).T.copy(),
        )

    def anneal(self, attributes: dict[int, Proposals], sweeps: int, heat: float) -> None:
        """Cool from a temperature of `heat`, and hold the higher levels ever more firmly.

        Their prices are the multipliers of an augmented Lagrangian. Without them, the many leaves
        would each round a rare count down, and so pull their ancestors' counts off.
        """
        records, terms = self._records, {own: self._terms(own) for own in attributes}
        costs, above = self._costs, self._costs[: self._above]
        prices = np.zeros(len(above), np.float32)
        temperatures = np.geomspace(heat, heat * tuning.COOLING, sweeps)
        temperatures[-max(sweeps // 10, 1) :] = heat * 1e-3
        stiffening = tuning.STIFFENING ** (2 / sweeps)
        for step, temperature in enumerate(temperatures):
            for attribute, proposals in attributes.items():
                seed = records.random.integers(2**63, dtype=np.uint64)
                own = records.codes, records.leaf_starts, attribute, terms[attribute], proposals
                sweep(*own, costs, temperature, EXPONENTIALS, seed)
            pull = above[:, 0] - prices - above[:, 1] / 2  # the weight times twice the gap
            prices += tuning.PRICING * pull
            if step >= sweeps // 2:
                pull *= stiffening
                above[:, 1] *= stiffening
            above[:, 0] = prices + pull + above[:, 1] / 2
