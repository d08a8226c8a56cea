"""The section [query]: what SQL may ask."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from noisewall.spec.base import AnyValue, Name, PublicTable, Section, Source

_Cap = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
_Delta = Annotated[float, Field(strict=True, ge=1e-30, lt=1)]


class QueryColumn(Section):
    type: Literal["number", "whole", "text"] = "number"
    low: float = -math.inf
    high: float = math.inf
    confirmed: bool = True
    values: Annotated[list[AnyValue], Field(min_length=1)] | None = None
    other: AnyValue | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"values": given}
        return {"type": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        has_bounds = bool({"low", "high"} & self.model_fields_set)
        if self.values is not None and (has_bounds or "type" in self.model_fields_set):
            raise ValueError("give a list of values, or a type and bounds, but not both")
        if self.other is not None and self.values is None:
            raise ValueError("other goes with a list of values")
        if has_bounds and self.type == "text":
            raise ValueError("text has no low or high")
        if not self.low < self.high:
            raise ValueError("low must lie below high")
        if self.type == "whole" and any(abs(end) % 1 > 0 for end in (self.low, self.high)):
            raise ValueError("the bounds of whole numbers must be whole")
        return self


class PrivateTable(Source):
    id: Name | None = None
    columns: dict[Name, QueryColumn] = {}


class QuerySection(Section):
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
        if len(set(names)) < len(names):
            raise ValueError('give each table a name of its own, other than "data"')
        return self
