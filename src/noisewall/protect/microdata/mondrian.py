"""Mondrian (LeFevre, DeWitt and Ramakrishnan 2006): cut the records in two for as long as both
halves meet the requirement. All the parts of one depth are cut at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask, classify, running_starts
from noisewall.protect.microdata.hierarchies import Hierarchy
from noisewall.protect.microdata.labels import MISSING, OR
from noisewall.protect.microdata.records import Coded, Microdata, spelt
from noisewall.protect.microdata.requirement import Requirement


@dataclass(frozen=True)
class Axis:
    """A column's distinct values in a row. Equal numbers are one value, and missing is lowest."""

    codes: Ints  # of each record
    names: pl.Series  # of each value
    positions: Floats  # from 0 to 1

    def cuttable(self, codes: Ints, low: Ints, high: Ints) -> Ints:
        """Keys for values that lie between `low` and `high`. No cut may part equal ones."""
        return codes

    def labels(self, parts: Ints) -> pl.Series:
        """Each part's values, listed."""
        present = pl.DataFrame({"part": parts, "code": self.codes}).unique().sort("part", "code")
        names = present.select("part", name=self.names.fill_null(MISSING).gather(present["code"]))
        lists = names.group_by("part", maintain_order=True).agg("name")["name"]
        return lists.list.join(OR).replace(MISSING, None)

    def _ends(self, parts: Ints, among: Mask) -> tuple[Ints, Ints]:
        low, high = np.full(parts.max() + 1, len(self.names) - 1), np.zeros(parts.max() + 1, int)
        np.minimum.at(low, parts[among], self.codes[among])
        np.maximum.at(high, parts[among], self.codes[among])
        return low, high


class _Numbers(Axis):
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
        low, high = self._ends(parts, np.ones(len(parts), bool))
        return self.group_names.gather(self._common_level(low, high) * len(self.names) + low)

    def _common_level(self, low: Ints, high: Ints) -> Ints:
        return sum((level[low] != level[high] for level in self.groups), np.zeros_like(low))


def axis_of(records: Microdata, name: str, hierarchy: Hierarchy | None) -> Axis:
    if hierarchy is not None:
        return _tree(hierarchy)
    if (numbers := records.numbers_if_any(name)) is None:
        column = records.coded(name)
        return Axis(column.codes, column.values.cast(pl.String), _scaled(column.codes))
    column = Coded.of(pl.Series(numbers))
    values = column.values.to_numpy()
    rows = np.zeros(len(values), np.int64)
    rows[column.codes] = np.arange(len(records))
    written = records.frame[name].gather(rows).cast(pl.String).scatter(0, None)
    is_code = written.str.contains(r"^\d+$").fill_null(False)  # which keeps its leading zeros
    span = float(values[-1] - values[1]) or 1.0
    positions = np.nan_to_num((values - values[1]) / span, nan=-1)
    return _Numbers(column.codes, written.zip_with(is_code, spelt(values)), positions)


def _scaled(codes: Ints) -> Floats:
    return np.arange(codes.max() + 1) / max(int(np.ptp(codes)), 1)


def _tree(hierarchy: Hierarchy) -> Axis:
    groups = [Coded.of(level).codes for level in hierarchy.levels]
    codes, firsts = classify((g[hierarchy.codes] for g in groups[::-1]), len(hierarchy.codes))
    values = hierarchy.codes[firsts]
    runs = np.array([np.cumsum(np.diff(group[values], prepend=0) != 0) for group in groups])
    names = [level.gather(values).cast(pl.String) for level in hierarchy.levels]
    return _Tree(codes, names[0], _scaled(codes), runs, pl.concat(names))


def partition(axes: Sequence[Axis], requirement: Requirement) -> Ints:
    """Each record's part. A part tries its columns from the widest down, each at the median."""
    size = len(axes[0].codes)
    rows, ones = np.arange(size), np.ones(size, np.int64)
    overall = requirement.overall(rows, ones)
    if not requirement.met(0 * ones, rows, ones, overall)[0]:
        raise requirement.impossible()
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
    """Sort each part's `rows` for its cut, and give the size of its first half, or else 0."""
    starts, left = running_starts(sizes)[:-1], np.zeros_like(sizes)
    ends = [_extremes(axis.codes[rows], starts) for axis in axes]
    widths = np.array([_width(axis, *pair) for axis, pair in zip(axes, ends, strict=True)])
    widths[:, sizes < 2 * requirement.k] = -1
    while (is_trying := (left == 0) & (widths.max(axis=0) >= 0)).any():
        widest = np.where(is_trying, widths.argmax(axis=0), -1)
        for index in np.unique(widest[is_trying]):
            chosen = np.flatnonzero(widest == index)
            widths[index, chosen] = -1
            part = np.repeat(np.arange(len(chosen)), sizes[chosen])
            within = np.arange(len(part)) - running_starts(sizes[chosen])[part]
            places = starts[chosen][part] + within
            low, high = (end[chosen][part] for end in ends[index])
            keys = axes[index].cuttable(axes[index].codes[rows[places]], low, high)
            order, cuts = _median_cuts(part, keys, sizes[chosen])
            rows[places] = rows[places[order]]
            halves = 2 * part + (within >= cuts[part])
            met = requirement.met(halves, rows[places], np.ones_like(halves), overall)
            left[chosen] = cuts * (met[::2] & met[1::2])
    return left


def _extremes(codes: Ints, starts: Ints) -> tuple[Ints, Ints]:
    return np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)


def _width(axis: Axis, low: Ints, high: Ints) -> Floats:
    return np.where(low < high, axis.positions[high] - axis.positions[low], -1)


def _median_cuts(parts: Ints, keys: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """The order that sorts each part, and the cut between unequal keys nearest its middle."""
    keys = parts * (keys.max() + 1) + keys
    order = np.argsort(keys)
    keys, starts = keys[order], running_starts(sizes)[:-1]
    median = keys[starts + sizes // 2]
    before, after = (np.searchsorted(keys, median, side) - starts for side in ("left", "right"))
    return order, np.where(before >= sizes - after, before, after)
