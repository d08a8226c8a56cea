"""Real releases of a stand-in, with seeded noise, that are scored and thrown away."""

import tempfile
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from noisewall.assessment.planning.trials import CellTrial, TableTrial, Trial
from noisewall.assessment.tabulated import Tabulated
from noisewall.compute.arrays import Histogram
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts, keep_counts
from noisewall.compute.storage import ArrayStore
from noisewall.compute.sums import sum_upwards, tiles_for_sums
from noisewall.compute.workers import Workers
from noisewall.errors import InputError
from noisewall.privacy.measurer import LentSecret, Measurer
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.estimation.methods import DEFAULT_METHOD, estimate_levels
from noisewall.releases.measurements.store import Coordinates, Measurements
from noisewall.releases.measuring.capacity import check_size
from noisewall.releases.measuring.sparse import between_levels
from noisewall.releases.publishing.tables import places_of
from noisewall.releases.strategy.amounts import counts_budget
from noisewall.releases.strategy.plan import Plan, Query, make_plan
from noisewall.spec.facts import Facts
from noisewall.spec.loading import overridden
from noisewall.spec.model import Spec
from noisewall.spec.prior import CodedPrior
from noisewall.spec.rules import query_name


def check_one_table(spec: Spec) -> None:
    """Refuse a spec with households, which cannot be simulated."""
    if spec.households:
        raise InputError(
            "[households]: only one table of records can be simulated.\nLeave that section out, "
            "and give the people's share of the budget."
        )


def check_counts_alone(spec: Spec) -> None:
    """Refuse a spec of which an attack on the counts would judge only a part."""
    check_one_table(spec)
    if spec.amounts or spec.weights:
        raise InputError(
            "[amounts] and [weights]: only counts of records can be attacked in simulation.\n"
            "Use a spec without them."
        )


@dataclass(frozen=True)
class Scenario:
    """A release that might be made.

    Attributes:
        table_shares: If given, each table is measured itself, and with this share of the budget.
    """

    facts: Facts
    table_shares: dict[str, float] | None = None

    def changed(self, **sections: Any) -> "Scenario":
        """Return it with other sections of the spec, which keep its cells, units and bounds."""
        old = self.facts
        new = Facts.of(old.spec.model_copy(update=sections), old.schema, old.geography)
        return replace(self, facts=replace(new, bounds=old.bounds))

    def at(self, amount: float) -> "Scenario":
        """Return it with another budget, in the spec's unit."""
        rho, epsilon = (amount, None) if self.unit == "rho" else (None, amount)
        return self.changed(privacy=overridden(self.facts.spec.privacy, rho, epsilon))

    def by(self, method: str) -> "Scenario":
        """Return it with another estimator."""
        return self.changed(estimate=self.facts.spec.estimate.model_copy(update={"method": method}))

    @property
    def unit(self) -> str:
        """Return the unit in which the spec gives its budget."""
        return "epsilon" if self.facts.spec.privacy.rho is None else "rho"

    @property
    def amount(self) -> float:
        return getattr(self.facts.spec.privacy, self.unit)

    @property
    def method(self) -> str:
        return self.facts.spec.estimate.method or DEFAULT_METHOD

    def check(self) -> None:
        """Refuse what a release would refuse to measure."""
        check_size(self.planned(Path()))

    def planned(self, folder: Path) -> Measurements:
        """Lay out its measurements in a folder. Nothing is written yet."""
        return Measurements.planned(folder, self.facts, self.plan, None)

    @cached_property
    def plan(self) -> Plan:
        facts = self.facts
        plan = make_plan(facts, counts_budget(facts, facts.spec.privacy.budget))
        if self.table_shares is None:
            return plan
        shares: list[dict[tuple[str, ...], Fraction]] = [{} for _ in facts.geography.depths]
        for name, by in facts.spec.tables.items():
            table, depths = facts.schema.marginal(by), range(facts.deepest(name) + 1)
            free = [depth for depth in depths if not facts.is_invariant(table, depth)]
            for depth in free:
                share = Fraction(self.table_shares[name]).limit_denominator() / len(free)
                shares[depth][tuple(by)] = shares[depth].get(tuple(by), 0) + share
        whole = sum(share for own in shares for share in own.values())
        queries = tuple(
            tuple(Query(query_name(facts.spec, by), by, share / whole) for by, share in own.items())
            for own in shares
        )
        return replace(plan, queries=queries, areas={}) if whole else plan


class Simulator:
    """The exact counts of a stand-in, from which any scenario can be released.

    Args:
        coordinates: Each leaf's latitude and longitude.
        prior: The spec's prior, which every simulated release is given.
    """

    def __init__(
        self,
        facts: Facts,
        records: Histogram,
        workers: Workers,
        coordinates: Coordinates | None = None,
        prior: CodedPrior | None = None,
    ) -> None:
        geography, cells = facts.geography, facts.schema.combinations
        self.workers, self.places, self.truth = workers, places_of(facts), Tabulated(records)
        job, tiles = Job(workers, ArrayStore()), tiles_for_sums(geography, geography.lowest, cells)
        self._records: list[StoredCounts] = sum_upwards(
            job, geography, cells, keep_counts(job.array_store, "stand-in", tiles, records)
        )
        self._coordinates, self._prior = coordinates, prior

    def measure(self, measurements: Measurements, secret: LentSecret) -> Measurer:
        """Measure the dense levels, and return the measurer that can do the sparse ones."""
        check_size(measurements)
        measurer = Measurer(measurements.facts, self._records, measurements.questions, secret)
        measurer.measure_dense(measurements, self.workers)
        return measurer

    def trial(
        self, scenario: Scenario, seed: int, levels: int | None = None, quick: bool = False
    ) -> Trial:
        """Simulate a release.

        Args:
            levels: How many are needed, from the root down.
            quick: Whether a plan of tables stops at its posterior, and fits no records.
        """
        job = Job(self.workers, ArrayStore())
        with tempfile.TemporaryDirectory() as scratch:
            measurements = scenario.planned(Path(scratch)).with_prior(self._prior)
            measurements.write_hints(self._prior, self._coordinates)
            secret = LentSecret.of(NoiseSource.from_seed(seed), job.array_store)
            measurer = self.measure(measurements, secret)
            if scenario.plan.by_tables:
                return TableTrial.of(measurements, job, seed, quick)
            estimates = between_levels(
                measurements,
                estimate_levels(measurements, scenario.method, job),
                partial(measurer.measure_cells, self.workers),
            )
            return CellTrial(measurements, [*islice(estimates, levels)], job)
