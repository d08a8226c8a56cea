"""The weights and the amounts of a release's records."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Histogram, Ints, running_starts
from noisewall.releases.estimation.amounts.evidence import Evidence
from noisewall.releases.estimation.amounts.model import AmountModel
from noisewall.releases.estimation.amounts.values import record_values
from noisewall.releases.estimation.ties import seed_of
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.amounts import WEIGHT, AmountColumn


@dataclass(frozen=True)
class Valued:
    """Records with their values in whole steps, in the order of `people`. NaN is a missing one."""

    people: Histogram  # by leaf and cell
    amounts: dict[str, AmountColumn]
    values: dict[str, Floats]

    @classmethod
    def of_rows(
        cls, rows: Histogram, amounts: dict[str, AmountColumn], values: dict[str, Floats]
    ) -> "Valued":
        """Return the records of rows in any order, each with a count and its values."""
        order = np.lexsort((*np.atleast_2d(rows.cell.T)[::-1], rows.unit))
        order = order.repeat(rows.count[order])
        return cls(
            Histogram.tally(*rows), amounts, {name: own[order] for name, own in values.items()}
        )

    @cached_property
    def starts(self) -> Ints:
        return running_starts(self.people.count)

    @cached_property
    def weighted(self) -> Histogram:
        """Return the counts, or their weights if they have any. An entry may then be zero."""
        if not any(own.is_weight for own in self.amounts.values()):
            return self.people
        weights = np.rint(self._by_entry(self.values[WEIGHT])).astype(np.int64)
        return Histogram(self.people.unit, self.people.cell, weights)

    def totals(self, name: str) -> tuple[Floats, Floats]:
        """Return each entry's count of records with a value, and their sum, with any weights."""
        values, is_weighted = self.values[name], self.weighted is not self.people
        values = values * self.values[WEIGHT] if is_weighted else values
        if not (is_missing := np.isnan(values)).any():
            return self.weighted.count.astype(float), self._by_entry(values)
        lost = self._by_entry(is_missing * (self.values[WEIGHT] if is_weighted else 1.0))
        return self.weighted.count - lost, self._by_entry(np.where(is_missing, 0, values))

    def columns(self, records: Ints | slice) -> list[pl.Series]:
        """Return the microdata's columns for some records."""
        return [own.series(name, self.values[name][records]) for name, own in self.amounts.items()]

    def _by_entry(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values


def estimate_amounts(
    measurements: Measurements, people: Histogram, cores: int = 1, draw: int | None = None
) -> tuple[Valued, dict[str, AmountModel]]:
    """Return the published records' values, or those of a numbered draw, and each amount's model.

    Without any record, there is no model.
    """
    if not measurements.amounts:
        return Valued(people, {}, {}), {}
    amounts = {name: plan.amount for name, plan in measurements.amounts.items()}
    values, models = dict.fromkeys(amounts, np.zeros(0)), dict[str, AmountModel]()
    entropy = [seed_of(measurements), 0 if draw is None else draw + 1]
    seeds = dict(
        zip(
            amounts,
            np.random.SeedSequence(entropy).generate_state(len(amounts)).tolist(),
            strict=True,
        )
    )

    def estimate(name: str) -> None:
        weights = (
            values[WEIGHT] / amounts[WEIGHT].high
            if _is_weighted(measurements, name)
            else np.zeros(0)
        )
        lots = 0 if draw is None else (seeds[name] << 28) + 1
        models[name] = _model(measurements, name, Valued(people, amounts, values), models, lots)
        values[name] = record_values(models[name], people, weights, seeds[name])

    if len(people.count) and measurements.facts.spec.weights:
        estimate(WEIGHT)
    with ThreadPoolExecutor(cores) as pool:
        list(
            pool.map(
                estimate, [name for name in amounts if len(people.count) and name not in models]
            )
        )
    return Valued(people, amounts, values), models


def amount_models(measurements: Measurements, published: Valued) -> dict[str, AmountModel]:
    """Return the same models for the records of a finished release."""
    models: dict[str, AmountModel] = {}
    for name in measurements.amounts if len(published.people.count) else ():
        models[name] = _model(measurements, name, published, models, 0)
    return models


def _is_weighted(measurements: Measurements, name: str) -> bool:
    return measurements.facts.spec.weights is not None and name != WEIGHT


def _model(
    measurements: Measurements,
    name: str,
    records: Valued,
    earlier: dict[str, AmountModel],
    seed: int,
) -> AmountModel:
    evidence, people = Evidence(measurements, measurements.amounts[name]), records.people
    if not _is_weighted(measurements, name):
        return AmountModel(evidence, people, people.count.astype(float), None, seed)
    sizes = records.weighted.count / records.amounts[WEIGHT].high
    return AmountModel(evidence, people, sizes, earlier[WEIGHT], seed)
