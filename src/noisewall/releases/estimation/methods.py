"""The estimators by name, and the estimate of a whole release."""

from collections.abc import Callable, Iterator
from functools import partial

from noisewall.compute.job import Job
from noisewall.errors import check_among, log
from noisewall.releases.estimation.result import (
    Estimate,
    LevelEstimate,
    PartEstimate,
    ReleaseEstimate,
)
from noisewall.releases.estimation.shrinkage import estimate_shrinkage
from noisewall.releases.estimation.topdown import estimate_plainly
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.plan import BLOCK_BY_BLOCK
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
    return _METHODS[method](measurements, job.within(method))


def estimate_release(
    measurements: Measurements, wish: str | None, intervals: bool, job: Job
) -> ReleaseEstimate:
    """Estimate every part of a release, by the method that is wished for or else the spec's."""
    facts, method = measurements.facts, method_for(measurements, wish)
    levels, model = [*estimate_levels(measurements, method, job)], None
    if intervals:
        if not measurements.plan.measures_cells(facts.spec.attributes):
            log.warning(
                "The detailed histogram was not measured, so the intervals are only a rough guide."
            )
        is_own = method == DEFAULT_METHOD and facts.earlier is None
        model = levels if is_own else error_model(measurements, job)
    parts = {PEOPLE: PartEstimate(measurements, levels[-1].counts, model)}
    estimate = ReleaseEstimate(method, intervals, [level.fallbacks for level in levels], parts)
    if (households := Households.of(facts)) is None:
        return estimate
    from noisewall.releases.estimation.households.estimate import with_households  # loads SciPy

    return with_households(estimate, households, job.within(method))


def error_model(measurements: Measurements, job: Job) -> Estimate:
    """Return the estimate that intervals come from.

    It ignores an earlier release, whose counts would pass for exact.
    """
    if measurements.facts.earlier is None:
        return [*estimate_levels(measurements, DEFAULT_METHOD, job)]
    return [*estimate_shrinkage(measurements, job.within("unconstrained"), keep_earlier=False)]
