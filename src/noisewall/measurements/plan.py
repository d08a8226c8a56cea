"""What is measured, and with which share of the budget. It depends on public facts alone."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from noisewall.errors import InputError
from noisewall.privacy.budget import Budget, exact
from noisewall.spec.facts import Facts
from noisewall.spec.rules import DETAILED, ROOT, TOTAL, query_attributes

_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Query:
    name: str
    attributes: tuple[str, ...]
    share: Fraction  # of the whole budget


@dataclass(frozen=True)
class Plan:
    """The shares of all queries add up to exactly one."""

    budget: Budget
    queries: tuple[tuple[Query, ...], ...]  # by depth; none where a level is not measured

    def budget_of(self, query: Query) -> Budget:
        return self.budget.share(query.share)

    def level_share(self, depth: int) -> Fraction:
        return sum((query.share for query in self.queries[depth]), Fraction(0))


def make_plan(facts: Facts, budget: Budget) -> Plan:
    """The spec's split where it gives one, and the default split elsewhere."""
    spec, geography = facts.spec, facts.geography
    if facts.is_invariant(facts.schema.marginal(spec.attributes), geography.lowest):
        raise InputError(
            "[[invariants]]: they publish every record exactly, and leave nothing to protect.\n"
            "Set them at a higher level, or on fewer attributes."
        )
    given_queries = _by_depth(facts, spec.budget.queries, "[budget.queries]")
    queries = [
        _normalised(given_queries.get(depth) or _default_queries(facts, depth))
        for depth in geography.depths
    ]
    if spec.budget.levels is None:
        levels = {depth: _default_level(facts, depth) for depth in geography.depths}
    else:
        levels = _by_depth(facts, spec.budget.levels, "[budget.levels]")
    shares = _normalised({depth: share for depth, share in levels.items() if queries[depth]})
    if not shares:
        raise InputError(
            "[budget.levels]: only levels that are wholly invariant have a share.\n"
            "Give a share to a lower level."
        )
    return Plan(
        budget,
        tuple(
            tuple(
                Query(name, tuple(query_attributes(spec, name)), shares[depth] * share)
                for name, share in queries[depth].items()
                if depth in shares
            )
            for depth in geography.depths
        ),
    )


def _by_depth(facts: Facts, by_level: dict[str, _Entry], place: str) -> dict[int, _Entry]:
    by_depth = {facts.geography.depth_of(level): entry for level, entry in by_level.items()}
    if len(by_depth) < len(by_level):
        raise InputError(
            f'{place}: "{facts.geography.levels[0]}" has a single unit, so it is the same level '
            f'as "{ROOT}".\nList only one of them.'
        )
    return by_depth


def _normalised(shares: dict[_Key, float]) -> dict[_Key, Fraction]:
    whole = sum(map(exact, shares.values()))
    return {key: exact(share) / whole for key, share in shares.items() if share}


def _default_level(facts: Facts, depth: int) -> float:
    """Levels with more units get more, as each of them has fewer records to outweigh the noise."""
    return round(1 + math.log10(facts.geography.size(depth)), 2)


def _default_queries(facts: Facts, depth: int) -> dict[str, float]:
    """The detailed histogram answers every table; the total is too noisy as a sum of its cells."""
    schema = facts.schema
    wanted = {TOTAL: 0.3, DETAILED: 0.7} if len(schema) > 1 else {DETAILED: 1.0}
    return {
        name: share
        for name, share in wanted.items()
        if not facts.is_invariant(schema.marginal(query_attributes(facts.spec, name)), depth)
    }
