"""Choosing the further cells to hide, so that every demand is met at little cost.

A demand is met by a move: a change to hidden cells alone that keeps every sum and bound. Demands
are taken in turn, each hiding the cells of its cheapest move. Then each secondary cell is
published on trial, and stays so if the demands that relied on it can be met for less.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.moves import Demand, Windows
from noisewall.protect.tables.rules import NOBODY

TOLERANCE = 1e-6  # the share of a demand that the solver's rounding may leave unmet

# Costs of cells that are hidden already, beside at least 1 for any other. They keep moves short,
# and away from the cells that may yet be published or that an insider knows.
_PRIMARY, _SECONDARY, _KNOWN_TO_ONE = 1e-4, 1e-3, 3e-3
_MAX_PASSES = 4
_WORTH_A_PASS = 0.01
_WORK_FOR_FREE = 5e8  # some seconds


@dataclass(frozen=True, eq=False)
class Move:
    changes: dict[int, float]  # by cell
    cells: Ints
    forwards: float  # how many times over it can be made
    backwards: float
    insiders: frozenset[int]  # who would notice it, being alone in one of its cells

    def meets(self, demand: Demand) -> bool:
        share = sum(self.changes.get(cell, 0) for cell in demand.cells) / demand.change
        times = self.forwards if share > 0 else self.backwards
        return abs(share) > TOLERANCE and abs(share) * times >= 1 - TOLERANCE / 2


class Pattern:
    """The hidden cells, and for each demand the moves that prove it to be met."""

    def __init__(self, cells: Cells, fixed: Mask, cost: Floats, room: Floats, sole: Ints) -> None:
        """`fixed` cells are always hidden. `room` is how far a cell lies above its known bound."""
        self.hidden = fixed.copy()
        self._cells, self._fixed = cells, fixed
        self._cost, self._room, self._sole = cost, room, sole
        self._windows = Windows(cells, room)
        self._moves: dict[int, list[Move]] = defaultdict(list)  # by cell
        self._proofs: dict[Demand, set[int]] = {}  # the secondary cells that each relies on
        self._users: dict[int, set[Demand]] = defaultdict(set)
        self._work = 0

    def meet(self, demands: Iterable[Demand]) -> int:
        """Returns how many of the demands were new."""
        new = [demand for demand in dict.fromkeys(demands) if demand not in self._proofs]
        # Upper levels come first, and one branch's demands together, for the warm start.
        new.sort(key=lambda demand: (self._windows.branch_of(demand), -abs(demand.change)))
        for demand in new:
            proof = self._prove(demand, [], math.inf, None)
            self._record(demand, self.surround(demand) if proof is None else proof)
        return len(new)

    def surround(self, demand: Demand) -> set[int]:
        """Hide every cell that overlaps a demand's, which meets it whatever a solver says."""
        members = self._cells.members
        overlapping = members @ members[list(demand.cells)].sum(axis=0) > 0
        self.hidden |= overlapping
        return set(np.flatnonzero(overlapping & ~self._fixed).tolist())

    def improve(self) -> None:
        """On a large table, this stops after as much work as meeting the demands took."""
        max_work = self._work + max(self._work, _WORK_FOR_FREE)
        for _ in range(_MAX_PASSES):
            before = self._secondary_cost()
            for cell in sorted(self._users, key=self._turn):
                if self.hidden[cell] and self._work < max_work:
                    self._try_without(cell)
            if before - self._secondary_cost() <= _WORTH_A_PASS * before:
                return

    def _secondary_cost(self) -> float:
        return self._cost[self.hidden & ~self._fixed].sum()

    def _turn(self, cell: int) -> tuple[int, float]:
        return self._windows.branch_of(Demand((cell,), 0)), -self._cost[cell]

    def _try_without(self, cell: int) -> None:
        users = set(self._users[cell])
        relied_on = {cell}.union(*(self._proofs[demand] for demand in users))
        freed = [other for other in relied_on if self._users[other] <= users]
        budget = self._cost[freed].sum() * (1 - TOLERANCE)
        self.hidden[freed] = False
        added: list[int] = []
        proofs = {}
        for demand in sorted(users, key=lambda demand: (-abs(demand.change), demand)):
            if (proof := self._prove(demand, added, budget, cell)) is None:
                self.hidden[added] = False
                self.hidden[freed] = True
                return
            proofs[demand] = proof
        for demand, proof in proofs.items():
            self._record(demand, proof)

    def _record(self, demand: Demand, proof: set[int]) -> None:
        for cell in self._proofs.get(demand, ()):
            self._users[cell].remove(demand)
        for cell in proof:
            self._users[cell].add(demand)
        self._proofs[demand] = proof

    def _prove(
        self, demand: Demand, added: list[int], budget: float, barred: int | None
    ) -> set[int] | None:
        """Hide what a demand needs, and list it in `added`, whose cost must stay within budget.

        Whoever is alone in a cell knows its value. So a demand against insiders takes more moves,
        until each of them, but for the cell's own, is blind to one.
        """
        proof: set[int] = set()
        aware: frozenset[int] | None = None
        while aware is None or aware:
            blind = min(aware) if aware else None
            left = budget - self._cost[added].sum()
            move = self._known(demand, blind) or self._new(demand, aware, left, barred)
            if move is None:
                return None
            new = move.cells[~self.hidden[move.cells]]
            if self._cost[new].sum() > left:
                return None
            self.hidden[new] = True
            added += new.tolist()
            proof.update(move.cells[~self._fixed[move.cells]].tolist())
            if not demand.against_insiders:
                break
            others = move.insiders - {int(self._sole[demand.cells[0]])}
            aware = others if aware is None else aware & others
        return proof

    def _known(self, demand: Demand, blind: int | None) -> Move | None:
        for cell in demand.cells:
            for move in reversed(self._moves[cell]):
                if (
                    blind not in move.insiders
                    and move.meets(demand)
                    and self.hidden[move.cells].all()
                ):
                    return move
        return None

    def _new(
        self, demand: Demand, aware: frozenset[int] | None, budget: float, barred: int | None
    ) -> Move | None:
        """From the smallest window that has a move which hides nothing new on its border."""
        for window, border in self._windows.around(demand, self.hidden, self._cost):
            cells = window.cells
            hidden, sole = self.hidden[cells], self._sole[cells]
            if_hidden = np.where(self._fixed[cells], _PRIMARY, _SECONDARY)
            cost = np.where(hidden, if_hidden, self._cost[cells])
            cost[sole != NOBODY] += _SECONDARY
            if aware:
                cost[np.isin(sole, list(aware))] += _KNOWN_TO_ONE
                cost[sole == min(aware)] = math.inf
            cost[cells == barred] = math.inf
            changes = window.cheapest_move(demand, cost, self._room[cells], max(budget, 0.5))
            self._work += window.work
            if changes is not None and not changes[border & ~hidden].any():
                return self._remember(cells[changes != 0], changes[changes != 0])
        return None

    def _remember(self, cells: Ints, changes: Floats) -> Move:
        times = self._room[cells] / np.abs(changes)
        forwards, backwards = (
            times[side].min(initial=math.inf) for side in (changes < 0, changes > 0)
        )
        insiders = frozenset(self._sole[cells].tolist()) - {NOBODY}
        by_cell = dict(zip(cells.tolist(), changes.tolist(), strict=True))
        move = Move(by_cell, cells, float(forwards), float(backwards), insiders)
        for cell in by_cell:
            self._moves[cell].append(move)
        return move
