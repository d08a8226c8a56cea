"""From a model to rows, with far less variance than drawing each row by itself."""

from collections.abc import Sequence

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.synthesis.inference import GraphicalModel
from noisewall.synthesis.levels import Levels
from noisewall.synthesis.marginals import positions

_GOLDEN = (5**0.5 - 1) / 2  # every run of its multiples is spread evenly over [0, 1)
_SHUFFLE = 2**16
_WIDEST_KEY = 2**62 // _SHUFFLE


def round_to_rows(model: GraphicalModel, rows: int, random: np.random.Generator) -> list[Array]:
    """Return the codes of some rows, column by column. No row has a probability of zero."""
    codes: list[Array] = [np.zeros(rows, np.int16)] * len(model.sizes)
    done: list[int] = []
    for node, conditional in zip(model.nodes, model.conditionals, strict=True):
        # The latest comes first. Two columns that were dealt in one order would seem related.
        others = [(codes[c], model.sizes[c]) for c in reversed(done) if c not in node.given]
        groups = positions(codes, node.given, model.sizes)
        codes[node.column] = _assign(conditional, groups, others, random)
        done.append(node.column)
    return codes


def refine(
    codes: Sequence[Array],
    levels: Sequence[Levels],
    place: int,
    random: np.random.Generator,
    given: tuple[Array, Floats] | None = None,
) -> Array:
    """Give each row one of the cells of its level in one variable.

    `given` has a group for each row, and the share of each cell that belongs to each group.
    """
    own = levels[place]
    groups, shares = given or (0 * codes[place], np.ones((len(own.counts), 1)))
    members = np.argsort(own.of_cell, kind="stable")
    firsts = np.searchsorted(own.of_cell[members], np.arange(len(own)))
    within = np.zeros(len(groups), np.int16)
    for level in np.flatnonzero(np.bincount(own.of_cell) > 1):
        rows, cells = np.flatnonzero(codes[place] == level), own.of_cell == level
        others = [
            (codes[c][rows], len(levels[c])) for c in range(place - 1, place - len(codes), -1)
        ]
        probabilities = own.counts[cells, None] * (shares[cells] + 1e-12)
        within[rows] = _assign(probabilities, groups[rows].astype(np.int64), others, random)
    return members[firsts[codes[place]] + within].astype(np.int16)


def _assign(
    probabilities: Floats,
    groups: Ints,
    others: list[tuple[Array, int]],
    random: np.random.Generator,
) -> Array:
    """Return a value for each row, where `probabilities` has a column for each group of rows.

    Each value's count in a group is its expectation rounded up or down, without bias. Rows that
    are alike in the `others`, which are codes with their sizes, also get an even spread.
    """
    key, width = groups.copy(), probabilities.shape[1]
    for codes, size in others:
        if (width := width * size) > _WIDEST_KEY:
            break
        key = key * size + codes
    order = np.argsort(key * _SHUFFLE + random.integers(_SHUFFLE, size=len(key)))
    groups, places = groups[order], np.arange(len(order))
    by_turn = np.argsort(groups + (random.random() + places * _GOLDEN) % 1 / 2)
    sizes = np.bincount(groups)
    offsets = (random.random() + np.cumsum(sizes > 0) * _GOLDEN) % 1
    ranks = places - (np.cumsum(sizes) - sizes)[groups]
    values = np.empty(len(order), np.int16)
    values[order[by_turn]] = _quantiles(
        probabilities, groups, (ranks + offsets[groups]) / sizes[groups]
    )
    return values


def _quantiles(probabilities: Floats, groups: Ints, shares: Floats) -> Ints:
    """Return the first value whose cumulative probability in a group exceeds each share."""
    totals = np.cumsum(probabilities, axis=0)
    # Complex numbers sort by their real part first, so one search serves all groups.
    ordered = (np.arange(totals.shape[1]) + 1j * (totals / totals[-1])).T.ravel()
    wanted = groups + 1j * np.minimum(shares, np.nextafter(1, 0))
    return np.searchsorted(ordered, wanted, "right") - groups * len(totals)
