"""The default estimator: pool upwards, then shrink, fit and round each level on the way down.

At each level, priors are first learned from that level's own evidence. They turn each noisy count
into a posterior, which takes the measurement's place in the constrained fit. So the output keeps
every guarantee of the plain estimator.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by, narrow
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.ascent import PooledLevel, area_tilts, ascend
from noisewall.releases.estimation.cell_model import CellModel, fitted
from noisewall.releases.estimation.descent import STUCK, Batch, Step
from noisewall.releases.estimation.family import Family, Unrounded, Weighted, solve_family
from noisewall.releases.estimation.hints import EARLIER_FEATURES, Hints
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.resemblance import (
    alike_in_rarity,
    independent_mix,
    related_cells,
)
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.estimation.sampling import sample, sampled_parents
from noisewall.releases.estimation.sizes import SIZE_FEATURES, TotalsModel, hints_of
from noisewall.releases.estimation.topdown import solve_plainly
from noisewall.releases.estimation.totals import UNKNOWN, AreaTotals
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.schema import Marginal

_Variances = tuple[Ints, Ints, Floats]  # a family's units, its cells, and their table


@dataclass(frozen=True)
class LevelModel:
    """What was learned at one level.

    Attributes:
        sizes: None at the root.
        mix: What the root's cells are expected to hold, if it has a prior.
    """

    pooled: PooledLevel
    cells: CellModel
    sizes: TotalsModel | None = None
    mix: Floats | None = None


def estimate_shrinkage(
    measurements: Measurements, job: Job, keep_earlier: bool = True
) -> Iterator[LevelEstimate]:
    """Yield the levels with their variances, from the root down."""
    models = Models(measurements, job, keep_earlier)
    return (models.estimate(*own) for own in models.learned())


@dataclass(frozen=True)
class Models:
    """Learns each level's model, given the estimate of the level above."""

    measurements: Measurements
    job: Job
    keep_earlier: bool

    def learned(self) -> Iterator[tuple[LevelModel, Step]]:
        measurements, job, schema = self.measurements, self.job, self.measurements.facts.schema
        levels = ascend(measurements, job, "all", self.keep_earlier)
        tilts = area_tilts(job, levels, areas := AreaTotals.stored(measurements))
        trust, step = np.zeros(EARLIER_FEATURES * bool(measurements.prior)), Step(levels[0], None)
        is_pure = measurements.plan.budget.unit == "epsilon"
        cells = CellModel(related_cells(schema), _precisions(measurements, 0), is_pure)
        yield (model := _root_model(step, cells, trust)), step

        size_prior = Prior.around(np.append(np.zeros(SIZE_FEATURES), trust))
        for depth, pooled in enumerate(levels[1:], 1):
            counts = self.estimate(model, step).counts
            if depth == 1:
                rarity = alike_in_rarity(counts.read().dense(1, len(schema))[0])
                cells = CellModel(np.vstack((cells.related, rarity)), is_pure=is_pure)
                job.workers.share(cells.related)
            step = Step(pooled, counts, pooled.source.is_coarse)
            parents = sampled_parents(step, counts)
            cells = replace(cells, own=_precisions(measurements, depth))
            cells = cells.with_plain_prior_from(
                sample(job, step, parents, partial(_plain_counts, cells))
            )
            pulls = areas if pooled is levels[-1] else tilts[depth]
            sizes = TotalsModel.learned(job, step, cells, size_prior, pulls)
            found = sample(job, step, parents, partial(rich_counts, cells, sizes))
            cells = cells.with_rich_prior_from(found, trust)
            size_prior, trust = sizes.prior, cells.trust
            yield (model := LevelModel(pooled, cells, sizes)), step

    def estimate(self, model: LevelModel, step: Step) -> LevelEstimate:
        """Return a level's estimate. The job keeps it, so asking again costs nothing."""
        work = (
            partial(_solve, model.cells, model.sizes)
            if model.sizes
            else partial(_solve_root, model)
        )
        return LevelEstimate(step.solve(self.job, work), _known(model.pooled)[0])


def _precisions(measurements: Measurements, depth: int) -> tuple[float, float]:
    plan, attributes = measurements.plan, len(measurements.facts.spec.attributes)
    own = {len(query.attributes): 1 / plan.variance(query) for query in plan.queries[depth]}
    return own.get(0, 0.0), own.get(attributes, 0.0)


def _plain_counts(model: CellModel, _: Batch, families: list[Family]) -> list[Counts]:
    return [*map(model.plain_counts, families)]


def rich_counts(
    model: CellModel, sizes: TotalsModel, batch: Batch, families: list[Family]
) -> list[Counts]:
    totals, hints = sizes.of(batch)[0], hints_of(batch)
    return [model.rich_counts(family, totals, hints) for family in families]


def _solve(model: CellModel, sizes: TotalsModel, batch: Batch) -> Bundle:
    totals, total_variance = sizes.of(batch)
    solver = _Solver(model, totals, hints_of(batch))
    counts = batch.solve(solver)
    return counts | _errors(batch, [*solver.variances.values()], total_variance)


@dataclass(frozen=True)
class _Solver:
    """Solves families, and keeps their variances under each one's first unit."""

    model: CellModel
    totals: Floats
    hints: Hints
    variances: dict[int, _Variances] = field(default_factory=dict)

    def __call__(self, family: Family) -> Ints | Unrounded:
        posteriors = []

        def fit(family: Family, low: Floats, high: Floats) -> Floats | Weighted:
            problem = family.problem(low, high)
            table = self.model.table(family, low[:, TOTAL], self.hints)
            posteriors.append(self.model.posterior(table))
            return fitted(family, problem, posteriors[-1])

        table = solve_family(family, fit, self.totals[family.units])
        if not isinstance(table, Unrounded) and len(family.units):
            variance = np.ones(table.shape)  # an only child takes all its parent's error
            if posteriors:
                # A cell that is nearly sure to be zero may yet be given a record, to make a sum.
                rounding = np.minimum((table - posteriors[-1].mean) ** 2, 1)
                variance = posteriors[-1].variance + rounding
            self.variances[int(family.units.min())] = family.units, family.cells, variance
        return table


def _root_model(step: Step, model: CellModel, trust: Floats) -> LevelModel:
    """The root has no parent. Given far more cells than categories, it resembles its margins."""
    root = Batch(step, step.pooled.tiles[0])
    schema, (family,) = root.facts.schema, root.families()
    if family.is_trivial or len(family.cells) <= tuning.CLEAR * sum(map(len, schema.attributes)):
        return LevelModel(step.pooled, model)
    if STUCK in (counts := solve_plainly(True, root)):
        return LevelModel(step.pooled, model)
    plain = _root_counts(root, family, counts)
    mix = independent_mix(schema, family.cells, *_measured(family, plain)) * (plain.sum() + 1)
    family, totals = replace(family, mix=mix), plain.sum(keepdims=True)
    model = model.with_plain_prior_from([model.plain_counts(family)])
    model = model.with_rich_prior_from([model.rich_counts(family, totals, hints_of(root))], trust)
    return LevelModel(step.pooled, model, mix=mix)


def _root_counts(root: Batch, family: Family, counts: Bundle) -> Floats:
    return add_by(counts["counts.cell"], counts["counts.count"], len(root.facts.schema))[
        family.cells
    ]


def _measured(root: Family, plain: Floats) -> tuple[Floats, Floats]:
    """Return the root's cells and their noise. Unlike the plain estimate, they are not clipped, so
    their sums are unbiased."""
    values, precision = (own[0] for own in root.cell_measurements())
    noise = np.where(precision > 0, 1 / (precision + 1 / UNKNOWN), (plain + 1) ** 2)
    return np.where(precision > 0, values, plain), noise


def _solve_root(model: LevelModel, root: Batch) -> Bundle:
    counts, (family,) = solve_plainly(True, root), root.families()
    if family.is_trivial or STUCK in counts:
        return counts | _errors(root, [], np.zeros(1))
    plain = _root_counts(root, family, counts)
    measured, noise = _measured(family, plain)
    exact = family.low[:, TOTAL] == family.high[:, TOTAL]
    total_variance = np.where(exact, 0, 1 / np.maximum(family.total_precision, 1 / UNKNOWN))
    if model.mix is None:
        return counts | _errors(root, [(family.units, family.cells, noise[None])], total_variance)
    solver = _Solver(model.cells, plain.sum(keepdims=True), hints_of(root))
    family = replace(family, mix=model.mix)
    counts = root.solve(lambda own: solver(replace(family, atoms=own.atoms)))
    residuals = np.array([measured - _root_counts(root, family, counts), noise])
    errors = _errors(root, [solver.variances[0]], total_variance)
    return counts | errors | {"spread.residuals": residuals}


def _known(pooled: PooledLevel) -> tuple[tuple[Marginal, ...], list[int]]:
    """Return a level's measured and then invariant tables, and the queries of the measured ones.

    The detailed table and the total are left out.
    """
    facts, source = pooled.source.measurements.facts, pooled.source
    queries = [n for n in np.flatnonzero(source.is_coarse).tolist() if source.queries[n].attributes]
    measured = [facts.schema.marginal(source.queries[index].attributes) for index in queries]
    exact = [i.marginal for i in facts.invariants if i.depth >= source.depth and i.attributes]
    return (*measured, *exact), queries


def _errors(batch: Batch, tables: list[_Variances], total_variance: Floats) -> dict[str, Array]:
    """Return the arrays that `LevelEstimate.errors` reads."""
    marginals, queries = _known(batch.step.pooled)
    noise, nothing = np.zeros((len(marginals), len(total_variance))), np.zeros(0, np.int8)
    noise[: len(queries)] = batch.evidence.variance[queries]
    units = np.concatenate([nothing, *(np.repeat(u, len(c)) for u, c, _ in tables)])
    cells = np.concatenate([nothing, *(np.tile(c, len(u)) for u, c, _ in tables)])
    variances: list[Array] = [nothing, *(table.ravel() for _, _, table in tables)]
    return {
        "spread.unit": narrow(units),
        "spread.cell": narrow(cells),
        "spread.variance": np.concatenate(variances, dtype=np.float32),
        "spread.total": total_variance,
        "spread.noise": noise,
    }
