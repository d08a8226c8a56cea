"""Columns of text as indicators of declared categories. Each row is coded by its own values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask, is_missing
from noisewall.errors import ArgumentError, quoted
from noisewall.spec.spelling import as_text, value_key

_EMPTY = "(empty)"


@dataclass(frozen=True)
class Indicators:
    """The columns of X, and the labels of those that have categories. Pickles name this class.

    An empty value has the label "". With `has_reference`, each first category has no indicator.
    """

    columns: tuple[str, ...]
    labels: dict[str, tuple[str, ...]]
    has_reference: bool

    @classmethod
    def declared(cls, given: Any, columns: Sequence[str], has_reference: bool) -> "Indicators":
        """Check the argument `categories`. Like `bounds`, it may have columns that X lacks."""
        if not (isinstance(given, Mapping) and columns):
            raise ArgumentError(
                "categories goes by column.\nPass a data frame with named columns, and give a dict "
                'such as categories={"job": ["farm", "shop"]}.'
            )
        labels = {}
        for column in (own for own in columns if own in given):
            values = given[column] if isinstance(given[column], list | tuple | range) else ()
            labels[column] = own = tuple(map(_label, values[:100_000]))
            if not 2 <= len(own) == len(set(map(value_key, own))):
                raise ArgumentError(
                    f"the categories of {quoted(column)} are not a list of two or more different "
                    "values.\nWrite out all that could occur, without looking at the records."
                )
        return cls(tuple(columns), labels, has_reference)

    @property
    def numeric(self) -> list[str]:
        return [column for column in self.columns if column not in self.labels]

    @property
    def names(self) -> list[str]:
        """Return a name for each number and each indicator, in the order of X."""
        names = []
        for column in self.columns:
            labels = self.labels.get(column, ())[self.has_reference :]
            names += [f"{column} = {label or _EMPTY}" for label in labels] or [column]
        return names

    @property
    def is_numeric(self) -> Mask:
        sizes = [len(self.labels.get(own, ())[self.has_reference :]) or 1 for own in self.columns]
        return np.repeat([column not in self.labels for column in self.columns], sizes)

    def expanded(self, frame: Any, numbers: Floats, drops: bool) -> tuple[Floats, Mask]:
        """Return the `numbers` with the indicators among them, and which rows have all of theirs
        declared. Unless the caller `drops` the others, they are refused."""
        values = np.zeros((len(frame), len(is_numeric := self.is_numeric)))
        values[:, is_numeric] = numbers
        known, places = np.ones(len(frame), bool), np.flatnonzero(~is_numeric)
        for column, labels in self.labels.items():
            codes = _codes(column, frame[column].to_list(), labels, drops)
            own, places = np.split(places, [len(labels) - self.has_reference])
            values[:, own] = codes[:, None] == np.arange(self.has_reference, len(labels))
            known &= codes >= 0
        return values, known


def _codes(column: str, values: list[Any], labels: Sequence[str], drops: bool) -> Ints:
    """Return each value's place among the labels, or -1."""
    texts = [value if type(value) is str else _label(value) for value in values]
    declared = {value_key(label): code for code, label in enumerate(labels)}
    codes = {text: declared.get(value_key(text), -1) for text in dict.fromkeys(texts)}
    for text, code in codes.items():
        if code < 0 and not drops:
            found, entry = (f"the value {quoted(text)}", "it") if text else ("empty values", "None")
            raise ArgumentError(
                f"X has {found} in the column {quoted(column)}, whose categories lack it.\n"
                f'Add {entry} to them, or for a fit set unknown = "drop" under [data] in a spec.'
            )
    return np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))


def _label(value: Any) -> str:
    return "" if is_missing(value) else as_text(value)
