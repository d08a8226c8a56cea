"""The error to expect of each table at each level and area.

A simulated release gives the mean error of many counts well, but that of a few counties only to a
third. So it is blended with the error that the estimator's own variances imply, which has no such
scatter but may be off by a tenth.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from noisewall.assessment.plain_noise import PlainNoise
from noisewall.assessment.planning.simulation import Scenario, Simulator
from noisewall.assessment.tabulated import difference, published_at
from noisewall.releases.estimation.methods import DEFAULT_METHOD

_MODEL_WEIGHT = 60  # The model counts for as much as this many simulated errors.
_AREA_MODEL_WEIGHT = 15
# A simulation takes about as long as the release, so only a small job gets several.
_LEAVES_IN_ALL_RUNS, _MAX_RUNS = 1500, 3
_CENSUS_CELLS = 2016  # A leaf with more cells counts as several.


@dataclass(frozen=True)
class Prediction:
    """The errors to expect, by place and table."""

    mae: dict[str, dict[str, float]]
    plain: dict[str, dict[str, float]]  # the same of plain noise
    distance: dict[str, dict[str, float]]  # the share of records that are in the wrong count

    def accuracy(self, tables: list[str] | None = None) -> dict[str, float]:
        """Return the accuracy as `evaluate` defines it, over these tables or all.

        A place that publishes none of them is left out.
        """
        return {
            place: 1 - fmean(own)
            for place, distances in self.distance.items()
            if (own := [distances[table] for table in tables or distances if table in distances])
        }


def predict(simulator: Simulator, scenario: Scenario, quick: bool = False) -> Prediction:
    """Return the errors to expect of a scenario. If `quick`, a plan of tables fits no records."""
    facts, plan, places = scenario.facts, scenario.plan, simulator.places
    has_model = plan.by_tables or (
        scenario.method == DEFAULT_METHOD and plan.measures_cells(facts.spec.attributes)
    )
    runs, names = _runs(scenario, has_model), [*facts.spec.tables]
    rows = {place.name: row for row, place in enumerate(places)}
    published = [(place, *own) for place in places for own in published_at(facts, place).items()]
    truth = [simulator.truth.table(place, table) for place, _, table in published]
    found, expected, evidence = np.zeros((3, len(places), len(names)))
    for seed in range(runs):
        trial = simulator.trial(scenario, seed, quick=quick)
        for (place, name, table), true in zip(published, truth, strict=True):
            gaps = difference(trial.table(place, table), true)
            found[rows[place.name], names.index(name)] += np.abs(gaps.count).sum()
        for place, name, errors in trial.modelled(places) if has_model else ():
            at = rows[place.name], names.index(name)
            expected[at] += errors.sum()
            evidence[at] += errors.sum() ** 2 / max(errors @ errors, 1e-300)
    # Areas share the model's mistakes, and together have enough errors to show them.
    areas = slice(len(facts.geography.levels), None)
    ratios = evidence[areas] * found[areas] / np.maximum(expected[areas], 1e-300)
    weights = evidence[areas].sum(axis=0) + _AREA_MODEL_WEIGHT
    expected[areas] *= (ratios.sum(axis=0) + _AREA_MODEL_WEIGHT) / weights
    trust = np.where(expected > 0, evidence / (evidence + _MODEL_WEIGHT), 1)
    summed = (trust * found + (1 - trust) * expected) / runs

    prediction, plain = Prediction({}, {}, {}), PlainNoise(facts, plan.budget)
    for (place, name, table), true in zip(published, truth, strict=True):
        error = float(summed[rows[place.name], names.index(name)])
        counts, records = max(place.units * len(table), 1), max(int(true.count.sum()), 1)
        prediction.mae.setdefault(place.name, {})[name] = error / counts
        prediction.plain.setdefault(place.name, {})[name] = plain.mae(true, counts)
        prediction.distance.setdefault(place.name, {})[name] = error / 2 / records
    return prediction


def _runs(scenario: Scenario, has_model: bool) -> int:
    """Return how many simulations are worth their time."""
    if scenario.plan.by_tables:
        return 1
    geography, cells = scenario.facts.geography, len(scenario.facts.schema)
    work = geography.size(geography.lowest) * max(cells, _CENSUS_CELLS)
    return min(max(_LEAVES_IN_ALL_RUNS * _CENSUS_CELLS // work, 1 if has_model else 2), _MAX_RUNS)
