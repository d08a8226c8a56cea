"""The default estimator: pool upwards, then shrink, fit and round each level on the way down.

At each level, priors are first learned from that level's own evidence. They turn each noisy count
into a best guess and a variance, which take the measurement's place in the constrained fit. So
the output keeps every guarantee of the plain estimator.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from noisewall.arrays import Floats, Histogram, Ints, scatter
from noisewall.estimation.cell_model import CellModel
from noisewall.estimation.descent import Step
from noisewall.estimation.family import Family, Level, solve_family
from noisewall.estimation.limits import TOTAL, limits_by_depth
from noisewall.estimation.pooling import pooled_sources
from noisewall.estimation.prior import SAMPLE, Prior
from noisewall.estimation.resemblance import alike_in_rarity, independent_mix, related_cells
from noisewall.estimation.result import Estimate, Spread
from noisewall.estimation.sizes import SIZE_FEATURES, area_tilts, estimate_sizes
from noisewall.estimation.topdown import solve_plainly
from noisewall.estimation.totals import UNKNOWN, AreaTotals
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers

_MOST_SAMPLED_FAMILIES = 300

_Variances = tuple[Ints, Ints, Floats]  # a family's units, its cells, and their table


def estimate_shrinkage(measurements: Measurements, workers: Workers) -> Estimate:
    facts = measurements.facts
    geography = facts.geography
    sources, limits = pooled_sources(measurements), limits_by_depth(measurements)
    areas = AreaTotals.stored(measurements)
    tilts = area_tilts(sources, limits, areas)
    heavy_tails = measurements.plan.budget.unit == "epsilon"
    model = CellModel.vague(related_cells(facts.schema), heavy_tails)
    size_prior = Prior.vague(SIZE_FEATURES)

    counts, spread = _estimate_root(
        Step(Level.of(limits[0], facts.schema), sources[0], None, workers), model
    )
    related = np.vstack((model.related, alike_in_rarity(counts.dense(1, len(facts.schema))[0])))
    model = CellModel.vague(related, heavy_tails)
    fallbacks, spreads = {geography.levels[0]: 0}, [spread]
    for depth in geography.depths[1:]:
        source = sources[depth]
        coarse = np.array([set(q.attributes) < set(facts.spec.attributes) for q in source.queries])
        step = Step(Level.of(limits[depth], facts.schema), source, counts, workers, coarse)
        sample = _sample(step)
        model = model.with_plain_prior_from(sample)
        sizes, size_prior = estimate_sizes(
            step,
            step.map("Sizing", model.total_evidence),
            size_prior,
            heavy_tails,
            areas if depth == geography.lowest else tilts[depth],
        )
        model = model.with_rich_prior_from(sample, sizes.wanted)
        solver = _Solver(model, sizes.wanted)
        counts, fallbacks[geography.levels[depth]] = step.solve(solver)
        tables = [solver.variances[first] for first in sorted(solver.variances)]
        spreads.append(_spread(step, tables, sizes.variance))
    return Estimate(counts, fallbacks, tuple(spreads))


@dataclass(frozen=True)
class _Solver:
    """Solves families, and keeps their variances under each one's first unit."""

    model: CellModel
    totals: Floats
    variances: dict[int, _Variances] = field(default_factory=dict)

    def __call__(self, family: Family) -> Ints | None:
        posteriors = []

        def fit(family: Family, low: Floats, high: Floats) -> Floats:
            fitted, posterior = self.model.fit(family, low, high)
            posteriors.append(posterior)
            return fitted

        table = solve_family(family, fit, self.totals[family.units])
        if table is not None and len(family.units):
            variance = np.ones(table.shape)  # an only child takes all its parent's error
            if posteriors:
                # A cell that is nearly sure to be zero may yet be given a record, to make a sum.
                rounding = np.minimum((table - posteriors[-1].mean) ** 2, 1)
                variance = posteriors[-1].variance + rounding
            self.variances[int(family.units.min())] = family.units, family.cells, variance
        return table


def _sample(step: Step) -> list[Family]:
    """Families from all over the level, enough to draw a varied sample of counts from."""
    sample, counts = [], 0
    for parent in scatter(np.arange(len(step.children) - 1))[:_MOST_SAMPLED_FAMILIES]:
        (family,) = step.families(range(parent, parent + 1), step.parents)
        if not family.is_trivial:
            sample.append(family)
            if (counts := counts + family.is_open.size) > 4 * SAMPLE:
                break
    return sample


def _estimate_root(root: Step, model: CellModel) -> tuple[Histogram, Spread]:
    """The root has no parent. With enough cells, it is taken to resemble its own marginals."""
    schema = root.facts.schema
    counts, _ = root.solve(lambda family: solve_plainly(family, totals_first=True))
    (family,) = root.families(range(1), None)
    if family.is_trivial:
        return counts, _spread(root, [], np.zeros(1))
    plain = counts.dense(1, len(schema))[:, family.cells].astype(float)
    problem = family.problem(family.low, family.high)
    noise = np.where(problem.precision > 0, 1 / (problem.precision + 1 / UNKNOWN), (plain + 1) ** 2)
    # Unlike the plain estimate, the measurements are not clipped, so their sums are unbiased.
    measured = np.where(problem.precision > 0, problem.mean, plain)[0]
    exact = family.low[:, TOTAL] == family.high[:, TOTAL]
    total_variance = np.where(exact, 0, 1 / np.maximum(family.total_precision, 1 / UNKNOWN))
    if len(family.cells) > 3 * sum(map(len, schema.attributes)):
        mix = independent_mix(schema, family.cells, measured, noise[0]) * (plain.sum() + 1)
        family, totals = replace(family, mix=mix), plain.sum(axis=1)
        model = model.with_plain_prior_from([family]).with_rich_prior_from([family], totals)
        solver = _Solver(model, totals)
        counts, _ = root.solve(lambda _: solver(family))
        spread = _spread(root, [solver.variances[0]], total_variance)
        residual = measured - counts.dense(1, len(schema))[0, family.cells]
        return counts, replace(spread, residuals=(residual, noise[0]))
    return counts, _spread(root, [(family.units, family.cells, noise)], total_variance)


def _spread(step: Step, tables: list[_Variances], total_variance: Floats) -> Spread:
    facts, source = step.facts, step.source
    marginals = [
        (facts.schema.marginal(query.attributes), variance)
        for query, variance in zip(source.queries, source.variance, strict=True)
        if 0 < len(set(query.attributes)) < len(facts.spec.attributes)
    ]
    marginals += [
        (invariant.marginal, np.zeros(len(total_variance)))
        for invariant in facts.invariants
        if invariant.depth >= source.depth and invariant.attributes
    ]
    nothing = np.zeros(0, np.int32)
    return Spread(
        np.concatenate([nothing, *(np.repeat(u, len(c)) for u, c, _ in tables)], dtype=np.int32),
        np.concatenate([nothing, *(np.tile(c, len(u)) for u, c, _ in tables)], dtype=np.int32),
        np.concatenate([nothing, *(table.ravel() for _, _, table in tables)], dtype=np.float32),
        total_variance,
        tuple(marginals),
    )
