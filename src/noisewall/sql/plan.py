"""What a query will measure, and with how much noise. It is fixed before a record is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import polars as pl

from noisewall.compute.database import Database
from noisewall.errors import listing, quoted
from noisewall.privacy import statistics
from noisewall.privacy.budget import Budget, Sensitivities, exact
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.statistics import Grid, threshold
from noisewall.spec.fields import ContributionBounds, RowQuery
from noisewall.sql.aggregates import Aggregate
from noisewall.sql.grids import declared_bounds, for_sums, is_bounded
from noisewall.sql.keys import public_keys
from noisewall.sql.people import declared_caps
from noisewall.sql.query import Query
from noisewall.sql.ranges import Range
from noisewall.sql.terms import QueryError, Term, conjunction

Statistic = Literal[
    "keys",  # each group's people, to select the groups that may be shown
    "bounds",  # people by the size of their least and their greatest value
    "count",
    "people",
    "distinct",
    "sum",
    "centred",  # the sum of distances from the middle of the bounds, in half steps
    "squares",  # the same of the squares of those distances
    "quantile",
    "ranks",  # rows by their distance from the chosen quantile, for its interval
]

ON_A_GRID = ("sum", "centred", "squares")

_QUERIES_IN_A_DELTA_LIMIT = 100
_MAX_QUANTILES = 10_000
_MAX_VALUES = 1_000_000
_WIDEST_VARIANCE = 2.0**108  # such noise still fits 64 bits beside a sum


@dataclass(frozen=True)
class QueryMeasurement:
    statistic: Statistic
    argument: Term | None = None
    rank: Fraction | None = None


KEYS = QueryMeasurement("keys")


def measurements_of(aggregate: Aggregate) -> list[QueryMeasurement]:
    function, term = aggregate.function, aggregate.argument
    count = QueryMeasurement("count", term if term is not None and term.nullable else None)
    if function == "count":
        return [count]
    if function == "people" or function == "distinct" or function == "sum":
        return [QueryMeasurement(function, term)]
    if function == "quantile":
        return [
            QueryMeasurement("quantile", term, aggregate.rank),
            QueryMeasurement("ranks", term, aggregate.rank),
        ]
    mean = [count, QueryMeasurement("centred", term)]
    return mean if function == "mean" else [*mean, QueryMeasurement("squares", term)]


@dataclass(frozen=True)
class QueryPlan:
    """The measurements share the budget evenly."""

    query: Query
    budget: Budget
    keys: pl.DataFrame | None  # None: they are selected privately
    caps: ContributionBounds
    delta: Fraction

    @classmethod
    def of(cls, query: Query, budget: Budget, database: Database) -> "QueryPlan":
        spec, keys = query.source.catalog.spec, public_keys(query, database)
        caps = declared_caps(spec, bool(query.keys), None if keys is None else keys.height)
        plan = cls(query, budget, keys, caps, Fraction(0) if keys is not None else _delta(query))
        plan._check_size()
        return plan

    @cached_property
    def measurements(self) -> list[QueryMeasurement]:
        return list(dict.fromkeys(self._needed()))

    @property
    def share(self) -> Budget:
        return self.budget.share(Fraction(1, len(self.measurements)))

    @cached_property
    def arguments(self) -> list[Term]:
        return list(dict.fromkeys(m.argument for m in self.measurements if m.argument))

    @property
    def rows(self) -> RowQuery:
        query, source = self.query, self.query.source
        keys = tuple(key.term.scalar for key in query.keys) or (Term.constant(True).scalar,)
        where, values = conjunction(query.conditions), (term.scalar for term in self.arguments)
        public = {
            own.stored: own.public for own in source.tables.values() if own.public is not None
        }
        rows = source.first.stored, tuple(source.joins), where
        return RowQuery(*rows, keys, tuple(values), public, self.keys, self.caps)

    @property
    def threshold(self) -> int:
        """The noisy number of people that a group needs, if keys are selected."""
        return threshold(self.noise(KEYS), self.delta, self.caps.groups)

    @cached_property
    def price(self) -> Guarantee:
        """What the kernel will debit, or the most that it may where a grid is not known yet."""
        unit = self.query.source.catalog.spec.row_unit
        price = Guarantee.nothing(unit, self.budget.neighbors)
        for measurement in self.measurements:
            change = self._sensitivities(measurement, grid := self._declared_grid(measurement))
            if measurement.statistic == "quantile":
                price += Guarantee.of_choice(unit, self.share, change)
            elif grid is None and measurement.statistic in ON_A_GRID:
                price += Guarantee.of(unit, self.share)
            else:
                delta = self.delta if measurement == KEYS else Fraction(0)
                price += Guarantee.of_noise(unit, self.noise(measurement, grid), change, delta)
        return price

    def statistic(
        self, measurement: QueryMeasurement, grid: Grid | None = None
    ) -> statistics.Statistic:
        kind, term = measurement.statistic, measurement.argument
        return statistics.Statistic(
            "people" if kind == "keys" else kind,
            None if term is None else self.arguments.index(term),
            grid or Grid(),
            measurement.rank or Fraction(1, 2),
        )

    def noise(self, measurement: QueryMeasurement, grid: Grid | None = None) -> Distribution:
        return self.share.noise_for(self._sensitivities(measurement, grid)[self.budget.neighbors])

    def _sensitivities(self, measurement: QueryMeasurement, grid: Grid | None) -> Sensitivities:
        one_group = self.keys is not None and self.keys.height == 1
        return self.statistic(measurement, grid).sensitivities(self.caps, one_group)

    def _declared_grid(self, measurement: QueryMeasurement) -> Grid | None:
        if (term := measurement.argument) is None or measurement.statistic not in ON_A_GRID:
            return None
        bounds = declared_bounds(term)
        return for_sums(bounds, term.whole) if is_bounded(bounds) else None

    def _needed(self) -> Iterator[QueryMeasurement]:
        if self.keys is None:
            yield KEYS
        for aggregate in self.query.aggregates:
            for measurement in measurements_of(aggregate):
                term = measurement.argument
                needs_bounds = measurement.statistic in (*ON_A_GRID, "quantile")
                if term is not None and needs_bounds and not is_bounded(declared_bounds(term)):
                    yield QueryMeasurement("bounds", term)
                yield measurement

    def _check_size(self) -> None:
        if not self.measurements:
            raise QueryError("the query has no aggregate.\nAsk for one, such as COUNT(*).")
        groups = 1 if self.keys is None else self.keys.height
        quantiles = sum(measurement.statistic == "quantile" for measurement in self.measurements)
        if groups * quantiles > _MAX_QUANTILES or groups * len(self.measurements) > _MAX_VALUES:
            raise QueryError(
                f"the query needs more than {_MAX_VALUES:,} noisy values, or {_MAX_QUANTILES:,} "
                "quantiles.\nAsk for fewer groups or aggregates."
            )
        for measurement in self.measurements:
            grid = self._declared_grid(measurement) or for_sums(Range(-1.0, 1.0), False)
            if self.noise(measurement, grid).nominal_variance > _WIDEST_VARIANCE:
                raise QueryError(
                    f"at {self.budget}, the noise would be too wide to draw.\nSpend more."
                )


def _delta(query: Query) -> Fraction:
    """A limit in epsilon and delta leaves at most half of its delta for selecting groups."""
    spec = query.source.catalog.spec
    if spec.privacy.limit and spec.privacy.delta and spec.query.delta is None:
        return min(declared_delta(query), exact(spec.privacy.delta) / 2 / _QUERIES_IN_A_DELTA_LIMIT)
    return declared_delta(query)


def declared_delta(query: Query) -> Fraction:
    section = query.source.catalog.spec.query
    if section.delta_limit is None:
        names = listing(quoted(key.column.name) for key in query.keys)
        raise QueryError(
            f"GROUP BY {names} has no public list of groups, and a group could reveal a person.\n"
            "List the groups with WHERE ... IN (...), or have the steward set delta_limit under "
            "[query], so that they can be selected privately."
        )
    if section.delta is None:
        return exact(section.delta_limit) / _QUERIES_IN_A_DELTA_LIMIT
    return exact(section.delta)
