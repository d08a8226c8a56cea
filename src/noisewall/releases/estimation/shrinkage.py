"""The default estimator: pool upwards, then shrink, fit and round each level on the way down.

At each level, priors are first learned from that level's own evidence. They turn each noisy count
into a best guess and a variance, which take the measurement's place in the constrained fit. So
the output keeps every guarantee of the plain estimator.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by, narrow, scatter
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.ascent import PooledLevel, area_tilts, ascend
from noisewall.releases.estimation.cell_model import CellModel
from noisewall.releases.estimation.descent import STUCK, Batch, Step
from noisewall.releases.estimation.family import Family, Unrounded, solve_family
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.resemblance import (
    alike_in_rarity,
    independent_mix,
    related_cells,
)
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.estimation.sizes import SIZE_FEATURES, TotalsModel
from noisewall.releases.estimation.topdown import solve_plainly
from noisewall.releases.estimation.totals import UNKNOWN, AreaTotals
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.schema import Marginal

_Variances = tuple[Ints, Ints, Floats]  # a family's units, its cells, and their table


def estimate_shrinkage(
    measurements: Measurements, job: Job, keep_earlier: bool = True
) -> Iterator[LevelEstimate]:
    """Yield the levels with their variances, from the root down."""
    facts = measurements.facts
    levels, areas = ascend(measurements, job, "all", keep_earlier), AreaTotals.stored(measurements)
    tilts = area_tilts(job, levels, areas)
    heavy_tails = measurements.plan.budget.unit == "epsilon"
    model = CellModel(related_cells(facts.schema), heavy_tails)
    size_prior = Prior.vague(SIZE_FEATURES)

    root = Step(levels[0], None).solve(job, partial(_solve_root, model))
    yield (level := LevelEstimate(root, tuple(_known(levels[0])[0])))
    rarity = alike_in_rarity(level.counts.read().dense(1, len(facts.schema))[0])
    related, threads = np.vstack((model.related, rarity)), min(job.workers.resources.cores, 4)
    model = CellModel(related, heavy_tails, threads)
    job.workers.share(model.related)
    for depth, pooled in enumerate(levels[1:], 1):
        step = Step(pooled, level.counts, pooled.source.is_coarse)
        parents, model = _sampled_parents(step, level.counts), model.handed_down()
        model = model.with_plain_prior_from(_sample(job, step, parents, model, None))
        pulls = areas if pooled is levels[-1] else tilts[depth]
        sizes = TotalsModel.learned(job, step, model, size_prior, pulls)
        size_prior = sizes.prior
        model = model.with_rich_prior_from(_sample(job, step, parents, model, sizes))
        pieces = step.solve(job, partial(_solve, model, sizes))
        yield (level := LevelEstimate(pieces, tuple(_known(pooled)[0])))


def _sampled_parents(step: Step, parents: StoredCounts) -> list[int]:
    """Return parents from all over a level, whose families have enough counts to learn from."""
    geography, depth = step.facts.geography, step.depth
    is_open = np.array([cells.any() for cells in step.facts.open_cells(depth)])
    chosen, counts = [], 0
    for parent in scatter(np.arange(geography.size(depth - 1)))[: tuning.MAX_FAMILIES].tolist():
        units = geography.descendants(depth - 1, depth, range(parent, parent + 1))
        if (rows := is_open[step.facts.closures[depth][0][units.start : units.stop]].sum()) > 1:
            chosen.append(parent)
            if (counts := counts + rows * parents.occupied_cells(parent)) > 4 * tuning.SAMPLE:
                break
    return sorted(chosen)


def _sample(
    job: Job, step: Step, parents: list[int], model: CellModel, sizes: TotalsModel | None
) -> list[Counts]:
    """Return the counts of these parents' families, for the rich prior if `sizes` is given."""
    by_tile = ([own for own in parents if own in tile.parents] for tile in step.pooled.tiles)
    title = f"Sampling {step.facts.geography.levels[step.depth]}"
    found = job.workers.map(title, partial(_counts, step, model, sizes), [*filter(None, by_tile)])
    return [counts for own in found for counts in own]


def _counts(
    step: Step, model: CellModel, sizes: TotalsModel | None, chosen: list[int]
) -> list[Counts]:
    run = range(chosen[0], chosen[-1] + 1)
    batch = Batch(step, Tile.under(step.facts.geography, step.depth, run))
    families = (own for own in batch.families(map(run.index, chosen)) if not own.is_trivial)
    if sizes is None:
        return [*map(model.plain_counts, families)]
    return [*map(partial(model.rich_counts, totals=sizes.of(batch)[0]), families)]


def _solve(model: CellModel, sizes: TotalsModel, batch: Batch) -> Bundle:
    totals, total_variance = sizes.of(batch)
    solver = _Solver(model, totals)
    counts = batch.solve(solver)
    return counts | _errors(batch, [*solver.variances.values()], total_variance)


@dataclass(frozen=True)
class _Solver:
    """Solves families, and keeps their variances under each one's first unit."""

    model: CellModel
    totals: Floats
    variances: dict[int, _Variances] = field(default_factory=dict)

    def __call__(self, family: Family) -> Ints | Unrounded:
        posteriors = []

        def fit(family: Family, low: Floats, high: Floats) -> Floats:
            fitted, posterior = self.model.fit(family, low, high)
            posteriors.append(posterior)
            return fitted

        table = solve_family(family, fit, self.totals[family.units])
        if not isinstance(table, Unrounded) and len(family.units):
            variance = np.ones(table.shape)  # an only child takes all its parent's error
            if posteriors:
                # A cell that is nearly sure to be zero may yet be given a record, to make a sum.
                rounding = np.minimum((table - posteriors[-1].mean) ** 2, 1)
                variance = posteriors[-1].variance + rounding
            self.variances[int(family.units.min())] = family.units, family.cells, variance
        return table


def _solve_root(model: CellModel, root: Batch) -> Bundle:
    """Estimate the root, which has no parent. Given enough cells, its prior is its marginals."""
    counts = solve_plainly(True, root)
    schema, (family,) = root.facts.schema, root.families()

    def counts_of(bundle: Bundle) -> Floats:
        return add_by(bundle["counts.cell"], bundle["counts.count"], len(schema))[family.cells]

    if family.is_trivial or STUCK in counts:
        return counts | _errors(root, [], np.zeros(1))
    plain = counts_of(counts)[None]
    problem = family.problem(family.low, family.high)
    noise = np.where(problem.precision > 0, 1 / (problem.precision + 1 / UNKNOWN), (plain + 1) ** 2)
    # Unlike the plain estimate, the measurements are not clipped, so their sums are unbiased.
    measured = np.where(problem.precision > 0, problem.mean, plain)[0]
    exact = family.low[:, TOTAL] == family.high[:, TOTAL]
    total_variance = np.where(exact, 0, 1 / np.maximum(family.total_precision, 1 / UNKNOWN))
    if len(family.cells) <= tuning.CELLS_PER_CATEGORY * sum(map(len, schema.attributes)):
        return counts | _errors(root, [(family.units, family.cells, noise)], total_variance)

    mix = independent_mix(schema, family.cells, measured, noise[0]) * (plain.sum() + 1)
    family, totals, model = replace(family, mix=mix), plain.sum(axis=1), model.handed_down()
    model = model.with_plain_prior_from([model.plain_counts(family)])
    solver = _Solver(model.with_rich_prior_from([model.rich_counts(family, totals)]), totals)
    counts = root.solve(lambda own: solver(replace(family, atoms=own.atoms)))
    residuals = {"spread.residuals": np.array([measured - counts_of(counts), noise[0]])}
    return counts | _errors(root, [solver.variances[0]], total_variance) | residuals


def _known(pooled: PooledLevel) -> tuple[list[Marginal], list[int]]:
    """Return a level's measured and then invariant tables, and the queries of the measured ones.

    The detailed table and the total are left out.
    """
    facts, source = pooled.source.measurements.facts, pooled.source
    queries = [n for n in np.flatnonzero(source.is_coarse).tolist() if source.queries[n].attributes]
    measured = [facts.schema.marginal(source.queries[index].attributes) for index in queries]
    exact = [i.marginal for i in facts.invariants if i.depth >= source.depth and i.attributes]
    return measured + exact, queries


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
