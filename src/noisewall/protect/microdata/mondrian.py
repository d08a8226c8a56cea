"""Mondrian (LeFevre, DeWitt and Ramakrishnan 2006).

It cuts the records in two for as long as both halves meet the requirement. All the parts of one
depth are cut at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask, classify, owners, ranks, running_starts
from noisewall.io.values import as_text
from noisewall.protect.microdata.hierarchies import Hierarchy
from noisewall.protect.microdata.labels import MISSING, OR
from noisewall.protect.microdata.records import Microdata, as_floats
from noisewall.protect.microdata.requirement import Requirement
from noisewall.protect.values import Coded


@dataclass(frozen=True)
class Axis:
    """A column's distinct values in order. Equal numbers are one value, and missing is lowest."""

    codes: Ints  # of each record
    names: pl.Series  # of each value
    positions: Floats  # from 0 to 1

    def cuttable(self, codes: Ints, low: Ints, high: Ints) -> Ints:
        """Return keys for values between `low` and `high`. No cut may part equal keys."""
        return codes

    def labels(self, parts: Ints) -> pl.Series:
        """Return the description of each part, which is here the list of its values."""
        present = pl.DataFrame({"part": parts, "code": self.codes}).unique().sort("part", "code")
        names = present.select("part", name=self.names.fill_null(MISSING).gather(present["code"]))
        lists = names.group_by("part", maintain_order=True).agg("name")["name"]
        return lists.list.join(OR).replace(MISSING, None)

    def _ends(self, parts: Ints, among: Mask | bool = True) -> tuple[Ints, Ints]:
        """Return each part's least and greatest code. The least is `among` some of the records."""
        last, count = len(self.names) - 1, parts.max() + 1
        low, high = np.full(count, last), np.zeros(count, int)
        np.minimum.at(low, parts, np.where(among, self.codes, last))
        np.maximum.at(high, parts, self.codes)
        return low, high


class _Ranges(Axis):
    """Numbers or dates. A part is described by its least and its greatest."""

    def labels(self, parts: Ints) -> pl.Series:
        low, high = self._ends(parts, self.codes > 0)
        least, most = self.names.gather(low), self.names.gather(high)
        spans = most.zip_with(pl.Series(low >= high), "[" + least + ", " + most + "]")
        has_missing = np.bincount(parts, self.codes == 0) > 0
        return (spans + OR + MISSING).zip_with(pl.Series(has_missing), spans)


@dataclass(frozen=True)
class _Tree(Axis):
    """Values in the order of a hierarchy. A part is cut only between its highest branches."""

    groups: Ints  # by level and value, never falling
    group_names: pl.Series  # the same, level after level

    def cuttable(self, codes: Ints, low: Ints, high: Ints) -> Ints:
        return self.groups[self._common_level(low, high) - 1, codes]

    def labels(self, parts: Ints) -> pl.Series:
        low, high = self._ends(parts)
        return self.group_names.gather(self._common_level(low, high) * len(self.names) + low)

    def _common_level(self, low: Ints, high: Ints) -> Ints:
        return sum((level[low] != level[high] for level in self.groups), np.zeros_like(low))


def mondrian(
    records: Microdata, quasi: list[str], given: dict[str, Hierarchy], requirement: Requirement
) -> dict[str, pl.Series]:
    """Return the quasi-identifiers, with each value replaced by the description of its part."""
    axes = {name: _tree(given[name]) if name in given else _axis(records, name) for name in quasi}
    parts = _partition(list(axes.values()), requirement)
    return {name: axis.labels(parts).gather(parts) for name, axis in axes.items()}


def _axis(records: Microdata, name: str) -> Axis:
    if (ordered := records.ordered(name)) is None:
        column = records.coded(name)
        return Axis(column.codes, column.values, _scaled(column.codes))
    column = Coded.of(ordered)
    values, rows = as_floats(column.values), np.zeros(len(column.values), np.int64)
    rows[column.codes] = np.arange(len(records))
    written = as_text(records[name].gather(rows)).scatter(0, None)
    is_code = written.str.contains(r"^\d+$").fill_null(False)  # which keeps its leading zeros
    positions = np.nan_to_num((values - values[1]) / (values[-1] - values[1] or 1), nan=-1)
    return _Ranges(column.codes, written.zip_with(is_code, as_text(column.values)), positions)


def _scaled(codes: Ints) -> Floats:
    return np.arange(codes.max() + 1) / max(int(np.ptp(codes)), 1)


def _tree(hierarchy: Hierarchy) -> Axis:
    groups = [Coded.of(level).codes for level in hierarchy.levels]
    codes, firsts = classify((g[hierarchy.codes] for g in groups[::-1]), len(hierarchy.codes))
    values = hierarchy.codes[firsts]
    runs = np.array([np.cumsum(np.diff(group[values], prepend=0) != 0) for group in groups])
    names = [level.gather(values) for level in hierarchy.levels]
    return _Tree(codes, names[0], _scaled(codes), runs, pl.concat(names))


def _partition(axes: Sequence[Axis], requirement: Requirement) -> Ints:
    """Return each record's part. A part tries its columns from the widest down, at the median."""
    size = len(axes[0].codes)
    rows, ones = np.arange(size), np.ones(size, np.int64)
    overall = requirement.overall(rows, ones)
    if not requirement.met(0 * ones, rows, ones, overall)[0]:
        raise requirement.unreachable()
    parts, finished = np.zeros(size, np.int64), 0
    sizes = np.array([size])  # of the open parts, whose rows are consecutive
    while len(rows):
        left = _cut_all(axes, rows, sizes, requirement, overall)
        is_done = left == 0
        done = np.repeat(is_done, sizes)
        parts[rows[done]] = finished + np.repeat(np.arange(is_done.sum()), sizes[is_done])
        finished += int(is_done.sum())
        rows, sizes = rows[~done], np.column_stack((left, sizes - left))[~is_done].ravel()
    return parts


def _cut_all(
    axes: Sequence[Axis], rows: Ints, sizes: Ints, requirement: Requirement, overall: list[Ints]
) -> Ints:
    """Sort each part's `rows` for its cut. Return the size of its first half, or else 0."""
    starts, left = running_starts(sizes)[:-1], np.zeros_like(sizes)
    codes = (axis.codes[rows] for axis in axes)
    ends = np.array([[end.reduceat(c, starts) for end in (np.minimum, np.maximum)] for c in codes])
    spans = [
        np.diff(axis.positions[pair], axis=0)[0] for axis, pair in zip(axes, ends, strict=True)
    ]
    widths = np.where(ends[:, 0] < ends[:, 1], spans, -1)
    widths[:, sizes < 2 * requirement.k] = -1
    while (is_trying := (left == 0) & (widths.max(axis=0) >= 0)).any():
        widest = np.where(is_trying, widths.argmax(axis=0), -1)
        for index in np.unique(widest[is_trying]):
            chosen = np.flatnonzero(widest == index)
            widths[index, chosen] = -1
            part, within = owners(sizes[chosen]), ranks(sizes[chosen])
            places = starts[chosen][part] + within
            low, high = ends[index][:, chosen[part]]
            keys = axes[index].cuttable(axes[index].codes[rows[places]], low, high)
            order, cuts = _median_cuts(part, keys, sizes[chosen])
            rows[places] = rows[places[order]]
            halves = 2 * part + (within >= cuts[part])
            met = requirement.met(halves, rows[places], np.ones_like(halves), overall)
            left[chosen] = cuts * (met[::2] & met[1::2])
    return left


def _median_cuts(parts: Ints, keys: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Return the order that sorts each part, and the cut between keys nearest its middle."""
    keys = parts * (keys.max() + 1) + keys
    order = np.argsort(keys)
    keys, starts = keys[order], running_starts(sizes)[:-1]
    median = keys[starts + sizes // 2]
    before, after = (np.searchsorted(keys, median, side) - starts for side in ("left", "right"))
    return order, np.where(before >= sizes - after, before, after)
