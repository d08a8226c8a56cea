"""Confidential: making a plan's measurements. Each spends one share of the budget."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from noisewall.arrays import Ints
from noisewall.privacy.noise import NoiseSource
from noisewall.querying.database import Database
from noisewall.querying.exact import SIZES, Exact
from noisewall.querying.grids import SMALLEST_POWER, Grid, declared_bounds, is_bounded
from noisewall.querying.noisy import Noisy
from noisewall.querying.plan import KEYS, ON_A_GRID, Measurement, Plan
from noisewall.querying.ranges import Range
from noisewall.querying.reading import Frames
from noisewall.querying.tails import beyond
from noisewall.querying.terms import Term

_APART = ("bounds", "quantile", "ranks")  # all other statistics take one pass together
_CHANCE_OF_AN_EMPTY_SIZE = 1e-9  # passing for one that people have


def measure(plan: Plan, private: Frames, database: Database, source: NoiseSource) -> Noisy:
    return _Mechanism(plan, Exact.of(plan, private, database), source).run()


class _Mechanism:
    def __init__(self, plan: Plan, exact: Exact, source: NoiseSource) -> None:
        self.exact, self.plan, self.source, self.noisy = exact, plan, source, Noisy()

    def run(self) -> Noisy:
        noisy = self.noisy
        for measurement, term in self._with_arguments("bounds"):
            noisy.bounds[term] = self._estimate_bounds(measurement, term)
        for measurement, term in self._with_arguments(*ON_A_GRID):
            noisy.grids[measurement] = Grid.for_sums(self._bounds(term), term.whole)

        summed = [m for m in self.plan.measurements if m.statistic not in _APART]
        totals = self.exact.totals(summed, noisy.grids) if summed else pl.DataFrame()
        noisy.keys = self._select_keys(totals) if self.plan.keys is None else self.plan.keys
        for number, measurement in enumerate(summed):
            if measurement != KEYS:
                self._measure(measurement, self._by_group(totals, f"m{number}"))
        for measurement, term in self._with_arguments("quantile"):
            self._measure_quantile(measurement, term)
        return noisy

    def _with_arguments(self, *statistics: str) -> list[tuple[Measurement, Term]]:
        measurements = self.plan.measurements
        return [(m, m.argument) for m in measurements if m.statistic in statistics and m.argument]

    def _label(self, measurement: Measurement) -> str:
        return f"query/{self.plan.measurements.index(measurement)}"

    def _add_noise(self, measurement: Measurement, values: Ints) -> Ints:
        sensitivity = self.plan.sensitivity(measurement, self.noisy.grids.get(measurement))
        return self.source.noisy_values(
            values, sensitivity, self.plan.share, self._label(measurement)
        )

    def _measure(self, measurement: Measurement, values: Ints) -> None:
        self.noisy.values[measurement] = self._add_noise(measurement, values)

    def _by_group(self, found: pl.DataFrame, column: str) -> Ints:
        keys = self.noisy.keys
        rows = keys.join(found, keys.columns, "left", nulls_equal=True, maintain_order="left")
        return rows[column].fill_null(0).to_numpy()

    def _select_keys(self, totals: pl.DataFrame) -> pl.DataFrame:
        """Their noisy counts are used for nothing else, so being selected biases no estimate."""
        names = self.plan.question.key_names
        totals = totals.sort(names, nulls_last=True)
        people = self._add_noise(KEYS, totals["m0"].to_numpy())  # keys are the first measurement
        return totals.select(names).filter(pl.Series(people >= self.plan.threshold))

    def _estimate_bounds(self, measurement: Measurement, term: Term) -> Range | None:
        """The outermost powers of two that clearly have people, on the sides that are open."""
        counts = self._add_noise(measurement, self.exact.sizes(term))
        clear = counts >= beyond(self.plan.noise(measurement), _CHANCE_OF_AN_EMPTY_SIZE)
        if not len(sizes := np.flatnonzero(clear.any(axis=0)) - SIZES):
            return None
        edges = np.sign(sizes) * 2.0 ** (np.abs(sizes) + SMALLEST_POWER - 1)
        low, high = declared_bounds(term)
        return Range(
            low if math.isfinite(low) else min(float(edges[0]), 0.0, high),
            high if math.isfinite(high) else max(float(edges[-1]), 0.0, low),
        )

    def _bounds(self, term: Term) -> Range:
        if is_bounded(declared := declared_bounds(term)):
            return declared
        return self.noisy.bounds[term] or Range(0.0, 1.0)

    def _measure_quantile(self, measurement: Measurement, term: Term) -> None:
        keys, rank = self.noisy.keys, measurement.rank or Fraction(1, 2)
        grid = Grid.for_quantiles(self._bounds(term), term.whole, keys.height)
        rows = self.exact.places(term, grid)
        rows = rows.join(keys.with_row_index("group"), keys.columns, nulls_equal=True).sort("group")
        groups, places, weights = (rows[name].to_numpy() for name in ("group", "place", "n"))
        starts = np.searchsorted(groups, np.arange(keys.height + 1))
        chosen = np.zeros(keys.height, np.int64)
        around = np.zeros((keys.height, len(grid.offsets) + 1), np.int64)
        sensitivity, budget = self.plan.choice(rank)
        for group in range(keys.height):
            own, counts = slice(*starts[group : group + 2]), np.zeros(grid.width + 1, np.int64)
            counts[places[own]] = weights[own]
            label = f"{self._label(measurement)}/{group}"
            chosen[group] = self.source.choose(_scores(counts, rank), sensitivity, budget, label)
            bins = np.searchsorted(chosen[group] + grid.offsets, places[own], "right")
            np.add.at(around[group], bins, weights[own])
        self.noisy.values[measurement], self.noisy.grids[measurement] = chosen, grid
        self._measure(replace(measurement, statistic="ranks"), around)


def _scores(counts: Ints, rank: Fraction) -> Ints:
    """Minus the rows that a candidate has too many on either side, times the rank's denominator.

    Rows that equal it are on neither side, so a value that many share is found.
    """
    upto = np.cumsum(counts)
    (part, whole), total = rank.as_integer_ratio(), upto[-1]
    return -np.maximum(whole * (upto - counts) - part * total, part * total - whole * upto)
