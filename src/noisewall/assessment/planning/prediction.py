"""The error to expect of each table at each level and area.

A simulated release gives the mean error of many counts well, but that of a few counties only to a
third. So it is blended with the error that the estimator's own variances imply, which has no such
scatter but may be off by a tenth.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.assessment.planning.simulation import Scenario, Simulator, Trial
from noisewall.compute.arrays import Floats, Histogram
from noisewall.releases.estimation.methods import DEFAULT_METHOD
from noisewall.releases.estimation.uncertainty import SHARED_ERRORS
from noisewall.releases.publishing.sums import Sums, published_areas
from noisewall.releases.strategy.forecast import mean_error
from noisewall.spec.schema import Marginal

_WORTH_OF_THE_MODEL = 60  # in simulated errors
_WORTH_FOR_AREAS = 15
_LEAVES_IN_ALL_RUNS = 20_000
_MAX_RUNS = 6


@dataclass(frozen=True)
class Prediction:
    summed: dict[str, dict[str, float]]  # the absolute errors, by place and table
    counts: dict[str, dict[str, int]]
    records: dict[str, int]

    def mae(self) -> dict[str, dict[str, float]]:
        return {
            place: {
                table: error / max(self.counts[place][table], 1) for table, error in errors.items()
            }
            for place, errors in self.summed.items()
        }

    def accuracy(self, tables: list[str] | None = None) -> dict[str, float]:
        """1 - AveTVD / N, as `evaluate` has it."""
        return {
            place: 1
            - float(np.mean([errors[t] for t in tables or errors]))
            / 2
            / max(self.records[place], 1)
            for place, errors in self.summed.items()
        }


def predict(simulator: Simulator, scenario: Scenario) -> Prediction:
    facts, places = scenario.facts, simulator.places
    tables = {name: facts.schema.marginal(table) for name, table in facts.spec.tables.items()}
    has_model = scenario.method == DEFAULT_METHOD and scenario.plan.measures_cells(
        facts.spec.attributes
    )
    work = places[facts.geography.lowest].units * max(len(facts.schema), 2016)
    runs = min(max(_LEAVES_IN_ALL_RUNS * 2016 // work, 1 if has_model else 3), _MAX_RUNS)
    found, expected, evidence = np.zeros((3, len(places), len(tables)))
    for seed in range(runs):
        trial = simulator.trial(scenario, seed)
        for row, place in enumerate(places):
            true = simulator.truth[place.name]
            gaps = Histogram.merge([trial.counts(place), (true.unit, true.cell, -true.count)])
            found[row] += [
                np.abs(gaps.regroup(new_cell=t.row_of_cell).count).sum() for t in tables.values()
            ]
        for row, column, errors in _modelled(trial, [*tables.values()]) if has_model else ():
            expected[row, column] += errors.sum()
            evidence[row, column] += errors.sum() ** 2 / max(errors @ errors, 1e-300)
    # Areas share the model's mistakes, and together have enough errors to show them.
    areas = slice(len(facts.geography.levels), None)
    ratios = evidence[areas] * found[areas] / np.maximum(expected[areas], 1e-300)
    expected[areas] *= (ratios.sum(axis=0) + _WORTH_FOR_AREAS) / (
        evidence[areas].sum(axis=0) + _WORTH_FOR_AREAS
    )
    trust = np.where(expected > 0, evidence / (evidence + _WORTH_OF_THE_MODEL), 1)
    summed = (trust * found + (1 - trust) * expected) / runs
    return Prediction(
        {
            place.name: dict(zip(tables, row.tolist(), strict=True))
            for place, row in zip(places, summed, strict=True)
        },
        {
            place.name: {name: place.units * len(table) for name, table in tables.items()}
            for place in places
        },
        {place.name: int(simulator.truth[place.name].count.sum()) for place in places},
    )


def _modelled(trial: Trial, tables: list[Marginal]) -> list[tuple[int, int, Floats]]:
    """By place and table: each count's expected error, above the leaves."""
    facts, model = trial.measurements.facts, trial.estimate
    areas, lowest = published_areas(trial.measurements), facts.geography.lowest
    sums, found = Sums.of(trial.job, facts, tables, areas, model[-1].counts, model), []
    for index, table in enumerate(tables):
        for depth in range(lowest):
            if not facts.is_invariant(table, depth):
                found.append((depth, index, mean_error(sums.level_variances(index, depth).values)))
        for column, area in enumerate(areas if not facts.is_invariant(table, lowest) else ()):
            variance = sums.area_variances(index, column).values
            if area.noise is not None and len(table) == 1:
                variance = variance * area.noise / (variance + area.noise)
            else:  # intervals leave room for the rare large error; the mean does not need it
                variance = variance / SHARED_ERRORS
            found.append((lowest + 1 + column, index, mean_error(variance)))
    return found
