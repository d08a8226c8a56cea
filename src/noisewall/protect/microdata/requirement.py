"""What every class must meet: k records, and perhaps l-diversity and t-closeness."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, Mask, rank
from noisewall.errors import InputError
from noisewall.protect.microdata import diversity
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.protect.microdata.records import check_choice, check_share

_ROUNDING = 1e-12  # three equally common values must count as an entropy l of 3


@dataclass(frozen=True)
class Requirement:
    k: int
    sensitive: list[Sensitive]
    l: float | None = None  # noqa: E741
    entropy: bool = False
    c: float | None = None
    t: float | None = None
    distance: str | None = None

    def __post_init__(self) -> None:
        if bool(self.sensitive) != (self.l is not None or self.t is not None):
            raise InputError(
                "--sensitive goes with --l or --t.\nName the columns, and what they must meet."
            )
        if self.l is None and (self.entropy or self.c is not None):
            raise InputError("--entropy and --c say how --l is measured.\nGive --l too.")
        if self.entropy and self.c is not None:
            raise InputError("--entropy and --c are two ways to measure --l.\nChoose one.")
        if self.l is not None and not (1 <= self.l < 2**40 and (self.entropy or self.l % 1 == 0)):
            raise InputError(f"--l is {self.l:g}.\nGive a whole number from 1 up.")
        if self.c is not None and not 0 < self.c < math.inf:
            raise InputError(f"--c is {self.c:g}.\nGive a number above 0.")
        if self.t is not None:
            check_share("--t", self.t)
        if self.distance is not None:
            check_choice("--distance", self.distance, ("equal", "ordered"))
            if self.t is None:
                raise InputError("--distance says how --t is measured.\nGive --t too.")
        for column in self.sensitive:
            if self.distance == "ordered" and not column.is_number:
                raise InputError(
                    f'the column "{column.name}" holds text, which has no order.\n'
                    "Recode it as numbers, or leave out --distance."
                )

    def settings(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("l", "c", "t", "distance")}
        given |= {"entropy": self.entropy or None}
        given |= {"sensitive": [column.name for column in self.sensitive] or None}
        return {"k": self.k} | {name: value for name, value in given.items() if value is not None}

    def impossible(self) -> InputError:
        """For when even one class of all the records fails, which only l can cause."""
        facts = []
        for column in self.sensitive:
            counts = Histogram.tally(0 * column.codes, column.codes, np.ones_like(column.codes))
            fact = f'"{column.name}" has l = {diversity.distinct_l(counts)[0]:,}'
            if self.entropy:
                fact += f", or {diversity.entropy_l(counts)[0]:.4g} by entropy"
            if self.c is not None and self.l is not None:
                fact += f" and needs a c above {diversity.recursive_c(counts, int(self.l))[0]:.4g}"
            facts.append(fact)
        return InputError(
            f"no grouping reaches this diversity: over all the records, {'; '.join(facts)}.\n"
            "Ask for less."
        )

    def met(self, classes: Ints, rows: Ints, weights: Ints, overall: list[Ints]) -> Mask:
        """Which classes meet it. Each of the records `rows` stands for `weights` like it.

        `overall` counts each sensitive column's values in the file that will be published.
        """
        met = np.bincount(classes, weights) >= self.k
        if not (self.sensitive and met.any()):
            return met
        is_large = met[classes]
        classes, large = rank(classes[is_large])
        for column, totals in zip(self.sensitive, overall, strict=True):
            counts = Histogram.tally(classes, column.codes[rows[is_large]], weights[is_large])
            met[large] &= self._is_diverse(counts)
            if self.t is not None:
                met[large] &= self._distances(column, counts, totals) <= self.t + _ROUNDING
        return met

    def overall(self, rows: Ints, weights: Ints) -> list[Ints]:
        return [
            np.bincount(column.codes[rows], weights, len(column.values)).astype(np.int64)
            for column in self.sensitive
        ]

    def _is_diverse(self, counts: Histogram) -> Mask:
        if self.l is not None and self.entropy:
            return diversity.entropy_l(counts) >= self.l * (1 - _ROUNDING)
        if self.l is not None and self.c is not None:
            return diversity.recursive_c(counts, int(self.l)) < self.c
        return diversity.distinct_l(counts) >= (self.l or 1)

    def _distances(self, column: Sensitive, counts: Histogram, overall: Ints) -> Floats:
        is_ordered = column.is_number and self.distance != "equal"
        return (diversity.ordered_t if is_ordered else diversity.equal_t)(counts, overall)
