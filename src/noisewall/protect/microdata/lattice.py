"""The best level of each hierarchy, by branch and bound over all their combinations.

The loss is discernibility: a record costs the size of its class, or the size of the file if it is
left out. So with s records in classes smaller than k, it is at least q + s (n - k), where q is the
sum over records of the larger of k and their class's size. Generalising never lowers q and never
raises s. Each combination that is tried thus bounds the loss of all above it and all below it.
"""

import math
from collections.abc import Sequence

import numpy as np

from noisewall.compute.arrays import Ints, Mask, classify, narrow, rank, scatter
from noisewall.errors import InputError
from noisewall.protect.microdata.hierarchies import Hierarchy
from noisewall.protect.microdata.requirement import Requirement
from noisewall.protect.values import Coded

_MAX_COMBINATIONS = 1_000_000


def best_levels(
    hierarchies: Sequence[Hierarchy], requirement: Requirement, max_left_out: int
) -> tuple[tuple[int, ...], Mask]:
    """Return the best level of each hierarchy, and which records are kept.

    Of equally good combinations, it takes one with the fewest steps up.
    """
    shape = tuple(len(hierarchy.levels) for hierarchy in hierarchies)
    if math.prod(shape) > _MAX_COMBINATIONS:
        raise InputError(
            f"the hierarchies have {math.prod(shape):,} combinations of levels, and the limit is "
            f"{_MAX_COMBINATIONS:,}.\nUse fewer columns or levels, or --method mondrian."
        )
    rows = _Rows(hierarchies, requirement)
    size, k = len(rows.of_record), requirement.k
    least_q, least_s = np.full(shape, size * k), np.zeros(shape, np.int64)
    best, solution = (math.inf, 0), None
    # In scattered order, each trial falls among those still open and rules out many at once.
    nodes = np.unravel_index(scatter(np.arange(math.prod(shape))), shape)
    for node in zip(*(axis.tolist() for axis in nodes), strict=True):
        floor = least_q[node] + least_s[node] * (size - k)
        if least_s[node] > max_left_out or (floor, sum(node)) >= best:
            continue
        classes = rows.classes(node)
        sizes = np.bincount(classes, rows.weights).astype(np.int64)
        q, s = int(sizes @ sizes.clip(k)), int(sizes[sizes < k].sum())
        above = least_q[tuple(slice(level, None) for level in node)]
        below = least_s[tuple(slice(level + 1) for level in node)]
        np.maximum(above, q, out=above)
        np.maximum(below, s, out=below)
        if s > max_left_out or (q + s * (size - k), sum(node)) >= best:
            continue
        kept = rows.kept_classes(classes, requirement, max_left_out)
        left_out = size - int(sizes[kept].sum())
        if left_out <= max_left_out:
            score = (int(sizes[kept] @ sizes[kept]) + left_out * size, sum(node))
            if score < best:
                best, solution = score, (node, kept[classes])
        elif not max_left_out:  # a class that fails has a part that fails
            np.maximum(below, 1, out=below)
    if solution is None:
        raise requirement.unreachable()
    return solution[0], solution[1][rows.of_record]


class _Rows:
    """The distinct records, with the codes of their values by column and level."""

    def __init__(self, hierarchies: Sequence[Hierarchy], requirement: Requirement) -> None:
        columns = [hierarchy.codes for hierarchy in hierarchies]
        columns += [column.codes for column in requirement.sensitive]
        self.of_record, self.firsts = classify(columns, len(columns[0]))
        self.weights, self.codes = np.bincount(self.of_record), []
        for hierarchy in hierarchies:
            own = hierarchy.codes[self.firsts]
            ranked = map(rank, [own, *(Coded.of(up).codes[own] for up in hierarchy.levels[1:])])
            self.codes.append([(narrow(places), len(distinct)) for places, distinct in ranked])

    def classes(self, levels: tuple[int, ...]) -> Ints:
        """Return each distinct record's class at these levels."""
        keys, room = np.zeros(len(self.firsts), np.int64), 1
        for column, level in zip(self.codes, levels, strict=True):
            codes, count = column[level]
            if room * count > 2**62:
                keys, room = rank(keys)[0], len(keys)
            if count > 1:
                keys *= count
                keys += codes
                room *= count
        return rank(keys)[0]

    def kept_classes(self, classes: Ints, requirement: Requirement, max_left_out: int) -> Mask:
        """Return which classes meet the requirement.

        Leaving classes out shifts the distribution that t is measured from, so others may follow.
        """
        kept = np.ones(classes.max() + 1, bool)
        while True:
            weights = self.weights * kept[classes]
            if len(self.of_record) - weights.sum() > max_left_out:
                return kept
            overall = requirement.overall(self.firsts, weights)
            met = requirement.met(classes, self.firsts, weights, overall)
            if requirement.t is None or (met == kept).all():
                return met
            kept = met
