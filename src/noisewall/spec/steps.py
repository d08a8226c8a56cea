"""Evenly spaced values: whole numbers, decimal numbers, dates or date-times."""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from fractions import Fraction
from typing import Literal

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints

End = int | float | datetime | date
Kind = Literal["whole", "decimal", "date", "datetime"]

EPOCH = datetime(1970, 1, 1)

_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Steps:
    """The values are `offset + tick * step`. A moment in time counts in seconds since 1970."""

    kind: Kind
    ticks: range
    step: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    rounds_down: bool = False  # Otherwise a value between two steps is outside the domain.

    @classmethod
    def between(cls, first: End, last: End, step: float | str | None = None) -> "Steps":
        """Return the steps from `first` to `last`.

        The default `step` is the largest unit that both ends are whole numbers of.
        """
        low, high = _exact(first), _exact(last)
        if isinstance(first, date) != isinstance(last, date):
            raise ValueError("from and to must both be numbers, or both be dates")
        if low > high:
            raise ValueError(f"from = {first} lies above to = {last}; swap them")
        if isinstance(first, date):
            has_time = isinstance(first, datetime) or isinstance(last, datetime) or step is not None
            kind: Kind = "datetime" if has_time else "date"
            units = (Fraction(unit) for unit in list(_SECONDS.values())[has_time:])
        else:
            kind = "decimal" if float in map(type, (first, last, step)) else "whole"
            units = (Fraction(1, 10**digits) for digits in range(kind == "decimal", 400))
        if step is None:
            size = next(unit for unit in units if low % unit == high % unit == 0)
        else:
            size = _length(step, is_time=isinstance(first, date))
        if kind == "decimal" and max(-low, high) / size > 10**12:
            raise ValueError("there are more than 12 digits in such numbers; give a larger step")
        ticks = range(low // size, low // size + (high - low) // size + 1)
        return cls(kind, ticks, size, low % size, step is not None or isinstance(first, date))

    def __len__(self) -> int:
        return len(self.ticks)

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "datetime")

    def value(self, tick: float) -> End:
        number = self.offset + int(tick) * self.step
        if not self.is_time:
            return int(number) if self.kind == "whole" else float(number)
        moment = EPOCH + min(timedelta(seconds=int(number)), datetime.max - EPOCH)
        return moment.date() if self.kind == "date" else moment

    def numbers(self, ticks: Ints) -> Floats:
        """Return the nearest float to each tick's number."""
        scale = math.lcm(self.step.denominator, self.offset.denominator)
        return (ticks * float(self.step * scale) + float(self.offset * scale)) / scale

    def series(self, ticks: Ints) -> pl.Series:
        """Return the ticks' values in their own type."""
        numbers = pl.Series(self.numbers(ticks))
        if self.is_time:
            moments = (numbers.cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us"))
            return moments.dt.date() if self.kind == "date" else moments
        return numbers.cast(pl.Int64) if self.kind == "whole" else numbers

    def places(self, numbers: Floats) -> Ints:
        """Return each number's place among the ticks, or -1."""
        is_near = np.abs(numbers) <= min(2**53, 2**53 * float(self.step))
        numbers = np.where(is_near, numbers, 0)
        ticks = np.rint((numbers - float(self.offset)) / float(self.step)).astype(np.int64)
        nearest = self.numbers(ticks)
        # Arithmetic leaves dust: 0.1 + 0.2 is still 0.3.
        dust = float(self.step) * 1e-6 * (self.kind == "decimal")
        fits = is_near & (self.rounds_down | (np.abs(numbers - nearest) <= dust))
        places = ticks - (numbers < nearest - dust) - self.ticks.start
        return np.where(fits & (places >= 0) & (places < len(self)), places, -1)

    def place_of(self, text: str) -> int:
        """Return the place of a value as a spec spells it, or -1."""
        try:
            number = _exact(datetime.fromisoformat(text)) if self.is_time else Fraction(text[:99])
        except (ValueError, TypeError, ZeroDivisionError):
            return -1
        tick, rest = divmod(number - self.offset, self.step)
        return self.ticks.index(tick) if not rest and tick in self.ticks else -1


def _exact(end: End) -> Fraction:
    if isinstance(end, date):
        moment = end if isinstance(end, datetime) else datetime(end.year, end.month, end.day)
        return Fraction((moment - EPOCH) // timedelta(seconds=1))
    return Fraction(str(end))


def _length(step: float | str, is_time: bool) -> Fraction:
    if not is_time and not isinstance(step, str) and 1e-12 <= step <= 1e15:
        return _exact(step)
    found = re.fullmatch(rf"(?:([1-9]\d{{0,5}}) )?({'|'.join(_SECONDS)})s?", str(step))
    if is_time and found:
        return Fraction(int(found[1] or 1) * _SECONDS[found[2]])
    example = 'a length of time, such as "hour" or "15 minutes"' if is_time else "a number above 0"
    raise ValueError(f"step must be {example}")
