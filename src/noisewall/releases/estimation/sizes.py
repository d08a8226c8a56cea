"""The totals of one level's units: from their measurements, their size hints and the areas."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats, Mask, add_by, scatter_key
from noisewall.compute.job import Job
from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import Bundle
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.cell_model import CellModel
from noisewall.releases.estimation.descent import Batch, Step
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.posterior import posterior
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.totals import AreaTotals, Tree, round_by_area

SIZE_FEATURES = 3


@dataclass(frozen=True)
class TotalsModel:
    """The prior and the evidence for one level's totals.

    Above the lowest level, the measured areas act through a pull on each unit. At the lowest level
    all parents are fixed, so the areas are fitted directly, and the `pulls` are by area.
    """

    evidence: Pieces
    prior: Prior
    heavy_tails: bool
    pulls: Floats
    areas: AreaTotals | None = None

    @classmethod
    def learned(
        cls, job: Job, step: Step, model: CellModel, inherited: Prior, areas: AreaTotals | Floats
    ) -> "TotalsModel":
        evidence = step.stage(job, "Sizing", partial(_weigh, model))
        samples = [*map(Counts.stored, evidence)]
        prior = inherited.handed_down().learned_from(samples, model.heavy_tails, model.threads)
        if not isinstance(areas, AreaTotals):
            return cls(evidence, prior, model.heavy_tails, areas)
        sizes = cls(evidence, prior, model.heavy_tails, np.zeros(0), areas)
        if len(areas.values) == 0:
            return sizes
        merged = step.stage(job, "Fitting areas to", partial(sizes._merged, areas))
        areas, parents, mean, variance = areas.over_merged(merged)
        parent_totals = merged.by_parent.rows("parent_total")
        tree = Tree([parents], [np.zeros(len(parent_totals)), variance])
        return replace(sizes, pulls=areas.pulls(tree, tree.consistent([parent_totals, mean])))

    def of(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return totals that add up to each parent, and the variance of each taken alone."""
        units, (mean, variance) = batch.tile.units, self._alone(batch)
        # What the cells say of a total rests on their prior, and errs more than its variance shows.
        reported = variance * (1 + variance * self.evidence.rows("from_cells", units) / 2)
        if self.areas is None:
            pulls = self.pulls[units.start : units.stop]
            return _within_limits(batch, mean + variance * pulls, variance), reported
        areas = self.areas.over(batch.facts.geography, units)
        wanted = _within_limits(batch, mean + variance * areas.by_leaf(self.pulls), variance)
        return round_by_area(wanted, batch.parent_of_unit, areas, units.start), reported

    def _alone(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return each total's posterior mean and variance."""
        measured = self.evidence.rows("total", batch.tile.units)
        precision = self.evidence.rows("weight", batch.tile.units)
        parents, (is_free, base, predictors) = batch.parent_of_unit, _first_guess(batch)
        mean = self.prior.mean(base, predictors)
        mean *= (batch.parent_totals / np.maximum(add_by(parents, mean), 1e-12))[parents]
        excess = self.prior.excess(mean, predictors[-1])
        _, variance, mean = posterior(mean, excess, measured, precision, self.heavy_tails)
        mean = np.where(is_free, mean, batch.ranges.low[:, TOTAL])
        return mean, np.where(is_free, np.maximum(variance, 1e-6), 0)

    def _merged(self, areas: AreaTotals, batch: Batch) -> Bundle:
        areas = areas.over(batch.facts.geography, batch.tile.units)
        merged = areas.merged(batch.parent_of_unit + batch.tile.parents.start, *self._alone(batch))
        return merged | {"parent_total": batch.parent_totals}


def _weigh(model: CellModel, batch: Batch) -> Bundle:
    """Return what the measurements say of each total, and the tile's part of a sample."""
    units = batch.tile.units
    measured, precision, from_cells = np.zeros((3, len(units)))
    for family in batch.families():
        measured[family.units], precision[family.units] = model.total_evidence(family)
        from_cells[family.units] = precision[family.units] - family.total_precision
    is_free, base, predictors = _first_guess(batch)
    damping = tuning.DAMPING_LIMIT - base / np.maximum(batch.parent_totals[batch.parent_of_unit], 1)
    counts = Counts(
        base * is_free * (damping > 0.1), predictors, predictors[-1], damping, measured, precision
    )
    part = 2 * tuning.SAMPLE / batch.facts.geography.size(batch.tile.depth)
    sample = counts.at(scatter_key(np.arange(units.start, units.stop)) / 2.0**64 <= part)
    return {"total": measured, "weight": precision, "from_cells": from_cells} | vars(sample)


def _first_guess(batch: Batch) -> tuple[Mask, Floats, Floats]:
    """Return whether each total is free, its share of its parent by hint, and features.

    The features let the prior correct the hint, or cancel it.
    """
    low, high = (side[:, TOTAL] for side in batch.ranges)
    parents, parent_totals, is_open = batch.parent_of_unit, batch.parent_totals, high > 0
    hints, is_free = batch.hints * is_open, (low < high) & (parent_totals[parents] > 0)
    siblings = np.maximum(add_by(parents, is_open), 1)[parents]
    usual = add_by(parents, hints)[parents] / siblings
    unhinted = is_open & (hints == 0)  # people, but no homes: anything is possible
    relative = np.where(unhinted | ~is_open, 1, hints / np.maximum(usual, 1e-300))
    weights = relative * is_open
    base = weights * (parent_totals / np.maximum(add_by(parents, weights), 1e-12))[parents]
    return is_free, base, np.array([np.ones(len(base)), np.log(relative), unhinted])


def _within_limits(batch: Batch, mean: Floats, variance: Floats) -> Floats:
    """Return clip(mean + variance * t), with a t for each family that makes it sum to its
    parent."""
    parents, sums = batch.parent_of_unit, batch.parent_totals
    (low, high), reach = (side[:, TOTAL] for side in batch.ranges), np.zeros(len(sums))
    needed = (np.abs(mean) + sums[parents] + 1) / np.where(variance > 0, variance, np.inf)
    np.maximum.at(reach, parents, needed)
    below, above = -reach, reach
    for _ in range(64):
        middle = (below + above) / 2
        values = (mean + variance * middle[parents]).clip(low, high)
        short = add_by(parents, values) < sums
        below, above = np.where(short, middle, below), np.where(short, above, middle)
    return values
