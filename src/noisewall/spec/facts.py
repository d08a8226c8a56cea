"""Everything that is public before a record is read."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.arrays import Floats
from noisewall.spec.bounds import Bound, check_compatible
from noisewall.spec.geography import Geography
from noisewall.spec.model import Spec
from noisewall.spec.rules import invariant_attributes
from noisewall.spec.schema import Marginal, Schema


@dataclass(frozen=True)
class Invariant:
    """A table that is exact at `depth` and above it."""

    attributes: tuple[str, ...]
    depth: int
    marginal: Marginal


@dataclass(frozen=True)
class Facts:
    spec: Spec
    schema: Schema
    geography: Geography
    bounds: tuple[Bound, ...]
    invariants: tuple[Invariant, ...]

    @classmethod
    def of(cls, spec: Spec, schema: Schema, geography: Geography) -> "Facts":
        bounds = tuple(
            Bound.declared(number, section, schema, geography)
            for number, section in enumerate(spec.bounds, 1)
        )
        check_compatible(bounds, geography)
        invariants = []
        for section in spec.invariants:
            names = tuple(invariant_attributes(spec, section.table))
            depth = geography.depth_of(section.level)
            invariants.append(Invariant(names, depth, schema.marginal(names)))
        return cls(spec, schema, geography, bounds, tuple(invariants))

    def is_invariant(self, marginal: Marginal, depth: int) -> bool:
        """Whether an invariant already gives this table exactly."""
        return any(i.depth >= depth and i.marginal.refines(marginal) for i in self.invariants)

    def has_shape_of(self, other: "Facts") -> bool:
        """Whether both have the same units and cells."""
        paths = [pl.DataFrame(f.geography.paths(f.geography.lowest)) for f in (self, other)]
        return (
            self.schema.attributes == other.schema.attributes
            and np.array_equal(self.schema.positions, other.schema.positions)
            and paths[0].equals(paths[1])
        )

    def size_hints(self, depth: int) -> Floats:
        """The hint of each unit, or else its number of leaves."""
        geography, column = self.geography, self.spec.estimate.size_hint
        if column is None:
            return np.diff(geography.starts(depth, geography.lowest)).astype(float)
        hints = geography.leaves[column].to_numpy().astype(float)
        return geography.add_up(hints, depth, geography.lowest)
