"""The least change to two estimates after which every unit's households can hold its residents.

Cells that no constraint tells apart form an atom. An integer program changes the counts of atoms,
first within each family, and over ever larger units where invariants leave no way in a family.
The noisier side gives way, and a change in one unit is made up for in a sibling.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import optimize, sparse

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, classify, rank, split_runs
from noisewall.errors import InputError
from noisewall.releases.estimation.households.changes import changed
from noisewall.spec.bounds import UNBOUNDED
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households

_FURTHER, _DRIFT = 1.6, 3.0  # times a side's price: for a second change, and for that of a sum
_ESSENTIAL, _DECLARED = 1e6, 1e3  # the price of leaving a link broken
_ENTRIES_IN_A_PROGRAM = 3000
_ROOM_TO_GROW = 1000  # residents, where all else has failed


class _Side:
    """The people or the households, counted by leaf and atom. Changing a count costs `price`."""

    def __init__(self, facts: Facts, estimate: Histogram, labellings: list[Array], price: float):
        labellings = [*labellings, *(bound.cells for bound in facts.bounds)]
        labellings += [invariant.marginal.row_of_cell for invariant in facts.invariants]
        self.facts, self.estimate, self.price = facts, estimate, price
        self.atom_of_cell, self.cell_of_atom = classify(labellings, len(facts.schema))
        shape = facts.geography.size(facts.geography.lowest), len(self.cell_of_atom)
        self.counts = estimate.regroup(new_cell=self.atom_of_cell).dense(*shape)


@dataclass(frozen=True)
class _Link:
    """In each leaf, the people in `members` are at least, or at most, the households' `seats`."""

    members: Array  # by atom of people
    seats: Ints  # by atom of households
    at_least: bool
    price: float


def reconcile(
    households: Households, people: Histogram, homes: Histogram, noise_ratio: float
) -> tuple[Histogram, Histogram]:
    """Return the people and the households by leaf, changed as little as can be to agree.

    `noise_ratio` is the standard deviation of the households' noise over that of the people's.
    """
    geography = households.people.geography
    smallest, largest = (n[households.own_cell] for n in (households.smallest, households.largest))
    classes = [households.residents, *(rule.cells for rule in households.rules)]
    sides = (
        _Side(households.people, people, classes, min(max(noise_ratio, 0.1), 10)),
        _Side(households.sized, homes, [smallest, rank(largest)[0]], 1),
    )
    residents, *ruled = (cells[sides[0].cell_of_atom] for cells in classes)
    smallest, largest = smallest[sides[1].cell_of_atom], largest[sides[1].cell_of_atom]
    occupied = np.sign(largest)
    links = [
        _Link(residents, occupied, True, _ESSENTIAL),
        _Link(residents, occupied * 2**31, False, _ESSENTIAL),
        *[_Link(residents, smallest, True, _DECLARED)] * bool((smallest > 1).any()),
        *[_Link(residents, largest, False, _DECLARED)] * bool((largest % 2**31).any()),
        *(
            _Link(members, occupied * rule.number, at_least, _DECLARED)
            for rule, members in zip(households.rules, ruled, strict=True)
            for at_least in (True, False)[: 1 + rule.exact]
        ),
    ]

    def broken(links: list[_Link]) -> Array:
        gaps = ((k, sides[0].counts @ k.members - sides[1].counts @ k.seats) for k in links)
        return np.any([gap < 0 if link.at_least else gap > 0 for link, gap in gaps], axis=0)

    atoms = sum(len(side.cell_of_atom) for side in sides)
    for scope in reversed(range(max(geography.lowest, 1))):
        unit = geography.ancestors(scope, geography.lowest)
        leaves = np.flatnonzero(np.isin(unit, unit[broken(links)]))
        starts = np.append(np.flatnonzero(np.diff(unit[leaves], prepend=-1)), len(leaves))
        for first, stop in pairwise(split_runs(np.diff(starts) * atoms, _ENTRIES_IN_A_PROGRAM)):
            _Program(sides, links, leaves[starts[first] : starts[stop]], scope).solve()
    if broken(links[:2]).any():
        raise InputError(
            "the invariants and bounds leave no way to house every resident.\n"
            "Restore the measurements from a copy."
        )
    people, homes = (changed(s.facts, s.estimate, s.atom_of_cell, s.counts) for s in sides)
    return people, homes


class _Program:
    """An integer program for the changes to some leaves' atoms, of people and then households."""

    def __init__(self, sides: tuple[_Side, _Side], links: list[_Link], leaves: Ints, scope: int):
        self.sides, self.links, self.leaves, self.scope = sides, links, leaves, scope
        self.geography = sides[0].facts.geography
        self.counts = np.hstack([side.counts[leaves] for side in sides])
        self.split = len(sides[0].cell_of_atom)
        self.rows: list[tuple[Any, Array, Array, float]] = []  # matrix, low, high and price

    def solve(self) -> None:
        for link in self.links:
            self._add_link(link)
        for side, first in zip(self.sides, (0, self.split), strict=True):
            self._add_limits(side, first)
        matrices, lows, highs, prices = zip(*self.rows, strict=True)
        matrix, price = sparse.vstack(matrices), np.repeat(prices, [len(low) for low in lows])
        slack = sparse.eye_array(len(price), format="csc")[:, np.isfinite(price)]
        up, down = (cost.ravel() for cost in self._prices())
        present, paid = self.counts.ravel(), price[np.isfinite(price)]
        unlimited = np.full(len(present) + 2 * len(paid), np.inf)
        costs = np.concatenate((down, _FURTHER * down, up, _FURTHER * up, paid, paid))
        most = np.concatenate((present > 0, (present - 1).clip(0), present >= 0, unlimited))
        both_ways = sparse.hstack((-matrix, -matrix, matrix, matrix, slack, -slack))
        limits = optimize.LinearConstraint(both_ways, np.concatenate(lows), np.concatenate(highs))
        for whole in (0, 1):  # the relaxation is quick, and often whole already
            found: Any = optimize.milp(
                costs,
                integrality=whole * (np.arange(len(costs)) < 4 * len(present)),
                bounds=optimize.Bounds(0, most),
                constraints=limits,
                options={"mip_rel_gap": 0.02},
            ).x
            change = np.array([-1, -1, 1, 1]) @ found[: 4 * len(present)].reshape(4, -1)
            if np.abs(change - change.round()).max() < 1e-6:
                break
        revised = self.counts + change.round().astype(np.int64).reshape(self.counts.shape)
        for side, counts in zip(self.sides, np.hsplit(revised, [self.split]), strict=True):
            side.counts[self.leaves] = counts

    def _add_link(self, link: _Link) -> None:
        people, homes = np.hsplit(self.counts, [self.split])
        seats = np.broadcast_to(link.seats, homes.shape)
        if not link.at_least:  # a limit far above the residents would make the relaxation useless
            ceiling = (people @ self.links[0].members).clip(1) + _ROOM_TO_GROW * (self.scope == 0)
            seats = np.minimum(seats, ceiling[:, None])
        weights: Array = np.hstack((np.broadcast_to(link.members, people.shape), -seats))
        weights = weights * (1 if link.at_least else -1)
        each = np.arange(len(self.leaves))[:, None]
        self._add(each, weights, -(weights * self.counts).sum(axis=1), np.inf, link.price)

    def _add_limits(self, side: _Side, first: int) -> None:
        def placed(by_atom: Array) -> Array:
            return np.pad(by_atom.astype(int), (first, self.counts.shape[1] - first - len(by_atom)))

        def keep_sums(depth: int, row_of_atom: Ints, price: float) -> None:
            units = self.geography.ancestors(depth, self.geography.lowest)[self.leaves]
            sums = rank(units)[0][:, None] * (row_of_atom.max() + 1) + placed(row_of_atom)
            self._add(sums, placed(row_of_atom >= 0), 0, 0, price)

        atoms, every = side.cell_of_atom, range(len(side.counts))
        keep_sums(max(self.geography.lowest - 1, 0), np.arange(len(atoms)), _DRIFT * side.price)
        if side is self.sides[0]:  # a unit's population is dearer than who makes it up
            keep_sums(self.geography.lowest, 0 * atoms, 2 * _DRIFT * side.price)
        for invariant in side.facts.invariants:
            rows = invariant.marginal.row_of_cell[atoms]
            keep_sums(max(invariant.depth, self.scope), rows, np.inf)
        for bound in side.facts.bounds:
            weights, each = placed(bound.cells[atoms]), np.arange(len(self.leaves))[:, None]
            low = bound.low(every)[self.leaves] - self.counts @ weights
            high = bound.high(every)[self.leaves] - self.counts @ weights
            high = np.where(high > UNBOUNDED / 2, np.inf, high.clip(0))
            self._add(each, weights, low.clip(None, 0), high, np.inf)

    def _add(self, sum_of_entry: Array, weights: Array, low: Any, high: Any, price: float) -> None:
        sums = np.broadcast_to(sum_of_entry, self.counts.shape).ravel()
        weights = np.broadcast_to(weights, self.counts.shape).ravel().astype(float)
        used, count = np.flatnonzero(weights), sums.max() + 1
        matrix = sparse.coo_array((weights[used], (sums[used], used)), (count, len(sums)))
        self.rows.append((matrix, np.broadcast_to(low, count), np.broadcast_to(high, count), price))

    def _prices(self) -> tuple[Floats, Floats]:
        """Return the prices of adding and of removing one.

        Large counts move more easily, and households move more easily towards the people.
        """
        people, homes = np.hsplit(self.counts, [self.split])
        residents, occupied = people @ self.links[0].members, homes @ self.links[0].seats
        usual = (residents.sum() + 1) / (occupied.sum() + 1)
        crowding = np.tanh((residents - usual * occupied) / np.sqrt(usual * (occupied + 1)))
        lean = np.hstack((0 * people, 0.2 * np.outer(crowding, self.links[0].seats)))
        base = np.repeat([side.price for side in self.sides], [people.shape[1], homes.shape[1]])
        price = base * (1 + 1 / (2 + self.counts))
        return price - lean, price + lean
