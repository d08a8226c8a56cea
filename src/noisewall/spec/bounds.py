"""Public limits on the records of each smallest unit."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from noisewall.compute.arrays import Floats, Histogram, Ints, Mask, sum_by
from noisewall.errors import InputError, counted
from noisewall.spec.geography import Geography
from noisewall.spec.model import BoundSection
from noisewall.spec.schema import Schema

# Above any count, yet small enough that sums and differences stay exact in floating point.
UNBOUNDED = float(2**40)


@dataclass(frozen=True)
class Bound:
    """A bound gives each leaf a least and a greatest number of records in some cells."""

    place: str  # in the spec
    cells: Mask
    section: BoundSection
    geography: Geography

    @classmethod
    def declared(
        cls, number: int, section: BoundSection, schema: Schema, geography: Geography
    ) -> "Bound":
        place = f"[[bounds]] number {number}"
        return cls(place, schema.matching(section.where, place), section, geography)

    def without_minimum(self) -> "Bound":
        return replace(self, section=self.section.model_copy(update={"at_least": None}))

    def low(self, leaves: range) -> Floats:
        return np.ceil(self._by_leaf(self.section.at_least, 0, leaves))

    def high(self, leaves: range) -> Floats:
        most = np.floor(self._by_leaf(self.section.at_most, UNBOUNDED, leaves))
        is_open = self._by_leaf(self.section.zero_unless, 1, leaves) > 0
        return np.minimum(most, UNBOUNDED) * is_open

    def _by_leaf(self, source: str | int | None, default: float, leaves: range) -> Floats:
        if isinstance(source, str):
            return self.geography.column(source, leaves).to_numpy().astype(float)
        return np.full(len(leaves), float(default if source is None else source))

    def counts(self, records: Histogram, leaves: range) -> Ints:
        """Return each leaf's records in the cells. `records` numbers the leaves from zero."""
        return sum_by(records.unit, records.count * self.cells[records.cell], len(leaves))

    def broken(self, records: Histogram, leaves: range) -> Mask:
        counts = self.counts(records, leaves)
        return (counts < self.low(leaves)) | (counts > self.high(leaves))

    def breach(self, units: int, first: int, count: int) -> InputError:
        """Return the error for so many leaves, of which the first has `count` records."""
        leaf = range(first, first + 1)
        limit = f"at most {self.high(leaf)[0]:,.0f}"
        if count < self.low(leaf)[0]:
            limit = f"at least {self.low(leaf)[0]:,.0f}"
        return InputError(
            f"{self.place}: the records break this bound in {counted(units, 'unit')}. "
            f"In {self.geography.describe(first)} it asks for {limit}, and there are "
            f"{count:,}.\nCorrect the records, the bound, or its geography column."
        )


def check_compatible(bounds: tuple[Bound, ...], schema: Schema, geography: Geography) -> None:
    """Refuse a bound that asks for more records than a bound around it allows."""
    for inner, outer in product(bounds, repeat=2):
        inside, around = _on_examples(schema, inner, outer)
        if (inside & ~around).any():
            continue
        found = [
            run.start + np.flatnonzero(inner.low(run) > outer.high(run) * inside.any())
            for run in geography.runs_of_leaves()
        ]
        if len(leaves := np.concatenate(found)) == 0:
            continue
        first = range(leaves[0], leaves[0] + 1)
        other, allowed = "it" if outer is inner else outer.place, outer.high(first)[0]
        if not inside.any():
            other, allowed = "[[impossible]]", 0
        raise InputError(
            f"{inner.place}: the bounds contradict each other in {counted(len(leaves), 'unit')}. "
            f"In {geography.describe(leaves[0])} it asks for at least {inner.low(first)[0]:,.0f}, "
            f"but {other} allows at most {allowed:,.0f}.\n"
            "Correct the bound, or the geography column that it names."
        )


def _on_examples(schema: Schema, *bounds: Bound) -> list[Mask]:
    """Return which of the same cells each bound has, with a cell for every way they can overlap."""
    if not schema.is_wide:
        return [bound.cells for bound in bounds]
    masks: dict[int, list[Mask]] = {}
    for bound in bounds:
        for index, mask in schema.condition(bound.section.where, bound.place).items():
            masks.setdefault(index, []).append(mask)
    cells = schema.wide.examples(masks)
    return [bound.cells[cells] for bound in bounds]
