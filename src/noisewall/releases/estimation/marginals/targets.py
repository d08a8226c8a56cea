"""The counts that the records of a run of leaves should have, at every level."""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.levels import add_rows
from noisewall.releases.estimation.marginals.margins import Margin, raked
from noisewall.releases.strategy.lattice import Node
from noisewall.spec.geography import Geography


@dataclass(frozen=True)
class Target:
    """One table at one level, by unit and row. A unit is its part within the run of leaves."""

    counts: Floats
    unit_of_leaf: Ints


Targets = dict[Node, list[Target]]  # from the root down


def split_units(geography: Geography, leaves: range) -> list[tuple[int, int]]:
    """Return the depth and the number of each unit that has leaves both in and outside a run."""
    found = []
    for depth in geography.depths[:-1]:
        for unit in {*geography.ancestors(depth, geography.lowest, leaves)[[0, -1]].tolist()}:
            own = geography.descendants(depth, geography.lowest, range(unit, unit + 1))
            if own.start < leaves.start or own.stop > leaves.stop:
                found.append((depth, unit))
    return sorted(found)


def targets_of(posterior: Posterior, leaves: range) -> Targets:
    """Return the posterior means of every table at each of its levels.

    A part of a unit has the sums of its children. For a table that stops at its level, it has the
    unit's counts, scaled to the part's own margins.
    """
    lattice, geography = posterior.lattice, posterior.levels[0].geography
    targets: Targets = {node: [] for node in posterior.levels[0].columns}
    split = split_units(geography, leaves)
    for level in reversed(posterior.levels):
        ancestors = geography.ancestors(level.depth, geography.lowest, leaves)
        units, unit_of_leaf = range(ancestors[0], ancestors[-1] + 1), ancestors - ancestors[0]
        parts = [unit - units.start for depth, unit in split if depth == level.depth]
        means = level.read(units)[0]
        for node, columns in level.columns.items():
            counts = means[:, columns]
            if parts and targets[node]:
                below, sums = targets[node][0], np.zeros_like(counts)
                firsts = np.unique(below.unit_of_leaf, return_index=True)[1]
                add_rows(sums, unit_of_leaf[firsts], below.counts)
                counts[parts] = sums[parts]
            elif parts:
                own = ((n, targets[n][0].counts[parts]) for n in lattice.margins[node])
                margins = [Margin(lattice.rows(node, n), sums) for n, sums in own]
                counts[parts] = raked(counts[parts], margins)
            targets[node].insert(0, Target(counts, unit_of_leaf))
    return targets
