"""Two data sets that a spec's guarantee covers, and that its plan tells apart most easily."""

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, classify
from noisewall.errors import InputError
from noisewall.releases.strategy.plan import Plan
from noisewall.spec.facts import Facts

_CANDIDATES = 20_000


def most_visible_change(facts: Facts, plan: Plan, records: Histogram) -> tuple[Ints, Ints]:
    """Return the leaves and cells of a record to take away and, under `replace`, of one to add.

    Of many random changes that keep the invariants, it is the one that most of the budget sees.
    """
    random, geography = np.random.default_rng(0), facts.geography
    entries = random.integers(len(records.unit), size=_CANDIDATES)
    leaves, cells = records.unit[entries][None], records.cell[entries][None]
    if plan.budget.neighbors == "replace":
        depth = max((invariant.depth for invariant in facts.invariants), default=0)
        # A wide schema cannot list its cells, so there the record becomes like another one.
        is_wide = facts.schema.is_wide
        choices = records.cell if is_wide else np.arange(len(facts.schema))
        rows = (invariant.marginal.row_of_cell[choices] for invariant in facts.invariants)
        new_leaves = _alike(leaves[0], geography.ancestors(depth, geography.lowest), random)
        chosen = _alike(entries if is_wide else cells[0], classify(rows, len(choices))[0], random)
        leaves, cells = np.vstack([leaves, new_leaves]), np.array([cells[0], choices[chosen]])

    def changed_counts(rows: Ints) -> Ints:
        """Return how many counts each candidate changes. A negative row is counted nowhere."""
        return (rows >= 0).sum(axis=0) * (len(rows) == 1 or rows[0] != rows[1])

    seen = np.zeros(_CANDIDATES)
    for depth, queries in enumerate(plan.queries):
        units = geography.ancestors(depth, geography.lowest)[leaves]
        for query in queries:
            table = facts.schema.marginal(query.attributes)
            places = units * len(table) + np.array([table.row_of_cell[own] for own in cells])
            seen += float(query.share) * changed_counts(places)
    for area, query in plan.areas.items():
        seen += float(query.share) * changed_counts(geography.area(area)[1][leaves])
    pattern, closed = facts.closures[geography.lowest]
    for index, bound in enumerate(facts.bounds):
        seen[closed[pattern[leaves[-1]], index] & bound.cells[cells[-1]]] = 0
    if not seen.any():
        raise InputError(
            "no record was found that can change within the invariants and the bounds.\n"
            "Set the invariants at a higher level, or on fewer attributes."
        )
    return leaves[:, seen.argmax()], cells[:, seen.argmax()]


def _alike(items: Ints, classes: Ints, random: np.random.Generator) -> Ints:
    """Return, for each item, a random one of its class."""
    order = np.argsort(classes, kind="stable")
    first, stop = (np.searchsorted(classes[order], classes[items], s) for s in ("left", "right"))
    return order[random.integers(first, stop)]
