"""The default estimator: pool upwards, then shrink, fit and round each level on the way down.

At each level, priors are first learned from that level's own evidence. They turn each noisy count
into a best guess and a variance, which take the measurement's place in the constrained fit. So
the output keeps every guarantee of the plain estimator.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, narrow
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation.ascent import Floor, pooled_floors
from noisewall.releases.estimation.cell_model import CellModel
from noisewall.releases.estimation.descent import STUCK, Batch, Step
from noisewall.releases.estimation.family import Family, solve_family
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.linear import area_tilts
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.resemblance import (
    alike_in_rarity,
    independent_mix,
    related_cells,
)
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.estimation.sampling import Sample
from noisewall.releases.estimation.sizes import SIZE_FEATURES, Sizing
from noisewall.releases.estimation.topdown import solve_plainly
from noisewall.releases.estimation.totals import UNKNOWN, AreaTotals
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.schema import Marginal

_Variances = tuple[Ints, Ints, Floats]  # a family's units, its cells, and their table


def estimate_shrinkage(
    measurements: Measurements, job: Job, keep_earlier: bool = True
) -> Iterator[LevelEstimate]:
    facts = measurements.facts
    floors, areas = pooled_floors(measurements, job, keep_earlier), AreaTotals.stored(measurements)
    tilts = area_tilts(job, floors, areas)
    heavy_tails = measurements.plan.budget.unit == "epsilon"
    model = CellModel.vague(related_cells(facts.schema), heavy_tails)
    size_prior = Prior.vague(SIZE_FEATURES)

    root = Step.of(floors[0], None).solve(job, partial(_solve_root, model))
    yield (level := LevelEstimate(root, tuple(_known(floors[0])[0])))
    rarity = alike_in_rarity(level.counts.read().dense(1, len(facts.schema))[0])
    model = CellModel.vague(np.vstack((model.related, rarity)), heavy_tails)
    model = replace(model, threads=min(job.workers.resources.cores, 4))
    job.workers.share(model.related)
    for depth, floor in enumerate(floors[1:], 1):
        detailed = set(facts.spec.attributes)
        coarse = np.array([not detailed <= set(q.attributes) for q in floor.source.queries], bool)
        step = Step.of(floor, level.counts, coarse)
        sample, model = Sample.of(step, level.counts), model.handed_down()
        model = model.with_plain_prior_from(sample.counts(job, partial(_plain_counts, model)))
        pulls = areas if floor is floors[-1] else tilts[depth]
        sizing = Sizing.learned(job, step, model, size_prior, pulls)
        size_prior = sizing.prior
        model = model.with_rich_prior_from(sample.counts(job, partial(_rich_counts, model, sizing)))
        pieces = step.solve(job, partial(_solve, model, sizing))
        yield (level := LevelEstimate(pieces, tuple(_known(floor)[0])))


def _plain_counts(model: CellModel, _: Batch, families: Iterator[Family]) -> Iterator[Counts]:
    return map(model.plain_counts, families)


def _rich_counts(
    model: CellModel, sizing: Sizing, batch: Batch, families: Iterator[Family]
) -> Iterator[Counts]:
    return map(partial(model.rich_counts, totals=sizing.of(batch).wanted), families)


def _solve(model: CellModel, sizing: Sizing, batch: Batch) -> Bundle:
    sizes = sizing.of(batch)
    solver = _Solver(model, sizes.wanted)
    counts = batch.solve(solver)
    return counts | _spread(batch, [*solver.variances.values()], sizes.variance)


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


def _solve_root(model: CellModel, root: Batch) -> Bundle:
    """The root has no parent. With enough cells, it is taken to resemble its own marginals."""
    schema, (family,) = root.facts.schema, root.families()

    def counts_of(bundle: Bundle) -> Floats:
        counts = np.zeros(len(schema))
        counts[bundle["counts.cell"]] = bundle["counts.count"]
        return counts[family.cells]

    counts = root.solve(partial(solve_plainly, totals_first=True))
    if family.is_trivial or STUCK in counts:
        return counts | _spread(root, [], np.zeros(1))
    plain = counts_of(counts)[None]
    problem = family.problem(family.low, family.high)
    noise = np.where(problem.precision > 0, 1 / (problem.precision + 1 / UNKNOWN), (plain + 1) ** 2)
    # Unlike the plain estimate, the measurements are not clipped, so their sums are unbiased.
    measured = np.where(problem.precision > 0, problem.mean, plain)[0]
    exact = family.low[:, TOTAL] == family.high[:, TOTAL]
    total_variance = np.where(exact, 0, 1 / np.maximum(family.total_precision, 1 / UNKNOWN))
    if len(family.cells) <= 3 * sum(map(len, schema.attributes)):
        return counts | _spread(root, [(family.units, family.cells, noise)], total_variance)

    mix = independent_mix(schema, family.cells, measured, noise[0]) * (plain.sum() + 1)
    family, totals, model = replace(family, mix=mix), plain.sum(axis=1), model.handed_down()
    model = model.with_plain_prior_from([model.plain_counts(family)])
    solver = _Solver(model.with_rich_prior_from([model.rich_counts(family, totals)]), totals)
    counts = root.solve(lambda _: solver(family))
    residuals = {"spread.residuals": np.array([measured - counts_of(counts), noise[0]])}
    return counts | _spread(root, [solver.variances[0]], total_variance) | residuals


def _known(floor: Floor) -> tuple[list[Marginal], list[int]]:
    """The measured and then the invariant tables besides the cells and the total; and the
    queries of the measured ones."""
    facts, source = floor.measurements.facts, floor.source
    queries = [
        index
        for index, query in enumerate(source.queries)
        if query.attributes and not set(facts.spec.attributes) <= set(query.attributes)
    ]
    measured = [facts.schema.marginal(source.queries[index].attributes) for index in queries]
    exact = [i.marginal for i in facts.invariants if i.depth >= source.depth and i.attributes]
    return measured + exact, queries


def _spread(batch: Batch, tables: list[_Variances], total_variance: Floats) -> dict[str, Array]:
    """The arrays that `LevelEstimate.spread` reads."""
    marginals, queries = _known(batch.step.floor)
    noise, nothing = np.zeros((len(marginals), len(total_variance))), np.zeros(0, np.int8)
    noise[: len(queries)] = batch.evidence.variance[queries]
    units = np.concatenate([nothing, *(np.repeat(u, len(c)) for u, c, _ in tables)])
    cells = np.concatenate([nothing, *(np.tile(c, len(u)) for u, c, _ in tables)])
    variance = np.concatenate(
        [nothing, *(table.ravel() for _, _, table in tables)], dtype=np.float32
    )
    return {
        "spread.unit": narrow(units),
        "spread.cell": narrow(cells),
        "spread.variance": variance,
        "spread.total": total_variance,
        "spread.noise": noise,
    }
