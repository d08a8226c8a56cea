"""What a query will measure, and with how much noise. It is fixed before a record is read."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

from noisewall.errors import listing, quoted
from noisewall.privacy.budget import Budget, Sensitivities, exact
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.statistics import STEP_BITS, Grid, Statistic, threshold
from noisewall.spec.fields import ContributionBounds, RowQuery
from noisewall.sql.keys import public_keys
from noisewall.sql.measurements import KEYS, QueryMeasurement
from noisewall.sql.query import Query
from noisewall.sql.terms import QueryError, Term

_QUERIES_IN_A_LIMIT = 100
_LARGEST_BOUND = 1_000_000
_MAX_QUANTILES = 10_000
_MAX_VALUES = 1_000_000
_WIDEST_GRID = Grid(1.0, -(2**STEP_BITS), 2**STEP_BITS)
_WIDEST_VARIANCE = 2.0**108  # such noise still fits 64 bits beside a sum


class QueryBounds(NamedTuple):
    """Contribution bounds for one query. Where one is None, the spec's holds."""

    max_rows: int | None = None
    max_groups: int | None = None
    max_rows_per_group: int | None = None

    def checked(self) -> "QueryBounds":
        for name, value in self._asdict().items():
            is_whole = isinstance(value, Integral) and not isinstance(value, bool)
            if value is not None and not (is_whole and 1 <= int(value) <= _LARGEST_BOUND):
                raise QueryError(
                    f"{name} is {quoted(value)}.\nGive a whole number from 1 to {_LARGEST_BOUND:,}."
                )
        return QueryBounds(*(value and int(value) for value in self))


class QueryPlan:
    """A query's groups, contribution bounds and measurements, which share the budget evenly.

    Attributes:
        keys: The public list of groups, or None if they are selected privately.
        caps: The most that is kept of one person, after joins and WHERE.
        declared_delta: What the spec lets one query spend on selecting groups, if this one does.
        delta: What it does spend on that.
        needed: The statistics that its aggregates are estimated from.
        measurements: Those that are drawn. The others follow from them.
        arguments: The distinct expressions that are measured.
        unbounded: Those of them whose bounds must be estimated first.
    """

    def __init__(self, query: Query, budget: Budget, bounds: QueryBounds) -> None:
        self.query, self.budget, self.spec = query, budget, query.context.catalog.spec
        self.keys, self.asked_bounds = public_keys(query.keys, query.source), bounds
        self.caps = self._contribution_bounds()
        self.declared_delta, self.delta = self._deltas()
        self.needed = list(dict.fromkeys(self._needed()))
        self.measurements = list(dict.fromkeys(map(self.measured_as, self.needed)))
        if not self.measurements and not query.keys:
            raise QueryError("the query has no aggregate.\nAsk for one, such as COUNT(*).")
        self.share = budget.share(Fraction(1, len(self.measurements) or 1))
        self.arguments = list(dict.fromkeys(m.argument for m in self.measurements if m.argument))
        self.unbounded = [term for kind, term, _ in self.measurements if term and kind == "bounds"]
        self._check_size()
        self._check_totals()

    @property
    def rows(self) -> RowQuery:
        """The rows that the kernel is to make and to bound."""
        query, context = self.query, self.query.context
        keys = tuple(key.term.scalar for key in query.keys) or (Term.constant(True).scalar,)
        values = tuple(term.scalar for term in self.arguments)
        tables = tuple(context.stages), context.copies
        return RowQuery(
            query.rows, keys, values, context.public_frames, self.keys, self.caps, *tables
        )

    def measured_as(self, needed: QueryMeasurement) -> QueryMeasurement:
        """Return the measurement that gives a statistic. A sum follows from a centred sum and
        its count. Where a person has one row in a group, rows and people are the same."""
        kind, term, _ = needed
        if kind == "sum" and (centred := needed._replace(statistic="centred")) in self.needed:
            return self.needed[self.needed.index(centred)]
        if kind == "people" and self.caps.rows_per_group == 1:
            needed = needed._replace(statistic="count")
        counts_people = kind == "people" or (kind == "count" and self.caps.rows_per_group == 1)
        return KEYS if counts_people and term is None and self.keys is None else needed

    @property
    def threshold(self) -> int:
        """The noisy number of people that a group needs, if keys are selected."""
        return threshold(self.noise(KEYS), self.delta, self.caps.groups)

    @property
    def selection_delta(self) -> Fraction:
        """What the spec lets one query spend on selecting groups."""
        section = self.spec.query
        return exact(section.delta or 0) or exact(section.delta_limit or 0) / _QUERIES_IN_A_LIMIT

    @cached_property
    def price(self) -> Guarantee:
        """What the kernel will debit, or the most that it may where a grid is not known yet."""
        unit = self.spec.row_unit
        price = Guarantee.nothing(unit, self.budget.neighbors)
        for measurement in self.measurements:
            change = self._sensitivities(measurement)
            if measurement.statistic == "quantile":
                price += Guarantee.of_choice(unit, self.share, change)
            elif measurement.needs_bounds and measurement.bounds({}) is None:
                price += Guarantee.of(unit, self.share)
            else:
                delta = self.delta if measurement == KEYS else Fraction(0)
                price += Guarantee.of_noise(unit, self.noise(measurement), change, delta)
        return price

    def statistic(self, measurement: QueryMeasurement, grid: Grid) -> Statistic:
        """Return the kernel's description of a measurement."""
        kind, term, rank = measurement
        value = None if term is None else self.arguments.index(term)
        return Statistic("people" if kind == "keys" else kind, value, grid, rank or Fraction(1, 2))

    def noise(self, measurement: QueryMeasurement, grid: Grid | None = None) -> Distribution:
        """Return the noise that the kernel adds, by default on the grid of the declared bounds."""
        return self.share.noise_for(self._sensitivities(measurement, grid)[self.budget.neighbors])

    def _sensitivities(self, measured: QueryMeasurement, grid: Grid | None = None) -> Sensitivities:
        """Without a grid or declared bounds, these are the largest that any bounds could give."""
        grid = grid or (measured.grid({}) if measured.bounds({}) else _WIDEST_GRID)
        one_group = self.keys is not None and self.keys.height == 1
        return self.statistic(measured, grid).sensitivities(self.caps, one_group)

    def _contribution_bounds(self) -> ContributionBounds:
        asked, section = self.asked_bounds, self.spec.query
        for name, value in asked._asdict().items():
            if value not in (None, 1) and self.spec.data.id is None:
                raise QueryError(f"each record is a person here.\nLeave {name} out.")
        groups = asked.max_groups or section.max_groups
        each = asked.max_rows_per_group or section.max_rows_per_group
        implied = (asked.max_groups or 1) * (asked.max_rows_per_group or 1)
        rows = asked.max_rows or max(self.spec.data.max_rows or 1, min(implied, _LARGEST_BOUND))
        private = (item.relation for item in self.query.source.items if item.relation.is_private)
        rows = 1 if all(relation.has_one_row_each for relation in private) else rows
        groups = min(rows, groups or rows, rows if self.keys is None else self.keys.height)
        each = min(rows, each or rows) if self.query.keys else rows
        return ContributionBounds(min(rows, groups * each), groups, each)

    def _deltas(self) -> tuple[Fraction, Fraction]:
        """A limit in epsilon and delta leaves at most half of its delta for selecting groups."""
        section, privacy = self.spec.query, self.spec.privacy
        if self.keys is not None:
            return Fraction(0), Fraction(0)
        if section.delta_limit is None:
            names = listing(quoted(key.column.name) for key in self.query.keys)
            raise QueryError(
                f"GROUP BY {names} has no public list of groups, and a group could reveal a "
                "person.\nList the groups with WHERE ... IN (...), or have the steward set "
                "delta_limit under [query], so that they can be selected privately."
            )
        declared = self.selection_delta
        if section.delta is None and privacy.limit and privacy.delta:
            return declared, min(declared, exact(privacy.delta) / 2 / _QUERIES_IN_A_LIMIT)
        return declared, declared

    def _needed(self) -> Iterator[QueryMeasurement]:
        if self.keys is None:
            yield KEYS
        first: dict[Term | None, Term | None] = {}  # Equal terms of two types must share a grid.
        for aggregate in self.query.aggregates:
            for own in aggregate.measurements:
                measurement = own._replace(argument=first.setdefault(own.argument, own.argument))
                if measurement.needs_bounds and measurement.bounds({}) is None:
                    yield QueryMeasurement("bounds", measurement.argument)
                yield measurement

    def _check_totals(self) -> None:
        """A person can be in several of the groups that a total adds up."""
        apart = {"quantile", "distinct", *["people"] * (self.caps.groups > 1)}
        if self.query.groups.has_totals and apart & {own.statistic for own in self.needed}:
            raise QueryError(
                "quantiles and distinct counts do not add up, as ROLLUP and CUBE need.\n"
                "Ask for each level in a query of its own."
            )

    def _check_size(self) -> None:
        groups = (1 if self.keys is None else self.keys.height) * len(self.query.groups.sets)
        quantiles = sum(measurement.statistic == "quantile" for measurement in self.measurements)
        if groups * quantiles > _MAX_QUANTILES or groups * len(self.measurements) > _MAX_VALUES:
            raise QueryError(
                f"the query needs more than {_MAX_VALUES:,} noisy values, or {_MAX_QUANTILES:,} "
                "quantiles.\nAsk for fewer groups or aggregates."
            )
        if any(self.noise(m).nominal_variance > _WIDEST_VARIANCE for m in self.measurements):
            raise QueryError(f"at {self.budget}, the noise would be too wide to draw.\nSpend more.")
