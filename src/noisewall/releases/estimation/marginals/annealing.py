"""Changing one attribute of each record, so that many tables come nearer to their targets."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import kernel

# Taken at random, these stand for draws from the standard exponential distribution.
_EXPONENTIALS = -np.log((np.arange(1024) + 0.5) / 1024)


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
    leaves: Ints,
    attribute: int,
    terms: Terms,
    proposals: Proposals,
    gaps: Array,
    weights: Array,
    temperature: float,
    seed: np.uint64,
) -> None:
    """Give each record the best of a few categories, after noise of this temperature.

    `gaps` has each entry's count less its target, and is kept up to date. The best category leaves
    the least sum of their squares, with `weights` by term. `leaves` has a row for each leaf to
    visit: its number, its first record and the end of its records.
    """
    own, other_starts, other_attributes, other_places, offsets, term_starts, starts = terms
    cumulative, unit_of_leaf, kin, kin_runs, classes, tries = proposals
    tables, size, state = own.shape[0], own.shape[1], seed
    rest, removed = np.empty(starts.shape[1], np.uint64), np.empty(tables, np.float32)
    for visit in range(len(leaves)):
        leaf = leaves[visit, 0]
        common = cumulative[unit_of_leaf[leaf]]
        for record in range(leaves[visit, 1], leaves[visit, 2]):
            old = best = codes[record, attribute] + 0
            for table in range(tables):
                place, gain = 0, np.float32(0)
                for other in range(other_starts[table], other_starts[table + 1]):
                    place += offsets[other_places[other] + codes[record, other_attributes[other]]]
                for term in range(np.uint64(term_starts[table]), np.uint64(term_starts[table + 1])):
                    rest[term] = starts[leaf, term] + place
                    gap = gaps[rest[term] + np.uint64(own[table, old])]
                    gain += weights[term] * (gap - np.float32(1))
                removed[table] = gain
            state = _next(state)
            least = -temperature * _EXPONENTIALS[state >> np.uint64(54)]
            for attempt in range(min(size, tries)):
                state = _next(state)
                along = (state >> np.uint64(20) & np.uint64(0xFFFFFFF)) / 2**28
                new = attempt
                if size > tries and attempt % 3 == 2 and kin_runs[old, 1] > 1:
                    new = kin[kin_runs[old, 0] + int(along * kin_runs[old, 1])]
                elif size > tries:
                    new = _first_above(common, along * common[size - 1])
                if new == old or classes[new] != classes[old]:
                    continue
                change = -temperature * _EXPONENTIALS[state >> np.uint64(54)]
                for table in range(tables):
                    offset, cost = np.uint64(own[table, new]), -removed[table]
                    if own[table, new] != own[table, old]:
                        first, stop = term_starts[table], term_starts[table + 1]
                        for term in range(np.uint64(first), np.uint64(stop)):
                            cost += weights[term] * gaps[rest[term] + offset]
                        change += cost
                if change < least:
                    least = change
                    best = new
            if best != old:
                codes[record, attribute] = best
                for table in range(tables):
                    for at in range(term_starts[table], term_starts[table + 1]):
                        gaps[rest[at] + np.uint64(own[table, old])] -= 1
                        gaps[rest[at] + np.uint64(own[table, best])] += 1


@kernel
def _next(state: np.uint64) -> np.uint64:
    """Take a step of Knuth's linear congruential generator, whose high bits serve here."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@kernel
def _first_above(ascending: Floats, value: float) -> int:
    first, length = 0, len(ascending)
    while length > 1:
        half = length // 2
        first += half * (ascending[np.uint64(first + half - 1)] <= value)
        length -= half
    return first
