"""Proposing tables. This sees no records: only the sizes of lists and levels, and a rough total."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

from noisewall.spec.spelling import words
from noisewall.starters.draft.attribute import Attribute

RHO = 0.5

_CROSSED = 4  # attributes, in pairs
_MOST_IN_A_CROSSING = 30  # categories of each
_IN_USE = 2 / 3  # Records crowd into about this power of the codes of a long list.
_USUAL_BREAKDOWNS = {"age", "agep", "sex", "gender"}


@dataclass(frozen=True)
class Proposal:
    by: tuple[str, ...]
    down_to: str | None = None
    is_too_sparse: bool = False  # at every level, so it is only offered


def rough_size(records: float) -> int:
    """Return the nearest of 1, 3, 10, 30, 100 and so on."""
    power, is_between = divmod(round(2 * math.log10(max(records, 1))), 2)
    return int(10**power) * (3 if is_between else 1)


def proposed(
    attributes: Mapping[str, Attribute], units: Mapping[str, int], records: int
) -> list[Proposal]:
    """Return the total, the one-way tables and a few crossings.

    A table goes down to the last level at which its mean count is as large as the noise would be
    if all tables and levels shared the budget evenly. `units` has the size of each level from the
    root down.
    """
    views = {name: _views(name, own) for name, own in attributes.items()}
    views = {name: own for name, own in views.items() if own}
    sizes = {view: size for own in views.values() for view, size in own.items()}
    first_views = {name: next(iter(own)) for name, own in views.items()}
    ranked = sorted(views, key=lambda name: _rank(name, attributes[name]))
    crossed = [first_views[n] for n in ranked if sizes[first_views[n]] <= _MOST_IN_A_CROSSING]
    tables = [*((view,) for view in sizes), *combinations(crossed[:_CROSSED], 2)]
    noise = math.sqrt((1 + len(tables)) * len(units) / RHO)

    found = [Proposal(())]
    for by in tables:
        counts = math.prod(sizes[view] for view in by)
        levels = [level for level, size in units.items() if records >= noise * counts * size]
        deepest = levels[-1] if levels else next(iter(units))
        # Every attribute keeps one table, or else nothing would measure it.
        is_first = by[0] in first_views.values()
        is_needed = len(by) == 1 and (is_first or records >= noise * counts**_IN_USE)
        down_to = None if deepest == [*units][-1] else deepest
        found.append(Proposal(by, down_to, is_too_sparse=not (levels or is_needed)))
    return found


def _views(name: str, attribute: Attribute) -> dict[str, int]:
    """Return the sizes of what to count an attribute by, with the most useful first.

    Dates and numbers are published by their groupings alone, and codes also one by one.
    """
    views = {grouping.name: grouping.size for grouping in attribute.groupings}
    if not any(grouping.rule for grouping in attribute.groupings):
        views[name] = attribute.size
    views = {view: size + ("missing" in attribute.domain) for view, size in views.items()}
    return {view: size for view, size in views.items() if size > 1}


def _rank(name: str, attribute: Attribute) -> tuple[bool, bool, bool]:
    """Put age and sex first, then codes with groups and dates, and amounts last."""
    return not words(name) & _USUAL_BREAKDOWNS, not attribute.groupings, "bins" in attribute.domain
