"""The sections of a spec for what goes beyond plain counts: amounts, weights, rates and periods."""

import re
from datetime import date, datetime
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from noisewall.spec.base import Amount, AnyValue, Name, Names, PublicTable, Section, Share
from noisewall.spec.domains import DateFormat, RangeEnd

_MOST_STEPS = 10**15  # so that floats count them exactly
_MOST_PIECES = 10**6
_STEPS_BY_DEFAULT = 10_000
_PERCENTILE = re.compile(r"p([1-9][0-9]?(?:\.[0-9])?|0\.[1-9])")

_Bound = Annotated[float, Field(strict=True, ge=-1e15, le=1e15)]


class AmountSection(Section):
    column: Name | None = None
    low: _Bound
    high: _Bound
    step: Annotated[float, Field(strict=True, ge=1e-12, le=1e15)] | None = None
    missing: AnyValue | None = None
    split: Amount | None = None
    confirmed: bool = True

    @model_validator(mode="after")
    def _fits_its_steps(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must lie below high")
        ends = [Fraction(str(end)) / self.exact_step for end in (self.low, self.high)]
        if any(end.denominator > 1 for end in ends):
            raise ValueError("low and high must be multiples of step")
        if max(map(abs, ends)) > _MOST_STEPS:
            raise ValueError("there are more than 15 digits in such numbers; give a larger step")
        if self.split and not self.low <= 0 <= self.high:
            raise ValueError("with split, the bounds must include 0, or clamping would add pieces")
        if self.split and not self.exact_step <= self.split < max(-self.low, self.high):
            raise ValueError("split must be at least one step, and less than the largest value")
        if self.split and max(-self.low, self.high) > _MOST_PIECES * self.split:
            raise ValueError("the largest value has over a million pieces; give a larger split")
        return self

    @property
    def exact_step(self) -> Fraction:
        """Return the step, by default a power of ten up to 1 that leaves 10,000 of them."""
        low, high = Fraction(str(self.low)), Fraction(str(self.high))
        step = Fraction(str(self.step or 1))
        while not self.step and (
            low % step or high % step or high - low < _STEPS_BY_DEFAULT * step
        ):
            step /= 10
        return step


class WeightsSection(Section):
    column: Name
    cap: Annotated[int, Field(strict=True, ge=2, le=10_000_000)]
    confirmed: bool = True


class PeriodSection(Section):
    column: Name
    first: RangeEnd = Field(alias="from")
    last: RangeEnd = Field(alias="to")
    format: DateFormat | None = None

    @model_validator(mode="after")
    def _whole_days(self) -> Self:
        if not all(isinstance(end, date) for end in (self.first, self.last)) or datetime in (
            type(self.first),
            type(self.last),
        ):
            raise ValueError("from and to must be days, such as 2019-01-31")
        if self.first > self.last:
            raise ValueError(f"from = {self.first} lies after to = {self.last}; swap them")
        return self


class RateSection(PublicTable):
    """Loading a spec fills in `by` and `level` from the file's columns."""

    column: Name
    scale: Amount = 1.0
    by: Names | None = None
    level: Name | None = None
    standardise: Name | None = None
    standard: list[Share] = []

    @model_validator(mode="after")
    def _standard_has_strata(self) -> Self:
        if self.standard and not (self.standardise and sum(self.standard)):
            raise ValueError("standard goes with standardise, and needs a number above 0")
        return self


def rank_of(figure: str) -> float | None:
    """Return the share of the values that lie below a quantile, or None for another figure."""
    found = _PERCENTILE.fullmatch("p50" if figure == "median" else figure)
    return float(found[1]) / 100 if found else None


def _known_figures(figures: list[str]) -> list[str]:
    for figure in figures:
        if figure not in ("sum", "mean") and rank_of(figure) is None:
            raise ValueError(f'"{figure}" is none of sum, mean, median and a percentile like p90')
    return figures


class TableSection(Section):
    by: Names = []
    down_to: Name | None = None
    of: Name | None = None
    show: Annotated[Names, AfterValidator(_known_figures), Field(max_length=20)] = []
    per: RateSection | None = None
    share_within: Names | None = None

    @model_validator(mode="before")
    @classmethod
    def _list_means_by(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"by": given}

    @model_validator(mode="after")
    def _show_needs_an_amount(self) -> Self:
        if self.show and not self.of:
            raise ValueError('show lists figures of an amount, so add of = "..."')
        return self

    @model_serializer(mode="wrap")
    def _shortest_form(self, whole: SerializerFunctionWrapHandler) -> Any:
        """Keep a plain table a list, as the digests of earlier runs have it."""
        return self.by if self.down_to is None and not self.columns else whole(self)

    @property
    def figures(self) -> list[str]:
        """Return what it shows of its amount."""
        return (self.show or ["sum", "mean"]) if self.of else []

    @property
    def columns(self) -> list[str]:
        """Return the figures that it has beside the count, each of which gets an interval."""
        rates = ["rate", *["standardised_rate"] * bool(self.per.standardise)] if self.per else []
        return self.figures + rates + ["share"] * (self.share_within is not None)
