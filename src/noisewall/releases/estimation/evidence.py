"""The noisy measurements of a run of units, and the least-squares problem that they pose."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation.groups import Groups


class TileEvidence(NamedTuple):
    """The noisy values of a run of units, counted from its first. See `LevelLayout`."""

    values: Floats
    variance: Floats  # [query, unit]
    offsets: Ints
    pattern: Ints
    rows: Array
    query_of_row: Array
    place: Array

    def totals(self, used: Mask | None = None) -> tuple[Floats, Floats]:
        """Return each unit's total, as the weighted mean of its queries, and the precision."""
        widths = np.diff(self.offsets)
        sums = np.zeros(widths.shape)
        sums[widths > 0] = np.add.reduceat(self.values, self.offsets[:, :-1][widths > 0])
        precision = (widths > 0) / (self.variance * np.maximum(widths, 1))
        if used is not None:
            precision *= used[:, None]
        whole = precision.sum(axis=0)
        return (precision * sums).sum(axis=0) / np.where(whole > 0, whole, 1), whole


@kernel
def measured_alone(
    evidence: TileEvidence, units: Ints, columns: int, measured: Groups
) -> tuple[Floats, Floats]:
    """Return each cell's weighted mean of the measurements of it alone, and their precision."""
    mean, precision = np.zeros((len(units), columns)), np.zeros((len(units), columns))
    for row, unit in enumerate(units):
        for index, group in enumerate(measured.ids):
            if measured.starts[index + 1] - measured.starts[index] == 1:
                column = measured.members[measured.starts[index]]
                value, variance = _measurement(evidence, unit, group)
                precision[row, column] += 1 / variance
                mean[row, column] += (value - mean[row, column]) / variance / precision[row, column]
    return mean, precision


@inner_kernel
def _measurement(evidence: TileEvidence, unit: int, group: int) -> tuple[float, float]:
    query, place = evidence.query_of_row[group], evidence.place[evidence.pattern[unit], group]
    value = evidence.values[evidence.offsets[query, unit] + place] if place >= 0 else 0.0
    return value, evidence.variance[query, unit]


@kernel
def pose(
    evidence: TileEvidence,
    units: Ints,
    columns: int,
    measured: Groups,
    limited: Groups,
    low: Floats,
    high: Floats,
    column_sums: Ints,
) -> tuple[Ints, Ints, Floats]:
    """Return the starts and members of a family's terms, and their low, high and softness.

    Those are a table by term and row. A measured group of one column is left out, and so are a
    measured total where the totals are fixed, and a limit that cannot bind.
    """
    rows, most = len(units), len(measured.ids) + len(limited.ids)
    starts = np.zeros(most + 1, np.int64)
    members = np.zeros(len(measured.members) + len(limited.members), np.int64)
    table = np.zeros((3, most, rows))  # low, high and softness
    totals_fixed = True
    for row in range(rows):
        totals_fixed &= low[row, 0] == high[row, 0]

    terms = 0
    for index, group in enumerate(measured.ids):
        inside = measured.members[measured.starts[index] : measured.starts[index + 1]]
        if len(inside) == 1 or (len(inside) == columns and totals_fixed):
            continue
        for row, unit in enumerate(units):
            value, table[2, terms, row] = _measurement(evidence, unit, group)
            table[0, terms, row] = table[1, terms, row] = value
        terms = _append(starts, members, terms, inside)

    for index in range(len(limited.ids) - 1, -1, -1):  # the total last, as it matters most
        group = limited.ids[index]
        inside = limited.members[limited.starts[index] : limited.starts[index + 1]]
        available = 0 if len(column_sums) else 1 << 39
        for column in inside[: len(column_sums)]:
            available += column_sums[column]
        binds = False
        for row in range(rows):
            binds |= low[row, group] > 0 or 0 < high[row, group] < available
            table[0, terms, row], table[1, terms, row] = low[row, group], high[row, group]
        if binds:
            terms = _append(starts, members, terms, inside)

    return starts[: terms + 1], members, table[:, :terms]


@inner_kernel
def _append(starts: Ints, members: Ints, terms: int, inside: Ints) -> int:
    for offset, column in enumerate(inside):
        members[starts[terms] + offset] = column
    starts[terms + 1] = starts[terms] + len(inside)
    return terms + 1
