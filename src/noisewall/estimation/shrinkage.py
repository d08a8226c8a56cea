"""The default estimator: pool upwards, then shrink, fit and round each level on the way down.

At each level, priors are first learned from that level's own evidence. They turn each noisy count
into a posterior mean and variance, which take the measurement's place in the constrained fit. So
the output keeps every guarantee of the plain estimator.
"""

from dataclasses import dataclass, replace

import numpy as np

from noisewall.arrays import Array, Floats, Histogram, Ints, scatter
from noisewall.estimation import least_squares
from noisewall.estimation.descent import Step
from noisewall.estimation.family import Family, Level, shares, solve_family
from noisewall.estimation.least_squares import CLOSED, Problem
from noisewall.estimation.limits import TOTAL, limits_by_depth
from noisewall.estimation.pooling import pooled_sources
from noisewall.estimation.posterior import posterior
from noisewall.estimation.prior import SAMPLE, Counts, Prior
from noisewall.estimation.resemblance import features, like_the_parent, related_cells
from noisewall.estimation.result import Estimate, Spread
from noisewall.estimation.sizes import Sizes, area_tilts, estimate_sizes, vague_size_prior
from noisewall.estimation.topdown import solve_plainly
from noisewall.estimation.totals import UNKNOWN, AreaTotals
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers

_LEAST_VARIANCE = 1e-5
_MOST_SAMPLED_FAMILIES = 300


def estimate_shrinkage(measurements: Measurements, workers: Workers) -> Estimate:
    facts = measurements.facts
    geography, related = facts.geography, related_cells(facts.schema)
    sources, limits = pooled_sources(measurements), limits_by_depth(measurements)
    areas = AreaTotals.stored(measurements)
    tilts = area_tilts(sources, limits, areas)
    heavy_tails = measurements.plan.budget.unit == "epsilon"
    model = _Model(
        Prior.vague(np.zeros(0)), Prior.vague(np.zeros(len(related) + 3)), related, heavy_tails
    )
    size_prior = vague_size_prior()

    root = Step(Level.of(limits[0], facts.schema), sources[0], None, workers)
    counts, _ = root.solve(lambda family: solve_plainly(family, totals_first=True))
    fallbacks, spreads = {geography.levels[0]: 0}, [_root_spread(root, counts)]
    for depth in geography.depths[1:]:
        source = sources[depth]
        coarse = np.array([set(q.attributes) < set(facts.spec.attributes) for q in source.queries])
        step = Step(Level.of(limits[depth], facts.schema), source, counts, workers, coarse)
        sample = _sample(step)
        model = model.with_plain_prior_from(sample)
        evidence = step.map("Sizing", model.total_evidence)
        lowest = depth == geography.lowest
        sizes, size_prior = estimate_sizes(
            step, evidence, size_prior, heavy_tails, areas if lowest else tilts[depth]
        )
        model = model.with_rich_prior_from(sample, sizes)
        solver = _Solver(model, sizes, {})
        counts, fallbacks[geography.levels[depth]] = step.solve(solver)
        spreads.append(_spread(step, list(solver.variances.values()), sizes.variance))
    return Estimate(counts, fallbacks, tuple(spreads))


@dataclass(frozen=True)
class _Model:
    """The priors of one level's cells: from the parent's mix alone, and from all resemblances."""

    plain: Prior
    rich: Prior
    related: Array
    heavy_tails: bool

    def total_evidence(self, family: Family) -> tuple[Ints, Floats, Floats]:
        """The units, and what all their measurements say of their totals, with its precision.

        The sum of a unit's noisy cells is far noisier than need be, as most cells are surely
        near zero. So the cells' posterior is summed, and their prior is divided out again.
        """
        if family.is_trivial:
            return family.units, family.totals, family.total_precision
        measured, precision = _cells(family.problem(family.low, family.high), family)
        guess = shares(family.hints) * family.column_sums.sum() + 1
        total, whole = family.totals, family.total_precision
        for _ in range(1 if whole.min() > precision.max() / 20 else 3):
            size = (total * whole + 1 / guess) / (whole + 1 / guess**2)
            size = size.clip(np.maximum(family.low[:, TOTAL], 0.5), family.high[:, TOTAL])
            mean = like_the_parent(family, size)
            excess = self.plain.excess(mean)
            found = posterior(mean, excess, measured, precision, self.heavy_tails)[0].sum(axis=1)
            variance = mean * (1 + excess)
            before = variance.sum(axis=1) + _LEAST_VARIANCE
            after = (variance / (1 + variance * precision)).sum(axis=1) + _LEAST_VARIANCE
            gained = 1 / after - 1 / before
            pull = gained * found + (found - mean.sum(axis=1)) / before
            whole = family.total_precision + gained
            total = (family.totals * family.total_precision + pull) / np.maximum(whole, 1 / UNKNOWN)
        return family.units, total, whole

    def with_plain_prior_from(self, sample: list[Family]) -> "_Model":
        pieces = []
        for family in sample:
            _, total, precision = self.total_evidence(family)
            guess = shares(family.hints) * family.column_sums.sum() + 1
            size = (total * precision + 4 / guess) / (precision + 4 / guess**2)
            base = like_the_parent(family, size.clip(0.5))
            pieces.append(_counts(family, base, np.zeros((0, *base.shape))))
        if not pieces:
            return self
        return replace(self, plain=self.plain.learned_from(Counts.sample(pieces), self.heavy_tails))

    def with_rich_prior_from(self, sample: list[Family], sizes: Sizes) -> "_Model":
        pieces = []
        for family in sample:
            cells = _cells(family.problem(family.low, family.high), family)
            pieces.append(
                _counts(family, *self._predictors(family, sizes.wanted[family.units], *cells))
            )
        if not pieces:
            return self
        start = Prior(np.zeros(len(self.rich.weights)), self.plain.dispersion)
        return replace(self, rich=start.learned_from(Counts.sample(pieces), self.heavy_tails))

    def fit(self, family: Family, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The fitted table under fixed totals, and each cell's variance taken alone."""
        problem = family.problem(low, high)
        measured, precision = _cells(problem, family)
        totals = np.maximum(low[:, TOTAL], 0.5)
        base, predictors = self._predictors(family, totals, measured, precision)
        mean = self.rich.predict(base, predictors)[0]
        mean *= (totals / np.maximum(mean.sum(axis=1), 1e-12))[:, None]
        mean, variance = posterior(
            mean, self.rich.excess(mean), measured, precision, self.heavy_tails
        )
        shrunk = problem._replace(
            mean=np.where(family.is_open, mean, CLOSED),
            precision=1 / np.maximum(variance, _LEAST_VARIANCE),
        )
        return least_squares.solve(shrunk, mean), variance

    def _predictors(
        self, family: Family, totals: Floats, measured: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        base = like_the_parent(family, totals)
        estimate = posterior(base, self.plain.excess(base), measured, precision, self.heavy_tails)[
            0
        ]
        return base, features(family, self.related, base, estimate)


@dataclass(frozen=True)
class _Solver:
    model: _Model
    sizes: Sizes
    variances: dict[int, tuple[Ints, Ints, Floats]]  # by each family's first unit

    def __call__(self, family: Family) -> Ints | None:
        variance = np.ones(family.is_open.shape)  # an only child takes all its parent's error

        def fit(family: Family, low: Floats, high: Floats) -> Floats:
            fitted, variance[:] = self.model.fit(family, low, high)
            return fitted

        table = solve_family(family, fit, self.sizes.wanted[family.units])
        if len(family.units):
            self.variances[int(family.units.min())] = family.units, family.cells, variance
        return table


def _cells(problem: Problem, family: Family) -> tuple[Floats, Floats]:
    """Each cell's own measurement and its precision."""
    return problem.mean * family.is_open, problem.precision * family.is_open


def _counts(family: Family, base: Floats, predictors: Floats) -> Counts:
    measured, precision = _cells(family.problem(family.low, family.high), family)
    # Given its unit's total, a cell that makes up most of that total cannot vary much.
    damping = 1.05 - base / np.maximum(base.sum(axis=1, keepdims=True), 1e-12)
    flat = predictors.reshape(len(predictors), base.size)
    return Counts(base.ravel(), flat, damping.ravel(), measured.ravel(), precision.ravel())


def _sample(step: Step) -> list[Family]:
    """Families from all over the level, enough to draw a varied sample of counts from."""
    sample, counts = [], 0
    for parent in scatter(np.arange(len(step.children) - 1))[:_MOST_SAMPLED_FAMILIES]:
        (family,) = step.families(range(parent, parent + 1), step.parents)
        if not family.is_trivial:
            sample.append(family)
            if (counts := counts + family.is_open.size) > 5 * SAMPLE:
                break
    return sample


def _root_spread(root: Step, counts: Histogram) -> Spread:
    """The root has no prior: its variances are those of its measurements."""
    (family,) = root.families(range(1), None)
    if family.is_trivial:
        return _spread(root, [], np.zeros(1))
    precision = family.problem(family.low, family.high).precision
    estimate = counts.dense(1, len(root.facts.schema))[:, family.cells]
    unmeasured = (estimate + 1.0) ** 2
    variance = np.where(precision > 0, 1 / np.maximum(precision, 1 / UNKNOWN), unmeasured)
    # A cell that ends at zero was cut off there, and adds little to the error of a sum.
    variance = np.where(estimate > 0, variance, variance / 8)
    exact = family.low[:, TOTAL] == family.high[:, TOTAL]
    total = np.where(exact, 0, 1 / np.maximum(family.total_precision, 1 / UNKNOWN))
    return _spread(root, [(family.units, family.cells, variance)], total)


def _spread(step: Step, tables: list[tuple[Ints, Ints, Floats]], total_variance: Floats) -> Spread:
    facts, source = step.facts, step.source
    tables = sorted(tables, key=lambda table: table[0].min())
    marginals = [
        (facts.schema.marginal(query.attributes), variance)
        for query, variance in zip(source.queries, source.variance, strict=True)
        if 0 < len(set(query.attributes)) < len(facts.spec.attributes)
    ]
    exact = np.zeros(len(total_variance))
    marginals += [
        (i.marginal, exact) for i in facts.invariants if i.depth >= source.depth and i.attributes
    ]
    return Spread(
        np.concatenate([[], *(np.repeat(u, len(c)) for u, c, _ in tables)]).astype(np.int32),
        np.concatenate([[], *(np.tile(c, len(u)) for u, c, _ in tables)]).astype(np.int32),
        np.concatenate([[], *(variance.ravel() for _, _, variance in tables)]),
        total_variance,
        tuple(marginals),
    )
