"""Holding a release consistent with an earlier one, which is public and costs nothing to read."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Histogram, Ints, add_by
from noisewall.compute.pieces import StoredCounts
from noisewall.errors import InputError, listing, log
from noisewall.io.locations import Location, is_uri, locate
from noisewall.io.storage import stored_json
from noisewall.privacy.mechanisms.counts import PrivateCounts
from noisewall.releases.measurements.folder import STATEMENT, STATEMENT_VERSION, check_finished
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.bounds import Bound
from noisewall.spec.facts import Earlier, Facts
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import DataSection
from noisewall.spec.schema import Marginal, Schema
from noisewall.spec.spelling import as_text

_PLACE = "[consistent_with]"
_QUOTED = (
    "name",
    "private",
    "rho",
    "epsilon",
    "delta",
    "charged",
    "neighbors",
    "protected_unit",
    "invariants",
    "consistent_with",
    "max_rows",
    "holds_up_to",
    "weights",
    "households",
    "joint",
)


@dataclass(frozen=True)
class EarlierRelease:
    """The release that [consistent_with] names."""

    folder: Location
    facts: Facts  # of the later release, with `earlier` set
    table: Marginal  # of the attributes that both have

    @classmethod
    def named_in(cls, loaded: LoadedSpec, facts: Facts, private: bool) -> "EarlierRelease | None":
        """Open the earlier release of a spec, if it has one, and check that it can be kept."""
        if (section := loaded.spec.consistent_with) is None:
            return None
        folder = locate(section.release)
        if not is_uri(section.release):
            folder = (loaded.folder / section.release).resolve()
        with blaming(f"{loaded.name}, {_PLACE}"):
            earlier = Measurements.completed(folder)
            check_finished(folder)
            if private and not earlier.private:
                raise InputError(
                    f"{folder} was made with a seed, so its counts are not protected.\n"
                    "Name a private release."
                )
            if not earlier.facts.geography.has_units_of(facts.geography):
                raise InputError(f"{folder} has other levels or units.\nUse its geography.")
            if earlier.facts.spec.period != facts.spec.period:
                raise InputError(
                    f"{folder} is of another period.\nName it as [estimate] prior instead."
                )
            shared = _shared_attributes(earlier.facts.schema, facts.schema)
            table = facts.schema.marginal(shared)
            if not all(table.refines(invariant.marginal) for invariant in facts.invariants):
                raise InputError(
                    f"an invariant counts by more than {folder} does, and could contradict it.\n"
                    "Keep only the invariants of the earlier release."
                )
        if earlier.plan.by_tables and not earlier.plan.measures_cells(shared):
            log.warning(
                "%s did not measure %s together in its smallest units, and this release keeps its "
                "counts by all of them. Relations that it only assumed stay assumed.",
                *(folder, listing(shared)),
            )
        with stored_json(
            folder / STATEMENT, STATEMENT_VERSION, "Restore it from a copy."
        ) as statement:
            quoted = {key: statement[key] for key in _QUOTED if key in statement}
        return cls(folder, replace(facts, earlier=Earlier(shared, quoted)), table)

    def count(self, kernel: PrivateCounts) -> StoredCounts:
        """Return its counts by leaf and row, once they are known to keep the later invariants."""
        with blaming(_PLACE):
            by_depth = kernel.count_earlier(self._coarse_facts(), self.folder)
        for index, invariant in enumerate(self.facts.invariants):
            rows = invariant.marginal.row_of_cell[self.table.first_cell]
            if not kernel.has_invariant(index, partial(_by_rows, by_depth[invariant.depth], rows)):
                raise InputError(
                    f"{_PLACE}: {self.folder} does not have the counts of [[invariants]] number "
                    f"{index + 1}.\nUse the same records, and keep only the invariants of the "
                    "earlier release."
                )
        return by_depth[-1]

    def _coarse_facts(self) -> Facts:
        """Return facts whose cells are the table's rows, with what the bounds imply for them."""
        schema, table = self.facts.schema, self.table
        attributes = tuple(schema.dimensions[index] for index in table.attributes)
        positions = np.zeros(len(table), np.int64)
        for index, attribute in zip(table.attributes, attributes, strict=True):
            positions = positions * len(attribute) + schema.codes(index, table.first_cell)
        bounds: list[Bound] = []
        for bound in self.facts.bounds:
            at_least = bound.section.model_copy(update={"at_most": None, "zero_unless": None})
            touched = add_by(table.row_of_cell, bound.cells) > 0
            within = add_by(table.row_of_cell, ~bound.cells) == 0
            bounds.append(replace(bound, cells=touched, section=at_least))
            bounds.append(replace(bound.without_minimum(), cells=within))
        spec = self.facts.spec.model_copy(update={"data": DataSection()})
        return Facts(spec, Schema(attributes, positions), self.facts.geography, tuple(bounds), ())


def _by_rows(counts: StoredCounts, rows: Ints, units: range) -> Histogram:
    return counts.read(units).regroup(new_cell=rows)


def _shared_attributes(earlier: Schema, later: Schema) -> tuple[str, ...]:
    """Return the earlier release's attributes that the later one has, as such or as groupings."""
    own = {dimension.name: dimension for dimension in later.dimensions}
    shared = [attribute for attribute in earlier.attributes if attribute.name in own]
    for attribute in shared:
        theirs, ours = (
            {"" if value is None else as_text(value) for value in side.categories}
            for side in (attribute, own[attribute.name])
        )
        if theirs != ours:
            raise InputError(
                f'"{attribute.name}" has other categories in the earlier release: '
                f"{listing(sorted(theirs ^ ours))} are in only one of them.\nGive the finer "
                "attribute another name, and declare the earlier one under [groupings]."
            )
    return tuple(attribute.name for attribute in shared)
