"""The steps in order: estimate the households, reconcile, give sizes, and seat the people."""

from dataclasses import replace

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Histogram, Ints, scatter_key, sum_by
from noisewall.compute.job import Job
from noisewall.compute.pieces import keep_counts
from noisewall.compute.sums import tiles_for_sums
from noisewall.releases.estimation.households.pairing import pair
from noisewall.releases.estimation.households.reconciling import reconcile
from noisewall.releases.estimation.households.seating import fitted_sizes, seated
from noisewall.releases.estimation.households.sizes import estimate_sizes, likely_homes
from noisewall.releases.estimation.households.widening import widened
from noisewall.releases.estimation.methods import DEFAULT_METHOD, estimate_levels
from noisewall.releases.estimation.result import PartEstimate, ReleaseEstimate
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.plan import Plan
from noisewall.spec.households import Households
from noisewall.spec.population import Homes, People, Population
from noisewall.spec.questions import HOUSEHOLDS, JOINED, PEOPLE

_HINT = "\0residents"


def with_households(estimate: ReleaseEstimate, households: Households, job: Job) -> ReleaseEstimate:
    """Add the other parts to an estimate of the people, and make all of them agree."""
    own = estimate.parts[PEOPLE]
    measurements, whole, declared = own.measurements, own.counts.read(), households
    is_wide, households = declared.people.schema.is_wide, declared.narrow
    people = whole.regroup(new_cell=declared.narrow_cell) if is_wide else whole
    geography, (_, *others) = measurements.facts.geography, measurements.histograms.values()

    def residents(counts: Histogram) -> Ints:
        weights = counts.count * households.residents[counts.cell]
        return sum_by(counts.unit, weights, geography.size(geography.lowest))

    parts = {}
    for part in others:
        if part.name == JOINED:
            part = _hinted(part, residents(people))
        elif not (part.facts.spec.estimate.size_hint and households.section.occupied):
            part = _hinted(part, likely_homes(measurements, residents(people)))
        parts[part.name] = _estimate_part(part, job.within(part.name))
    noise_ratio = _deviation(measurements.plans[HOUSEHOLDS]) / _deviation(measurements.plan)
    counts, by_cell = reconcile(households, people, parts[HOUSEHOLDS].counts.read(), noise_ratio)
    if households.linked:
        homes = _with_sizes(measurements, households, by_cell, parts[HOUSEHOLDS], residents(counts))
        population = Population(seated(households, counts, homes, parts.get(JOINED)), homes)
    else:
        leaves, cells = (np.repeat(array, by_cell.count) for array in (by_cell.unit, by_cell.cell))
        unhoused = People(counts.unit, counts.cell, counts.count, np.full(len(counts.unit), -1))
        population = Population(unhoused, Homes(leaves, cells, 0 * cells))

    change = Histogram.merge((counts, (people.unit, people.cell, -people.count))).count
    changes = {
        "people_changed": int(max(change.clip(0).sum(), -change.clip(None, 0).sum())),
        "rules_broken": _rules_broken(households, population.people, population.homes),
    }
    if is_wide:
        population = replace(population, people=widened(declared, population.people, whole))
        counts = population.people.histogram()
    stored = keep_counts(job.array_store, f"{job.group}/housed", own.counts.pieces.tiles, counts)
    parts = {PEOPLE: replace(own, counts=stored)} | parts
    return replace(estimate, parts=parts, housing=(declared, population), changes=changes)


def _rules_broken(households: Households, people: People, homes: Homes) -> list[int]:
    """Return for each rule the households that break it, or the leaves if nobody is linked."""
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


def _deviation(plan: Plan) -> float:
    return plan.budget.noise.nominal_variance**0.5 if any(plan.queries) else 0


def _hinted(part: Measurements, hints: Array) -> Measurements:
    """Return the part with other size hints, since noisy counts say more than a public column."""
    facts = part.facts
    if not facts.geography.columns:
        return part
    leaves = facts.geography.leaves.with_columns(pl.Series(_HINT, hints))
    estimate = facts.spec.estimate.model_copy(update={"size_hint": _HINT})
    facts = replace(facts, spec=facts.spec.model_copy(update={"estimate": estimate}))
    return replace(part, facts=facts.on(replace(facts.geography, leaves=leaves)))


def _estimate_part(part: Measurements, job: Job) -> PartEstimate:
    """Estimate a histogram by itself, unless an invariant gives every count of it."""
    facts, geography = part.facts, part.facts.geography
    for index, invariant in enumerate(facts.invariants):
        if invariant.depth == geography.lowest and len(invariant.marginal) == len(facts.schema):
            table = part.read_invariant(index)[:, invariant.marginal.row_of_cell]
            leaves, cells = np.nonzero(table)
            counts = Histogram(leaves, cells, table[leaves, cells])
            tiles = tiles_for_sums(geography, geography.lowest, len(facts.schema))
            return PartEstimate(part, keep_counts(job.array_store, job.group, tiles, counts), None)
    job.workers.share(geography, facts, *part.layouts, part)
    levels = [*estimate_levels(part, DEFAULT_METHOD, job)]
    return PartEstimate(part, levels[-1].counts, levels)


def _with_sizes(
    measurements: Measurements,
    households: Households,
    counts: Histogram,
    guide: PartEstimate,
    residents: Ints,
) -> Homes:
    """Return each household with an exact size, so that they hold every leaf's residents."""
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
        guide,
        households.sized_cells,
    )
    paired = rows.unit[row], rows.cell[row], columns.cell[column]
    vacant = leaves[~occupied], own[~occupied], 0 * own[~occupied]
    both = (np.append(np.repeat(a, made), b) for a, b in zip(paired, vacant, strict=True))
    return fitted_sizes(households, Homes(*both), residents, by_class=False)
