"""What the sections of a spec are made of."""

import math
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from noisewall.errors import without_passwords
from noisewall.spec.spelling import as_text

Value = bool | int | float | str


def _value(value: Any) -> Value:
    value = as_text(value) if isinstance(value, date) else value
    if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("a value must be text, a finite number, true or false")
    if isinstance(value, int) and abs(value) > 2**53:
        raise ValueError(f"{value} is too large for a number; put it in quotes")
    return value


def _value_or_range(given: Any) -> Value | dict[str, Value]:
    if not isinstance(given, dict):
        return _value(given)
    if not given or given.keys() - {"from", "to"}:
        raise ValueError("a range has the keys from and to, or one of them, and no others")
    return {end: _value(value) for end, value in given.items()}


def _column_or_count(value: Any) -> str | int:
    if isinstance(value, str) or (type(value) is int and 0 <= value <= 2**40):
        return value
    raise ValueError("this must be the name of a geography column, or a whole number from 0 up")


def level_or_false(value: Any) -> str | bool | None:
    if value is None or isinstance(value, str) or value is False:
        return value
    raise ValueError("this must be the name of a level, or false")


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _distinct(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ValueError(f'"{name}" is listed twice')
    return names


def _separator(mark: Any) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(mark), mark)
    if not (isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'):
        raise ValueError('this must be one character, such as ";", or "tab"')
    return mark


def _without_password(path: str | None) -> str | None:
    return path and without_passwords(path)


AnyValue = Annotated[Any, PlainValidator(_value)]
Amount = Annotated[float, Field(strict=True, ge=1e-15, le=1e15)]
Share = Annotated[float, Field(strict=True, ge=0, le=1e15)]
Size = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(as_list), AfterValidator(_distinct)]
PublicCount = Annotated[Any, PlainValidator(_column_or_count)]
Matched = Annotated[Any, PlainValidator(_value_or_range)]
Where = dict[str, Annotated[list[Matched], BeforeValidator(as_list), Field(min_length=1)]]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_inf_nan="strings", defer_build=True
    )


class Source(Section):
    """A source says where a table is, and what cannot always be told from its content."""

    path: Annotated[str | None, Field(repr=False), PlainSerializer(_without_password)] = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    separator: Annotated[str, BeforeValidator(_separator)] | None = None
    header: Annotated[int, Field(ge=1, le=10_000)] | None = None
    total_row: Literal["skip", "keep"] | None = None
    sheet: Annotated[int, Field(strict=True)] | str | None = None
    member: str | None = None
    table: str | None = None
    query: str | None = None
    value_labels: bool = True
    catalog: str | None = None

    @model_validator(mode="after")
    def _table_or_query(self) -> Self:
        if self.table is not None and self.query is not None:
            raise ValueError("give table or query, not both")
        return self


class PublicTable(Source):
    """This table holds no records, so its header may look like a row, and "Total" is a name."""

    @model_validator(mode="before")
    @classmethod
    def _text_means_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given
