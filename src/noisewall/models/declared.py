"""Bounds and classes, which the caller declares and the records never shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, is_missing
from noisewall.errors import ArgumentError, listing, quoted
from noisewall.privacy.mechanisms.vectors import scaled

_MAX_BOUND = 1e100  # Its square is still a float.


@dataclass(frozen=True)
class Bounds:
    """The limits of each column of a matrix. Pickled models name this class and its fields.

    Columns are scaled to lie within -1 and 1. Zero stays zero, so sparse rows stay short.
    """

    low: Floats
    high: Floats

    @classmethod
    def declared(cls, name: str, given: Any, columns: int, names: Sequence[str] = ()) -> "Bounds":
        """Check the argument `name`, which is `(low, high)` or a dict of those by column."""
        if isinstance(given, Mapping):
            absent = [quoted(column) for column in names if column not in given]
            if absent or not names:
                raise ArgumentError(
                    f"{name} goes by column, and lacks {listing(absent or ['their names'])}.\n"
                    "Pass a data frame, and give (low, high) for each of its columns."
                )
        try:
            if isinstance(given, Mapping):
                given = zip(*(given[column] for column in names), strict=True)
            low, high = (np.broadcast_to(np.array(end, float), columns) for end in given)
        except (TypeError, ValueError, OverflowError):
            raise ArgumentError(
                f"{name} is missing, or is not (low, high) with a number for all columns or one "
                "for each.\nDeclare limits that you know without looking at the records."
            ) from None
        if not ((np.abs([low, high]) <= _MAX_BOUND).all() and (high - low >= 1 / _MAX_BOUND).all()):
            raise ArgumentError(
                f"{name} is empty or infinite for a column.\nGive a finite low below a finite high."
            )
        return cls(low, high)

    @property
    def origin(self) -> Floats:
        """Return the value of each column that is scaled to zero."""
        return np.clip(0, self.low, self.high)

    @property
    def extent(self) -> Floats:
        """Return the distance in each column that is scaled to one."""
        return np.maximum(self.high - self.origin, self.origin - self.low)

    def confine(self, values: Floats) -> Floats:
        """Clip values to the bounds. A missing value counts as their middle."""
        middle = (self.low + self.high) / 2
        return np.where(np.isnan(values), middle, np.clip(values, self.low, self.high))

    @property
    def scaled_ends(self) -> tuple[Floats, Floats]:
        """Return the low and the high bounds as the kernel scales them."""
        return scaled(self.low, self.low, self.high), scaled(self.high, self.low, self.high)


def declared_classes(given: Any) -> Array:
    """Check the declared labels, and return them sorted, as scikit-learn has them."""
    try:
        listed = [] if isinstance(given, str) else list(given)
        classes = np.array(sorted(set(listed)))
    except (TypeError, ValueError):
        listed, classes = [], np.zeros(0)
    if not 2 <= len(classes) == len(listed) or classes.ndim > 1 or any(map(is_missing, listed)):
        raise ArgumentError(
            "classes is missing, or is not a list of two or more different labels of one kind.\n"
            "Declare every label that could occur, without looking at the records."
        )
    return classes
