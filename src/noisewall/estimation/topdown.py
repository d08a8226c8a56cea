"""The two plain estimators, which fit each family by least squares and then round it."""

from functools import partial

from noisewall.arrays import Histogram, Ints
from noisewall.estimation.descent import Step
from noisewall.estimation.family import Family, Level, fit_cells, fit_totals, solve_family
from noisewall.estimation.limits import limits_by_depth
from noisewall.estimation.pooling import Source, pool
from noisewall.estimation.result import Estimate
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers


def estimate_topdown(measurements: Measurements, workers: Workers) -> Estimate:
    """The Census Bureau's method (Abowd et al. 2022): each level from its own measurements.

    A level that was not measured takes the sums of the level below.
    """
    sources: list[Source] = []
    for depth in reversed(measurements.facts.geography.depths):
        own = Source.stored(measurements, depth)
        sources.append(own if own.queries or not sources else pool(sources[-1]))
    return _descend(measurements, sources[::-1], workers)


def estimate_bottomup(measurements: Measurements, workers: Workers) -> Estimate:
    """The block-by-block baseline: the lowest measured level alone, with negatives set to zero.

    Its sums stand in for the measurements above, so that the invariants can still be kept.
    """
    sources: list[Source] = []
    for depth in reversed(measurements.facts.geography.depths):
        below = sources[-1] if sources and sources[-1].queries else None
        sources.append(pool(below) if below else Source.stored(measurements, depth, clipped=True))
    return _descend(measurements, sources[::-1], workers)


def _descend(measurements: Measurements, sources: list[Source], workers: Workers) -> Estimate:
    facts = measurements.facts
    counts, fallbacks = None, {}
    for depth, limits in enumerate(limits_by_depth(measurements)):
        step = Step(Level.of(limits, facts.schema), sources[depth], counts, workers)
        solver = partial(solve_plainly, totals_first=depth < max(facts.geography.lowest, 1))
        counts, fallbacks[facts.geography.levels[depth]] = step.solve(solver)
    return Estimate(counts or Histogram.merge(()), fallbacks)


def solve_plainly(family: Family, totals_first: bool) -> Ints | None:
    totals = fit_totals(family) if totals_first and not family.is_trivial else None
    return solve_family(family, fit_cells, totals)
