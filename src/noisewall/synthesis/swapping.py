"""Making rows agree with the marginals of a difference, by swapping values between rows.

The model treats a difference as a free variable. In the rows it must be the true difference of its
columns. Swaps within a column keep that column's own distribution.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, running_starts
from noisewall.compute.compiled import kernel
from noisewall.synthesis.differences import Difference
from noisewall.synthesis.marginals import Clique, cells_of, positions

_ROUNDS = 10
_SWEEPS = 8  # over one column, in a round
_MAX_ROWS = 200_000  # at once


def fit_differences(
    differences: Sequence[tuple[Difference, Ints, Ints, Mask]],
    codes: list[Array],
    ticks: dict[int, Ints],
    shares: Mapping[Clique, Floats],
    sizes: Sequence[int],
    random: np.random.Generator,
) -> None:
    """Change the rows' levels and `ticks`, so that their marginals come nearer to these `shares`.

    Each difference comes with its cells' edges and levels, and with the rows that have both ends.
    """
    for own, edges, levels, present in differences:
        gaps = (ticks[own.second] - ticks[own.first])[present]
        codes[own.own][:] = levels[-1]
        codes[own.own][present] = levels[np.searchsorted(edges, gaps, "right") - 1]
    count = len(codes[0])
    for rows in np.array_split(random.permutation(count), -(-count // _MAX_ROWS)):
        some = [own[rows] for own in codes]
        for own, edges, levels, present in [*differences] * _ROUNDS:
            free = np.flatnonzero(present[rows])
            for moved, other, sign in ((own.second, own.first, 1), (own.first, own.second, -1)):
                pairs = free[random.integers(max(len(free), 1), size=(_SWEEPS * len(free), 2))]
                values, others = sign * ticks[moved][rows], sign * ticks[other][rows]
                tables = _tables(some, (moved, own.own), shares, sizes)
                _swap(pairs, values, others, some[moved], some[own.own], edges, levels, *tables)
                ticks[moved][rows] = sign * values


def _tables(
    codes: list[Array], changing: Clique, shares: Mapping[Clique, Floats], sizes: Sequence[int]
) -> tuple[Ints, Ints, Floats]:
    """Lay the marginals of the `changing` variables end to end. Return each row's entries, how far
    one level of each variable moves them, and how far the rows' counts exceed the shares."""
    cliques = [clique for clique in shares if {*changing} & {*clique}]
    starts = running_starts(np.array([len(shares[clique]) for clique in cliques]))
    places = np.column_stack([positions(codes, clique, sizes) for clique in cliques]) + starts[:-1]
    strides = np.array([[_stride(clique, own, sizes) for clique in cliques] for own in changing])
    wanted = len(places) * np.concatenate([shares[clique] for clique in cliques])
    return (
        places,
        strides,
        np.bincount(places.ravel(), minlength=len(wanted)).astype(float) - wanted,
    )


def _stride(clique: Clique, column: int, sizes: Sequence[int]) -> int:
    return cells_of([other for other in clique if other > column], sizes) * (column in clique)


@kernel
def _swap(
    pairs: Ints,
    values: Ints,
    others: Ints,
    codes: Array,
    apart: Array,
    edges: Ints,
    levels: Ints,
    places: Ints,
    strides: Ints,
    gaps: Floats,
) -> None:
    """Swap the `values` and `codes` of each pair of rows, if that lowers the squares of the `gaps`.

    `apart` is the level of a row's value less its other, and `places` are its entries in the gaps.
    """
    new, steps = np.empty(2, np.int64), np.empty((2, places.shape[1]), np.int64)
    for pair in pairs:
        change = 0.0
        for side in range(2):
            row, partner = pair[side], pair[1 - side]
            new[side] = levels[np.searchsorted(edges, values[partner] - others[row], "right") - 1]
            for table in range(places.shape[1]):
                step = (codes[partner] - codes[row]) * strides[0, table]
                steps[side, table] = step = step + (new[side] - apart[row]) * strides[1, table]
                if step:
                    old = places[row, table]
                    change += gaps[old + step] - gaps[old] + 1
                    gaps[old] -= 1
                    gaps[old + step] += 1
        for side in range(2):
            for table in range(places.shape[1]):
                old, step = places[pair[side], table], steps[side, table]
                if change < 0:
                    places[pair[side], table] += step
                else:
                    gaps[old] += 1
                    gaps[old + step] -= 1
        if change < 0:
            one, two = pair
            values[one], values[two] = values[two], values[one]
            codes[one], codes[two] = codes[two], codes[one]
            apart[one], apart[two] = new
