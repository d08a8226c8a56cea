"""Minimum-cost flow in whole numbers, where an arc's cost is its squared distance from a target.

The flow starts at every arc's own optimum, which leaves nodes with a surplus or a deficit. Each
phase finds shortest distances from the surpluses, and then sends as much as it can along
shortest paths (the primal-dual method). Targets lie on a grid, so that many paths tie and few
phases are needed. Tests of a step are joined by `&`, since each alone is a mispredicted branch.
"""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Ints
from noisewall.compute.compiled import kernel

GRID = 64  # targets are in units of 1 / GRID

_FAR = 1 << 60
_HORIZON = 8 * GRID


class FlowNetwork(NamedTuple):
    tail: Ints  # by arc
    head: Ints
    low: Ints
    high: Ints
    target: Ints
    weight: Ints  # of the squared distance, from 0 to GRID
    supply: Ints  # by node


class _Residual(NamedTuple):
    """The residual network. A step is an arc in one direction, and they are sorted by origin."""

    starts: Ints  # by node
    to: Ints  # by step
    room: Ints
    cost: Ints  # of the next unit
    growth: Ints  # of that cost with each unit
    back: Ints  # the opposite step


def cheapest_flow(network: FlowNetwork) -> Ints | None:
    """Return the flow on each arc, or None if no flow meets the limits and supplies."""
    flow = np.empty(len(network.tail), np.int64)
    return flow if _solve(network, flow) else None


@kernel
def _solve(network: FlowNetwork, flow: Ints) -> bool:
    """Move every surplus to the deficits and fill in `flow`, or return False if that fails."""
    for arc in range(len(flow)):
        if network.low[arc] > network.high[arc]:
            return False
    residual, forward, surplus = _start(network)
    potential, left = np.zeros(len(surplus), np.int64), 0
    entries = np.empty((len(residual.to) + len(surplus), 2), np.int32)
    for amount in surplus:
        left += max(amount, 0)
    while left:
        if not _raise_potentials(residual, surplus, potential, entries):
            return False
        left -= _send(residual, surplus, potential)
    for arc in range(len(flow)):
        flow[arc] = network.high[arc] - residual.room[forward[arc]]
    return True


@kernel
def _start(network: FlowNetwork) -> tuple[_Residual, Ints, Ints]:
    """Return the residual network, each arc's forward step, and each node's surplus.

    An arc whose flow is fixed has no steps, and its forward step is a spare one at the end.
    """
    tail, head, low, high, target, weight, supply = network
    starts = np.zeros(len(supply) + 2, np.int64)
    for arc in range(len(tail)):
        starts[tail[arc] + 2] += low[arc] < high[arc]
        starts[head[arc] + 2] += low[arc] < high[arc]
    for node in range(len(supply)):
        starts[node + 2] += starts[node + 1]
    steps = starts[-1] + 1
    to, room, cost = np.zeros(steps, np.int64), np.zeros(steps, np.int64), np.zeros(steps, np.int64)
    growth, back = np.zeros(steps, np.int64), np.zeros(steps, np.int64)
    forward, surplus = np.zeros(len(tail), np.int64), supply.copy()
    for arc in range(len(tail)):
        flow = min(max((target[arc] + GRID // 2) // GRID, low[arc]), high[arc])
        surplus[tail[arc]] -= flow
        surplus[head[arc]] += flow
        if low[arc] == high[arc]:
            forward[arc] = steps - 1
            continue
        up, down = starts[tail[arc] + 1], starts[head[arc] + 1]
        starts[tail[arc] + 1] += 1
        starts[head[arc] + 1] += 1
        forward[arc] = up
        to[up], room[up], back[up] = head[arc], high[arc] - flow, down
        to[down], room[down], back[down] = tail[arc], flow - low[arc], up
        cost[up] = (weight[arc] * (GRID // 2 + GRID * flow - target[arc]) + GRID // 2) // GRID
        cost[down], growth[up], growth[down] = weight[arc] - cost[up], weight[arc], weight[arc]
    return _Residual(starts[:-1], to, room, cost, growth, back), forward, surplus


@kernel
def _raise_potentials(residual: _Residual, surplus: Ints, potential: Ints, entries: Array) -> bool:
    """Add the distance from the nearest surplus, so that shortest paths then cost nothing.

    This is Dial's method: a list of nodes for each distance below the horizon, in `entries` of a
    node and the next entry. False if no deficit can be reached.
    """
    starts, to, room, cost, _, _ = residual
    distance, first = np.empty(len(surplus), np.int64), np.zeros(_HORIZON, np.int64)
    used, deficits = 1, 0
    for node in range(len(surplus)):
        deficits += surplus[node] < 0
        distance[node] = 0 if surplus[node] > 0 else _FAR
        if surplus[node] > 0:
            entries[used, 0], entries[used, 1], first[0] = node, first[0], used
            used += 1
    farthest = -1
    for reach in range(_HORIZON):
        while first[reach] and deficits:
            node, first[reach] = entries[first[reach], 0], entries[first[reach], 1]
            if distance[node] < reach:
                continue
            if surplus[node] < 0:
                farthest, deficits = reach, deficits - 1
            here = reach + potential[node]
            for step in range(starts[node], starts[node + 1]):
                other = to[step]
                there = here + cost[step] - potential[other]
                if (there < distance[other]) & (room[step] > 0):
                    distance[other] = there
                    if there < _HORIZON:
                        entries[used, 0], entries[used, 1], first[there] = other, first[there], used
                        used += 1
    if farthest < 0:  # go on to the nearest node beyond the horizon
        farthest = _FAR
        for node in range(len(surplus)):
            if _HORIZON <= distance[node] < farthest:
                farthest = distance[node]
    for node in range(len(surplus)):
        potential[node] += min(distance[node], farthest)
    return farthest < _FAR


@kernel
def _hops(residual: _Residual, surplus: Ints, potential: Ints) -> Ints:
    """Return one more than the fewest free steps from a surplus to each node, or 0 for no way."""
    starts, to, room, cost, _, _ = residual
    hops, queue = np.zeros(len(surplus), np.int64), np.zeros(len(surplus), np.int64)
    front = end = 0
    for node in range(len(surplus)):
        if surplus[node] > 0:
            hops[node], queue[end], end = 1, node, end + 1
    while front < end:
        node, front = queue[front], front + 1
        for step in range(starts[node], starts[node + 1]):
            other = to[step]
            is_free = cost[step] + potential[node] == potential[other]
            if (room[step] > 0) & is_free & (hops[other] == 0):
                hops[other], queue[end], end = hops[node] + 1, other, end + 1
    return hops


@kernel
def _send(residual: _Residual, surplus: Ints, potential: Ints) -> int:
    """Move surpluses to deficits over free steps that lead ever further out, as Dinic does."""
    starts, to, room, cost, growth, back = residual
    hops = _hops(residual, surplus, potential)
    next_step, path = starts.copy(), np.zeros(len(surplus), np.int64)
    sent = 0
    for source in range(len(surplus)):
        node, length = source, 0
        while surplus[source] > 0:
            step = next_step[node]
            if surplus[node] < 0:
                amount = min(surplus[source], -surplus[node])
                for step in path[:length]:
                    amount = min(amount, 1 if growth[step] else room[step])
                for step in path[:length]:
                    room[step] -= amount
                    room[back[step]] += amount
                    cost[step] += growth[step]
                    cost[back[step]] -= growth[step]
                surplus[source] -= amount
                surplus[node] += amount
                sent += amount
                node, length = source, 0
            elif step == starts[node + 1]:
                if length == 0:
                    break
                length -= 1
                node = to[back[path[length]]]
                next_step[node] += 1
            elif (
                (room[step] > 0)
                & (hops[to[step]] == hops[node] + 1)
                & (cost[step] + potential[node] == potential[to[step]])
            ):
                path[length] = step
                node, length = to[step], length + 1
            else:
                next_step[node] += 1
    return sent
