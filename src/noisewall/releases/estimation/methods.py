"""The estimators by name, and the estimate of a whole release."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from noisewall.compute.job import Job
from noisewall.compute.sums import sum_upwards
from noisewall.errors import InputError, check_among, log
from noisewall.releases.estimation.amounts.contributors import with_contributors
from noisewall.releases.estimation.marginals.descent import Posterior, posterior_of
from noisewall.releases.estimation.marginals.estimate import records_near
from noisewall.releases.estimation.result import (
    Estimate,
    LevelEstimate,
    PartEstimate,
    ReleaseEstimate,
)
from noisewall.releases.estimation.shrinkage import estimate_shrinkage
from noisewall.releases.estimation.topdown import estimate_plainly
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK
from noisewall.spec.households import Households
from noisewall.spec.questions import PEOPLE

DEFAULT_METHOD = "shrinkage"

_METHODS: dict[str, Callable[[Measurements, Job], Iterator[LevelEstimate]]] = {
    DEFAULT_METHOD: estimate_shrinkage,
    "topdown": partial(estimate_plainly, use="own"),
    BLOCK_BY_BLOCK: partial(estimate_plainly, use="lowest"),
}


def check_method(method: str | None, place: str) -> None:
    if method is not None:
        check_among(method, _METHODS, f'{place}: there is no method "{method}"')


def method_for(measurements: Measurements, wish: str | None) -> str:
    return wish or measurements.facts.spec.estimate.method or DEFAULT_METHOD


def estimate_levels(measurements: Measurements, method: str, job: Job) -> Iterator[LevelEstimate]:
    """Yield one histogram's estimate level by level, from the root down."""
    job, facts = job.within(method), measurements.facts
    if measurements.plan.by_tables and method == DEFAULT_METHOD:
        leaves = records_near(measurements, posterior_of(measurements, job), job)[0]
        by_depth = sum_upwards(job, facts.geography, facts.schema.combinations, leaves)
        return (LevelEstimate(counts.pieces) for counts in by_depth)
    if facts.schema.is_wide:
        raise InputError(
            f'the method "{method}" needs the histogram of all attributes, which has '
            f"{facts.schema.combinations:,} cells.\nUse the default method."
        )
    return _METHODS[method](measurements, job)


def estimate_release(
    measurements: Measurements, wish: str | None, intervals: bool, job: Job
) -> ReleaseEstimate:
    """Estimate every part of a release, by the method that is wished for or else the spec's."""
    facts, method = measurements.facts, method_for(measurements, wish)
    if measurements.plan.by_tables and method == DEFAULT_METHOD:
        posterior = posterior_of(measurements, job.within(method))
        counts, fallbacks = records_near(measurements, posterior, job.within(method))
        people = PartEstimate(measurements, counts, posterior)
    else:
        people, fallbacks = _estimate_cells(measurements, method, intervals, job)
    people = replace(
        people, counts=with_contributors(measurements, people.counts, job.within(method))
    )
    estimate = ReleaseEstimate(method, intervals, fallbacks, {PEOPLE: people})
    if (households := Households.of(facts)) is None:
        return estimate
    from noisewall.releases.estimation.households.estimate import with_households  # loads SciPy

    return with_households(estimate, households, job.within(method))


def _estimate_cells(
    measurements: Measurements, method: str, intervals: bool, job: Job
) -> tuple[PartEstimate, list[int]]:
    facts, plan = measurements.facts, measurements.plan
    levels, model = [*estimate_levels(measurements, method, job)], None
    lacks_cells = not plan.measures_cells(facts.spec.attributes)
    if lacks_cells and plan.by_tables:
        log.warning(
            'The method "%s" fits every cell, but only tables were measured, so it may be far less '
            'accurate. Use the default method, or measure with [budget] measure = "histogram".',
            method,
        )
    elif lacks_cells and intervals:
        log.warning(
            "The detailed histogram was not measured, so the intervals are only a rough guide."
        )
    if intervals:
        is_own = method == DEFAULT_METHOD and facts.earlier is None
        model = levels if is_own else error_model(measurements, job)
    return PartEstimate(measurements, levels[-1].counts, model), [own.fallbacks for own in levels]


def error_model(measurements: Measurements, job: Job) -> Estimate | Posterior:
    """Return the estimate that intervals come from.

    It ignores an earlier release, whose counts would pass for exact.
    """
    if measurements.plan.by_tables:
        return posterior_of(measurements, job.within(DEFAULT_METHOD))
    if measurements.facts.earlier is None:
        return [*estimate_levels(measurements, DEFAULT_METHOD, job)]
    return [*estimate_shrinkage(measurements, job.within("unconstrained"), keep_earlier=False)]
