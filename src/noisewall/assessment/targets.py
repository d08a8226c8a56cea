"""The spec's targets, and the errors that each of them limits."""

import numpy as np

from noisewall.assessment.tabulated import Tabulated, difference, published_at
from noisewall.compute.arrays import Floats, Histogram, add_by
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts
from noisewall.spec.rules import invariant_attributes


class Target:
    """One of the spec's `[[targets]]`, with the true counts of its table.

    Attributes:
        units: Those that it applies to.
        source: The smallest table at its level that sums to its own, if one does.
        withheld: The table that would do so but for its `down_to`, if no other does.
    """

    def __init__(self, number: int, facts: Facts, places: list[Place], truth: Tabulated) -> None:
        spec = facts.spec
        self.number, self.section = number, (section := spec.targets[number])
        name = section.level
        if name not in spec.areas:
            name = facts.geography.levels[facts.geography.depth_of(name)]
        self.place = next(place for place in places if place.name == name)
        self.attributes = invariant_attributes(spec, section.table)
        self.table = facts.schema.marginal(self.attributes)
        self.truth = truth.table(self.place, self.table)
        self.sizes = add_by(self.truth.unit, self.truth.count, self.place.units)
        over = (-1 if section.measure == "count" else 0) if section.over is None else section.over
        self.over, self.units = over, np.flatnonzero(self.sizes > over)

        tables = {name: facts.schema.marginal(by) for name, by in spec.tables.items()}
        finer = [name for name, own in tables.items() if own.refines(self.table)]
        finer.sort(key=lambda name: len(tables[name]))
        self.source = next((own for own in finer if own in published_at(facts, self.place)), None)
        self.withheld = finer[0] if finer and self.source is None else None

    def describe(self) -> str:
        """Return the target in words."""
        section = self.section
        units = self.place.name + (f" over {section.over:,}" if section.over is not None else "")
        by = " and ".join(self.attributes)
        if section.measure == "count":
            return f"{units}: {f'each count by {by}' if by else 'total'} within {section.within:g}"
        return f"{units}: largest share by {by} within {section.within:g} points"

    def errors(self, released: Histogram) -> Floats:
        """Return each unit's error in a release of the table.

        It is that of its worst count, or of its largest share in points.
        """
        true, count = self.truth, self.place.units
        errors = np.zeros(count)
        if self.section.measure == "count":
            gaps = difference(released, true)
            np.maximum.at(errors, gaps.unit, np.abs(gaps.count))
            return errors[self.units]
        order = np.lexsort((-true.count, true.unit))
        largest = order[np.flatnonzero(np.diff(true.unit[order], prepend=-1))]
        units, cells = true.unit[largest], true.cell[largest]
        totals = np.maximum(add_by(released.unit, released.count, count)[units], 1)
        true_shares = true.count[largest] / self.sizes[units]
        errors[units] = 100 * np.abs(released.at(units, cells) / totals - true_shares)
        return errors[self.units]
