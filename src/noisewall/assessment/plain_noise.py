"""The yardstick of a release: plain noise on each table, as a general library would add it.

Every published table at every level and area gets an equal share of the same budget. Its noisy
counts are rounded, and negative ones are set to zero. Such tables do not add up.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import ndtr

from noisewall.assessment.tabulated import difference, places_with_tables, published_at
from noisewall.compute.arrays import Array, Floats, Histogram
from noisewall.privacy.budget import Budget
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.spec.facts import Facts

_LEVEL_LIMIT, _TABLE_LIMIT = 1.05, 1.25  # the tolerated ratios to plain noise
_FEWEST_COUNTS = 10  # The error of a table with fewer varies too much to be ranked.
_STEPS_A_DEVIATION, _DEVIATIONS = 100, 20
_LEAST_ERROR = 0.01  # of all of a table's counts together, so that every ratio is finite

ByTable = Mapping[str, Mapping[str, float]]  # by place and table


class PlainNoise:
    """The errors to expect of plain noise, in closed form.

    They follow from the mean of the noise clipped to lie between 0 and c, which is the sum of
    P(noise >= k) for k from 1 to c.
    """

    def __init__(self, facts: Facts, budget: Budget) -> None:
        tables = sum(len(facts.tables_at(place.depth)) for place in places_with_tables(facts))
        noise = budget.share(Fraction(1, tables)).noise
        deviation = noise.nominal_variance**0.5
        step = max(deviation // _STEPS_A_DEVIATION, 1)
        self._limits = np.arange(0, _DEVIATIONS * deviation + 2 * step, step)
        middles = self._limits[:-1] + step / 2
        if isinstance(noise, DiscreteGaussian):
            tails = ndtr(-middles / deviation)
        else:
            rate = 1 / float(noise.scale)
            tails = np.exp(-rate * (middles + 0.5)) / (1 + np.exp(-rate))
        self._means = np.append(0, step * np.cumsum(tails))

    def mae(self, true: Histogram, counts: int, kept: Histogram | None = None) -> float:
        """Return the mean absolute error of a table of so many counts, zeros included.

        `kept` is the same table of only the rows that max_rows keeps, if it leaves any out.
        """
        kept = true if kept is None else kept
        lost = difference(true, kept).count
        bias = lost - 2 * self._clipped_mean(lost)
        summed = self._clipped_mean(kept.count).sum() + bias.sum()
        return float(self._means[-1] + summed / max(counts, 1))

    def _clipped_mean(self, limits: Array) -> Floats:
        return np.interp(limits, self._limits, self._means)


def beside_plain_noise(facts: Facts, mae: ByTable, plain: ByTable) -> dict[str, Any]:
    """Return a release's errors as multiples of plain noise's, by place and for the worst table.

    A place's ratio is that of its tables' summed errors. A place or a table is `worse` if its
    ratio exceeds what is tolerated by more than the chance of a single release explains.
    """
    levels, tables = {}, []
    for place in places_with_tables(facts):
        sums = np.zeros(3)
        for name, table in published_at(facts, place).items():
            counts = place.units * len(table)
            own = counts * np.array([mae[place.name][name], plain[place.name][name], 1])
            sums += own
            if counts >= _FEWEST_COUNTS:
                tables.append({"table": name, "level": place.name} | _ratio(own, _TABLE_LIMIT))
        levels[place.name] = _ratio(sums, _LEVEL_LIMIT)
    worst = max(tables, key=lambda row: (row["worse"], row["ratio"]), default=None)
    return {"levels": levels, "worst_table": worst}


def plain_noise_sentence(found: dict[str, Any]) -> str:
    """Return a result of `beside_plain_noise` in words."""

    def ratio(row: dict[str, Any], where: str) -> str:
        return f"{row['ratio']:,.2f} {where}{' (WORSE)' * row['worse']}"

    levels = ", ".join(ratio(row, f"at {place}") for place, row in found["levels"].items())
    text = f"The error, as a multiple of that of plain noise, is {levels}."
    if worst := found["worst_table"]:
        text += f" The worst table has {ratio(worst, 'for {table} at {level}'.format(**worst))}."
    return text


def _ratio(sums: Floats, limit: float) -> dict[str, Any]:
    """Judge the summed errors of a release and of plain noise, given with the number of counts."""
    error, plain, counts = sums.tolist()
    plain = max(plain, _LEAST_ERROR)
    # An absolute error varies by about its mean, and under faint noise most counts have none.
    chance = 2 / math.sqrt(max(min(plain, counts), _LEAST_ERROR))
    return {"ratio": error / plain, "worse": error / plain > limit + chance}
