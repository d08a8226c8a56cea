"""What each unit must satisfy: its invariants, its bounds, and what those below it imply.

Every constraint limits the sum of a group of cells. Groups come in layers, and the groups of one
layer do not overlap. Cells that lie in the same groups form an atom; atoms are groups too, and
carry upwards what crossing constraints imply together.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, classify
from noisewall.compute.compiled import inner_kernel
from noisewall.compute.pieces import Pieces
from noisewall.releases.estimation.groups import Groups, restrict
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.bounds import UNBOUNDED
from noisewall.spec.facts import Facts

TOTAL = 0  # the group of all cells


@dataclass(frozen=True)
class Limits:
    """The groups that are limited at a level. They begin with those of the level below."""

    layers: Array  # [layer, cell]: its group, or -1. The first is the total, the last the atoms.
    invariant: Mask  # by group: whether its limits are an invariant, which is never relaxed
    first_atom: int = 0
    cell_of_atom: Ints = field(default_factory=lambda: np.zeros(1, np.int64))

    @property
    def atom_of_cell(self) -> Ints:
        return self.layers[-1].astype(np.int64) - self.first_atom

    def atom_layers(self) -> Array:
        """Return each atom's group in each layer, or -1."""
        return np.ascontiguousarray(self.layers[:, self.cell_of_atom])

    def with_layer(self, layer: Array, groups: int, invariant: bool = False) -> "Limits":
        numbered = np.where(layer < 0, -1, layer + len(self.invariant)).astype(np.int32)
        flags = np.append(self.invariant, np.full(groups, invariant))
        flags[TOTAL] |= invariant
        return Limits(np.vstack((self.layers, numbered)), flags)

    def with_invariants(self, facts: Facts, depth: int) -> "Limits":
        limits = self
        for table in (own.marginal for own in facts.invariants if own.depth == depth):
            limits = limits.with_layer(table.row_of_cell, len(table), invariant=True)
        return limits

    def with_atoms(self) -> "Limits":
        atoms, firsts = classify(self.layers, self.layers.shape[1])
        whole = self.with_layer(atoms, len(firsts))
        return Limits(whole.layers, whole.invariant, len(self.invariant), firsts)


class Ranges(NamedTuple):
    """The least and the most that each group may sum to, in each of a run of units."""

    low: Floats  # [unit, group]
    high: Floats


@dataclass(frozen=True)
class LevelLimits:
    """The limits of one level, and where their values come from."""

    measurements: Measurements
    depth: int
    limits: Limits
    from_below: Pieces | None  # the sums of the children's ranges
    keeps_earlier: bool  # whether an earlier release's counts arrive at this level

    @classmethod
    def lowest(cls, measurements: Measurements, keeps_earlier: bool) -> "LevelLimits":
        facts = measurements.facts
        limits = Limits(np.zeros((1, len(facts.schema)), np.int32), np.zeros(1, bool))
        for bound in facts.bounds:
            limits = limits.with_layer(bound.cells - 1, 1)
        if keeps_earlier and facts.earlier:
            table = facts.schema.marginal(facts.earlier.attributes)
            limits = limits.with_layer(table.row_of_cell, len(table), invariant=True)
        depth = facts.geography.lowest
        limits = limits.with_invariants(facts, depth).with_atoms()
        return cls(measurements, depth, limits, None, keeps_earlier and facts.earlier is not None)

    def above(self, sums: Pieces) -> "LevelLimits":
        limits = self.limits.with_invariants(self.measurements.facts, self.depth - 1)
        limits = limits if limits is self.limits else limits.with_atoms()
        return LevelLimits(self.measurements, self.depth - 1, limits, sums, False)

    def ranges(self, units: range) -> Ranges:
        facts, shape = self.measurements.facts, (len(units), len(self.limits.invariant))
        low, high = np.zeros(shape), np.full(shape, UNBOUNDED)
        if self.from_below is None:
            filled = 1 + len(facts.bounds)
            for group, bound in enumerate(facts.bounds, 1):
                low[:, group], high[:, group] = bound.low(units), bound.high(units)
        else:
            below = self.from_below.rows("low", units)
            filled = below.shape[1]
            low[:, :filled], high[:, :filled] = below, self.from_below.rows("high", units)

        exact = [
            self.measurements.read_invariant(index, units)
            for index, invariant in enumerate(facts.invariants)
            if invariant.depth == self.depth
        ]
        if self.keeps_earlier and facts.earlier:
            rows = len(facts.schema.marginal(facts.earlier.attributes))
            exact.insert(0, self.measurements.read_earlier(units).dense(len(units), rows))
        for counts in exact:
            groups, filled = slice(filled, filled + counts.shape[1]), filled + counts.shape[1]
            low[:, groups] = high[:, groups] = counts
            low[:, TOTAL] = high[:, TOTAL] = counts.sum(axis=1)

        by_atom = self.limits.atom_layers()
        sums = restrict(by_atom[:-1], np.arange(by_atom.shape[1]))
        _tighten(sums, self.limits.first_atom, low, high)
        return Ranges(low, high)


@inner_kernel
def _tighten(sums: Groups, first_atom: int, lows: Floats, highs: Floats) -> None:
    """Narrow every limit by the fact that a group is the sum of its atoms."""
    ids, starts, members = sums
    for unit in range(len(lows)):
        low, high = lows[unit], highs[unit]
        for _ in range(3):
            changed = False
            for index, group in enumerate(ids):
                sum_low = sum_high = 0.0
                for member in range(starts[index], starts[index + 1]):
                    sum_low += low[first_atom + members[member]]
                    sum_high += high[first_atom + members[member]]
                low[group], high[group] = max(low[group], sum_low), min(high[group], sum_high)
                for member in range(starts[index], starts[index + 1]):
                    atom = first_atom + members[member]
                    least = max(low[atom], high[atom] - (sum_high - low[group]))
                    most = min(high[atom], low[atom] + (high[group] - sum_low))
                    changed |= (least > low[atom]) | (most < high[atom])
                    low[atom], high[atom] = least, most
            if not changed:
                break
