"""Round ranges, for the purposes that keep numbers and times as they are: SQL and synthesis."""

import math
from dataclasses import replace
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.starters.draft.attribute import Attribute
from noisewall.starters.draft.codes import SHORT_LIST
from noisewall.starters.draft.numbers import round_numbers

_LARGEST = 10**14  # Rounded up, it stays within what synthesis takes.
_DIGITS = 6  # that are kept of a typical number, unless all have few decimals
_FEW_DECIMALS = 3
_STEPS = 10**12  # that a spec allows between zero and an end
_ROWS_OF_A_LISTED_NUMBER = 20
_FAR = 5  # times the spread of the other numbers
_CLAMPED = 0.001  # the share at each end that a query's bounds may cut off


def ranged(numbers: pl.Series, clamps: bool) -> Attribute:
    """Return a range with round ends. If its user `clamps`, it may miss the farthest values."""
    values, distinct = numbers.to_numpy(), numbers.unique().sort()
    is_whole = bool((distinct % 1 == 0).all())
    is_a_list = len(distinct) <= SHORT_LIST and not numbers.is_unique().any()
    if is_a_list and not is_whole and len(numbers) >= _ROWS_OF_A_LISTED_NUMBER * len(distinct):
        return Attribute({"values": distinct.to_list()}, len(distinct))
    held = values.clip(-_LARGEST, _LARGEST)
    cut = _CLAMPED * clamps
    low, high = _round_ends(*np.quantile(held, [cut, 1 - cut], method="nearest").tolist())
    if clamps:
        keys = {"type": "whole"} if is_whole and low % 1 == high % 1 == 0 else {}
        return Attribute(keys | {"low": low, "high": high}, 0)
    domain: dict[str, Any] = {"from": math.floor(low), "to": math.ceil(high)}
    if not is_whole:
        step = max(_step(held), 10.0 ** math.ceil(math.log10(max(-low, high) / _STEPS)))
        domain = {"from": float(low), "to": float(high), "step": step}
    if has_strays := bool((held != values).any()):
        note = f"The draft drops the rows with numbers beyond {_LARGEST:,}."
        return Attribute(domain, 0, note=note, has_strays=has_strays)
    return Attribute(domain, 0)


def zero_is_a_mark(numbers: pl.Series) -> bool:
    """Return whether zeros lie far from all other numbers, as those among latitudes do."""
    others = numbers.filter(numbers != 0).to_numpy().clip(-_LARGEST, _LARGEST)
    if not len(numbers) / 2 < len(others) < len(numbers):
        return False
    low, high = np.quantile(others, [0.01, 0.99])
    return bool(max(low, -high) > _FAR * (high - low) > 0)


def with_times(drafted: Attribute, moments: pl.Series) -> Attribute:
    """Return a range of dates without its periods, in the finest unit that `moments` use."""
    first, last = drafted.domain["from"], drafted.domain["to"]
    if (moments.dt.time() == time()).all():
        return replace(drafted, groupings=())
    is_by_minute = (moments.dt.second() == 0).all()
    domain = {
        "from": datetime.combine(first, time()),
        "to": datetime.combine(last, time(23, 59, 0 if is_by_minute else 59)),
        "step": "minute" if is_by_minute else "second",
    }
    return replace(drafted, domain=domain, groupings=())


def as_query_column(dates: Attribute) -> Attribute:
    """Return a range of dates as a column of SQL, in which a date beyond it is no error."""
    if "missing" in (keys := dates.domain):  # Only an attribute has a mark of its own.
        return dates
    domain = {"low": keys["from"], "high": keys["to"]}
    return replace(dates, domain=domain | ({"format": keys["format"]} if "format" in keys else {}))


def _round_ends(least: float, most: float) -> tuple[float, float]:
    """Return ends that lie beyond the extremes, and tell little of them. Amounts start at zero."""
    if least > most / 2 > 0 or most < least / 2 < 0:
        unit = Decimal(str(_above(max(most - least, abs(most) * 1e-6) / 2)))
        ends = math.ceil(least / float(unit)) - 1, math.floor(most / float(unit)) + 1
        low, high = (end * unit for end in ends)
        return (float(low), float(high)) if unit % 1 else (int(low), int(high))
    return -_above(-least) if least < 0 else 0, _above(most) if most > 0 or not least else 0


def _above(number: float) -> float:
    """Return the first of 1, 2, 5, 10 and so on that is larger."""
    number = max(number, 1e-9) * (1 + 1e-9)
    return round_numbers(number, 10 * number)[0]


def _step(values: Floats) -> float:
    """Return the unit in which the numbers are written, or else one that is fine enough."""
    for decimals in range(1, _FEW_DECIMALS + 1):
        if np.isclose(values, values.round(decimals), rtol=1e-7, atol=0).mean() > 0.99:
            return float(f"1e-{decimals}")
    typical, spread = (
        np.median(np.abs(values[values != 0])),
        np.ptp(np.quantile(values, [0.1, 0.9])),
    )
    fine = min(typical / 10 ** (_DIGITS - 1), (spread or typical) / 100, 0.1)
    return float(f"1e{max(math.floor(math.log10(fine)), -12)}")
