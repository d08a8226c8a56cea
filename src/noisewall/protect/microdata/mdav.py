"""MDAV (Domingo-Ferrer and Torra 2005): groups of k near points, from the outside in."""

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import kernel


def mdav(points: Floats, k: int) -> Ints:
    """Return each point's group. All have k points but the last, which has up to 2k - 1."""
    size = len(points)
    groups = np.full(size, size // k - 1)
    columns = np.array(points.T, order="C")
    scratch = np.zeros(size), np.zeros(k, np.int64)
    _group_outside_in(columns, columns.sum(axis=1), np.arange(size), groups, *scratch)
    return groups


@kernel
def _group_outside_in(
    columns: Floats, total: Floats, rows: Ints, groups: Ints, distances: Floats, near: Ints
) -> None:
    """In turn, group the point farthest from the centre, and then the one farthest from that.

    The points that are left stay at the front of `columns`, `rows` and `distances`.
    """
    left, k = len(rows), len(near)
    for group in range(left // k - 1):
        for is_centre in range(1 - group % 2, -1, -1):
            farthest = 0
            for point in range(left):
                if distances[point] > distances[farthest]:
                    farthest = point
            for point in range(left):
                distances[point] = 0
            for axis in range(len(columns)):
                column = columns[axis]
                origin = total[axis] / left if is_centre else column[farthest]
                for point in range(left):
                    distances[point] += (column[point] - origin) ** 2
        _find_nearest(distances, left, near)
        for point in near:
            groups[rows[point]] = group
            distances[point] = -1
            for axis in range(len(columns)):
                total[axis] -= columns[axis, point]
        last, left = left - 1, left - k
        for point in near:
            if point < left:
                while distances[last] < 0:
                    last -= 1
                rows[point], distances[point] = rows[last], distances[last]
                for axis in range(len(columns)):
                    columns[axis, point] = columns[axis, last]
                last -= 1


@kernel
def _find_nearest(distances: Floats, size: int, heap: Ints) -> None:
    """Fill a heap with the places of the least distances, with the greatest of them on top.

    Under Numba, heapq and argpartition are slower, and they break ties in another way.
    """
    k = len(heap)
    for point in range(size):
        if point >= k and distances[point] >= distances[heap[0]]:
            continue
        slot = k - 1 - point if point < k else 0  # it grows from its last slot to its first
        while 2 * slot + 1 < k:
            child = 2 * slot + 1
            if child + 1 < k and distances[heap[child + 1]] > distances[heap[child]]:
                child += 1
            if distances[heap[child]] <= distances[point]:
                break
            heap[slot], slot = heap[child], child
        heap[slot] = point
