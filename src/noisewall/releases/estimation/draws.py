"""Plausible true data sets: draws from the posterior of the default estimator's model."""

import numpy as np

from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.releases.estimation.amounts.contributors import with_contributors
from noisewall.releases.estimation.cell_draws import CellDraws
from noisewall.releases.estimation.marginals.descent import posterior_of
from noisewall.releases.estimation.marginals.estimate import records_near
from noisewall.releases.estimation.model_error import Dependence, dispersion_error
from noisewall.releases.estimation.ties import seed_of
from noisewall.releases.measurements.store import Measurements

_MOST_CELLS_A_COUNT = 4


class Draws:
    """Learns the model once. A draw then follows from the measurements and its number alone.

    The draws ignore an earlier release, whose counts would pass for exact.
    """

    def __init__(self, measurements: Measurements, job: Job) -> None:
        self._measurements, self._seed = measurements, seed_of(measurements)
        learn = CellDraws.learned if _tells_of_cells(measurements) else posterior_of
        self._model = learn(measurements, job)

    def draw(self, number: int, job: Job) -> StoredCounts:
        """Return the people by leaf and cell. Each draw needs a `job` with a group of its own."""
        return with_contributors(self._measurements, self._people(number, job), job)

    def _people(self, number: int, job: Job) -> StoredCounts:
        random, error = np.random.default_rng([self._seed, number]), dispersion_error(number)
        if isinstance(self._model, CellDraws):
            dependence = Dependence.of(self._measurements.facts.schema, self._seed, number)
            return self._model.draw(random, error, dependence, job)
        tables = self._model.drawn(random, error, job)
        return records_near(self._measurements, tables, job, random)[0]


def _tells_of_cells(measurements: Measurements) -> bool:
    """Return whether the smallest units have the histogram measured, or a table that is nearly it.

    Only the model of cells knows how records cluster there. But only that of tables knows
    distances, which matter more where an attribute lists places.
    """
    plan, schema = measurements.plan, measurements.facts.schema
    has_flows = measurements.facts.places and measurements.has_coordinates
    if not plan.by_tables or schema.is_wide or len(plan.queries) == 1 or has_flows:
        return not plan.by_tables
    rows = max((len(schema.marginal(query.attributes)) for query in plan.queries[-1]), default=0)
    return len(schema) <= _MOST_CELLS_A_COUNT * rows
