"""Public limits on the records of each smallest unit."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from noisewall.arrays import Floats, Histogram, Ints, Mask, sum_by
from noisewall.errors import InputError, counted
from noisewall.spec.geography import Geography
from noisewall.spec.model import BoundSection
from noisewall.spec.schema import Schema

# Above any count, yet small enough that sums and differences stay exact in floating point.
UNBOUNDED = float(2**40)


@dataclass(frozen=True)
class Bound:
    place: str  # in the spec
    cells: Mask
    low: Floats  # by leaf
    high: Floats

    @classmethod
    def declared(
        cls, number: int, section: BoundSection, schema: Schema, geography: Geography
    ) -> "Bound":
        def by_leaf(source: str | int | None, default: float) -> Floats:
            if isinstance(source, str):
                return geography.leaves[source].to_numpy().astype(float)
            return np.full(geography.size(geography.lowest), default if source is None else source)

        place = f"[[bounds]] number {number}"
        high = np.where(by_leaf(section.zero_unless, 1) > 0, by_leaf(section.at_most, UNBOUNDED), 0)
        low = by_leaf(section.at_least, 0).astype(float)
        cells = schema.matching(section.where, place)
        return cls(place, cells, np.ceil(low), np.floor(np.minimum(high, UNBOUNDED), dtype=float))

    def counts(self, leaves: Histogram) -> Ints:
        return sum_by(leaves.unit, leaves.count * self.cells[leaves.cell], len(self.low))

    def broken(self, leaves: Histogram) -> Mask:
        counts = self.counts(leaves)
        return (counts < self.low) | (counts > self.high)


def check_compatible(bounds: tuple[Bound, ...], geography: Geography) -> None:
    """Refuse a bound that asks for more records than a bound around it allows."""
    for inner, outer in product(bounds, repeat=2):
        if (inner.cells & ~outer.cells).any():
            continue
        allowed = outer.high * inner.cells.any()
        if len(leaves := np.flatnonzero(inner.low > allowed)) == 0:
            continue
        other = "it" if outer is inner else outer.place
        if not inner.cells.any():
            other = "[[impossible]]"
        raise InputError(
            f"{inner.place}: the bounds contradict each other in {counted(len(leaves), 'unit')}. "
            f"In {geography.describe(leaves[0])} it asks for at least {inner.low[leaves[0]]:,.0f}, "
            f"but {other} allows at most {allowed[leaves[0]]:,.0f}.\n"
            "Correct the bound, or the geography column that it names."
        )
