"""The default split of the budget: the one that minimises the forecast errors.

The aim is a weighted sum of the logarithms of the errors of all tables at all levels and areas,
so a tenth off any error is worth the same, whatever its scale. A small pure budget is split as a
generous one would be. Its best split would jump from level to level, and a level would then lose
when the budget rises.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.errors import InputError
from noisewall.privacy.budget import Budget
from noisewall.releases.strategy.forecast import Forecast
from noisewall.spec.facts import Facts

_ROUNDS, _SETTLED = 40, 1e-4
_NUDGE = 0.01
_LEAST_LEVEL = 0.02  # every level is measured, if only to learn how its units vary
_GENEROUS = 0.5  # the noise variance of one query that has the whole budget
# With no size hint, only this much of a pure budget matches measuring the lowest level alone.
_LEAST_UNHINTED = 0.6
_LEAST_USEFUL = 0.004  # an area or a total that would get less is left out
_AREA_WEIGHT = 0.25  # against a level with as many units


@dataclass(frozen=True)
class Choices:
    """What the spec fixes. Arrays run over the levels, and on over the areas."""

    on_total: Floats  # by level: its total's part of its share, or NaN where that is free
    priorities: Floats
    caps: Floats
    shares: Floats | None


def best_split(facts: Facts, budget: Budget, choices: Choices) -> tuple[Floats, Floats]:
    """Return the relative share of each level and area, and each level's part for its total."""
    levels, is_free = len(choices.on_total), np.isnan(choices.on_total)
    on_total = np.where(is_free, 0.25, choices.on_total)
    if choices.shares is not None and not is_free.any():
        return choices.shares, on_total
    if choices.shares is None:
        check_caps(choices.caps)
    forecast = Forecast(facts, budget, _GENEROUS if budget.unit == "epsilon" else np.inf)
    is_level = np.arange(len(choices.caps)) < levels
    floors = np.where(is_level, min(_LEAST_LEVEL, (1 - _LEAST_UNHINTED) / levels), 1e-5)
    is_steered = (choices.priorities != 1).any() or forecast.exact_totals[-1]
    if budget.unit == "epsilon" and not forecast.is_hinted and not is_steered:
        # It falls so slowly with a larger budget that the level's own part still rises.
        floors[levels - 1] = _LEAST_UNHINTED * min(budget.noise.nominal_variance / 2, 1) ** 0.125
    floors = np.minimum(floors, choices.caps)
    weights = choices.priorities * np.where(is_level, 1, _AREA_WEIGHT)
    shares = shares_within(weights, floors, choices.caps)
    if choices.shares is not None:
        shares = choices.shares / choices.shares.sum()

    # At the optimum, each query's share is proportional to its gain from one per cent more.
    for _ in range(_ROUNDS):
        before = np.append(shares, shares[:levels] * on_total)
        of_total, of_cells, of_areas = _gains(forecast, weights, shares, on_total)
        on_total = np.where(is_free, (of_total / (of_total + of_cells)).clip(1e-4, 0.9), on_total)
        if choices.shares is None:
            shares = shares_within(
                np.concatenate((of_total + of_cells, of_areas)), floors, choices.caps
            )
        if np.abs(np.append(shares, shares[:levels] * on_total) - before).max() < _SETTLED:
            break

    on_total[is_free & (on_total * shares[:levels] < _LEAST_USEFUL) & (on_total < 0.1)] = 0
    if choices.shares is not None:
        return choices.shares, on_total.round(3)
    caps = choices.caps * (is_level | (shares >= _LEAST_USEFUL))
    if caps.sum() >= 1:
        shares = shares_within(shares, np.minimum(floors, caps), caps)
    return _tidy(shares, choices.caps), on_total.round(3)


def check_caps(caps: Floats) -> None:
    if caps.sum() < 1 - 1e-9:
        raise InputError(
            f"[budget.caps]: together they allow only {caps.sum():g} of the budget.\n"
            "Raise a cap, or lower the budget."
        )


def _gains(forecast: Forecast, weights: Floats, shares: Floats, on_total: Floats) -> list[Floats]:
    """Return what a small rise in each share gains: for the levels' totals, cells and the areas."""
    of_levels, of_areas = np.split(shares, [len(on_total)])
    spending = np.concatenate((of_levels * on_total, of_levels * (1 - on_total), of_areas))
    nudged = spending * (1 + _NUDGE * np.eye(len(spending) + 1, len(spending), -1))
    kinds = [len(on_total), 2 * len(on_total)]
    totals, tables = map(np.log, forecast.errors(*np.split(nudged, kinds, axis=1)))
    total_weights, table_weights = _importance(forecast.units, len(on_total) - 1)
    loss = (total_weights * totals + table_weights * tables.mean(axis=0)) @ weights
    return np.split(np.maximum(loss[0] - loss[1:], 1e-15), kinds)


def _importance(units: Floats, lowest: int) -> tuple[Floats, Floats]:
    """Return the weights of a level's totals, and of its other tables together.

    Totals matter about equally at every level. Other tables matter more as a level goes from ten
    units to hundreds, and most at the lowest, which holds most of the published counts.
    """
    size = ((np.log10(np.maximum(units, 1)) - 1) / 1.5).clip(0, 1)
    totals, tables = 1 + 0.2 * size, 0.64 + 2.35 * size
    totals[lowest], tables[lowest] = 1.35, 7.3
    return totals, tables


def shares_within(wanted: Floats, floors: Floats, caps: Floats) -> Floats:
    """Return shares that add up to one, in proportion to `wanted` between floors and caps."""
    low, high = -80.0, 80.0
    for _ in range(60):
        middle = (low + high) / 2
        shares = ((wanted + 1e-15) * np.exp(middle)).clip(floors, caps)
        low, high = (middle, high) if shares.sum() < 1 else (low, middle)
    return shares


def _tidy(shares: Floats, caps: Floats) -> Floats:
    """Return short decimals that still add up to one, so that no cap is passed by rounding."""
    tidy = np.where(shares >= caps - 1e-9, caps, shares.round(6))
    roomiest = np.argmax((caps - tidy) * (tidy > 0))
    tidy[roomiest] = round(tidy[roomiest] + 1 - tidy.sum(), 12)
    return tidy
