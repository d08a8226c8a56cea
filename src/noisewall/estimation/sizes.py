"""The totals of one level's units: from their measurements, their size hints and the areas."""

from dataclasses import dataclass

import numpy as np

from noisewall.arrays import Floats, Histogram, Ints, Mask, add_by
from noisewall.estimation.cell_model import TotalEvidence
from noisewall.estimation.descent import Step
from noisewall.estimation.limits import TOTAL, Limits
from noisewall.estimation.pooling import Source
from noisewall.estimation.posterior import posterior
from noisewall.estimation.prior import Counts, Prior
from noisewall.estimation.totals import UNKNOWN, AreaTotals, Tree, round_by_area

SIZE_FEATURES = 3


@dataclass(frozen=True)
class Sizes:
    wanted: Floats  # by unit; they add up to each parent
    variance: Floats  # of each unit taken alone


def estimate_sizes(
    step: Step,
    evidence: list[TotalEvidence],
    inherited: Prior,
    heavy_tails: bool,
    areas: AreaTotals | Floats,
) -> tuple[Sizes, Prior]:
    """The level's totals, and the prior that was learned for them.

    Above the lowest level the areas act through a pull on each unit. At the lowest level, with
    all parents fixed, they are fitted directly.
    """
    limits, depth = step.level.limits, step.source.depth
    low, high = limits.low[:, TOTAL], limits.high[:, TOTAL]
    parents = step.facts.geography.ancestors(depth - 1, depth)
    counts = step.parents or Histogram.merge(())
    parent_totals = add_by(counts.unit, counts.count, len(step.children) - 1)
    measured, precision, from_cells = np.zeros((3, len(low)))
    for units, *values in evidence:
        measured[units], precision[units], from_cells[units] = values

    is_free = (low < high) & (parent_totals[parents] > 0)
    base, predictors = _predictors(step.hints * (high > 0), high > 0, parents, parent_totals)
    damping = 1.05 - base / np.maximum(parent_totals[parents], 1)
    informative = Counts(
        base * is_free * (damping > 0.1), predictors, predictors[-1], damping, measured, precision
    )
    prior = inherited.handed_down().learned_from([informative], heavy_tails)

    mean = prior.mean(base, predictors)
    mean *= (parent_totals / np.maximum(add_by(parents, mean), 1e-12))[parents]
    _, variance, mean = posterior(
        mean, prior.excess(mean, predictors[-1]), measured, precision, heavy_tails
    )
    variance = np.where(is_free, np.maximum(variance, 1e-6), 0)
    mean = np.where(is_free, mean, low)

    tree = Tree([parents], [np.zeros(len(parent_totals)), variance])
    # What the cells say of a total rests on their prior, and errs more than its variance shows.
    reported = variance * (1 + variance * from_cells / 2)
    if not isinstance(areas, AreaTotals):
        wanted = _within_limits(
            mean + variance * areas, variance, parents, parent_totals, low, high
        )
        return Sizes(wanted, reported), prior
    tilts = areas.leaf_tilts(tree, tree.consistent([parent_totals, mean]))
    wanted = _within_limits(mean + variance * tilts, variance, parents, parent_totals, low, high)
    return Sizes(round_by_area(wanted, parents, areas), reported), prior


def _predictors(
    hints: Floats, is_open: Mask, parents: Ints, parent_totals: Floats
) -> tuple[Floats, Floats]:
    """Each unit's share of its parent by hint, and features that can correct or cancel it."""
    siblings = np.maximum(add_by(parents, is_open), 1)[parents]
    usual = add_by(parents, hints)[parents] / siblings
    unhinted = is_open & (hints == 0)  # people, but no homes: anything is possible
    relative = np.where(unhinted | ~is_open, 1, hints / np.maximum(usual, 1e-300))
    weights = relative * is_open
    base = weights * (parent_totals / np.maximum(add_by(parents, weights), 1e-12))[parents]
    return base, np.array([np.ones(len(base)), np.log(relative), unhinted])


def _within_limits(
    mean: Floats, variance: Floats, parents: Ints, sums: Floats, low: Floats, high: Floats
) -> Floats:
    """clip(mean + variance * t), with one t for each family, such that it sums to the parent."""
    reach = np.zeros(len(sums))
    needed = (np.abs(mean) + sums[parents] + 1) / np.where(variance > 0, variance, np.inf)
    np.maximum.at(reach, parents, needed)
    below, above = -reach, reach
    for _ in range(64):
        middle = (below + above) / 2
        values = (mean + variance * middle[parents]).clip(low, high)
        short = add_by(parents, values) < sums
        below, above = np.where(short, middle, below), np.where(short, above, middle)
    return values


def linear_totals(sources: list[Source], limits: list[Limits]) -> tuple[Tree, list[Floats]]:
    """The pooled totals of every level, without priors, and their tree."""
    geography = sources[0].measurements.facts.geography
    parents = [geography.ancestors(depth - 1, depth) for depth in geography.depths[1:]]
    means, variances = [], []
    for source, limit in zip(sources, limits, strict=True):
        pieces = (source.read(*run).totals() for run in source.runs())
        mean, precision = map(np.concatenate, zip(*pieces, strict=True))
        exact = limit.low[:, TOTAL] == limit.high[:, TOTAL]
        means.append(np.where(exact, limit.low[:, TOTAL], mean))
        variances.append(np.where(exact, 0, 1 / np.maximum(precision, 1 / UNKNOWN)))
    return Tree(parents, variances), means


def area_tilts(sources: list[Source], limits: list[Limits], areas: AreaTotals) -> list[Floats]:
    """By depth: the pull of the measured areas on each unit's total."""
    if len(areas.values) == 0:
        return [np.zeros(len(limit.low)) for limit in limits]
    tree, means = linear_totals(sources, limits)
    return tree.tilts(areas.leaf_tilts(tree, tree.consistent(means)))
