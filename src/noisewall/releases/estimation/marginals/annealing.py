"""Changing one attribute of each record, so that many tables come nearer to their targets."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import kernel

# Taken at random, these stand for draws from the standard exponential distribution.
EXPONENTIALS = -np.log((np.arange(1024) + 0.5) / 1024)


class Terms(NamedTuple):
    """The tables that count by one attribute. Each has a term for every level that it reaches.

    A record's entry in a term is the term's start for its leaf, plus the offsets of its categories.
    """

    own_offsets: Ints  # [table, category of the attribute]
    other_starts: Ints  # by table, into the next two
    other_attributes: Ints
    other_places: Ints  # where that attribute's offsets begin
    offsets: Ints
    term_starts: Ints  # by table, into the columns of `starts`
    starts: Ints  # [leaf, term]


class Proposals(NamedTuple):
    """Where the categories to try come from."""

    cumulative: Floats  # [unit, category]: the weights to draw by
    unit_of_leaf: Ints
    kin: Ints  # the categories, with similar ones side by side
    kin_runs: Ints  # [category, 2]: where its run in `kin` starts, and its length
    classes: Ints  # by category; a record keeps its class
    tries: int  # all categories are tried if there are no more than these


@kernel
def sweep(
    codes: Array,
    leaf_starts: Ints,
    attribute: int,
    terms: Terms,
    proposals: Proposals,
    costs: Array,
    temperature: float,
    exponentials: Floats,
    seed: np.uint64,
) -> None:
    """Give each record the cheapest of a few categories, after noise of this temperature.

    `costs` has a row for each entry: what one more record there costs, and by how much that rises
    with each. It is kept up to date.
    """
    own, other_starts, other_attributes, other_places, offsets, term_starts, starts = terms
    cumulative, unit_of_leaf, kin, kin_runs, classes, tries = proposals
    tables, size = own.shape[0], own.shape[1]
    rest, state = np.empty(starts.shape[1], np.int64), seed | np.uint64(1)
    removed = np.empty(tables)
    for leaf in range(len(leaf_starts) - 1):
        weights = cumulative[unit_of_leaf[leaf]]
        for record in range(leaf_starts[leaf], leaf_starts[leaf + 1]):
            old = best = codes[record, attribute] + 0
            for table in range(tables):
                place, gain = 0, 0.0
                for other in range(other_starts[table], other_starts[table + 1]):
                    place += offsets[other_places[other] + codes[record, other_attributes[other]]]
                for term in range(term_starts[table], term_starts[table + 1]):
                    rest[term] = starts[leaf, term] + place
                    entry = np.uint64(rest[term] + own[table, old])
                    gain += costs[entry, 0] - costs[entry, 1]
                removed[table] = gain
            state = _next(state)
            least = -temperature * exponentials[state >> np.uint64(54)]
            for attempt in range(min(size, tries)):
                state = _next(state)
                along = (state >> np.uint64(20) & np.uint64(0xFFFFFFF)) / 2**28
                new = attempt
                if size > tries and attempt % 3 == 2 and kin_runs[old, 1] > 1:
                    new = kin[kin_runs[old, 0] + int(along * kin_runs[old, 1])]
                elif size > tries:
                    new = _first_above(weights, along * weights[size - 1])
                if new == old or classes[new] != classes[old]:
                    continue
                change = -temperature * exponentials[state >> np.uint64(54)]
                for table in range(tables):
                    offset = own[table, new]
                    if offset != own[table, old]:
                        change -= removed[table]
                        for term in range(term_starts[table], term_starts[table + 1]):
                            change += costs[np.uint64(rest[term] + offset), 0]
                if change < least:
                    least = change
                    best = new
            if best != old:
                codes[record, attribute] = best
                for table in range(tables):
                    for term in range(term_starts[table], term_starts[table + 1]):
                        left, entered = rest[term] + own[table, old], rest[term] + own[table, best]
                        costs[left, 0] -= costs[left, 1]
                        costs[entered, 0] += costs[entered, 1]


@kernel
def _next(state: np.uint64) -> np.uint64:
    """Take a step of Knuth's linear congruential generator, whose high bits serve here."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@kernel
def _first_above(ascending: Floats, value: float) -> int:
    first, length = 0, len(ascending)
    while length > 1:
        half = length // 2
        first += half * (ascending[first + half - 1] <= value)
        length -= half
    return first
