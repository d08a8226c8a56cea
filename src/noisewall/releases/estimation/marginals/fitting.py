"""Whole records for a run of leaves, whose tables lie near their targets at every level.

The fit is by least squares, with every count of every level alike. The attributes get their
values one after another, each against the margins of those that have values already, which is a
convex problem. Annealing then fits the published tables together.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask, owners, running_starts
from noisewall.compute.interruption import check_interrupted
from noisewall.compute.packing import Lookup
from noisewall.releases.estimation.marginals import schedule
from noisewall.releases.estimation.marginals.annealing import Proposals, Terms, sweep
from noisewall.releases.estimation.marginals.targets import Target, Targets
from noisewall.releases.strategy.lattice import Lattice, Node, finest
from noisewall.spec.possible import Linked

# The entries of a rule are so large that adding a record to one changes nothing.
_ALLOWED, _BROKEN = 2.0**30, 2.0**20
_STRICT = 1e9  # a fine that no gain makes up for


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
        self.leaf, starts = owners(sizes), running_starts(sizes)
        self.leaves = np.column_stack((np.arange(len(sizes)), starts[:-1], starts[1:]))
        self.random = np.random.default_rng(seed)

    def fit(self, targets: Targets, published: Targets, sweeps: int) -> None:
        schema, placed = self.lattice.schema, set[int]()
        proposals = [self._proposals(index, targets) for index in range(len(schema.attributes))]
        for attribute in self._order(targets):
            placed.add(attribute)
            nodes = [n for n in targets if {attribute} <= self.sources(n) <= placed]
            by_depth: dict[Node, list[Target]] = {}
            for depth in range(max(map(len, targets.values()))):
                for node in finest([own for own in nodes if len(targets[own]) > depth]):
                    by_depth.setdefault(node, []).append(targets[node][depth])
            rules = [own.among(placed) for own in schema.linked if attribute in own.classes]
            self._draw(attribute, proposals[attribute], rules)
            own = {attribute: proposals[attribute]}
            lowest = {node: terms[-1:] for node, terms in by_depth.items()}
            _Gaps(self, lowest, rules).anneal(own, schedule.ROUGH_SWEEPS, schedule.PLACING_HEAT)
            _Gaps(self, by_depth, rules).anneal(
                own, sweeps // schedule.PLACING, schedule.PLACING_HEAT
            )
        _Gaps(self, published, schema.linked).anneal(
            dict(enumerate(proposals)), sweeps, schedule.HEAT
        )

    def sources(self, node: Node) -> set[int]:
        return {*map(self.lattice.schema.source, node)}

    def _order(self, targets: Targets) -> list[int]:
        """Return those of the lowest level first, each tied as closely as can be to the earlier."""
        order = [*self.classes]
        waiting = [own for own in range(self.codes.shape[1]) if own not in order]
        tables = [*map(self.sources, finest([*targets]))]

        def ties(attribute: int) -> tuple[int, int, int]:
            own = [table for table in tables if attribute in table]
            levels = [len(targets[node]) for node in targets if attribute in self.sources(node)]
            return (
                max(levels, default=0),
                sum(len(table.intersection(order)) for table in own),
                len(own),
            )

        while waiting:
            order.append(max(waiting, key=ties))
            waiting.remove(order[-1])
        return order

    def _proposals(self, attribute: int, targets: Targets) -> Proposals:
        """Propose a category by how common it is in the smallest units that tell of it."""
        lattice, schema = self.lattice, self.lattice.schema
        size, leaves = len(schema.attributes[attribute]), len(self.leaves)
        weights, unit_of_leaf = np.ones((1, size)), np.zeros(leaves, np.int64)
        kin = classes = self.classes.get(attribute, np.zeros(size, np.int64))
        own = [node for node in targets if self.sources(node) == {attribute}]
        if own:
            target, rows = targets[own[-1]][-1], self.lookup(own[-1])
            row_of = rows.values[rows.offsets[attribute]]
            counts = target.counts.clip(0)  # Making up for other runs can take one below zero.
            weights = (counts / np.bincount(row_of))[:, row_of] ** schedule.FLATTENING + 1e-9
            unit_of_leaf = target.unit_of_leaf
        for node in own if attribute not in self.classes else ():
            if len(lattice.tables[node]) < size:
                kin = self.lookup(node).offsets[attribute]
        order = np.argsort(kin, kind="stable")
        first, stop = (np.searchsorted(kin[order], kin, side) for side in ("left", "right"))
        is_useful = attribute in self.classes or kin.any()
        runs = np.column_stack((first, (stop - first) * is_useful))
        cumulative = np.ascontiguousarray(weights.cumsum(axis=1))
        return Proposals(cumulative, unit_of_leaf, order, runs, classes, schedule.TRIES)

    def _draw(self, attribute: int, proposals: Proposals, rules: list[Linked]) -> None:
        """Give each record a first category, which its earlier attributes allow."""
        if attribute in self.classes:
            return
        weights = np.diff(proposals.cumulative, prepend=0) ** (1 / schedule.FLATTENING)
        edges = np.append(0, (weights / weights.sum(axis=1, keepdims=True)).cumsum())
        units, size = proposals.unit_of_leaf[self.leaf], weights.shape[1]
        drawn = np.searchsorted(edges, units + self.random.random(len(units)), "right") - 1
        self.codes[:, attribute] = (drawn - units * size).clip(0, size - 1)
        for rule in rules:
            codes = {own: self.codes[:, own] for own in rule.classes}
            rule.mend(codes, attribute, self.random.permutation(size))

    def breaking(self, rule: Linked) -> Ints:
        return np.flatnonzero(~rule.allows({own: self.codes[:, own] for own in rule.classes}))

    def is_possible(self, node: Node) -> Mask:
        """Return whether each of a table's combinations is one of its rows."""
        lookup = self.lookup(node)
        places = replace(lookup, values=np.arange(len(lookup.values)))
        return np.isin(places.values, places[self.lattice.tables[node].first_cell])

    def lookup(self, node: Node) -> Lookup:
        return cast(Lookup, self.lattice.tables[node].row_of_cell)

    def entries(self, node: Node, target: Target) -> Ints:
        """Return each record's place among the target's counts."""
        lookup, places = self.lookup(node), np.zeros(len(self.leaf), np.int64)
        for attribute, offsets in lookup.offsets.items():
            places += offsets[self.codes[:, attribute]]
        return target.unit_of_leaf[self.leaf] * target.counts.shape[1] + lookup.values[places]

    def counts(self, node: Node, target: Target, copies: Ints | None = None) -> Array:
        found = np.bincount(self.entries(node, target), copies, target.counts.size)
        return found.reshape(target.counts.shape)


class _Gaps:
    """Each count less its target, in some tables. The sweeps take the rules for further tables."""

    def __init__(self, records: Records, targets: Targets, rules: Sequence[Linked]) -> None:
        self._records, self._rules, leaves = records, rules, len(records.leaves)
        self._tables: list[tuple[dict[int, Ints], list[Ints]]] = []
        gaps, size = [np.zeros(0)], 0
        for node, by_depth in targets.items():
            rows, possible, starts = records.lookup(node).values, records.is_possible(node), []
            for target in by_depth:
                by_row = records.counts(node, target) - target.counts
                gaps.append((by_row[:, rows] * possible).ravel())
                starts.append(size + target.unit_of_leaf * len(rows))
                size += len(gaps[-1])
            self._tables.append((dict(records.lookup(node).offsets), starts))
        self._counts = size
        for rule in rules:
            strides = np.cumprod([1, *rule.allowed.shape[:0:-1]])[::-1]
            pairs = zip(rule.classes.items(), strides, strict=True)
            offsets = {attribute: classes * stride for (attribute, classes), stride in pairs}
            self._tables.append((offsets, [np.full(leaves, size)]))
            gaps.append(_ALLOWED + _BROKEN * ~rule.allowed.ravel())
            size += rule.allowed.size
        self._gaps = np.concatenate(gaps, dtype=np.float32)

    def _terms(self, attribute: int) -> tuple[Terms, Ints]:
        """Return the terms, and whether each is of leaves (0), above (1) or rules (2)."""
        tables = [table for table in self._tables if attribute in table[0]]
        others = [[pair for pair in own.items() if pair[0] != attribute] for own, _ in tables]
        offsets = [own for pairs in others for _, own in pairs]
        starts = [own for _, by_depth in tables for own in by_depth]
        size = len(self._records.lattice.schema.attributes[attribute])
        terms = Terms(
            np.array([own[attribute] for own, _ in tables], np.int64).reshape(len(tables), size),
            running_starts(np.array([*map(len, others)], int)),
            np.array([index for pairs in others for index, _ in pairs], np.int64),
            running_starts(np.array([*map(len, offsets)], int)),
            np.concatenate([np.zeros(0, np.int64), *offsets]),
            running_starts(np.array([len(own) for _, own in tables], int)),
            np.array(starts, np.int64).reshape(len(starts), len(self._records.leaves)).T.copy(),
        )
        kinds = [2 if own[0] >= self._counts else (np.diff(own) == 0).any() for own in starts]
        return terms, np.array(kinds, np.int64)

    def anneal(self, attributes: dict[int, Proposals], sweeps: int, heat: float) -> None:
        """Cool from a temperature of `heat`, and keep the result only if it is better.

        The higher levels weigh little at first, since a record cannot reach its leaf's target if
        each of them objects. The leaves come in a new order each time. In a fixed one, each would
        pass its gaps on to the next through their ancestors, and they would take long to cancel.
        A rule is at first a mere fine, since some changes take two attributes in turn.
        """
        records, gaps, frozen = self._records, self._gaps[: self._counts], max(sweeps // 10, 1)
        terms = {attribute: self._terms(attribute) for attribute in attributes}
        before = {attribute: records.codes[:, attribute].copy() for attribute in attributes}
        loss = np.square(gaps).sum(dtype=float)
        temperatures = np.geomspace(heat, schedule.COLD, sweeps)
        fines = (
            np.geomspace(*schedule.FINES, sweeps)
            if len(attributes) > 1
            else np.full(sweeps, _STRICT)
        )
        temperatures[-frozen:], fines[-frozen:] = schedule.COLD / 100, _STRICT
        by_kind = np.column_stack(
            (np.ones(sweeps), np.geomspace(schedule.LOOSEST, 1, sweeps), fines / _BROKEN)
        )
        for step, temperature in enumerate(temperatures):
            check_interrupted()
            is_nearest = step and np.abs(gaps).max(initial=0) < 0.5
            if is_nearest and not any(records.breaking(rule).size for rule in self._rules):
                return
            for attribute, proposals in attributes.items():
                leaves, (own, kinds) = records.random.permutation(records.leaves), terms[attribute]
                weights = by_kind[step, kinds].astype(np.float32)
                noise = temperature * max(float(weights[kinds < 2].sum()), 1) ** 0.5
                seed = records.random.integers(2**63, dtype=np.uint64)
                sweep(
                    records.codes,
                    leaves,
                    attribute,
                    own,
                    proposals,
                    self._gaps,
                    weights,
                    noise,
                    seed,
                )
        undone = [(rule.classes, records.breaking(rule)) for rule in self._rules]
        if np.square(gaps).sum(dtype=float) > loss:
            undone = [(before, np.arange(len(records.codes)))]
        for changed, rows in undone:
            for attribute in changed.keys() & before.keys():
                records.codes[rows, attribute] = before[attribute][rows]
