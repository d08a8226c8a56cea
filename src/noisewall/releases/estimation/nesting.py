"""Layers of groups that nest, as a flow network needs them."""

import numpy as np

from noisewall.compute.arrays import Array, classify
from noisewall.releases.estimation.groups import restrict
from noisewall.releases.estimation.limits import Limits
from noisewall.spec.schema import Schema


class NestedGroups:
    """The groups of cells that rounding looks after in every family of a level."""

    def __init__(self, limits: Limits, schema: Schema) -> None:
        self.limits, self.atom_of_cell = limits, limits.atom_of_cell
        self.nested = _nested_limits(limits)  # the limits that a flow can keep
        self.invariants_cross = not np.isin(np.flatnonzero(limits.invariant), self.nested).all()
        self.of_atoms = restrict(limits.layers, limits.cell_of_atom)
        self.nested_atoms = restrict(self.nested, limits.cell_of_atom)
        self.rounded = np.vstack((self.nested, _nested_marginals(limits, schema)))


def _nested_limits(limits: Limits) -> Array:
    """Return as many layers as nest, invariants first, arranged from large groups to small.

    Only nested groups fit into a flow network. In the result, each group lies within a group of
    the layer before.
    """
    by_atom = limits.atom_layers()
    kept: list[int] = []
    for index in np.argsort(~limits.invariant[by_atom.max(axis=1)], kind="stable"):
        if all(_nests(by_atom[index], by_atom[other]) for other in kept):
            kept.append(index)
    layers = limits.layers[sorted(kept)]
    sizes = np.bincount(layers[layers >= 0], minlength=len(limits.invariant))
    order = np.argsort(np.where(layers < 0, 0, -sizes[layers]), axis=0, kind="stable")
    return np.take_along_axis(layers, order, axis=0)


def _nested_marginals(limits: Limits, schema: Schema) -> Array:
    """Return layers that split the atoms by one attribute after another, smallest first."""
    attributes = sorted(range(len(schema.attributes)), key=lambda i: len(schema.attributes[i]))
    layers = np.empty((max(len(attributes) - 1, 0), len(schema)), np.int32)
    classes, next_group = limits.atom_of_cell, len(limits.invariant)
    for layer, index in zip(layers, attributes, strict=False):
        classes, firsts = classify((classes, schema.codes(index)), len(schema))
        layer[:] = next_group + classes
        next_group += len(firsts)
    return layers


def _nests(one: Array, other: Array) -> bool:
    """Return whether any two groups of the layers are disjoint, or one lies within the other."""
    pairs, firsts = classify((one, other), len(one))
    shared, a, b = np.bincount(pairs), one[firsts], other[firsts]
    within = (shared == np.bincount(one + 1)[a + 1]) | (shared == np.bincount(other + 1)[b + 1])
    return bool((within | (a < 0) | (b < 0)).all())
