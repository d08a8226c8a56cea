"""Real releases of a stand-in, with seeded noise, that are scored and thrown away."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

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
from noisewall.releases.estimation.result import Estimate
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.capacity import check_size
from noisewall.releases.measuring.sparse import between_levels
from noisewall.releases.publishing.tables import Place, places_of
from noisewall.releases.strategy.plan import Plan, make_plan
from noisewall.spec.facts import Facts
from noisewall.spec.loading import overridden
from noisewall.spec.model import Spec


def check_one_table(spec: Spec) -> None:
    """Refuse a spec with households, which cannot be simulated."""
    if spec.households:
        raise InputError(
            "[households]: only one table of records can be simulated.\nLeave that section out, "
            "and give the people's share of the budget."
        )


@dataclass(frozen=True)
class Scenario:
    """A release that might be made."""

    facts: Facts

    def changed(self, **sections: Any) -> "Scenario":
        """Return it with other sections of the spec, which keep its cells, units and bounds."""
        old = self.facts
        new = Facts.of(old.spec.model_copy(update=sections), old.schema, old.geography)
        return Scenario(replace(new, bounds=old.bounds))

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

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.facts, self.facts.spec.privacy.budget)


@dataclass(frozen=True)
class Trial:
    """One simulated release."""

    measurements: Measurements
    estimate: Estimate
    job: Job

    def counts(self, place: Place) -> Histogram:
        """Return the released counts of a level or an area."""
        if place.depth is not None:
            return self.estimate[place.depth].counts.read()
        return self.estimate[-1].counts.read().regroup(place.unit_of_leaf)


class Simulator:
    """The exact counts of a stand-in, from which any scenario can be released."""

    def __init__(self, facts: Facts, records: Histogram, workers: Workers) -> None:
        geography, cells, job = facts.geography, len(facts.schema), Job(workers, ArrayStore())
        self.workers, self.places = workers, places_of(facts)
        self.truth = {place.name: records.regroup(place.unit_of_leaf) for place in self.places}
        tiles = tiles_for_sums(geography, geography.lowest, cells)
        self._records: list[StoredCounts] = sum_upwards(
            job, geography, cells, keep_counts(job.array_store, "stand-in", tiles, records)
        )

    def measure(self, measurements: Measurements, secret: LentSecret) -> Measurer:
        """Measure the dense levels, and return the measurer that can do the sparse ones."""
        check_size(measurements)
        measurer = Measurer(measurements.facts, self._records, measurements.questions, secret)
        measurer.measure_dense(measurements, self.workers)
        return measurer

    def trial(self, scenario: Scenario, seed: int, levels: int | None = None) -> Trial:
        """Simulate a release. With `levels`, only so many from the root are estimated."""
        job = Job(self.workers, ArrayStore())
        with tempfile.TemporaryDirectory() as scratch:
            measurements = Measurements.planned(Path(scratch), scenario.facts, scenario.plan, None)
            secret = LentSecret.of(NoiseSource.from_seed(seed), job.array_store)
            measurer = self.measure(measurements, secret)
            estimates = between_levels(
                measurements,
                estimate_levels(measurements, scenario.method, job),
                partial(measurer.measure_cells, self.workers),
            )
            return Trial(measurements, [*islice(estimates, levels)], job)
