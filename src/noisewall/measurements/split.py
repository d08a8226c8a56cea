"""The default split of the budget: the one that minimises the forecast errors.

The aim is a weighted sum of the logarithms of the errors of all tables at all levels and areas,
so a tenth off any error is worth the same, whatever its scale. A level whose noise would drown
its counts anyway has little to gain, and gives its share to the others.
"""

from dataclasses import dataclass

import numpy as np

from noisewall.arrays import Floats
from noisewall.errors import InputError
from noisewall.measurements.forecast import Forecast
from noisewall.privacy.budget import Budget
from noisewall.spec.facts import Facts

_ROUNDS = 40
_NUDGE = 0.01
_LEAST_LEVEL = 0.02  # every level is measured, if only to learn how its units vary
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
    """The relative share of each level and area, and each level's part for its total."""
    levels, is_free = len(choices.on_total), np.isnan(choices.on_total)
    on_total = np.where(is_free, 0.25, choices.on_total)
    if choices.shares is not None and not is_free.any():
        return choices.shares, on_total
    if choices.shares is None and choices.caps.sum() < 1 - 1e-9:
        raise InputError(
            f"[budget.caps]: together they allow only {choices.caps.sum():g} of the budget.\n"
            "Raise a cap, or lower the budget."
        )
    forecast = Forecast.of(facts, budget)
    floors = np.minimum(
        choices.caps,
        np.where(np.arange(len(choices.caps)) < levels, min(_LEAST_LEVEL, 0.5 / levels), 1e-5),
    )
    weights = choices.priorities * np.where(np.arange(len(floors)) < levels, 1, _AREA_WEIGHT)
    total_weights, table_weights = _importance(forecast.units)
    shares = _within(weights, floors, choices.caps)
    if choices.shares is not None:
        shares = choices.shares / choices.shares.sum()

    for _ in range(_ROUNDS):
        spending = np.concatenate(
            (shares[:levels] * on_total, shares[:levels] * (1 - on_total), shares[levels:])
        )
        nudged = spending * (1 + _NUDGE * np.eye(len(spending) + 1, len(spending), -1))
        total_errors, table_errors = forecast.errors(*np.split(nudged, [levels, 2 * levels], 1))
        loss = total_weights * np.log(total_errors) + table_weights * np.log(table_errors).mean(
            axis=0
        )
        # At the optimum, each query's share is proportional to its gain from one per cent more.
        gains = np.maximum((loss[0] - loss[1:]) @ weights, 1e-15)
        of_total, of_cells, of_areas = np.split(gains, [levels, 2 * levels])
        on_total = np.where(is_free, (of_total / (of_total + of_cells)).clip(1e-4, 0.9), on_total)
        if choices.shares is None:
            shares = _within(np.concatenate((of_total + of_cells, of_areas)), floors, choices.caps)

    on_total[is_free & (on_total * shares[:levels] < _LEAST_USEFUL) & (on_total < 0.1)] = 0
    if choices.shares is not None:
        return choices.shares, on_total.round(3)
    caps = np.where(
        (floors < _LEAST_USEFUL) & (shares < _LEAST_USEFUL) & (np.arange(len(shares)) >= levels),
        0,
        choices.caps,
    )
    if caps.sum() >= 1:
        shares = _within(shares, np.minimum(floors, caps), caps)
    return _tidy(shares, choices.caps), on_total.round(3)


def _importance(units: Floats) -> tuple[Floats, Floats]:
    """The weights of a level's totals, and of its other tables together.

    Totals matter about equally at every level. Other tables matter more as a level goes from
    tens of units to thousands, since it then holds most of the published counts.
    """
    magnitude = np.log10(np.maximum(units, 1))
    return 0.9 + np.minimum(magnitude, 3) / 8, 0.7 + 7 * magnitude**4 / (magnitude**4 + 100)


def _within(wanted: Floats, floors: Floats, caps: Floats) -> Floats:
    """Shares in proportion to `wanted` that add up to one, but for those at a floor or a cap."""
    low, high = -80.0, 80.0
    for _ in range(60):
        middle = (low + high) / 2
        shares = ((wanted + 1e-15) * np.exp(middle)).clip(floors, caps)
        low, high = (middle, high) if shares.sum() < 1 else (low, middle)
    return shares


def _tidy(shares: Floats, caps: Floats) -> Floats:
    """Short decimals that still add up to one, so that no cap is passed by rounding."""
    tidy = np.where(shares >= caps - 1e-9, caps, shares.round(6))
    roomiest = np.argmax((caps - tidy) * (tidy > 0))
    tidy[roomiest] = round(tidy[roomiest] + 1 - tidy.sum(), 12)
    return tidy
