"""The sections of a spec that declare an attribute's values, and its groupings."""

import math
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from noisewall.spec.base import Amount, AnyValue, Name, PublicTable, Section, as_list
from noisewall.spec.steps import End, Steps


def _end(given: Any) -> End:
    """Return one end of a range. Dates may come as text, which is how JSON stores them."""
    if isinstance(given, str):
        with suppress(ValueError):
            given = (datetime if ":" in given else date).fromisoformat(
                given if "-" in given else ""
            )
    if type(given) in (int, float) and math.isfinite(given) and abs(given) <= 2**53:
        return given
    if isinstance(given, date) and getattr(given, "tzinfo", None) is None:
        return given
    raise ValueError("this must be a number up to 2^53, or a date or date-time without an offset")


def _format(text: str) -> str:
    moment = datetime(2019, 12, 31, 23, 59)
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        if pl.Series([moment]).dt.strftime(text).str.to_datetime(text)[0].date() == moment.date():
            return text
    raise ValueError('this must spell a whole date, as "%d/%m/%Y" does')


DateFormat = Annotated[str, AfterValidator(_format)]
RangeEnd = Annotated[
    Any,
    PlainValidator(_end),
    PlainSerializer(lambda end: str(end) if isinstance(end, date) else end),
]


class ColumnSection(Section):
    """Loading a spec turns a code list into `values`, `labels` and groupings."""

    values: Annotated[list[AnyValue], Field(min_length=1)] | None = None
    first: RangeEnd = Field(None, alias="from")
    last: RangeEnd = Field(None, alias="to")
    bins: Annotated[list[float], Field(min_length=2)] | None = None
    missing: AnyValue | None = None
    confirmed: bool = True
    step: AnyValue | None = None
    format: DateFormat | None = None
    column: Name | None = None
    labels: list[str] = []
    code_list: PublicTable | None = Field(None, alias="list")
    code: Name | None = None
    label: Name | None = None
    groupings: dict[Name, Name] = {}

    @model_validator(mode="before")
    @classmethod
    def _list_means_values(cls, given: Any) -> Any:
        return {"values": given} if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = (self.values, self.first, self.bins, self.code_list)
        if sum(form is not None for form in forms) != 1 or (self.first is None) != (
            self.last is None
        ):
            raise ValueError("give a list of values, or both from and to, or bins, or a code list")
        if self.bins and not all(low < high for low, high in pairwise(self.bins)):
            raise ValueError("each edge in bins must lie above the one before it")
        if self.code_list is None and (self.code or self.label or self.groupings):
            raise ValueError("code, label and groupings name columns of a file, so give its list")
        if self.labels and len(self.labels) != len(self.values or ()):
            raise ValueError("labels needs a list of values, and one label for each")
        if not self.steps and self.step is not None:
            raise ValueError("step goes with from and to")
        if self.format is not None and not isinstance(self.first, date):
            raise ValueError("format goes with dates as from and to")
        return self

    @property
    def steps(self) -> Steps | None:
        return None if self.first is None else Steps.between(self.first, self.last, self.step)


class Group(Section):
    values: Annotated[list[AnyValue], Field(min_length=1)] | None = None
    first: AnyValue | None = Field(None, alias="from")
    last: AnyValue | None = Field(None, alias="to")

    @model_validator(mode="before")
    @classmethod
    def _list_means_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"values": as_list(given)}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if {self.first is None, self.last is None} != {self.values is not None}:
            raise ValueError("give a list of values, or both from and to")
        return self


class GroupingSection(Section):
    of: Name
    groups: Annotated[dict[str, Group], Field(min_length=1)] | None = None
    width: Amount | None = None
    by: Literal["hour", "day", "weekday", "week", "month", "quarter", "year"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _labels_are_text(cls, given: Any) -> Any:
        """Make the groups' labels text, as keys are in TOML."""
        if isinstance(given, dict) and isinstance(given.get("groups"), dict):
            return given | {"groups": {str(key): group for key, group in given["groups"].items()}}
        return given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.groups, self.width, self.by)) != 1:
            raise ValueError("give one of groups, width and by")
        return self
