"""The error to expect of each table at each level and area.

A simulated release gives the mean error of many counts well, but that of a few counties only to a
third. So it is blended with the error that the estimator's own variances imply, which has no such
scatter but may be off by a tenth.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from noisewall.assessment.planning.simulation import Scenario, Simulator, Trial
from noisewall.compute.arrays import Floats, Histogram
from noisewall.releases.estimation.methods import DEFAULT_METHOD
from noisewall.releases.estimation.result import PartEstimate
from noisewall.releases.estimation.tuning import SHARED_ERRORS
from noisewall.releases.publishing.sums import Sums
from noisewall.releases.strategy.forecast import mean_error
from noisewall.spec.schema import Marginal

_MODEL_WEIGHT = 60  # The model counts for as much as this many simulated errors.
_AREA_MODEL_WEIGHT = 15
_LEAVES_IN_ALL_RUNS = 20_000
_MAX_RUNS = 6
_CENSUS_CELLS = 2016  # A leaf with more cells counts as several.


@dataclass(frozen=True)
class Prediction:
    """The errors to expect, by place and table."""

    mae: dict[str, dict[str, float]]
    distance: dict[str, dict[str, float]]  # the share of records that are in the wrong count

    def accuracy(self, tables: list[str] | None = None) -> dict[str, float]:
        """Return the accuracy at each place as `evaluate` defines it, over these tables or all."""
        return {
            place: 1 - fmean(distances[table] for table in tables or distances)
            for place, distances in self.distance.items()
        }


def predict(simulator: Simulator, scenario: Scenario) -> Prediction:
    """Return the errors to expect of a scenario, from as many simulations as are quick to run."""
    facts, places = scenario.facts, simulator.places
    tables = {name: facts.schema.marginal(table) for name, table in facts.spec.tables.items()}
    measures_cells = scenario.plan.measures_cells(facts.spec.attributes)
    has_model = scenario.method == DEFAULT_METHOD and measures_cells
    work = places[facts.geography.lowest].units * max(len(facts.schema), _CENSUS_CELLS)
    runs = min(max(_LEAVES_IN_ALL_RUNS * _CENSUS_CELLS // work, 1 if has_model else 3), _MAX_RUNS)
    found, expected, evidence = np.zeros((3, len(places), len(tables)))
    for seed in range(runs):
        trial = simulator.trial(scenario, seed)
        for row, place in enumerate(places):
            true = simulator.truth[place.name]
            gaps = Histogram.merge([trial.counts(place), (true.unit, true.cell, -true.count)])
            found[row] += [
                np.abs(gaps.regroup(new_cell=t.row_of_cell).count).sum() for t in tables.values()
            ]
        if not has_model:
            continue
        for row, column, errors in _modelled(trial, [*tables.values()]):
            expected[row, column] += errors.sum()
            evidence[row, column] += errors.sum() ** 2 / max(errors @ errors, 1e-300)
    # Areas share the model's mistakes, and together have enough errors to show them.
    areas = slice(len(facts.geography.levels), None)
    ratios = evidence[areas] * found[areas] / np.maximum(expected[areas], 1e-300)
    weights = evidence[areas].sum(axis=0) + _AREA_MODEL_WEIGHT
    expected[areas] *= (ratios.sum(axis=0) + _AREA_MODEL_WEIGHT) / weights
    trust = np.where(expected > 0, evidence / (evidence + _MODEL_WEIGHT), 1)
    summed = (trust * found + (1 - trust) * expected) / runs
    prediction = Prediction({}, {})
    for place, totals in zip(places, summed, strict=True):
        counts = np.maximum([place.units * len(table) for table in tables.values()], 1)
        records = max(simulator.truth[place.name].count.sum(), 1)
        prediction.mae[place.name] = dict(zip(tables, (totals / counts).tolist(), strict=True))
        prediction.distance[place.name] = dict(zip(tables, totals / 2 / records, strict=True))
    return prediction


def _modelled(trial: Trial, tables: list[Marginal]) -> list[tuple[int, int, Floats]]:
    """Return the expected error of each count above the leaves, by place and table."""
    facts, model = trial.measurements.facts, trial.estimate
    part, lowest = PartEstimate(trial.measurements, model[-1].counts, model), facts.geography.lowest
    sums, found = Sums.of(trial.job, part, tables), []
    for index, table in enumerate(tables):
        for depth in range(lowest):
            if not facts.is_invariant(table, depth):
                found.append((depth, index, mean_error(sums.level_variances(index, depth).values)))
        if facts.is_invariant(table, lowest):
            continue
        for column, area in enumerate(sums.areas):
            variance = sums.area_variances(index, column).values
            if area.noise is not None and len(table) == 1:
                variance = variance * area.noise / (variance + area.noise)
            else:  # Intervals leave room for rare large errors, which the mean does not need.
                variance = variance / SHARED_ERRORS
            found.append((lowest + 1 + column, index, mean_error(variance)))
    return found
