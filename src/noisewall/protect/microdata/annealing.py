"""Simulated annealing for tighter groups of k to 2k - 1 points.

It swaps points between near groups, moves single points, and dissolves whole groups.
"""

import math

import numpy as np

from noisewall.compute.arrays import Floats, Ints, add_by
from noisewall.compute.compiled import kernel

MAX_SWEEPS = 10_000

_NEIGHBOURS = 20
_FIRST_TEMPERATURE = 0.5  # as a share of a point's squared distance from its group's centre
_DISSOLVE_BELOW = 0.4  # of that. Hotter groups are loose, and would be dissolved for no gain.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's, modulo 2^64


def _sums(points: Floats, groups: Ints) -> Floats:
    return np.column_stack([add_by(groups, column) for column in points.T])


def squared_errors(points: Floats, groups: Ints) -> Floats:
    """Return the squared distance of each point from its group's centre."""
    centres = _sums(points, groups) / np.bincount(groups)[:, None]
    return ((points - centres[groups]) ** 2).sum(axis=1)


def anneal(points: Floats, start: Ints, k: int, sweeps: int) -> Ints:
    """Return groups that are no worse than `start`, after about `sweeps` trials for each point.

    The search protects nothing, so its random numbers are fixed, and it repeats exactly.
    """
    groups, count = start, len(points) // k
    # Each round begins by finding the neighbours anew, which is quadratic in the groups.
    rounds = min(max(min(sweeps // 100, 3 * 10**8 // count**2), 6), 40, 3 + count // 4)
    first = _FIRST_TEMPERATURE * (sweeps / MAX_SWEEPS) ** 0.2  # A short search must start cool.
    fraction = np.append(np.linspace(1, 0, rounds), 0)
    for step in range(rounds):
        if len(sizes := np.bincount(groups)) < 2:
            break
        sums = _sums(points, groups)
        near = _neighbours(sums / sizes[:, None])
        members, slots = np.zeros((len(sizes), 2 * k - 1), np.int64), np.arange(2 * k - 1)
        members[slots < sizes[:, None]] = np.argsort(groups, kind="stable")
        # Each group has its own temperature, since outliers' groups are wider by far.
        temperatures = first * add_by(groups, squared_errors(points, groups)) / sizes
        schedule = np.linspace(fraction[step], fraction[step + 1], sweeps // rounds * k)
        _metropolis(points, members, sizes, sums, near, temperatures, schedule, step + 1)
        if schedule[-1] <= _DISSOLVE_BELOW:
            _dissolve_groups(points, members, sizes, sums, near)
        groups = np.zeros_like(start)
        groups[members[slots < sizes[:, None]]] = np.repeat(np.cumsum(sizes > 0) - 1, sizes)
    return min(start, groups, key=lambda found: squared_errors(points, found).sum())


def _neighbours(centres: Floats) -> Ints:
    """Return each centre's nearest others. In many dimensions, a tree would be slower."""
    centres = centres - centres.mean(axis=0)
    halves, count = (centres**2).sum(axis=1) / 2, min(_NEIGHBOURS, len(centres) - 1)
    near = np.zeros((len(centres), count), np.int64)
    for rows in np.array_split(np.arange(len(centres)), len(centres) ** 2 // 100_000 + 1):
        scores = halves - centres[rows] @ centres.T
        scores[np.arange(len(rows)), rows] = np.inf
        near[rows] = np.sort(np.argpartition(scores, count - 1)[:, :count])
    return near


@kernel
def _metropolis(
    points: Floats,
    members: Ints,
    sizes: Ints,
    sums: Floats,
    near: Ints,
    temperatures: Floats,
    schedule: Floats,
    seed: int,
) -> None:
    """At each step of the schedule, let every group try a swap or a move with a neighbour."""
    most = members.shape[1]
    for fraction in schedule:
        for one in range(len(sizes)):
            seed = seed * _MULTIPLIER + _INCREMENT
            other = near[one, (seed >> 52 & 0xFFF) * near.shape[1] >> 12]
            can_move = 2 * sizes[one] - 1 > most and sizes[other] < most
            seed = seed * _MULTIPLIER + _INCREMENT
            slot = (seed >> 40 & 0xFFFFFF) * sizes[one] >> 24
            back = (seed >> 16 & 0xFFFFFF) * (sizes[other] + can_move) >> 24
            given = members[one, slot]
            if back == sizes[other]:
                change = _error_of(points, given, sums, sizes, other, 1.0)
                change -= _error_of(points, given, sums, sizes, one, -1.0)
            else:
                taken, change = members[other, back], 0.0
                share, other_share = 1 / sizes[one], 1 / sizes[other]
                for axis in range(points.shape[1]):
                    step = points[taken, axis] - points[given, axis]
                    gap = sums[other, axis] * other_share - sums[one, axis] * share
                    change += step * (2 * gap - step * (share + other_share))
            if change >= 0:
                temperature = fraction * min(temperatures[one], temperatures[other])
                if change >= 10 * temperature:
                    continue
                seed = seed * _MULTIPLIER + _INCREMENT
                if (seed >> 40 & 0xFFFFFF) >= math.exp(-change / temperature) * 2**24:
                    continue
            if back < sizes[other]:
                taken = members[other, back]
                members[one, slot], members[other, back] = taken, given
                for axis in range(points.shape[1]):
                    step = points[taken, axis] - points[given, axis]
                    sums[one, axis] += step
                    sums[other, axis] -= step
            else:
                _move(points, members, sizes, sums, one, slot, other)


@kernel
def _dissolve_groups(points: Floats, members: Ints, sizes: Ints, sums: Floats, near: Ints) -> None:
    """Share out each group's members among its neighbours, if that lowers the error."""
    for one in range(len(sizes)):
        size, change = sizes[one], 0.0
        while sizes[one]:
            point, best, least = members[one, sizes[one] - 1], -1, math.inf
            for other in near[one]:
                if 0 < sizes[other] < members.shape[1]:
                    cost = _error_of(points, point, sums, sizes, other, 1.0)
                    if cost < least:
                        best, least = other, cost
            if best < 0:
                break
            saved = _error_of(points, point, sums, sizes, one, -1.0) if sizes[one] > 1 else 0.0
            change += least - saved
            _move(points, members, sizes, sums, one, sizes[one] - 1, best)
            members[one, sizes[one]] = best  # the freed slot remembers the way back
        if sizes[one] or change >= 0:
            while sizes[one] < size:
                other = members[one, sizes[one]]
                _move(points, members, sizes, sums, other, sizes[other] - 1, one)


@kernel
def _error_of(
    points: Floats, point: int, sums: Floats, sizes: Ints, group: int, more: float
) -> float:
    """Return the error that a point adds to a group that it joins (`more` = 1) or leaves (-1)."""
    distance = 0.0
    for axis in range(points.shape[1]):
        distance += (points[point, axis] * sizes[group] - sums[group, axis]) ** 2
    return distance / (sizes[group] * (sizes[group] + more))


@kernel
def _move(
    points: Floats, members: Ints, sizes: Ints, sums: Floats, one: int, slot: int, other: int
) -> None:
    """Move the member in a slot of one group to the end of the other."""
    point = members[one, slot]
    sizes[one] -= 1
    members[one, slot], members[other, sizes[other]] = members[one, sizes[one]], point
    sizes[other] += 1
    for axis in range(points.shape[1]):
        sums[one, axis] -= points[point, axis]
        sums[other, axis] += points[point, axis]
