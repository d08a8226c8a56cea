"""The first measurements: each column alone, and then its hour, its weekday or a difference."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Ints, Mask
from noisewall.synthesis.columns import edges_of
from noisewall.synthesis.differences import MAX_DIFFERENCES, Difference, measure_differences
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.levels import LONG, Levels, Variable
from noisewall.synthesis.marginals import Clique, Rule
from noisewall.synthesis.meter import Meter, Quantity
from noisewall.synthesis.ranges import MOST_SPENT, measure_range
from noisewall.synthesis.times import Cycle, cycles_of

_CELLS_OF_A_RANGE = 50  # as it counts when the budget is shared out
_WAYS = 4.4  # The model should have room for a table of so many long variables.
_FEWEST_LEVELS = 8
_AT_MOST = Fraction(9, 10)  # of the budget, however many further measurements the records call for


@dataclass(frozen=True)
class Variables:
    """The spec's columns, and after them what is worked out from those."""

    layout: SynthesisSchema
    each: list[Variable]
    differences: list[Difference]
    cycles: dict[int, tuple[int, Cycle]]  # by the variable's place: its column's, and the cycle

    @classmethod
    def measured(cls, meter: Meter, layout: SynthesisSchema, share: Fraction) -> "Variables":
        """Spend `share` on the columns, and more where they are wide ranges or times."""
        columns, power = layout.columns, 1 / 2 if meter.pure else 2 / 3

        def part(cells: int) -> int:  # These parts give the least sum of absolute errors.
            return round(4 * cells**power)

        parts = [part(_CELLS_OF_A_RANGE if own.is_wide else len(own)) for own in columns]
        wide, cycles = sum(own.is_wide for own in columns), [cycles_of(c.whole) for c in columns]
        ranges = wide * (MOST_SPENT - 1) + min(wide // 2, MAX_DIFFERENCES) * MOST_SPENT
        further = sum(part(len(cycle.cells)) for own in cycles for cycle in own)
        most = sum(parts) + further + part(_CELLS_OF_A_RANGE) * ranges
        unit = share / sum(parts)
        unit = min(unit, _AT_MOST / most) if most > sum(parts) else unit
        each = []
        for column, place, own in zip(columns, layout.places, parts, strict=True):
            steps = column.whole.steps
            quantity = Quantity({place: 1}, steps.ticks.start if steps else 0)
            if column.is_wide:
                each.append(measure_range(meter, quantity, column.whole, column.cuts, unit * own))
            else:
                found = meter.count(quantity, column.attribute, unit * own)
                each.append(Variable.counted(quantity, found))
        pairs = [*measure_differences(meter, layout, each, unit * part(_CELLS_OF_A_RANGE))]
        each += [variable for _, variable in pairs]
        made = cls(layout, each, [difference for difference, _ in pairs], {})
        for place, own_cycles in enumerate(cycles):
            for cycle in own_cycles if place not in made.sums else ():
                made.cycles[len(each)] = place, cycle
                each.append(cycle.measure(meter, each[place], unit * part(len(cycle.cells))))
        return made

    @property
    def names(self) -> list[str]:
        return [own.cells.name for own in self.each]

    @property
    def sums(self) -> set[int]:
        """Return the columns that are made by adding a difference to another."""
        return {own.second for own in self.differences if own.is_tight}

    @property
    def total(self) -> float:
        weights = [1 / max(own.variances.sum(), 1e-9) for own in self.each]
        return max(float(np.average([own.observed.sum() for own in self.each], weights=weights)), 1)

    def levels(self, noise: float, max_cells: int) -> list[Levels]:
        """Merge cells to suit later measurements with noise of this standard deviation."""
        levels, total = [], self.total
        long = sum(own.cells.ordered > LONG or own.shape is not None for own in self.each)
        most = max(max_cells ** (1 / min(long + 1, _WAYS)), _FEWEST_LEVELS)
        for place, own in enumerate(self.each):
            kinds = own.is_missing.astype(np.int64)
            if place in self.sums:  # The model need only say whether it is missing.
                levels.append(Levels(kinds, own.counts))
                continue
            if place < len(self.layout.columns):
                kinds = self.layout.kinds(place)[self._declared_cells(place)]
            levels.append(Levels.of(own, kinds, total, noise, most))
        return levels

    def rules(self, levels: list[Levels]) -> list[Rule]:
        def marked(place: int, cells: Mask) -> Mask:
            return levels[place].sums(cells[self._declared_cells(place)] * 1) > 0

        return [{place: marked(place, rule[place]) for place in rule} for rule in self.layout.rules]

    def sources(self, place: int) -> set[int]:
        """Return the columns that a variable is worked out from."""
        for own in self.differences:
            if own.own == place:
                return {own.first, own.second}
        return {self.cycles[place][0] if place in self.cycles else place}

    def is_time_with_cycle(self, pair: Clique) -> bool:
        return pair[1] in self.cycles and self.cycles[pair[1]][0] == pair[0]

    def loose_differences(self, clique: Clique) -> list[Difference]:
        """Return those in a clique that the rows are made to fit only afterwards."""
        return [own for own in self.differences if own.own in clique and not own.is_tight]

    def is_useful(self, clique: Clique) -> bool:
        """Return whether a clique is worth room in the model.

        A difference follows from its columns, so it is measured against one other variable.
        """
        loose = self.loose_differences(clique)
        ends = {end for own in loose for end in (own.first, own.second)}
        return not loose or (len(clique) - len(loose) <= 1 and ends.isdisjoint(clique))

    def _declared_cells(self, place: int) -> Ints:
        """Return a cell of the schema for each of a variable's, which the rules treat alike."""
        return self.layout.cells_at(place, edges_of(self.each[place].cells)[:-1])
