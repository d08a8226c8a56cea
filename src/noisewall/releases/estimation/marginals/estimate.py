"""The steps in order: the posterior of every table, the totals, and the records."""

import numpy as np

from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.releases.estimation.marginals.descent import Posterior
from noisewall.releases.estimation.marginals.records import fit_records
from noisewall.releases.estimation.marginals.skeleton import of_totals, within_limits
from noisewall.releases.estimation.ties import seed_of
from noisewall.releases.measurements.store import Measurements


def records_near(
    measurements: Measurements,
    posterior: Posterior,
    job: Job,
    random: np.random.Generator | None = None,
) -> tuple[StoredCounts, list[int]]:
    """Return the records by leaf and cell, and by depth the families with no feasible solution.

    A `posterior` that is a draw comes with its source of `random` numbers.
    """
    facts, seed = (
        measurements.facts,
        int(random.integers(2**32)) if random else seed_of(measurements),
    )
    totals = of_totals(measurements, posterior, seed, is_draw=random is not None)
    draft = fit_records(facts, posterior, totals, seed, job.within("draft"))
    if not facts.invariants and not facts.bounds:
        return draft, [0] * len(posterior.levels)
    skeleton, fallbacks = within_limits(measurements, draft, job)
    return fit_records(facts, posterior, skeleton, seed, job) if skeleton else draft, fallbacks
