"""The public facts of a stream, which are fixed when it starts."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, quoted
from noisewall.privacy.accounts import Amount, Request
from noisewall.privacy.accounts import Terms as AccountTerms
from noisewall.privacy.budget import Budget, Unit, exact, show
from noisewall.privacy.guarantee import NOT_PRIVATE, PrivacyUnit
from noisewall.spec.base import Source

_CALENDAR = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.0*)?)?)?)?)?")
_EARLIEST_ZONE = timedelta(hours=14)


@dataclass(frozen=True)
class StreamMeasurement:
    """This is all that a period reveals."""

    noisy: Ints  # a row for each sum that was noised, and a column for each value
    share: Fraction = Fraction(0)  # of the budget, under a window


@dataclass(frozen=True)
class Periods:
    """These are the steward's counts, and the last period that they close."""

    data: Any  # a table or a path
    source: Source
    through: Any


@dataclass(frozen=True)
class StreamSettings:
    account: str
    unit: Unit
    amount: float
    values: list[str]  # none, if each period has one count
    first: str
    periods: int
    window: int | None  # None for running totals
    branches: int  # of the tree of running totals
    seed: int | None

    @property
    def budget(self) -> Budget:
        return Budget(self.unit, exact(self.amount), "add-remove")

    @property
    def request(self) -> Request:
        terms = AccountTerms(Amount(self.unit, Fraction(0)), "add-remove", PrivacyUnit())
        return Request(self.account, self.budget, terms)

    @cached_property
    def spans(self) -> list[int]:
        """Return how many periods a sum of each level holds. A window has only single periods."""
        return [1] if self.window else tree_spans(self.periods, self.branches)

    @property
    def width(self) -> int:
        return len(self.values) or 1

    @property
    def guarantee(self) -> str:
        if self.seed is not None:
            return NOT_PRIVATE
        protected = "one event, however long the stream runs"
        if self.window is not None:
            protected = f"up to one event in each of any {self.window:,} periods in a row"
        return f"{self.unit} = {show(self.budget.amount)} protects {protected}."

    def labels(self, stop: int) -> Any:
        """Return the names of the first periods, as whole numbers or as text."""
        periods = moment(self.first) + np.arange(stop)
        return periods if periods.dtype.kind == "i" else periods.astype(str)

    def index(self, label: object) -> int | None:
        """Return a period's place, from 0, or None if the label is not the start of a period."""
        first, found = moment(self.first), moment(label)
        if found is None or type(found) is not type(first):
            return None
        # Midnight names its day, as in a spreadsheet; but a day does not name its first hour.
        is_fine = np.promote_types(found.dtype, first.dtype) == found.dtype
        start = found.astype(first.dtype)
        return int((start - first).astype(np.int64)) if is_fine and start == found else None

    def closed_by(self, through: object) -> int:
        """Return how many periods there are, up to and including this one."""
        index = self.index(through)
        if index is None or not 0 <= index < self.periods:
            last = moment(self.first) + (self.periods - 1)
            raise InputError(
                f"{quoted(through)} is none of the stream's periods, {self.first} to {last}.\n"
                "Name one of them. After the last, start a new stream."
            )
        latest = np.datetime64(datetime.now(UTC).replace(tzinfo=None) + _EARLIEST_ZONE)
        if isinstance(begins := moment(through), np.datetime64) and begins > latest:
            raise InputError(f"{through} has not begun.\nName a period whose counts are final.")
        return index + 1


def tree_spans(periods: int, branches: int) -> list[int]:
    spans = (branches**level for level in range(periods.bit_length()))
    return [span for span in spans if span <= periods]


def moment(label: object) -> Any:
    """Return a label as a whole number, or as an ISO month, day or time, or else None."""
    text = str(label).strip()
    if number := re.fullmatch(r"(\d{1,15})(\.0)?", text):
        return np.int64(number[1])
    try:
        return np.datetime64(text.partition(".")[0]) if _CALENDAR.fullmatch(text) else None
    except ValueError:
        return None
