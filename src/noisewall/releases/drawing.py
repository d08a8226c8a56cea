"""Running the draws of a published release, and making an interval of their results."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Resources, Workers, workers
from noisewall.errors import log
from noisewall.releases.estimation.amounts.estimate import Valued, estimate_amounts
from noisewall.releases.estimation.draws import Draws
from noisewall.releases.estimation.methods import DEFAULT_METHOD
from noisewall.releases.measurements.folder import check_finished
from noisewall.releases.measurements.progress import resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.relations import Relations
from noisewall.releases.strategy.needs import Needs, prepare_workers

DRAWS = 20
FEWEST = 19  # The truth lies between the extremes of n draws with probability (n - 1) / (n + 1).

_WORTH_PROCESSES = 20_000_000  # noisy values, over all draws

_Result = TypeVar("_Result")
_Use = Callable[[int, StoredCounts], _Result]  # of a draw's number and its people; it is pickled


@contextmanager
def opened(release: Path, progress: bool) -> Iterator[tuple[Measurements, Job]]:
    """Yield a finished release's verified measurements, and a job that leaves no trace."""
    measurements = Measurements.completed(release)
    check_finished(release)
    with tempfile.TemporaryDirectory() as scratch, workers(progress) as pool:
        prepare_workers(pool, measurements)
        measurements.verify(pool)
        yield measurements, resumable_job(Path(scratch), pool)


def each_draw(
    measurements: Measurements, job: Job, n: int, use: _Use[_Result]
) -> Iterator[_Result]:
    """Yield what `use` makes of each draw. Its people are kept until the next is asked for.

    All workers share each draw of a large release. Of a small one, each makes whole draws.
    """
    draws, pool = Draws(measurements, job.within(DEFAULT_METHOD)), job.workers
    if not pool.shares_memory:
        for number in pool.track("Drawing", range(n), n):
            own = job.within(f"draw-{number}")
            yield use(number, draws.draw(number, own))
            own.array_store.clear(own.group)
        return
    needs = Needs(measurements)
    pool.prepare(n * needs.values > _WORTH_PROCESSES, needs.memory)
    for first in range(0, n, DRAWS):
        yield from pool.map("Drawing", partial(_alone, draws, use), range(first, n)[:DRAWS])


def _alone(draws: Draws, use: _Use[_Result], number: int) -> _Result:
    return use(number, draws.draw(number, Job(Workers(Resources(workers=1)), ArrayStore())))


def drawn_values(measurements: Measurements, number: int, people: StoredCounts) -> Valued | None:
    """Return the weights and amounts of a draw's people, if the release has any."""
    if not measurements.amounts:
        return None
    return estimate_amounts(measurements, people.read(), draw=number)[0]


def interval(values: Floats) -> Floats:
    """Return the ends between which one more draw lies with probability 90%, along the first axis.

    Values that are NaN are left out. The ends are NaN where too few others remain.
    """
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    places = (np.multiply.outer([0.05, 0.95], count + 1) - 1).clip(0, np.maximum(count - 1, 0))
    below, above = (
        np.take_along_axis(ordered, own(places).astype(int), axis=0) for own in (np.floor, np.ceil)
    )
    return np.where(count >= FEWEST, below + places % 1 * (above - below), np.nan)


def warn_of_gaps(measurements: Measurements) -> None:
    """Say which attributes were never measured together, since the draws only assume how."""
    relations = Relations.of(measurements.facts, measurements.plan, DEFAULT_METHOD)
    if gaps := [own for own in relations.gaps if own.unmeasured]:
        log.warning(
            'This release did not measure every relation, such as that of "%s" with %s. An '
            "interval for such a relation can be far off. The report lists them all.",
            *(gaps[0].attribute, gaps[0].unmeasured.split(";")[0]),
        )
