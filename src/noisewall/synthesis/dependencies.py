"""Learning from a noisy table that one column determines another, as a code does its category."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from noisewall.compute.arrays import Floats, Ints, Mask

_CLEAR = 4.0  # standard deviations
_LEAST_PURE = 0.8  # of the records lie in rows with one cell
_MOST_STRAYS = 0.25  # of those that independence would put in the other cells of such rows
_STAIRS_NOISE = 3.0  # standard deviations for each row and column
_READABLE = 2.5  # standard deviations that a row must hold for its cell to be found


@dataclass(frozen=True)
class Dependency:
    possible: Mask  # the cells of the table that can hold records
    misplaced: float  # how many records are expected to get a wrong cell

    @property
    def is_one_to_one(self) -> bool:
        return max(self.possible.sum(axis=0).max(), self.possible.sum(axis=1).max()) == 1


def find_dependency(
    table: Floats, variance: float, totals: Floats, column_totals: Floats
) -> Dependency | None:
    """Return how the longer side of a noisy table determines the other, if it does.

    A row that plainly has several cells keeps them all.
    """
    if len(totals) < len(column_totals):
        found = find_dependency(table.T, variance, column_totals, totals)
        return found and Dependency(found.possible.T, found.misplaced)
    deviation, rows = variance**0.5, np.arange(len(table))
    if table.shape[1] < 2:
        return None
    best, second = np.sort(table, axis=1)[:, :-3:-1].T
    others = table.sum(axis=1) - best
    is_pure = (second < _CLEAR * deviation) & (others < _CLEAR * deviation * table.shape[1] ** 0.5)
    is_pure &= totals - best < _CLEAR * deviation + totals / 4
    clear, sizes = is_pure & (best > _CLEAR * deviation), table.sum(axis=0)
    columns, shares = table.argmax(axis=1), sizes.clip(deviation) / sizes.clip(deviation).sum()
    by_chance = totals[clear] @ (1 - shares[columns[clear]])
    doubt = deviation * np.sqrt(clear.sum() * (table.shape[1] - 1))
    if (
        totals[is_pure].sum() < _LEAST_PURE * totals.sum()
        or max(others[clear].sum(), 0) + 2 * doubt >= _MOST_STRAYS * by_chance
        or others[clear].sum() > _CLEAR * doubt
    ):
        return None
    # A small row is likelier in a column that the large rows leave unexplained.
    unexplained = sizes - np.bincount(columns[clear], best[clear], len(sizes))
    prior = np.log(unexplained.clip(deviation * len(table) ** 0.5))
    posterior = softmax(prior + table * totals.clip(deviation)[:, None] / variance, axis=1)
    possible = np.repeat(~is_pure[:, None], table.shape[1], axis=1)
    possible[rows, posterior.argmax(axis=1)] = True
    return Dependency(possible, float(totals @ (is_pure * (1 - posterior.max(axis=1)))))


def visible_distance(one: Floats, other: Floats, deviation: float) -> float:
    """Return the absolute error of independence if one variable determined the other, in the rows
    that noise would not drown. The arguments are their counts.

    No other table lies as far from independence.
    """
    rows, columns = (one, other) if len(one) >= len(other) else (other, one)
    readable = rows[rows >= _READABLE * deviation].sum()
    return float(2 * readable * (1 - ((columns / columns.sum()) ** 2).sum()))


def order_of_steps(table: Floats, deviation: float) -> Ints | None:
    """Return the order in which a table's columns follow each other along its ordered rows, if
    they do, as brackets follow each other along an amount. The counts are fitted ones."""
    rows, sizes = table.sum(axis=1), table.sum(axis=0)
    order = np.argsort(np.arange(len(rows)) @ table / sizes.clip(1e-9), kind="stable")
    below = np.minimum.outer(np.append(0, np.cumsum(rows)), np.append(0, np.cumsum(sizes[order])))
    stairs = np.diff(np.diff(below, axis=0), axis=1)
    tolerance = _STAIRS_NOISE * deviation * sum(table.shape)
    distance = np.abs(np.outer(rows, sizes[order]) / max(rows.sum(), 1e-9) - stairs).sum()
    fits = np.abs(table[:, order] - stairs).sum() <= tolerance < _MOST_STRAYS * distance
    return order if fits else None
