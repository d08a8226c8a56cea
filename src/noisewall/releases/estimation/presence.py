"""The chance that a unit has any record of a group, before and after its measurements are seen.

A group with the expected count M is present with the probability M / (M + s). All groups but the
largest, which are called the rest, are present or absent together in the same way.
"""

import math
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, rank
from noisewall.compute.compiled import inner_kernel, kernel

_CANDIDATES = 16
_TINY = 1e-300


class UnitGroups(NamedTuple):
    """The groups of some units, numbered through."""

    of_count: Ints
    unit: Ints
    expected: Floats
    most: Floats  # records in a cluster: no more than its unit has, nor than the parent has of it
    total: Floats  # by unit
    is_rest: Mask
    is_most: Mask  # whether it is most of its unit, whose total then tells of it

    @classmethod
    def of(cls, mean: Floats, group_of_column: Array) -> "UnitGroups":
        """Return those of a family, from the expected counts by child and cell."""
        groups, distinct = rank(group_of_column)
        return cls(*_groups(mean, groups, len(distinct)))

    @classmethod
    def joined(cls, pieces: list["UnitGroups"]) -> "UnitGroups":
        groups = units = 0
        shifted = []
        for own in pieces:
            shifted.append(own._replace(of_count=own.of_count + groups, unit=own.unit + units))
            groups, units = groups + len(own.unit), units + len(own.total)
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    def chances(self, sizes: Floats) -> "Chances":
        """Return the prior chances, given the sizes s for a group and for the rest."""
        return Chances(*_chances(*self[1:], *sizes))

    def given(self, prior: "Chances", evidence: Floats) -> tuple["Chances", float]:
        """Return the chances given each count's log Bayes factor for being present, and the log
        likelihood of all."""
        *found, log = _given(self.of_count, self.unit, self.is_rest, *prior[:2], evidence)
        return Chances(*found), log

    def drawn(
        self, chances: "Chances", mean: Floats, variance: Floats, sums: Ints, seed: int
    ) -> Mask:
        """Draw whether each count's group is present in a family with these column `sums`.

        `mean` and `variance` are those of the counts where it is.
        """
        return _drawn(self.of_count, self.is_rest, *chances[:2], mean, variance, sums, seed)


class Chances(NamedTuple):
    rest: Floats  # by unit
    group: Floats  # given its unit's rest, if it belongs to that
    both: Floats


@kernel
def _groups(
    mean: Floats, groups: Ints, width: int
) -> tuple[Ints, Ints, Floats, Floats, Floats, Mask, Mask]:
    rows, columns = mean.shape
    of_count, unit = np.zeros(mean.size, np.int64), np.zeros(rows * width, np.int64)
    expected, most = np.full(rows * width, _TINY), np.zeros(rows * width)
    is_rest, is_most = np.ones(rows * width, np.bool_), np.zeros(rows * width, np.bool_)
    total, sums, largest = np.full(rows, _TINY), np.full(width, _TINY), 0
    for row in range(rows):
        for column, group in enumerate(groups):
            of_count[row * columns + column] = row * width + group
            expected[row * width + group] += mean[row, column]
            total[row] += mean[row, column]
            sums[group] += mean[row, column]
    for group in range(width):
        largest = group if sums[group] > sums[largest] else largest
    for row in range(rows):
        for group in range(width):
            unit[row * width + group], most[row * width + group] = row, min(total[row], sums[group])
        at = row * width + largest
        is_rest[at], is_most[at] = False, 2 * expected[at] > total[row]
    return of_count, unit, expected, most, total, is_rest, is_most


@kernel
def _chances(
    unit: Ints,
    expected: Floats,
    most: Floats,
    total: Floats,
    is_rest: Mask,
    is_most: Mask,
    size: float,
    rest_size: float,
) -> tuple[Floats, Floats, Floats]:
    rest, group, both = np.full(len(total), _TINY), np.ones(len(unit)), np.ones(len(unit))
    for at, own in enumerate(unit):
        rest[own] += expected[at] * is_rest[at]
    for own in range(len(total)):
        rest[own] = _chance(rest[own], rest_size, total[own])
    for at, own in enumerate(unit):
        if not is_most[at]:
            above = rest[own] if is_rest[at] else 1.0
            group[at] = _chance(expected[at] / above, size, most[at])
            both[at] = group[at] * above
    return rest, group, both


@inner_kernel
def _chance(expected: float, size: float, most: float) -> float:
    return min(expected / min(most, expected + size), 1.0)


@kernel
def _given(
    of_count: Ints, unit: Ints, is_rest: Mask, rest: Floats, group: Floats, evidence: Floats
) -> tuple[Floats, Floats, Floats, float]:
    rest, group, both, log = rest.copy(), group.copy(), np.zeros(len(unit)), 0.0
    of_groups, of_units = np.zeros(len(unit)), np.zeros(len(rest))
    for at, own in enumerate(of_count):
        of_groups[own] += evidence[at]
    for at, own in enumerate(unit):
        group[at], found = _updated(group[at], of_groups[at])
        of_units[own] += found * is_rest[at]
        log += found * (not is_rest[at])
    for own in range(len(rest)):
        rest[own], found = _updated(rest[own], of_units[own])
        log += found
    for at, own in enumerate(unit):
        both[at] = group[at] * (rest[own] if is_rest[at] else 1.0)
    return rest, group, both, log


@inner_kernel
def _updated(chance: float, evidence: float) -> tuple[float, float]:
    """Apply Bayes's rule. The second result is the log likelihood, over that of absence."""
    lesser = math.exp(-min(abs(evidence), 600.0))
    present = chance * (1.0 if evidence > 0 else lesser)
    whole = present + (1 - chance) * (lesser if evidence > 0 else 1.0) + _TINY
    return present / whole, math.log(whole) + max(evidence, 0.0)


@kernel
def _drawn(
    of_count: Ints,
    is_rest: Mask,
    rest: Floats,
    chance: Floats,
    mean: Floats,
    variance: Floats,
    sums: Ints,
    seed: int,
) -> Mask:
    """Each group's rows are drawn several times, and resampled by how well they explain its sum.

    Otherwise the sums would be met by adding single records and by thinning clusters.
    """
    np.random.seed(seed)
    (rows, columns), width = mean.shape, len(chance) // len(rest)
    own, wanted = np.zeros((width, rows, 3)), np.zeros(width)
    for column in range(columns):
        wanted[of_count[column]] += sums[column]
    for row in range(rows):
        has_rest = np.random.random() < rest[row]
        for group in range(width):
            own[group, row, 0] = chance[row * width + group] * (has_rest or not is_rest[group])
        for column in range(columns):
            own[of_count[column], row, 1] += mean[row, column]
            own[of_count[column], row, 2] += variance[row, column]

    present, tried = np.zeros((width, rows), np.bool_), np.zeros(rows, np.bool_)
    for group in range(width):
        weights = 0.0
        for _ in range(_CANDIDATES):
            gap, spread, lot, none = wanted[group], 1 / 12, np.random.random(), 1.0
            for row in range(rows):  # One lot serves up to the next row that is present.
                none *= 1 - own[group, row, 0]
                tried[row] = none <= lot
                if tried[row]:
                    gap, spread = gap - own[group, row, 1], spread + own[group, row, 2]
                    lot, none = np.random.random(), 1.0
            weight = math.exp(-min(gap * gap / spread / 2, 600.0)) / math.sqrt(spread)
            weights += weight
            if np.random.random() * weights <= weight:
                for row in range(rows):
                    present[group, row] = tried[row]

    found = np.zeros((rows, columns), np.bool_)
    for row in range(rows):
        for column in range(columns):
            found[row, column] = present[of_count[column], row]
    return found
