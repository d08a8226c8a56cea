"""The totals of one level's units, from their hints, their measurements and the areas'."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask, add_by
from noisewall.compute.compiled import kernel
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation.cell_model import CellModel
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.hints import Hints
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.posterior import Noisy
from noisewall.releases.estimation.prior import SAMPLE, Counts, Prior
from noisewall.releases.estimation.totals import AreaTotals, Tree, round_by_area

SIZE_FEATURES = 3  # before those of [estimate] prior

_UNHINTED = 2  # the feature that marks a unit with people but no homes, where anything is possible


@dataclass(frozen=True)
class TotalsModel:
    """The prior and the evidence for one level's totals.

    Above the lowest level, the measured areas act through a pull on each unit. At the lowest level
    all parents are fixed, so the areas are fitted directly, and the `pulls` are by area. With a
    `seed`, the totals are a draw.
    """

    evidence: Pieces
    prior: Prior
    pulls: Floats
    areas: AreaTotals | None = None
    seed: int | None = None

    @classmethod
    def learned(
        cls, job: Job, step: Step, model: CellModel, above: Prior, areas: AreaTotals | Floats
    ) -> "TotalsModel":
        evidence = step.stage(job, "Sizing", partial(_weigh, model))
        effects = np.append(np.zeros(SIZE_FEATURES), above.effects[SIZE_FEATURES:])
        prior = Prior.around(effects, above.usual).learned_from([*map(Counts.stored, evidence)])
        if not isinstance(areas, AreaTotals):
            return cls(evidence, prior, areas)
        return cls(evidence, prior, np.zeros(0), areas).fitted_to_areas(job, step)

    def drawn(
        self, job: Job, step: Step, random: np.random.Generator, error: float
    ) -> "TotalsModel":
        """Return a model that gives one draw, under the drawn parents of a step."""
        areas = self.areas and self.areas.perturbed(random)
        own = replace(
            self,
            prior=self.prior.drawn(random, error),
            areas=areas,
            seed=int(random.integers(2**63)),
        )
        return own.fitted_to_areas(job, step)

    def fitted_to_areas(self, job: Job, step: Step) -> "TotalsModel":
        if self.areas is None or len(self.areas.values) == 0:
            return self
        merged = step.stage(job, "Fitting areas to", partial(self._merged, self.areas))
        areas, parents, mean, variance = self.areas.over_merged(merged)
        parent_totals = merged.by_parent.rows("parent_total")
        tree = Tree([parents], [np.zeros(len(parent_totals)), variance])
        return replace(self, pulls=areas.pulls(tree, tree.consistent([parent_totals, mean])))

    def of(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return totals that add up to each parent, and the variance of each taken alone."""
        units, (mean, variance) = batch.tile.units, self._alone(batch)
        # What the cells say of a total rests on their prior, and errs more than its variance shows.
        from_cells = np.minimum(variance * self.evidence.rows("from_cells", units), 1)
        reported = variance * (1 + from_cells / 2)
        if self.areas is None:
            pulls = self.pulls[units.start : units.stop]
            return _within_limits(batch, mean + variance * pulls, variance), reported
        areas = self.areas.over(batch.facts.geography, units)
        wanted = _within_limits(batch, mean + variance * areas.by_leaf(self.pulls), variance)
        return round_by_area(wanted, batch.parent_of_unit, areas, units.start), reported

    def _alone(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return each total's posterior median or a draw, and its variance."""
        units, lots = batch.tile.units, None
        if self.seed is not None:
            lots = np.random.default_rng([self.seed, units.start]).random(len(units))
        noisy = Noisy(*self.evidence.rows("noisy", units).T.copy())
        parents, (is_free, base, predictors) = batch.parent_of_unit, _first_guess(batch)
        mean = self.prior.mean(base, predictors)
        mean *= (batch.parent_totals / np.maximum(add_by(parents, mean), 1e-12))[parents]
        found = self.prior.posterior(noisy, mean, predictors[_UNHINTED] > 0, lots)
        point = np.where(is_free, found.point, batch.ranges.low[:, TOTAL])
        return point, np.where(is_free, np.maximum(found.variance, 1e-6), 0)

    def _merged(self, areas: AreaTotals, batch: Batch) -> Bundle:
        areas = areas.over(batch.facts.geography, batch.tile.units)
        merged = areas.merged(batch.parent_of_unit + batch.tile.parents.start, *self._alone(batch))
        return merged | {"parent_total": batch.parent_totals}


def hints_of(batch: Batch) -> Hints:
    return Hints(batch.step.pooled.source.measurements, batch.tile.depth, batch.tile.units)


def _weigh(model: CellModel, batch: Batch) -> Bundle:
    """Return what the measurements say of each total, and the tile's part of a sample."""
    units = batch.tile.units
    noisy, from_cells = np.zeros((3, len(units))), np.zeros(len(units))
    for family in batch.families():
        noisy[:, family.units] = found = model.total_evidence(family)
        from_cells[family.units] = found.precision - family.total_precision
    is_free, base, predictors = _first_guess(batch)
    free = is_free * (1 - base / np.maximum(batch.parent_totals[batch.parent_of_unit], 1))
    counts = Counts.of(Noisy(*noisy), base, predictors, free, predictors[_UNHINTED] > 0)
    part = len(units) / batch.facts.geography.size(batch.tile.depth)
    sample = counts.sample(int(part * SAMPLE) + 1)
    return {"noisy": noisy.T, "from_cells": from_cells} | vars(sample)


def _first_guess(batch: Batch) -> tuple[Mask, Floats, Floats]:
    """Return whether each total is free, its share of its parent by hint, and features.

    The features let the prior correct the hint, or cancel it.
    """
    low, high = (side[:, TOTAL] for side in batch.ranges)
    parents, parent_totals, is_open = batch.parent_of_unit, batch.parent_totals, high > 0
    hints, is_free = batch.hints * is_open, (low < high) & (parent_totals[parents] > 0)
    siblings = np.maximum(add_by(parents, is_open), 1)[parents]
    usual = add_by(parents, hints)[parents] / siblings
    unhinted = is_open & (hints == 0)
    relative = np.where(unhinted | ~is_open, 1, hints / np.maximum(usual, 1e-300))
    weights = relative * is_open
    base = weights * (parent_totals / np.maximum(add_by(parents, weights), 1e-12))[parents]
    earlier = hints_of(batch).of_totals(base, parents)
    return is_free, base, np.array([np.ones(len(base)), np.log(relative), unhinted, *earlier])


def _within_limits(batch: Batch, mean: Floats, variance: Floats) -> Floats:
    low, high = (side[:, TOTAL].copy() for side in batch.ranges)
    starts = batch.tile.children(batch.facts.geography)
    return _shifted(mean, variance, low, high, starts, batch.parent_totals)


@kernel
def _shifted(
    mean: Floats, variance: Floats, low: Floats, high: Floats, starts: Ints, sums: Floats
) -> Floats:
    """Return clip(mean + variance * t), with each family's t such that it sums to its parent."""
    values = np.zeros(len(mean))
    for parent, wanted in enumerate(sums):
        children, above = range(starts[parent], starts[parent + 1]), 0.0
        for child in children:
            if variance[child] > 0:
                above = max(above, (abs(mean[child]) + wanted + 1) / variance[child])
        below = -above
        for _ in range(80):
            middle, total = (below + above) / 2, 0.0
            for child in children:
                values[child] = min(
                    max(mean[child] + variance[child] * middle, low[child]), high[child]
                )
                total += values[child]
            if abs(total - wanted) < 1e-6:
                break
            below, above = (middle, above) if total < wanted else (below, middle)
    return values
