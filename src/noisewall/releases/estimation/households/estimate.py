"""The steps in order: estimate the households, reconcile, give sizes, and seat the people."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Histogram, Ints, scatter_key, sum_by
from noisewall.compute.job import Job
from noisewall.releases.estimation.households.pairing import Guide, pair
from noisewall.releases.estimation.households.reconciling import reconcile
from noisewall.releases.estimation.households.seating import fitted_sizes, seated
from noisewall.releases.estimation.households.sizes import estimate_sizes, likely_homes
from noisewall.releases.estimation.methods import DEFAULT_METHOD, estimate_levels
from noisewall.releases.estimation.result import Estimate
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.plan import Plan
from noisewall.spec.households import Households
from noisewall.spec.population import Homes, People, Population
from noisewall.spec.questions import HOUSEHOLDS, JOINED

_HINT = "\0residents"


@dataclass(frozen=True)
class HouseholdModel:
    """One part, estimated by itself. Its intervals are those of the published tables."""

    measurements: Measurements
    leaves: Histogram
    levels: Estimate | None  # None if the invariants give every count


@dataclass(frozen=True)
class HouseholdEstimate:
    households: Households
    population: Population
    models: dict[str, HouseholdModel]
    people_changed: int  # records that were added, moved or altered to fit the households

    @property
    def rules_broken(self) -> list[int]:
        """For each rule, the households that break it; or if nobody is linked, the units."""
        households, people, homes = self.households, self.population.people, self.population.homes
        occupied, owner = households.occupied[homes.cell].astype(np.int64), people.home
        if not households.linked:
            geography, owner = households.people.geography, people.leaf
            occupied = sum_by(homes.leaf, occupied, geography.size(geography.lowest))
        found = []
        for rule in households.section.rules:
            cells = households.people.schema.matching(rule.where, "") & households.residents
            inside = cells[people.cell]
            spare = sum_by(owner[inside], people.count[inside], len(occupied))
            spare -= occupied * (rule.exactly or rule.at_least or 0)
            found.append(int((spare != 0 if rule.exactly else spare < 0).sum()))
        return found


def estimate_households(
    measurements: Measurements, households: Households, people: Histogram, job: Job
) -> HouseholdEstimate:
    """`people` is their own estimate, by leaf."""
    geography = measurements.facts.geography

    def residents(counts: Histogram) -> Ints:
        weights = counts.count * households.residents[counts.cell]
        return sum_by(counts.unit, weights, geography.size(geography.lowest))

    models = {}
    for name, part in [*measurements.histograms.items()][1:]:
        if name == JOINED:
            part = _hinted(part, residents(people))
        elif not (part.facts.spec.estimate.size_hint and households.section.occupied):
            hints = residents(people)
            part = _hinted(
                part, likely_homes(measurements, hints) if measurements.size_queries else hints
            )
        models[name] = _model(part, job.within(name))
    noise_ratio = _deviation(measurements.plans[HOUSEHOLDS]) / _deviation(measurements.plan)
    counts, by_cell = reconcile(households, people, models[HOUSEHOLDS].leaves, noise_ratio)
    change = Histogram.merge((counts, (people.unit, people.cell, -people.count))).count
    if households.linked:
        homes = _with_sizes(
            measurements, households, by_cell, models[HOUSEHOLDS], residents(counts)
        )
        joined = (model.measurements, model.leaves) if (model := models.get(JOINED)) else None
        population = Population(seated(households, counts, homes, joined), homes)
    else:
        leaves, cells = (np.repeat(array, by_cell.count) for array in (by_cell.unit, by_cell.cell))
        nobody = np.full(len(counts.unit), -1)
        population = Population(
            People(counts.unit, counts.cell, counts.count, nobody), Homes(leaves, cells, 0 * cells)
        )
    changed = max(change.clip(0).sum(), -change.clip(None, 0).sum())
    return HouseholdEstimate(households, population, models, int(changed))


def _deviation(plan: Plan) -> float:
    return plan.budget.noise.nominal_variance**0.5 if any(plan.queries) else 0


def _hinted(part: Measurements, hints: Array) -> Measurements:
    """Other noisy counts say more of a unit's size than a public column does."""
    facts = part.facts
    if not facts.geography.columns:
        return part
    leaves = facts.geography.leaves.with_columns(pl.Series(_HINT, hints))
    estimate = facts.spec.estimate.model_copy(update={"size_hint": _HINT})
    facts = replace(facts, spec=facts.spec.model_copy(update={"estimate": estimate}))
    return replace(part, facts=facts.on(replace(facts.geography, leaves=leaves)))


def _model(part: Measurements, job: Job) -> HouseholdModel:
    facts, cells_in_all = part.facts, len(part.facts.schema)
    for index, invariant in enumerate(facts.invariants):
        if invariant.depth == facts.geography.lowest and len(invariant.marginal) == cells_in_all:
            counts = part.read_invariant(index)[:, invariant.marginal.row_of_cell]
            leaves, cells = np.nonzero(counts)
            return HouseholdModel(part, Histogram(leaves, cells, counts[leaves, cells]), None)
    job.workers.share(facts.geography, facts, *part.layouts, part)
    levels = [*estimate_levels(part, DEFAULT_METHOD, job)]
    return HouseholdModel(part, levels[-1].counts.read(), levels)


def _with_sizes(
    measurements: Measurements,
    households: Households,
    counts: Histogram,
    model: HouseholdModel,
    residents: Ints,
) -> Homes:
    leaves, cells = np.repeat(counts.unit, counts.count), np.repeat(counts.cell, counts.count)
    own, classes = households.own_cell[cells], households.class_of_cell[cells]
    if not measurements.size_queries:  # anywhere in the class
        least = households.classes[classes]
        widths = (households.class_ends[classes] - least + 1).astype(np.uint64)
        sizes = least + (scatter_key(np.arange(len(cells))) % widths).astype(np.int64)
        return fitted_sizes(households, Homes(leaves, own, sizes), residents, by_class=True)

    occupied = households.occupied[own]
    lived_in, ones = leaves[occupied], np.ones(occupied.sum(), np.int64)
    sizes = estimate_sizes(measurements, sum_by(lived_in, ones, len(residents)), residents)
    rows, columns = (Histogram.tally(lived_in, by, ones) for by in (own[occupied], sizes))
    row, column, made = pair(
        rows,
        columns,
        lambda cell, size: (households.smallest[cell] <= size) & (size <= households.largest[cell]),
        np.zeros(len(columns.unit), np.int64),
        Guide(model.measurements, model.leaves, households.sized_cells),
    )
    paired = rows.unit[row], rows.cell[row], columns.cell[column]
    vacant = leaves[~occupied], own[~occupied], 0 * own[~occupied]
    both = (np.append(np.repeat(a, made), b) for a, b in zip(paired, vacant, strict=True))
    return fitted_sizes(households, Homes(*both), residents, by_class=False)
