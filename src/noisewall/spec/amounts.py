"""A number that each record has, such as an income or a survey weight, and its public bounds."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array
from noisewall.spec.column import Column
from noisewall.spec.figures import AmountSection
from noisewall.spec.model import Spec

WEIGHT = "weight"


@dataclass(frozen=True)
class AmountColumn:
    """Its bounds, and every value inside noisewall, count in steps.

    Attributes:
        column: How it is read. Its listed values are the marks of a missing one.
        piece: The size of the pieces that a large contributor is split into, if it is.
    """

    column: Column
    low: int
    high: int
    step: Fraction
    piece: Fraction | None = None
    is_weight: bool = False

    @classmethod
    def declared(cls, name: str, section: AmountSection) -> "AmountColumn":
        marks = () if isinstance(section.missing, bool | None) else (section.missing,)
        column = Column(name, marks, stored_as=section.column).with_missing(None)
        step = section.exact_step
        low, high = (int(Fraction(str(end)) / step) for end in (section.low, section.high))
        return cls(
            column, low, high, step, (section.split and Fraction(str(section.split)) / step) or None
        )

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def centre(self) -> float:
        """Return what a sum is measured from. The middle of the bounds halves its noise."""
        return 0 if self.piece or self.is_weight else (self.low + self.high) / 2

    @property
    def reach(self) -> float:
        """Return how far a value can lie from the centre."""
        return max(self.high - self.centre, self.centre - self.low)

    def numbers(self, steps: Array) -> Array:
        """Return so many steps in the amount's own unit."""
        return steps * float(self.step.numerator) / self.step.denominator

    def series(self, name: str, steps: Array) -> pl.Series:
        """Return whole steps as they are published. NaN becomes null."""
        if self.step.denominator > 1:
            return pl.Series(name, self.numbers(steps), nan_to_null=True)
        whole = steps if self.step == 1 else np.multiply(steps, int(self.step))
        return pl.Series(name, whole).cast(pl.Int64, strict=False)


def amounts_of(spec: Spec) -> dict[str, AmountColumn]:
    """Return the weight, if there is one, and then the amounts."""
    found = {name: AmountColumn.declared(name, own) for name, own in spec.amounts.items()}
    if spec.weights is None:
        return found
    column = Column(WEIGHT, stored_as=spec.weights.column)
    return {WEIGHT: AmountColumn(column, 0, spec.weights.cap, Fraction(1), is_weight=True)} | found
