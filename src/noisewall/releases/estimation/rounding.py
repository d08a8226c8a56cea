"""Controlled rounding of a family's table, as a flow.

Records flow from a node for each column, through a tree of nested groups in each row, into one
sink. So the column sums hold at the sources, and each group's limits hold on one arc.
"""

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation.flow import GRID, FlowNetwork, cheapest_flow
from noisewall.releases.estimation.groups import Groups
from noisewall.spec.bounds import UNBOUNDED


def round_table(
    table: Floats,
    usable: Mask,
    column_sums: Ints,
    nested: Groups,
    low: Floats,
    high: Floats,
    totals_only: bool = False,
    weights: Floats | None = None,
) -> Ints | None:
    """Return the whole-number table whose cells and nested groups are nearest to `table`.

    Only `usable` cells may be above zero. Groups beyond those of `low` and `high` are not
    limited, and empty `column_sums` leave the columns free. With `totals_only`, nothing counts
    but the distance of the row totals. With `weights` from 0 to 1, only the cells count, each by
    its weight. None if no such table exists.
    """
    weights = np.zeros((0, 0)) if weights is None else weights
    network = FlowNetwork(
        *_network(table, usable, column_sums, nested, low, high, totals_only, weights)
    )
    if (flow := cheapest_flow(network)) is None:
        return None
    rounded = np.zeros(table.shape, np.int64)
    rounded[usable] = flow[: np.count_nonzero(usable)]
    return rounded


@kernel
def _tree(nested: Groups, columns: int) -> tuple[Ints, Ints, Ints]:
    """Return each column's innermost node, each group's node, and each node's parent, or -1.

    Groups that hold the same columns share a node. Parents come before their children.
    """
    _, starts, members = nested
    groups = len(starts) - 1
    innermost, node_of_group = np.zeros(columns, np.int64), np.zeros(groups, np.int64)
    parent, size = np.zeros(groups + 1, np.int64), np.zeros(groups + 1, np.int64)
    parent[0], size[0], nodes = -1, columns, 1
    for group in range(groups):
        inside = members[starts[group] : starts[group + 1]]
        node = innermost[inside[0]]
        if len(inside) < size[node]:
            parent[nodes], size[nodes] = node, len(inside)
            node, nodes = nodes, nodes + 1
            for column in inside:
                innermost[column] = node
        node_of_group[group] = node
    return innermost, node_of_group, parent[:nodes]


@kernel
def _network(
    table: Floats,
    usable: Mask,
    column_sums: Ints,
    nested: Groups,
    low: Floats,
    high: Floats,
    totals_only: bool,
    weights: Floats,
) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints]:
    """Return the arrays of a `FlowNetwork`.

    Node 0 is the sink, and the columns follow. The arcs of the usable cells come first.
    """
    rows, columns = table.shape
    innermost, node_of_group, parent = _tree(nested, columns)
    nodes, cell_arcs = len(parent), 0
    for flag in usable.ravel():  # a loop compiles far faster than a sum
        cell_arcs += 1 if flag else 0
    arcs = np.zeros((6, cell_arcs + rows * nodes), np.int64)
    tail, head, least, most, target, weight = arcs[0], arcs[1], arcs[2], arcs[3], arcs[4], arcs[5]
    supply = np.zeros(1 + columns + rows * nodes, np.int64)
    for column in range(len(column_sums)):
        supply[1 + column] = column_sums[column]
        supply[0] -= column_sums[column]

    arc = 0
    for row in range(rows):
        base, first = 1 + columns + row * nodes, cell_arcs + row * nodes
        sums, inflows = np.zeros(nodes), np.zeros(nodes, np.int64)
        for column in range(columns):
            sums[innermost[column]] += max(table[row, column], 0.0)
            if usable[row, column]:
                inflows[innermost[column]] += 1
                tail[arc] = 1 + column if len(column_sums) else 0
                head[arc], most[arc] = base + innermost[column], UNBOUNDED
                if not totals_only:
                    own = weights[row, column] if len(weights) else 1.0
                    weight[arc] = max(int(own * GRID + 0.5), 1)
                    target[arc] = int(max(table[row, column], -GRID) * GRID + 0.5)
                arc += 1
        for node in range(nodes - 1, -1, -1):
            tail[first + node] = base + node
            most[first + node] = UNBOUNDED if inflows[node] else 0
            if not (node and totals_only):
                target[first + node] = int(sums[node] * GRID + 0.5)
                weight[first + node] = 0 if len(weights) else GRID
            if node:
                head[first + node] = base + parent[node]
                sums[parent[node]] += sums[node]
                inflows[parent[node]] += inflows[node]
        for index, group in enumerate(nested.ids):
            if group < low.shape[1]:
                limited = first + node_of_group[index]
                least[limited] = max(least[limited], int(low[row, group]))
                most[limited] = min(most[limited], int(high[row, group]))
    return tail, head, least, most, target, weight, supply
