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

_MOST_ROUNDS, _FEWEST_ROUNDS = 10, 3
_WORK = 10**6  # rows times rounds, beyond which the rounds get fewer
_SWEEPS = 8  # over one column, in a round
_MAX_ROWS = 50_000  # at once, so that they stay in the processor's cache
_OWN_WEIGHT = 3.0  # of a table of the difference, since the other tables are many and fit already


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
    rounds = min(max(_WORK // count, _FEWEST_ROUNDS), _MOST_ROUNDS)
    for rows in np.array_split(random.permutation(count), -(-count // _MAX_ROWS)):
        some = [own[rows] for own in codes]
        for own, edges, levels, present in [*differences] * rounds:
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
    one level of each variable moves them, and how far the rows' counts exceed the shares.
    The tables of the last variable come first."""
    cliques = [clique for clique in shares if {*changing} & {*clique}]
    cliques.sort(key=lambda clique: changing[-1] not in clique)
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
    new, own_tables = np.empty(2, np.int64), np.count_nonzero(strides[1])
    steps = np.empty((2, places.shape[1]), np.int64)
    for pair in pairs:
        one, two = pair[0], pair[1]
        new[0] = levels[np.searchsorted(edges, values[two] - others[one], "right") - 1]
        new[1] = levels[np.searchsorted(edges, values[one] - others[two], "right") - 1]
        change, rise = 0.0, codes[two] - codes[one]
        for table in range(places.shape[1]):
            if table == own_tables and change > -1e-9:
                break  # It is no help to the difference.
            steps[0, table] = rise * strides[0, table] + (new[0] - apart[one]) * strides[1, table]
            steps[1, table] = (new[1] - apart[two]) * strides[1, table] - rise * strides[0, table]
            a, b = places[one, table], places[two, table]
            c, d = a + steps[0, table], b + steps[1, table]
            # This is half the change in the squares, when entries a and b lose a row to c and d.
            same = (a == b) + (c == d) - (a == c) - (a == d) - (b == c) - (b == d)
            half = gaps[c] + gaps[d] - gaps[a] - gaps[b] + 2 + same
            change += half * (_OWN_WEIGHT if table < own_tables else 1.0)
        if change < -1e-9:
            for side in range(2):
                for table in range(places.shape[1]):
                    gaps[places[pair[side], table]] -= 1
                    places[pair[side], table] += steps[side, table]
                    gaps[places[pair[side], table]] += 1
            values[one], values[two] = values[two], values[one]
            codes[one], codes[two] = codes[two], codes[one]
            apart[one], apart[two] = new[0], new[1]
