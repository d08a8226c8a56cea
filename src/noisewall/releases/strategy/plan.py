"""What is measured, and with which share of the budget. It depends on public facts alone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import chain
from typing import TypeVar

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.tiles import family_costs
from noisewall.errors import InputError, check_among
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.shares import Sharing
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK, measures_tables
from noisewall.releases.strategy.marginals import LevelChoices, split_among_tables
from noisewall.releases.strategy.split import Choices, best_split
from noisewall.releases.strategy.workload import Strategy, WorkloadTable
from noisewall.spec.facts import Facts
from noisewall.spec.model import Spec, WorkloadSection
from noisewall.spec.rules import DETAILED, ROOT, TOTAL, query_attributes, query_name

# Dense noise is too large for a family beyond the first, or for a level beyond both of the others.
_MAX_IN_A_FAMILY = 50_000_000
_MAX_IN_A_LEVEL, _MAX_IN_A_UNIT = 250_000_000, 4096

_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Query:
    """A marginal table that is measured in every unit of one level."""

    name: str
    attributes: tuple[str, ...]
    share: Fraction  # of the whole budget


@dataclass(frozen=True)
class Plan:
    """The queries of one histogram. The shares of all levels and areas add up to exactly one."""

    budget: Budget
    queries: tuple[tuple[Query, ...], ...]  # by depth; none where a level is not measured
    areas: dict[str, Query]  # the total of each area column that is measured
    sparse_from: int | None = None  # the first depth that is measured only on its parents' cells
    by_tables: bool = False  # whether it is estimated table by table, and not cell by cell
    sharing: Sharing | None = None  # if several holders each add a share of the noise

    def sparse_query(self, depth: int) -> Query | None:
        if self.sparse_from is None or depth < self.sparse_from:
            return None
        return next((query for query in self.queries[depth] if query.name == DETAILED), None)

    def dense_queries(self, depth: int) -> tuple[Query, ...]:
        return tuple(q for q in self.queries[depth] if q is not self.sparse_query(depth))

    def measures_cells(self, attributes: Iterable[str]) -> bool:
        """Return whether the lowest measured level counts by all of them, as intervals need."""
        lowest = next((queries for queries in reversed(self.queries) if queries), ())
        return any(set(attributes) <= set(query.attributes) for query in lowest)

    def budget_of(self, query: Query) -> Budget:
        return self.budget.share(query.share)

    def noise(self, query: Query) -> Distribution:
        """Return the distribution of the noise on each of a query's counts."""
        noise = self.budget_of(query).noise
        return self.sharing.total(noise) if self.sharing else noise

    def variance(self, query: Query) -> float:
        """Return the variance that the estimators assume for that noise."""
        return self.noise(query).nominal_variance

    def by_place(self, levels: Iterable[str]) -> dict[str, tuple[Query, ...]]:
        """Return the queries of each level and area that is measured."""
        measured = {level: own for level, own in zip(levels, self.queries, strict=True) if own}
        return measured | {area: (query,) for area, query in self.areas.items()}


def make_plan(facts: Facts, budget: Budget) -> Plan:
    """Return the spec's split and queries where it gives them, and the best ones elsewhere."""
    spec, geography = facts.spec, facts.geography
    budget = replace(budget, records=spec.data.max_rows or budget.records)
    if _is_all_exact(facts):
        raise InputError(
            "[[invariants]]: they publish every record exactly, and leave nothing to protect.\n"
            "Set them at a higher level, or on fewer attributes."
        )
    if measures_tables(facts):
        return plan_of_tables(facts, budget)
    total, detailed = facts.schema.marginal(()), facts.schema.marginal(spec.attributes)
    if facts.is_fixed(detailed, geography.lowest):
        raise InputError(
            "[consistent_with]: the earlier release has every attribute of this one, so nothing "
            "is left to measure.\nAdd an attribute, or tabulate the earlier release."
        )
    places = range(len(geography.levels) + len(spec.areas))
    given = _by_place(facts, spec.budget.queries, "queries")
    known = [dimension.name for dimension in facts.schema.dimensions]
    asked = (query_attributes(spec, query) for queries in given.values() for query in queries)
    for name in chain(*asked):
        check_among(name, known, f'[budget.queries]: there is no "{name}"')
    levels = spec.budget.levels
    if levels is None and spec.estimate.method == BLOCK_BY_BLOCK:
        levels = {geography.levels[-1]: 1.0}
        given.setdefault(geography.lowest, {DETAILED: 1.0})
    if spec.workload:
        given = _optimised_queries(facts, budget) | given
    fixed = None if levels is None else _by_place(facts, levels, "levels")

    on_total, measurable = np.full(len(geography.levels), np.nan), np.ones(len(places), bool)
    for depth in geography.depths:
        if depth in given:
            on_total[depth] = _normalised(given[depth]).get(TOTAL, 0)
        elif facts.is_invariant(total, depth) or len(detailed) == 1:
            on_total[depth] = 0
            measurable[depth] = not facts.is_invariant(detailed, depth)
    priorities = _by_place(facts, spec.budget.priorities, "priorities")
    caps = _by_place(facts, spec.budget.caps, "caps")
    choices = Choices(
        on_total,
        np.array([priorities.get(place, 1.0) for place in places]),
        np.array([caps.get(place, 1.0) for place in places]) * measurable,
        None if fixed is None else np.array([fixed.get(p, 0.0) for p in places]) * measurable,
    )
    if choices.shares is not None and not choices.shares[: len(geography.levels)].any():
        raise InputError(
            "[budget.levels]: only levels that are wholly invariant have a share.\n"
            "Give a share to a lower level."
        )
    by_place, on_total = best_split(facts, budget, choices)
    shares = _normalised(dict(enumerate(by_place.tolist())))

    def queries_at(depth: int) -> tuple[Query, ...]:
        part = float(on_total[depth])
        wanted = _normalised(given.get(depth) or {TOTAL: part, DETAILED: round(1 - part, 4)})
        return tuple(
            Query(name, tuple(query_attributes(spec, name)), shares[depth] * share)
            for name, share in wanted.items()
            if depth in shares
        )

    areas = {
        area: Query(TOTAL, (), shares[place])
        for place, area in enumerate(spec.areas, len(geography.levels))
        if place in shares
    }
    queries = tuple(map(queries_at, geography.depths))
    return Plan(budget, queries, areas, _sparse_from(facts, queries))


def _is_all_exact(facts: Facts) -> bool:
    schema, lowest = facts.schema, facts.geography.lowest
    if schema.is_wide or not facts.invariants:
        return False
    return facts.is_invariant(schema.marginal(schema.names), lowest)


def plan_of_tables(facts: Facts, budget: Budget) -> Plan:
    """Return the plan that measures tables, whatever the spec would have chosen."""
    spec, count = facts.spec, len(facts.geography.levels)
    places = range(count + len(spec.areas))

    def entries(section: str, default: float) -> Floats:
        given = _by_place(facts, getattr(spec.budget, section) or {}, section)
        return np.array([given.get(place, default) for place in places])

    priorities, caps = entries("priorities", 1.0), entries("caps", 1.0)
    fixed = None if spec.budget.levels is None else entries("levels", 0.0)
    by_level, of_areas = split_among_tables(
        facts, budget.unit, LevelChoices(priorities, caps, fixed)
    )
    shares = _normalised(
        {(depth, by): share for depth, own in enumerate(by_level) for by, share in own.items()}
        | {(place, ()): share for place, share in enumerate(of_areas, count)}
    )
    queries: list[list[Query]] = [[] for _ in places]
    for (place, by), share in shares.items():
        queries[place].append(Query(query_name(spec, by), by, share))
    areas = {area: own[0] for area, own in zip(spec.areas, queries[count:], strict=True) if own}
    return Plan(budget, tuple(map(tuple, queries[:count])), areas, by_tables=True)


def workload_of(spec: Spec) -> list[WorkloadTable]:
    sections = ((by, spec.workload.get(n, WorkloadSection())) for n, by in spec.tables.items())
    return [WorkloadTable(tuple(by), own.weight, tuple(own.ranges)) for by, own in sections]


def _optimised_queries(facts: Facts, budget: Budget) -> dict[int, dict[str, float]]:
    """Return the best queries for the workload, at each depth that has something to measure."""
    wanted, schema = workload_of(facts.spec), facts.schema

    @cache
    def best(total_is_known: bool) -> dict[str, float]:
        shares = Strategy(schema, wanted, budget.unit, total_is_known).best(wanted)
        return {name: float(f"{share:.4g}") for name, share in shares.items()}

    tables = [schema.marginal(table.attributes) for table in wanted]
    return {
        depth: best(facts.is_invariant(schema.marginal(()), depth))
        for depth in facts.geography.depths
        if not all(facts.is_invariant(table, depth) for table in tables)
    }


def _sparse_from(facts: Facts, queries: tuple[tuple[Query, ...], ...]) -> int | None:
    """Return the first depth to measure sparsely, as the spec asks or its size demands."""
    geography, wish = facts.geography, facts.spec.budget.sparse_from
    first_measured = next((depth for depth in geography.depths if queries[depth]), geography.lowest)
    if facts.spec.estimate.method == BLOCK_BY_BLOCK:  # it starts from the lowest level
        return None
    if isinstance(wish, str):
        if geography.depth_of(wish) <= first_measured:
            raise InputError(
                f'[budget] sparse_from: no level above "{wish}" is measured, so nothing could '
                "choose its cells.\nName a lower level."
            )
        return geography.depth_of(wish)
    if wish is False or len(facts.schema) * geography.size(geography.lowest) <= _MAX_IN_A_FAMILY:
        return None
    for depth in geography.depths[first_measured + 1 :]:
        if any(query.name == DETAILED for query in queries[depth]):
            by_pattern = np.array([cells.sum() for cells in facts.open_cells(depth)], np.int32)
            by_unit = by_pattern[facts.closures[depth][0]]
            families = family_costs(geography, depth, 0, by_unit)
            most = max(_MAX_IN_A_LEVEL, _MAX_IN_A_UNIT * len(by_unit))
            if families.max() > _MAX_IN_A_FAMILY or families.sum() > most:
                return depth
    return None


def _by_place(facts: Facts, by_name: dict[str, _Entry], section: str) -> dict[int, _Entry]:
    """Return the entries by depth, with the areas numbered on from the lowest level."""
    names = [*facts.geography.levels, *facts.spec.areas]
    by_place = {0 if name == ROOT else names.index(name): entry for name, entry in by_name.items()}
    if len(by_place) < len(by_name):
        raise InputError(
            f'[budget.{section}]: "{names[0]}" has a single unit, so it is the same level as '
            f'"{ROOT}".\nList only one of them.'
        )
    return by_place


def _normalised(shares: dict[_Key, float]) -> dict[_Key, Fraction]:
    whole = sum(map(exact, shares.values()))
    return {key: exact(share) / whole for key, share in shares.items() if share}
