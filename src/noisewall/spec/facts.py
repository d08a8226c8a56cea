"""Everything that is public before a record is read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, classify, narrow
from noisewall.privacy import guarantee
from noisewall.privacy.budget import Budget, Unit, exact
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit, smallest
from noisewall.spec.bounds import Bound, check_compatible
from noisewall.spec.geography import Geography
from noisewall.spec.model import Spec
from noisewall.spec.rules import invariant_attributes
from noisewall.spec.schema import Marginal, Schema
from noisewall.spec.spelling import as_text, plain

_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class ExactTable:
    """An invariant makes this table exact at `depth` and above it."""

    attributes: tuple[str, ...]
    depth: int
    marginal: Marginal


@dataclass(frozen=True)
class Earlier:
    """Every unit keeps the table of these attributes that an earlier release published."""

    attributes: tuple[str, ...]
    statement: dict[str, Any]  # what its own privacy statement says of its loss

    @property
    def guarantee(self) -> Guarantee:
        return stated_guarantee(self.statement)


def stated_guarantee(statement: dict[str, Any]) -> Guarantee:
    """Return the guarantee of a release's `privacy.json`, with those of the releases before it."""
    unit: Unit = "rho" if "rho" in statement else "epsilon"
    budget = Budget(unit, exact(statement[unit]), statement["neighbors"])
    kind = "person" if "max_rows" in statement else statement.get("protected_unit", "record")
    of_households = statement.get("households", {}).get("invariants", [])
    invariants = tuple(
        guarantee.Invariant(tuple(own["table"]), own["level"], own.get("of", of))
        for of, listed in (("records", statement["invariants"]), ("households", of_households))
        for own in listed
    )
    own = replace(Guarantee.of(stated_unit(kind), budget), invariants=invariants)
    own = replace(own, splits=smallest(statement.get("holds_up_to", {}).items()))
    is_total = "charged" in statement or "consistent_with" not in statement
    return own if is_total else own + stated_guarantee(statement["consistent_with"])


def stated_unit(kind: Any) -> PrivacyUnit:
    """Return the unit of privacy of a published folder. It names no key, so the kind stands in."""
    return PrivacyUnit(kind, None if kind == "record" else kind)


@dataclass(frozen=True)
class Facts:
    spec: Spec
    schema: Schema
    geography: Geography
    bounds: tuple[Bound, ...]
    invariants: tuple[ExactTable, ...]
    earlier: Earlier | None = None

    @classmethod
    def of(cls, spec: Spec, schema: Schema, geography: Geography) -> "Facts":
        bounds = tuple(
            Bound.declared(number, section, schema, geography)
            for number, section in enumerate(spec.bounds, 1)
        )
        check_compatible(bounds, schema, geography)
        invariants = []
        for section in spec.invariants:
            names = tuple(invariant_attributes(spec, section.table))
            depth = geography.depth_of(section.level)
            invariants.append(ExactTable(names, depth, schema.marginal(names)))
        return cls(spec, schema, geography, bounds, tuple(invariants))

    def on(self, geography: Geography) -> "Facts":
        """Return the same facts on an equal geography."""
        bounds = tuple(replace(bound, geography=geography) for bound in self.bounds)
        return replace(self, geography=geography, bounds=bounds)

    def deepest(self, table: str) -> int:
        """Return the lowest depth at which a table is published."""
        level = self.spec.table_sections[table].down_to
        return self.geography.lowest if level is None else self.geography.depth_of(level)

    def tables_at(self, depth: int | None) -> dict[str, list[str]]:
        """Return the tables of a level. None stands for areas, which have the lowest level's."""
        depth = self.geography.lowest if depth is None else depth
        return {name: by for name, by in self.spec.tables.items() if self.deepest(name) >= depth}

    @cached_property
    def places(self) -> dict[int, tuple[int, Ints]]:
        """Return the attributes that list the units of a level, such as a place of work.

        Each has that level's depth, and each category's unit or -1.
        """
        found, geography = {}, self.geography
        for index, attribute in enumerate(self.schema.attributes):
            for depth in geography.depths[1:]:
                if not (size := geography.size(depth)) / 2 <= len(attribute) <= 2 * size:
                    continue
                names = geography.paths(depth)[-1]
                unit_of = {plain(name): unit for unit, name in enumerate(names)}
                texts = ("" if own is None else as_text(own) for own in attribute.categories)
                units = np.array([unit_of.get(plain(text), -1) for text in texts])
                if len(unit_of) == size and (units >= 0).mean() > 0.5:
                    found[index] = depth, units
        return found

    def is_invariant(self, marginal: Marginal, depth: int) -> bool:
        """Return whether an invariant already gives this table exactly."""
        return any(i.depth >= depth and i.marginal.refines(marginal) for i in self.invariants)

    def is_fixed(self, marginal: Marginal, depth: int) -> bool:
        """Return whether an invariant or an earlier release already gives this table."""
        kept = self.earlier and self.schema.marginal(self.earlier.attributes).refines(marginal)
        return bool(kept) or self.is_invariant(marginal, depth)

    @cached_property
    def closures(self) -> list[tuple[Array, Mask]]:
        """Return, for each depth, which bounds allow no records in each unit.

        Units that agree on this share a pattern. A depth has each unit's pattern, and a mask by
        pattern and bound.
        """
        geography = self.geography

        def open_bits(leaves: range) -> Array:
            is_open = np.array([bound.high(leaves) > 0 for bound in self.bounds], bool)
            return np.packbits(is_open.reshape(-1, len(leaves)).T, axis=1)

        bits = np.concatenate([*map(open_bits, geography.runs_of_leaves())])
        by_depth: list[tuple[Array, Mask]] = []
        for depth in reversed(geography.depths):
            if by_depth:
                bits = np.bitwise_or.reduceat(bits, geography.starts(depth, depth + 1)[:-1])
            pattern, distinct = _distinct_rows(bits)
            by_depth.append((pattern, np.unpackbits(distinct, 1, len(self.bounds)) == 0))
        return by_depth[::-1]

    def open_cells(self, depth: int) -> Iterator[Mask]:
        """Yield, for each of the level's patterns, the cells that no bound forces to zero."""
        for closed in self.closures[depth][1]:
            is_open = np.ones(len(self.schema), bool)
            for bound in compress(self.bounds, closed):
                is_open &= ~bound.cells
            yield is_open

    def has_shape_of(self, other: "Facts") -> bool:
        """Return whether both have the same units and cells."""
        return (
            self.schema.attributes == other.schema.attributes
            and np.array_equal(self.schema.positions, other.schema.positions)
            and (not self.schema.is_wide or self.spec.impossible == other.spec.impossible)
            and self.geography.has_units_of(other.geography)
        )

    def size_hints(self, depth: int, units: range | None = None) -> Floats:
        """Return each unit's size hint, or else its number of leaves."""
        geography, column = self.geography, self.spec.estimate.size_hint
        starts = geography.starts(depth, geography.lowest, units)
        if column is None:
            return np.diff(starts).astype(float)
        hints = geography.column(column, range(starts[0], starts[-1])).to_numpy()
        return np.add.reduceat(hints, starts[:-1] - starts[0], dtype=float)


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    """Return each row's place among the distinct rows, and those rows, using little memory."""
    numbers: dict[bytes, int] = {}
    pieces = []
    for rows in np.split(table, range(_ROWS_AT_ONCE, len(table), _ROWS_AT_ONCE)):
        classes, firsts = classify(rows.T, len(rows))
        found = [numbers.setdefault(row.tobytes(), len(numbers)) for row in rows[firsts]]
        pieces.append(narrow(np.array(found))[classes])
    return np.concatenate(pieces), np.array([list(row) for row in numbers], np.uint8)
