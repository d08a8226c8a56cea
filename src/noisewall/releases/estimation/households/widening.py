"""Giving housed people the attributes that housing does not concern, in a wide schema."""

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, rank, ranks, scatter_key
from noisewall.spec.households import Households
from noisewall.spec.population import People


def widened(households: Households, people: People, estimate: Histogram) -> People:
    """Return an entry for each of the narrow `people`, with a whole record of the `estimate`.

    Each takes a record of its own leaf that has its attributes. The few whom housing has changed
    take one that is left in the leaf, or else any.
    """
    schema, narrow = households.people.schema.wide, households.narrow.people.schema
    leaf, cell, home = (
        np.repeat(own, people.count) for own in (people.leaf, people.cell, people.home)
    )
    leaves, records = (
        np.repeat(own, estimate.count, axis=0) for own in (estimate.unit, estimate.cell)
    )
    kinds = leaves * len(narrow) + households.narrow_cell[records]
    taken = _matched(leaf * len(narrow) + cell, kinds)
    spare, lacking = np.setdiff1d(np.arange(len(leaves)), taken), np.flatnonzero(taken < 0)
    taken[lacking] = np.append(spare, -1)[_matched(leaf[lacking], leaves[spare])]
    if not len(records):
        records = schema.examples(
            {n: [0 * c] for own in schema.linked for n, c in own.classes.items()}
        )
    anyone = (scatter_key(np.arange(len(leaf))) % np.uint64(len(records))).astype(np.int64)
    records = records[np.where(taken < 0, anyone, taken)]
    codes = [
        narrow.codes(narrow.index(name), cell) if name in narrow.names else schema.codes(n, records)
        for n, name in enumerate(schema.names)
    ]
    return People(leaf, schema.cells_of(codes, len(leaf))[0], np.ones_like(leaf), home)


def _matched(wanted: Ints, offered: Ints) -> Ints:
    """Return for each wanted key the place of a different offer of it, in mixed order, or -1."""
    keys = rank(np.append(wanted, offered))[0]
    wanted, offered = np.split(keys, [len(wanted)])
    demand, supply = (np.bincount(own, minlength=len(keys)) for own in (wanted, offered))
    takers, offers = (
        np.lexsort((scatter_key(np.arange(len(own))), own)) for own in (wanted, offered)
    )
    places, found = ranks(demand, np.cumsum(supply) - supply), np.full(len(wanted), -1)
    is_met = places < np.cumsum(supply)[wanted[takers]]
    found[takers[is_met]] = offers[places[is_met]]
    return found
