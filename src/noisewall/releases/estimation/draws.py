"""Plausible true data sets: draws from the posterior of the default estimator's model."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist

import numpy as np

from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.cell_draws import CellDraws
from noisewall.releases.estimation.marginals.descent import Posterior, posterior_of
from noisewall.releases.estimation.marginals.estimate import records_near
from noisewall.releases.estimation.ties import seed_of
from noisewall.releases.measurements.store import Measurements

_MOST_CELLS_A_COUNT = 4
_GOLDEN = (5**0.5 - 1) / 2


class Draws:
    """Learns the model once. A draw then follows from the measurements and its number alone.

    The draws ignore an earlier release, whose counts would pass for exact.
    """

    def __init__(self, measurements: Measurements, job: Job) -> None:
        self._seed = seed_of(measurements)
        self._draw: Callable[[np.random.Generator, float, Job], StoredCounts]
        if _tells_of_cells(measurements):
            self._draw = CellDraws.learned(measurements, job).draw
        else:
            self._draw = partial(_draw_tables, measurements, posterior_of(measurements, job))

    def draw(self, number: int, job: Job) -> StoredCounts:
        """Return the people by leaf and cell. Each draw needs a `job` with a group of its own."""
        return self._draw(np.random.default_rng([self._seed, number]), _model_error(number), job)


def _model_error(number: int) -> float:
    """Return by how much a draw's priors are wider than was learned, on the scale of logarithms.

    With many counts the parameters are known so well that the draws would all share the model's
    own mistakes. The errors come in opposite pairs and spread evenly over a normal distribution,
    so that they widen an interval and leave its centre alone.
    """
    share = (number // 2 + 0.5) * _GOLDEN % 1
    return (-1) ** number * NormalDist(0, tuning.MODEL_ERROR).inv_cdf(0.5 + share / 2)


def _tells_of_cells(measurements: Measurements) -> bool:
    """Return whether the smallest units have the histogram measured, or a table that is nearly it.

    Only the model of cells knows how records cluster there.
    """
    plan, schema = measurements.plan, measurements.facts.schema
    if not plan.by_tables or schema.is_wide or len(plan.queries) == 1:
        return not plan.by_tables
    rows = max((len(schema.marginal(query.attributes)) for query in plan.queries[-1]), default=0)
    return len(schema) <= _MOST_CELLS_A_COUNT * rows


def _draw_tables(
    measurements: Measurements,
    posterior: Posterior,
    random: np.random.Generator,
    error: float,
    job: Job,
) -> StoredCounts:
    return records_near(measurements, posterior.drawn(random, error, job), job, random)[0]
