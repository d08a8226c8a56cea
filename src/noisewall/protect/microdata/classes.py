"""Who looks like whom, under either meaning of a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Histogram, Ints, classify, rank
from noisewall.io.values import is_missing
from noisewall.protect.microdata.labels import ANY
from noisewall.protect.microdata.records import Coded, check_choice

MEANINGS = ("category", "wildcard")


@dataclass(frozen=True)
class Classes:
    """Records with equal quasi-identifiers, and the records that each class can be taken for."""

    of_record: Ints
    firsts: Ints  # a record of each class
    links: tuple[Any, Any] | None  # sparse: their product is 1 where two classes match

    @classmethod
    def of(cls, columns: Sequence[Ints], missing: str = "category") -> "Classes":
        """As a wildcard, the code 0 matches every other."""
        of_record, firsts = classify(columns, len(columns[0]))
        if missing == "category" or all(column.all() for column in columns):
            return cls(of_record, firsts, None)
        return cls(of_record, firsts, _links([column[firsts] for column in columns]))

    def members(self) -> Ints:
        return np.bincount(self.of_record)

    def sizes(self) -> Ints:
        """How many records match each class."""
        if self.links is None:
            return self.members()
        return self.links[0] @ (self.links[1] @ self.members())

    def histogram(self, values: Ints) -> Histogram:
        """How often each value occurs among them."""
        own = Histogram.tally(self.of_record, values, np.ones_like(values))
        if self.links is None:
            return own
        counts = (self.links[0] @ (self.links[1] @ _sparse(*own))).tocoo()
        return Histogram.tally(counts.row, counts.col, counts.data)


def quasi_codes(frame: pl.DataFrame, quasi: Sequence[str], missing: str) -> list[Ints]:
    """Codes for `Classes.of`. Values are equal only if they are spelt alike, as a reader sees."""
    check_choice("--missing", missing, MEANINGS)
    columns = [Coded.of(frame[name]) for name in quasi]
    if missing == "category":
        return [column.codes for column in columns]
    return [np.where(_is_wild(column.values)[column.codes], 0, column.codes) for column in columns]


def _is_wild(values: pl.Series) -> Any:
    return is_missing(values) | values.cast(pl.String).eq_missing(ANY).to_numpy()


def _links(columns: list[Ints]) -> tuple[Any, Any]:
    """Sets of seekers and of found classes, such that each matching pair is in exactly one.

    Every column splits a set into equal values, known values against wildcards, and wildcards
    against all. The pairs themselves could be too many to list.
    """
    seekers = found = np.arange(len(columns[0]))
    seeker_sets = found_sets = np.zeros_like(seekers)
    for column in columns:
        against_all = int(column.max()) + 1
        seeker_sets, found_sets = seeker_sets * (against_all + 1), found_sets * (against_all + 1)
        known = column[seekers] > 0
        by_value = seeker_sets + np.where(known, column[seekers], against_all)
        seeker_keys = np.concatenate((by_value, seeker_sets[known]))
        found_keys = np.concatenate((found_sets + column[found], found_sets + against_all))
        sets, keys = rank(np.concatenate((seeker_keys, found_keys)))
        sides = np.split(sets, [len(seeker_keys)])
        is_shared = np.all([np.bincount(side, minlength=len(keys)) for side in sides], axis=0)
        seekers = np.concatenate((seekers, seekers[known]))[is_shared[sides[0]]]
        found = np.tile(found, 2)[is_shared[sides[1]]]
        numbers = np.cumsum(is_shared) - 1
        seeker_sets, found_sets = (numbers[side[is_shared[side]]] for side in sides)
    return (
        _sparse(seekers, seeker_sets, np.ones_like(seekers)),
        _sparse(found_sets, found, np.ones_like(found)),
    )


def _sparse(rows: Ints, columns: Ints, values: Ints) -> Any:
    from scipy.sparse import csr_array  # slow to load, and only wildcards need it

    return csr_array((values, (rows, columns)))
