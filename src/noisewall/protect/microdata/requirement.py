"""What every class must meet: k records, and perhaps l-diversity and t-closeness."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, Mask, rank
from noisewall.errors import InputError
from noisewall.protect.arguments import ABOVE_ZERO, check_choice, check_whole
from noisewall.protect.microdata import diversity
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.spec.options import number_within

_DISTANCES = {"equal": diversity.equal_t, "ordered": diversity.ordered_t}
_ROUNDING = 1e-12  # three equally common values must count as an entropy l of 3


@dataclass(frozen=True)
class Requirement:
    """The parameters of k-anonymity, l-diversity and t-closeness, as `generalise` takes them."""

    k: int
    sensitive: list[Sensitive]
    l: float | None = None  # noqa: E741
    entropy: bool = False
    c: float | None = None
    t: float | None = None
    distance: str | None = None

    def __post_init__(self) -> None:
        if bool(self.sensitive) != (self.l is not None or self.t is not None):
            raise InputError("--sensitive goes with --l or --t.\nGive both, or neither.")
        if self.l is None and (self.entropy or self.c is not None):
            raise InputError("--entropy and --c say how --l is measured.\nGive --l too.")
        if self.entropy and self.c is not None:
            raise InputError("--entropy and --c are two ways to measure --l.\nChoose one.")
        if self.l is not None:
            (number_within if self.entropy else check_whole)("--l", self.l, 1, 2**40)
        if self.c is not None:
            number_within("--c", self.c, ABOVE_ZERO, 1e100)
        if self.t is not None:
            number_within("--t", self.t, 0, 1)
        if self.distance is not None:
            check_choice("--distance", self.distance, list(_DISTANCES))
            if self.t is None:
                raise InputError("--distance says how --t is measured.\nGive --t too.")
        for column in self.sensitive:
            if self.distance == "ordered" and column.kind == "text":
                raise InputError(
                    f'the column "{column.name}" holds text, which has no order.\n'
                    "Recode it as numbers, or leave out --distance."
                )

    def settings(self) -> dict[str, Any]:
        """Return the parameters that were given, for the note."""
        given = {name: getattr(self, name) for name in ("k", "l", "c", "t", "distance")}
        given |= {"entropy": self.entropy or None}
        given |= {"sensitive": [column.name for column in self.sensitive] or None}
        return {name: value for name, value in given.items() if value is not None}

    def unreachable(self) -> InputError:
        """Return the error for when even one class of all records fails, which only l can cause."""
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
        """Return which classes meet it. Each of the records `rows` stands for `weights` like it.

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
                usual = "ordered" if column.kind == "numbers" else "equal"
                measure = _DISTANCES[self.distance or usual]
                met[large] &= measure(counts, totals) <= self.t + _ROUNDING
        return met

    def overall(self, rows: Ints, weights: Ints) -> list[Ints]:
        """Return the counts of each sensitive column's values among weighted records."""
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
