"""Plausible true histograms, drawn from the root down from the posterior of the cells."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation import least_squares
from noisewall.releases.estimation.cell_model import CellModel, Table, nearest_table
from noisewall.releases.estimation.clusters import Clustering, Clusters
from noisewall.releases.estimation.conditioning import condition
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.family import Family, Unrounded, fit_totals, solve_family
from noisewall.releases.estimation.hints import Hints
from noisewall.releases.estimation.least_squares import Problem
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.model_error import Dependence
from noisewall.releases.estimation.prior import Prior
from noisewall.releases.estimation.sampling import sample, sampled_parents
from noisewall.releases.estimation.shrinkage import LevelModel, Models, rich_counts
from noisewall.releases.estimation.sizes import TotalsModel, hints_of
from noisewall.releases.estimation.totals import largest_remainders
from noisewall.releases.measurements.store import Measurements


@dataclass(frozen=True)
class CellDraws:
    """Each level's model, and the ways in which records may cluster.

    Attributes:
        priors: By depth, the prior of the cells of a group that is present.
    """

    models: list[LevelModel]
    clustering: Clustering | None
    priors: dict[int, Prior]

    @classmethod
    def learned(cls, measurements: Measurements, job: Job) -> "CellDraws":
        """The lowest level shows best how records cluster, and they do so at every level."""
        models, clustering, priors = list[LevelModel](), None, {}
        for model, step in [*Models(measurements, job, keep_earlier=False).learned()][::-1]:
            cells, tables = _without_related(model, step, job)
            if tables and clustering:
                priors[step.depth] = clustering.prior_of(tables, cells.rich.usual)
            elif tables:
                clustering = Clustering.learned(step.facts.schema, tables, cells.rich.usual)
            models.insert(0, replace(model, cells=cells))
        return cls(models, clustering, priors)

    def draw(
        self, random: np.random.Generator, error: float, dependence: Dependence, job: Job
    ) -> StoredCounts:
        """Return one draw by leaf and cell. The priors are drawn too, and widened by `error`."""
        levels: list[StoredCounts] = []
        likely = self.clustering and self.clustering.drawn(random)
        for depth, model in enumerate(self.models):
            pooled, seed, clusters = model.pooled, int(random.integers(2**32)), None
            step = Step(pooled, None, seed=seed)
            if levels:
                step = Step(pooled, levels[-1], pooled.source.is_coarse, seed)
            cells = replace(model.cells, rich=model.cells.rich.drawn(random, error))
            sizes = model.sizes and model.sizes.drawn(job, step, random, error)
            if likely and levels and (depth in self.priors or model is self.models[-1]):
                prior = self.priors.get(depth, likely.prior)
                clusters = replace(likely, prior=prior).widened(error)
            work = partial(_draw, replace(model, cells=cells, sizes=sizes), clusters, dependence)
            levels.append(StoredCounts(step.solve(job, work)))
        return levels[-1]


def _without_related(model: LevelModel, step: Step, job: Job) -> tuple[CellModel, list[Table]]:
    """Return a level's model for use with clusters, and a sample of its families.

    Clusters take the place of related cells, whose measurements must not count twice.
    """
    if model.sizes is None or step.parents is None:
        return model.cells, []
    parents, cells = sampled_parents(step, step.parents), model.cells.without_related()
    counts = sample(job, step, parents, partial(rich_counts, cells, model.sizes))
    cells = replace(cells, rich=cells.rich.learned_from(counts))
    return cells, sample(job, step, parents, partial(_tables, cells, model.sizes))


def _tables(
    model: CellModel, sizes: TotalsModel, batch: Batch, families: list[Family]
) -> list[Table]:
    totals, hints = sizes.of(batch)[0], hints_of(batch)
    return [model.table(family, totals[family.units], hints) for family in families]


def _draw(
    model: LevelModel, clusters: Clusters | None, dependence: Dependence, batch: Batch
) -> Bundle:
    random = np.random.default_rng([batch.step.seed, batch.tile.units.start])
    if model.sizes is None:
        return batch.solve(partial(_draw_root, model, hints_of(batch), random))
    totals, lots = model.sizes.of(batch)[0], random.random(len(batch.tile.units))
    totals = largest_remainders(totals, batch.parent_of_unit, batch.parent_totals, lots)
    return batch.solve(_Drawer(model.cells, totals, hints_of(batch), random, clusters, dependence))


def _draw_root(
    model: LevelModel, hints: Hints, random: np.random.Generator, root: Family
) -> Ints | Unrounded:
    def fit(family: Family, low: Floats, high: Floats) -> Floats:
        """With no prior, the cells' measurements get noise of their own size once more."""
        problem = _with_new_noise(family.problem(low, high), random)
        problem = problem._replace(mean=random.normal(problem.mean, _deviation(problem.precision)))
        guess = np.outer(low[:, TOTAL], random.dirichlet(np.ones(len(family.cells))))
        return least_squares.solve(problem, guess)

    if root.is_trivial:
        return solve_family(root, fit, None)
    totals = random.normal(root.totals, _deviation(root.total_precision))
    totals = fit_totals(replace(root, totals=totals)).round()
    if model.mix is None:
        return solve_family(root, fit, totals)
    return _Drawer(model.cells, totals, hints, random)(replace(root, mix=model.mix))


def _deviation(precision: Floats) -> Floats:
    return np.where(precision > 0, precision, np.inf) ** -0.5


@dataclass(frozen=True)
class _Drawer:
    model: CellModel
    totals: Floats
    hints: Hints
    random: np.random.Generator
    clusters: Clusters | None = None
    dependence: Dependence | None = None

    def __call__(self, family: Family) -> Ints | Unrounded:
        """Draw each cell alone, and make the table add up. Only a table that then breaks a limit,
        or that has measured groups of cells to heed, is fitted and rounded."""
        totals, random = self.totals[family.units], self.random
        if family.is_trivial:
            return solve_family(family, lambda *_: totals, totals)
        known = self.model.table(family, totals, self.hints)
        if self.dependence:
            side = random.normal(size=2) @ self.hints.positions(family.units)
            known = self.dependence.added_to(known, side)
        if self.clusters:
            found = self.clusters.draw(known, family.column_sums, random)
        else:
            found = self.model.posterior(known, random.random(known.mean.shape))
        table, seed = found.point.astype(np.int64), int(random.integers(2**32))
        if family.atoms is None and not family.has_measured_groups:
            sums = totals.astype(np.int64), family.column_sums
            if condition(table, found.mean, found.variance, *sums, seed) and family.allows(table):
                return table

        def fit(family: Family, low: Floats, high: Floats) -> Floats:
            problem = _with_new_noise(family.problem(low, high), random)
            return nearest_table(family, problem, table.astype(float), found.variance)

        return solve_family(family, fit, totals)


def _with_new_noise(problem: Problem, random: np.random.Generator) -> Problem:
    """Move the measured groups by noise of their own size, so that the fit is a draw."""
    terms, noise = problem.terms, random.normal(0, np.sqrt(problem.terms.softness))
    return problem._replace(terms=terms._replace(low=terms.low + noise, high=terms.high + noise))
