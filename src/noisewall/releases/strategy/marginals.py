"""Which tables to measure at which levels, chosen from the published tables and public facts.

A table's counts are a sum of orthogonal interactions, one for each of its margins, and the
geography's levels split each interaction further. The least-squares variance of every published
table then has a closed form, as in ResidualPlanner (Xiao, He, Zhang and Kifer 2023). It is exact
for even groups and an even geography. The shares minimise a weighted mean of the errors, each as a
ratio to that of plain noise, and no table is left worse than plain noise.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Mask
from noisewall.errors import InputError
from noisewall.releases.strategy.lattice import Lattice
from noisewall.releases.strategy.split import check_caps, shares_within
from noisewall.spec.facts import Facts

_ROUNDS = 200
_PENALTY = 3.0  # for the worst table's excess over what it is allowed
_SIZE_POWER = 0.75  # a table weighs by its number of counts to this power
_LARGEST_RATIO = 0.95  # of a table's error to plain noise's, unless the spec's weights ask for more
_LUCK, _FEWEST_JUDGED = 0.6, 10  # a table of few counts needs room, as its mean error varies
_LEAST_SHARE = 0.02  # of an even share; a query with less is not worth storing
_LARGEST_UNION = 4  # times the published counts of a unit
_UNMEASURED = 1e-24

Queries = dict[tuple[str, ...], float]  # their attributes and their shares


@dataclass(frozen=True)
class LevelChoices:
    """What the spec says of each level's share."""

    priorities: Floats
    caps: Floats
    shares: Floats | None


class LinearErrors:
    """The variances of least squares, for any shares of the candidates by table and depth.

    Attributes:
        power: A query's precision is its share to this power.
        counts: How many each table has at each depth.
        wanted: The weight of each published table that no invariant gives.
        candidates: Whether each may be measured.
    """

    def __init__(self, facts: Facts, power: int) -> None:
        spec, geography, self.power = facts.spec, facts.geography, power
        exact = [own.attributes for own in facts.invariants]
        union = _union(facts)
        self.lattice = lattice = Lattice(facts.schema, [*spec.tables.values(), *exact, *union])
        nodes, depths = lattice.nodes, np.array(geography.depths)
        self._within = np.array([[low <= high for high in nodes] for low in nodes], float)
        self._above = np.triu(np.ones((len(depths), len(depths))))
        self.rows = np.array([len(lattice.tables[node]) for node in nodes], float)
        units = np.array([geography.size(depth) for depth in depths], float)
        freedom = np.linalg.solve(self._within.T, self.rows).clip(0)
        self._freedom = np.outer(freedom, np.diff(units, prepend=0))
        self.counts = np.outer(self.rows, units)

        def marked(names: list[str] | tuple[str, ...], deepest: int) -> Mask:
            return np.outer([node == lattice.node(names) for node in nodes], depths <= deepest)

        self.wanted, known = np.zeros_like(self.counts), np.zeros_like(self.counts)
        for name, by in spec.tables.items():
            weight = spec.workload[name].weight if name in spec.workload else 1
            self.wanted = np.maximum(self.wanted, weight * marked(by, facts.deepest(name)))
        for own in facts.invariants:
            known += marked(own.attributes, own.depth)
        is_known = self._within @ known > 0
        self._freedom[is_known], self.wanted[is_known] = 0, 0
        self.candidates = (self._within @ self.wanted > 0) & ~is_known
        for names in union:
            self.candidates |= marked(names, min(map(facts.deepest, spec.tables))) & ~is_known

    def variances(self, shares: Floats) -> Floats:
        """Return those of a count, if the whole budget would give one query the variance 1."""
        parts = self._freedom / self._precisions(shares)
        return self._within.T @ parts @ self._above / self.counts**2

    def gains(self, shares: Floats, slopes: Floats) -> Floats:
        """Return what one per cent more for each query takes off a loss with these slopes."""
        of_parts = self._within @ (slopes / self.counts**2) @ self._above.T
        of_precisions = of_parts * self._freedom / self._precisions(shares) ** 2
        return self._within.T @ of_precisions @ self._above * shares**self.power / self.counts

    def _precisions(self, shares: Floats) -> Floats:
        return self._within @ (shares**self.power / self.counts) @ self._above.T + _UNMEASURED


def split_among_tables(
    facts: Facts, unit: str, choices: LevelChoices
) -> tuple[list[Queries], list[float]]:
    """Return the queries of each level, and the share of each area column's totals."""
    levels, given, caps = len(facts.geography.levels), choices.shares, choices.caps
    if given is None:
        check_caps(caps)
        tables = sum(len(facts.tables_at(depth)) for depth in facts.geography.depths)
        weights = choices.priorities[levels:] / max(choices.priorities[:levels].mean(), 1e-9)
        areas = np.minimum(weights / (tables + weights.sum()), caps[levels:])
        if (lacking := 1 - caps[:levels].sum() - areas.sum()) > 0 and len(areas):
            areas += (caps[levels:] - areas) * lacking / (caps[levels:] - areas).sum()
    else:
        areas, given = given[levels:] / given.sum(), given[:levels]
    rest = 1 - areas.sum()
    own = LevelChoices(choices.priorities[:levels] + 1e-6, caps[:levels] / rest, given)
    by_level = _best_queries(facts, unit, own)
    shares = [{by: round(rest * share, 12) for by, share in level.items()} for level in by_level]
    return shares, areas.round(12).tolist()


def _best_queries(facts: Facts, unit: str, choices: LevelChoices) -> list[Queries]:
    """Return the attributes and the share of each query, by depth. The shares add up to one."""
    errors = LinearErrors(facts, 1 if unit == "rho" else 2)
    is_wanted, lowest = errors.wanted > 0, facts.geography.lowest
    if not is_wanted.any():  # Invariants give every table, so the budget goes to the microdata.
        exact = [facts.is_invariant(facts.schema.marginal([n]), lowest) for n in facts.schema.names]
        return [{}] * lowest + [{(facts.schema.names[np.argmin(exact)],): 1.0}]
    # Under pure privacy there are many local optima, so one search starts at plain noise itself.
    search = _Search(errors, choices)
    starts = [is_wanted + extra * errors.candidates for extra in (0.1, 0.0)[: errors.power]]
    shares = min(map(search.descend, starts), key=search.loss)
    shares = search.descend(shares * _worth_keeping(errors, shares))
    names = [*map(errors.lattice.names, errors.lattice.nodes)]
    return [
        {own: float(share) for own, share in zip(names, level, strict=True) if share}
        for level in shares.T
    ]


class _Search:
    """The aim of the shares, and a multiplicative descent towards it."""

    def __init__(self, errors: LinearErrors, choices: LevelChoices) -> None:
        self._errors, self._choices, self._is_wanted = errors, choices, errors.wanted > 0
        importance, sizes = errors.wanted * choices.priorities, errors.counts**_SIZE_POWER
        self._weights = importance * sizes / np.maximum((sizes * self._is_wanted).sum(axis=0), 1)
        self._weights /= self._weights.sum()
        self._is_free = choices.shares is None and choices.caps.min() >= 1
        self._allowed = _LARGEST_RATIO * np.sqrt(importance.max() / np.maximum(importance, 1e-12))
        self._allowed /= 1 + _LUCK / np.sqrt(np.maximum(errors.counts, _FEWEST_JUDGED))

    def _ratios(self, variances: Floats) -> Floats:
        return np.sqrt(variances / float(self._is_wanted.sum()) ** self._errors.power)

    def loss(self, shares: Floats) -> float:
        ratios = self._ratios(self._errors.variances(shares))
        excess = (ratios / self._allowed)[self._is_wanted].max() * self._is_free
        return float((self._weights * ratios).sum() + _PENALTY * max(excess - 1, 0))

    def descend(self, start: Floats) -> Floats:
        """Return the best shares on the way. A table's weight grows while it errs too much."""
        shares, penalties = self._by_level(start), np.zeros_like(start)
        least, best = self.loss(shares), shares
        for _ in range(_ROUNDS):
            variances = np.maximum(self._errors.variances(shares), 1e-300)
            ratios = self._ratios(variances)
            excess = (np.minimum(ratios / self._allowed, 2) - 1) * self._is_wanted * self._is_free
            penalties = (penalties + excess * (penalties + self._weights.max() / 20)).clip(0, 1e6)
            gains = self._errors.gains(shares, (self._weights + penalties) * ratios / variances)
            shares = self._by_level(np.sqrt(shares * (gains + 1e-12 * gains.max() * shares)))
            if (loss := self.loss(shares)) < least:
                least, best = loss, shares
        return best

    def _by_level(self, shares: Floats) -> Floats:
        """Return the shares, scaled to add up to one and to keep the spec's split or caps."""
        own, choices = shares.sum(axis=0), self._choices
        levels = own if choices.shares is None else choices.shares * (own > 0)
        if choices.shares is None and not self._is_free:
            check_caps(choices.caps * (own > 0))
            levels = shares_within(own / own.sum(), 0 * own, choices.caps * (own > 0))
        if not levels.any():
            raise InputError(
                "[budget]: no level with a table to measure has a share.\nGive a share to a level "
                "whose tables are published and not invariant."
            )
        return shares * (levels / levels.sum() / np.maximum(own, 1e-300))


def _worth_keeping(errors: LinearErrors, shares: Floats) -> Mask:
    """Return the queries that have a real share, and the slivers that some table depends on."""
    kept = shares >= _LEAST_SHARE / (errors.wanted > 0).sum()
    is_harmed = errors.variances(shares * kept) > 1.2 * errors.variances(shares)
    return kept | (is_harmed & (errors.wanted > 0))


def _union(facts: Facts) -> list[list[str]]:
    """Return the table of everything that is published, if it is small enough to be a candidate."""
    schema, tables = facts.schema.wide, facts.spec.tables.values()
    names = [*dict.fromkeys(name for by in tables for name in by)]
    lattice = Lattice(schema, ())
    cells = np.prod(
        [len(schema.dimensions[i]) for i in lattice.axes(lattice.node(names))], dtype=float
    )
    published = sum(len(schema.marginal(by)) for by in tables)
    return [names] * bool(cells <= min(_LARGEST_UNION * published, 1_000_000))
