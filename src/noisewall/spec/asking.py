"""The section [query]: what SQL may ask."""

import calendar
import math
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from noisewall.spec.base import AnyValue, Name, PublicTable, Section, Source

_Cap = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
_Delta = Annotated[float, Field(strict=True, ge=1e-30, lt=1)]


class QueryColumn(Section):
    type: Literal["number", "whole", "text", "date", "datetime"] = "number"
    low: float = -math.inf
    high: float = math.inf
    confirmed: bool = True
    values: Annotated[list[AnyValue], Field(min_length=1)] | None = None
    other: AnyValue | None = None
    format: str | None = None
    missing: Annotated[bool, Field(strict=True)] = True

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"values": given}
        return _in_days_or_seconds(given) if isinstance(given, dict) else {"type": given}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        has_bounds = bool({"low", "high"} & self.model_fields_set)
        if self.values is not None and (has_bounds or "type" in self.model_fields_set):
            raise ValueError("give a list of values, or a type and bounds, but not both")
        if self.other is not None and self.values is None:
            raise ValueError("other goes with a list of values")
        if has_bounds and self.type == "text":
            raise ValueError("text has no low or high")
        if self.format is not None and self.type not in ("date", "datetime"):
            raise ValueError('format goes with the type "date" or "datetime"')
        if not self.missing and (self.values is not None or self.type == "text"):
            raise ValueError("missing = false is for numbers and dates")
        if not self.low < self.high:
            raise ValueError("low must lie below high")
        if self.type == "whole" and any(abs(end) % 1 > 0 for end in (self.low, self.high)):
            raise ValueError("the bounds of whole numbers must be whole")
        return self


def _in_days_or_seconds(column: dict[str, Any]) -> dict[str, Any]:
    """Return a column of dates with its bounds as numbers since 1970. Dates imply the type."""
    ends = {side: column[side] for side in ("low", "high") if side in column}
    kind = column.get("type")
    if kind in ("date", "datetime"):
        ends = {side: _moment(end) if isinstance(end, str) else end for side, end in ends.items()}
    if not any(isinstance(end, date) for end in ends.values()):
        return column
    kind = kind or ("datetime" if datetime in map(type, ends.values()) else "date")
    if kind not in ("date", "datetime") or not all(isinstance(end, date) for end in ends.values()):
        raise ValueError("the bounds must both be dates, in a column of dates")
    seconds = {side: calendar.timegm(end.timetuple()) for side, end in ends.items()}
    if kind == "datetime" and type(ends.get("high")) is date:  # All of that day is meant.
        seconds["high"] += 86_399
    unit = 86_400 if kind == "date" else 1
    return column | {side: end // unit for side, end in seconds.items()} | {"type": kind}


def _moment(text: str) -> date:
    return (datetime if ":" in text else date).fromisoformat(text)


class ForeignKey(Section):
    column: Name
    table: Name
    key: Name | None = None  # the other table's name for the column, if it is another


class PrivateTable(Source):
    id: Name | None = None
    foreign_key: ForeignKey | None = None
    columns: dict[Name, QueryColumn] = {}

    @model_validator(mode="after")
    def _one_owner(self) -> Self:
        if self.id and self.foreign_key:
            raise ValueError("give id or foreign_key, not both")
        return self


class QuerySection(Section):
    table: Name = "data"
    max_groups: _Cap | None = None
    max_rows_per_group: _Cap | None = None
    delta_limit: _Delta | None = None
    delta: _Delta | None = None
    columns: dict[Name, QueryColumn] = {}
    private: dict[Name, PrivateTable] = {}
    public: dict[Name, PublicTable] = {}

    @model_validator(mode="after")
    def _delta_has_a_limit(self) -> Self:
        if self.delta is not None and self.delta > (self.delta_limit or 0):
            raise ValueError("delta needs a delta_limit that is at least as large")
        return self

    @model_validator(mode="after")
    def _tables_differ(self) -> Self:
        names = [name.casefold() for name in ("data", *self.private, *self.public)]
        if len(set(names)) < len(names) or self.table.casefold() in names[1:]:
            raise ValueError('give each table a name of its own, other than "data"')
        return self
