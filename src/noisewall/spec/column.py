"""The one description of a column's public domain."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.asking import QueryColumn
from noisewall.spec.base import Value
from noisewall.spec.domains import ColumnSection
from noisewall.spec.spelling import as_text, plain
from noisewall.spec.steps import Steps


@dataclass(frozen=True)
class Column:
    """A column's categories are any steps or bins, and then the listed values.

    A category's code is its place in that order. A column with both `steps` and `edges` has bins
    that hold runs of steps, and its edges are ticks. Steps are listed only when `categories` is
    asked for, so there can be any number of them.
    """

    name: str
    listed: tuple[Value | None, ...] = ()
    edges: tuple[float, ...] = ()
    steps: Steps | None = None
    missing: int | None = None  # the code of empty values
    takes_others: bool = False  # whether any value outside the domain counts as empty
    stored_as: str | None = None  # the records' name for the column, if it is another
    format: str | None = None  # of dates
    labels: tuple[str, ...] = field(default=(), compare=False)  # of the first categories

    @classmethod
    def declared(cls, name: str, domain: ColumnSection) -> "Column":
        listed = tuple(domain.values or ())
        spellings = [plain(as_text(value)) for value in listed]
        if len(set(spellings)) < len(spellings) or "" in spellings:
            raise InputError(
                f"[attributes] {name}: a value is empty or listed twice.\n"
                "List each value once, and declare empty values with missing = true."
            )
        column = cls(
            name,
            listed,
            tuple(domain.bins or ()),
            domain.steps,
            stored_as=domain.column,
            format=domain.format,
            labels=tuple(domain.labels),
        )
        if domain.missing is None or domain.missing is False:
            return column
        return column.with_missing(None if domain.missing is True else domain.missing)

    @classmethod
    def for_queries(cls, name: str, section: QueryColumn) -> "Column":
        """Return a column that only SQL reads, which may hold any number, date or text."""
        if section.values is None:
            if section.type == "text":
                return cls(name, takes_others=True)
            edges = () if section.type in ("date", "datetime") else (-np.inf, np.inf)
            column = cls(name, edges=edges, format=section.format)
            return column.with_missing(None) if section.missing else column
        column = cls.declared(name, ColumnSection.model_validate(section.values))
        if section.other is None:
            return column
        return replace(column.with_missing(section.other), takes_others=True)

    def with_missing(self, value: Value | None) -> "Column":
        """Return the column in which empty values count as `value`, which is added if it is new."""
        if value is not None and (code := self._code(value)) >= 0:
            return replace(self, missing=code)
        return replace(self, listed=(*self.listed, value), missing=len(self))

    def in_runs(self, edges: list[int]) -> "Column":
        """Return a column of steps with bins of them. An empty value's step must stand alone."""
        column, missing = replace(self, edges=tuple(edges)), self.missing
        if missing is not None and self.steps is not None:
            is_step = missing < len(self.steps)
            missing = edges.index(self.steps.ticks[missing]) if is_step else len(column) - 1
        return replace(column, missing=missing)

    def __len__(self) -> int:
        return self.ordered + len(self.listed)

    @property
    def ordered(self) -> int:
        """Return the number of categories that are bins or steps."""
        return len(self.edges) - 1 if self.edges else len(self.steps or ())

    @property
    def is_time(self) -> bool:
        return self.steps is not None and self.steps.is_time

    @cached_property
    def categories(self) -> tuple[Value | date | None, ...]:
        if not self.edges:
            return (*(self.steps.series(self._ticks) if self.steps else ()), *self.listed)
        ends = map(as_text, map(self.steps.value, self.edges) if self.steps else self.edges)
        return (*(f"[{low}, {high})" for low, high in pairwise(ends)), *self.listed)

    @cached_property
    def numbers(self) -> Floats:
        """Return each category's number, or a bin's lower edge, or NaN if it has neither."""
        first = self.steps.numbers(self._ticks) if self.steps else self.edges[:-1]
        numbers = [value if type(value) in (int, float) else None for value in self.listed]
        return np.append(first, np.array(numbers, float))

    def column(self) -> pl.Series:
        """Return the categories as they are published: as text if their types differ."""
        kinds = {type(value) for value in self.categories if value is not None}
        if len(kinds) == 1 or kinds == {int, float}:
            return pl.Series(self.name, self.categories, strict=False)
        texts = [None if value is None else as_text(value) for value in self.categories]
        return pl.Series(self.name, texts)

    def describe(self) -> str:
        if self.steps:
            first, last = (as_text(self.steps.value(self.steps.ticks[end])) for end in (0, -1))
            is_odd = self.steps.kind == "decimal" and not self.steps.rounds_down
            return f"{first}..{last}" + f" in steps of {float(self.steps.step):g}" * is_odd
        if self.edges == (-np.inf, np.inf):
            return "the numbers"
        if self.edges:
            return f"[{as_text(self.edges[0])}, {as_text(self.edges[-1])})"
        values = [value for value in self.listed if value is not None]
        if len(values) > 2 and type(first_value := values[0]) is int:
            last_value = first_value + len(values) - 1
            if values == list(range(first_value, last_value + 1)):
                return f"{first_value}..{last_value}"
        return "{" + listing(map(as_text, values), most=8) + "}"

    def codes_of_numbers(self, numbers: Floats) -> Ints:
        """Return the step or the bin of each number, or -1."""
        if self.steps:
            places = self.steps.places(numbers)
            if not self.edges:
                return places
            numbers = np.where(places < 0, np.nan, places + self.steps.ticks.start)
        bins = np.searchsorted(self.edges, np.minimum(numbers, np.finfo(float).max), "right") - 1
        return np.where(bins < self.ordered, bins, -1)

    def code_in_spec(self, value: Any, place: str) -> int:
        """Return the category that a spec means. A bin goes by its label or its lower edge."""
        if (code := self._code(value)) < 0 and self.edges and not self.steps:
            lows = [*map(as_text, self.edges[:-1])]
            code = lows.index(as_text(value)) if as_text(value) in lows else -1
        if code < 0:
            advice = "Name a bin by its lower edge." if self.edges else "Use one of its values."
            raise InputError(
                f'{place}: {quoted(as_text(value))} is no category of "{self.name}", which covers '
                f"{self.describe()}.\n{advice}"
            )
        return code

    def matching(self, values: Iterable[Any], place: str) -> Mask:
        """Return whether each category is among a spec's values, or lies in one of its ranges.

        A range includes its ends, and follows the order of the categories. Without an end it runs
        to the first or the last category, but not on to the missing one.
        """
        matched = np.zeros(len(self), bool)
        end = self.ordered or len(self) - (self.missing == len(self) - 1)
        for value in values:
            span = value if isinstance(value, dict) else {"from": value, "to": value}
            first = self.code_in_spec(span["from"], place) if "from" in span else 0
            last = self.code_in_spec(span["to"], place) if "to" in span else end - 1
            if first > last:
                raise InputError(
                    f'{place}: a range of "{self.name}" ends before it starts.\nSwap from and to.'
                )
            matched[first : last + 1] = True
        return matched

    @cached_property
    def code_of_text(self) -> dict[str, int]:
        """Return the codes of the bins and the listed values, by their plain spelling."""
        named = self.categories if self.edges else self.listed
        pairs = enumerate(named, len(self) - len(named))
        return {plain(as_text(value)): code for code, value in pairs if value is not None}

    @property
    def _ticks(self) -> Ints:
        ticks = self.steps.ticks if self.steps else range(0)
        return (
            np.array(self.edges[:-1], np.int64)
            if self.edges
            else np.arange(ticks.start, ticks.stop)
        )

    def _code(self, value: Value) -> int:
        text = plain(as_text(value))
        if self.steps and (place := self.steps.place_of(text)) >= 0:
            tick = self.steps.ticks[place]
            return int(np.searchsorted(self.edges, tick, "right")) - 1 if self.edges else place
        return self.code_of_text.get(text, -1)
