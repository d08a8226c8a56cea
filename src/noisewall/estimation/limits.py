"""What each unit must satisfy: its invariants, its bounds, and what those below it imply.

Every constraint limits the sum of a group of cells. Groups come in layers, and the groups of one
layer do not overlap. Cells that lie in the same groups form an atom; atoms are groups too, and
carry upwards what crossing constraints imply together.
"""

from dataclasses import dataclass, replace

import numpy as np

from noisewall.arrays import Array, Floats, Ints, Mask, classify
from noisewall.measurements.store import Measurements
from noisewall.spec.bounds import UNBOUNDED

TOTAL = 0  # the group of all cells


@dataclass(frozen=True)
class Limits:
    """The limits of one level's units. A level's groups begin with those of the level below."""

    layers: Array  # [layer, cell]: its group, or -1. The first is the total, the last the atoms.
    low: Floats  # [unit, group]
    high: Floats
    invariant: Mask  # by group: whether its limits are an invariant, which is never relaxed

    @property
    def first_atom(self) -> int:
        return int(self.layers[-1].min())

    @property
    def atom_of_cell(self) -> Ints:
        return self.layers[-1].astype(np.int64) - self.first_atom

    def atom_layers(self) -> Array:
        """[layer, atom]: its group, or -1."""
        return self.layers[:, np.unique(self.layers[-1], return_index=True)[1]]


def limits_by_depth(measurements: Measurements) -> list[Limits]:
    facts = measurements.facts
    geography = facts.geography
    leaves = geography.size(geography.lowest)
    limits = Limits(
        np.zeros((1, len(facts.schema)), np.int32),
        np.zeros((leaves, 1)),
        np.full((leaves, 1), UNBOUNDED),
        np.zeros(1, bool),
    )
    for bound in facts.bounds:
        limits = _with_layer(limits, bound.cells - 1, bound.low[:, None], bound.high[:, None])

    by_depth: list[Limits] = []
    for depth in reversed(geography.depths):
        if by_depth:
            low = geography.add_up(limits.low, depth, depth + 1)
            high = np.minimum(geography.add_up(limits.high, depth, depth + 1), UNBOUNDED)
            limits = replace(limits, low=low, high=high)
        arriving = [pair for pair in enumerate(facts.invariants) if pair[1].depth == depth]
        for index, invariant in arriving:
            counts = measurements.read_invariant(index).astype(float)
            limits = _with_layer(limits, invariant.marginal.row_of_cell, counts, counts, True)
            limits.low[:, TOTAL] = limits.high[:, TOTAL] = counts.sum(axis=1)
            limits.invariant[TOTAL] = True
        if arriving or not by_depth:
            limits = _with_atoms(limits)
        _tighten(limits)
        by_depth.append(limits)
    return by_depth[::-1]


def _with_layer(
    limits: Limits, layer: Array, low: Floats, high: Floats, invariant: bool = False
) -> Limits:
    groups = np.where(layer < 0, -1, layer + len(limits.invariant)).astype(np.int32)
    return Limits(
        np.vstack((limits.layers, groups)),
        np.hstack((limits.low, low)),
        np.hstack((limits.high, high)),
        np.append(limits.invariant, np.full(low.shape[1], invariant)),
    )


def _with_atoms(limits: Limits) -> Limits:
    atoms, firsts = classify(limits.layers, limits.layers.shape[1])
    shape = (len(limits.low), len(firsts))
    return _with_layer(limits, atoms, np.zeros(shape), np.full(shape, UNBOUNDED))


def _tighten(limits: Limits) -> None:
    """Narrow every limit by the fact that a group is the sum of its atoms."""
    low, high = limits.low, limits.high
    for layer in [*limits.atom_layers()[:-1]] * 3:
        atoms = np.argsort(layer, kind="stable")[(layer < 0).sum() :]
        if len(atoms) == 0:
            continue
        groups, firsts, group_of = np.unique(layer[atoms], return_index=True, return_inverse=True)
        atoms += limits.first_atom
        atom_low, atom_high = low[:, atoms], high[:, atoms]
        sum_low = np.add.reduceat(atom_low, firsts, axis=1)
        sum_high = np.add.reduceat(atom_high, firsts, axis=1)
        low[:, groups] = np.maximum(low[:, groups], sum_low)
        high[:, groups] = np.minimum(high[:, groups], sum_high)
        room_above = (high[:, groups] - sum_low)[:, group_of]
        room_below = (sum_high - low[:, groups])[:, group_of]
        high[:, atoms] = np.minimum(atom_high, atom_low + room_above)
        low[:, atoms] = np.maximum(atom_low, atom_high - room_below)
