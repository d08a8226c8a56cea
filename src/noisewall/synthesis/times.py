"""The hour and the weekday of a time, which are variables of their own so that rhythms last."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.spec.column import Column
from noisewall.synthesis.columns import edges_of, ticks_in_a_day
from noisewall.synthesis.levels import Levels, Variable
from noisewall.synthesis.meter import Meter
from noisewall.synthesis.roundness import in_phase, number_in_phase

_DAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # of 1970
_TELLING = 0.1  # of an even share
_LEAST_DAYS = 14  # for a weekday to say anything that the date does not


@dataclass(frozen=True)
class Cycle:
    """The parts of a day or of a week."""

    cells: Column
    edges: Ints  # in ticks, from zero to the period

    def measure(self, meter: Meter, time: Variable, share: Fraction) -> Variable:
        """Return the part that a time lies in. A missing time has a further cell."""
        parts = np.arange(len(self.edges) - 1)
        quantity = meter.cycled(time.quantity, int(self.edges[-1]), self.edges[:-1], parts)
        if time.cells.missing is not None:
            flag = meter.cut(time.quantity, edges_of(time.cells), time.is_missing)
            quantity = quantity.plus(flag, len(parts))
        counted = Variable.counted(quantity, meter.count(quantity, self.cells, share))
        return replace(counted, is_ordered=True)

    def factor(self, time: Column, levels: Levels, own_levels: Levels) -> Floats | None:
        """Return the share of each level of a time that lies in each level of the cycle, or None
        if the one says next to nothing of the other."""
        table = np.zeros((len(levels), len(own_levels)))
        counts = self.shares(time) * levels.counts[:, None]
        np.add.at(table, np.ix_(levels.of_cell, own_levels.of_cell), counts)
        shares = table / table.sum(axis=1, keepdims=True)
        return shares.ravel() if np.ptp(shares, axis=0).max() > _TELLING / len(own_levels) else None

    def shares(self, time: Column) -> Floats:
        """Return the share of each cell of a time that lies in each of the cycle's cells."""
        edges, shares = edges_of(time)[:, None], np.zeros((len(time), len(self.cells)))
        below = number_in_phase(edges, int(self.edges[-1]), self.edges[:-1], self.edges[1:])
        shares[:, : len(self.edges) - 1] = np.diff(below, axis=0) / np.diff(edges, axis=0)
        if time.missing is not None:
            shares[time.missing] = np.arange(len(self.cells)) == self.cells.missing
        return shares


def cycles_of(column: Column) -> list[Cycle]:
    """Return the week and then the day, as far as a column's range and step show them."""
    if not (column.steps and (day := ticks_in_a_day(column))):
        return []
    steps, cycles = column.steps, []
    if len(steps) >= _LEAST_DAYS * day:
        cycles.append(Cycle(Column(f"weekday({column.name})", _DAYS), np.arange(8) * day))
    if day > 1:
        starts = {-((steps.offset - 3600 * hour) // steps.step) for hour in range(24)}
        edges = np.array(sorted({0, *starts, day}))
        hours = [int((steps.offset + tick * steps.step) // 3600) for tick in edges[:-1].tolist()]
        cycles.append(Cycle(Column(f"hour({column.name})", tuple(hours)), edges))
    if column.missing is None:
        return cycles
    return [Cycle(own.cells.with_missing(None), own.edges) for own in cycles]


def ticks_in_cycles(
    edges: Ints, cells: Array, parts: list[tuple[Cycle, Array]], random: np.random.Generator
) -> Ints:
    """Return a tick in each cell, which if it can lies in the row's part of each cycle."""
    starts = widths = np.zeros(len(cells), np.int64)
    for cycle, own in parts:
        known = np.minimum(own, len(cycle.edges) - 2)
        starts, widths = starts + cycle.edges[known], np.diff(cycle.edges)[known]
    period = int(parts[0][0].edges[-1])
    return in_phase(edges[cells], edges[cells + 1], period, starts, starts + widths, random)
