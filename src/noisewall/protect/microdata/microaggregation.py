"""Microaggregation: numbers are replaced by their means in groups of k or more like records."""

import logging
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, add_by, classify, running_starts
from noisewall.errors import InputError, counted, listing
from noisewall.protect.microdata.annealing import MAX_SWEEPS, anneal
from noisewall.protect.microdata.mdav import mdav
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import (
    Microdata,
    Names,
    check_apart,
    check_choice,
    check_k,
    has_slips,
)

_log = logging.getLogger("noisewall")

_PAIRS = 400_000_000  # of a record and another in its block: one block up to 20,000 records
_SMALL_BLOCK = 2500
_LEAST_GROUPS_IN_A_BLOCK = 100
_EFFORT = 300_000  # the search takes time in proportion to the square root of the records


def microaggregate(
    data: Any,
    out: str | Path | None = None,
    *,
    k: int,
    columns: Names = (),
    by: Names = (),
    method: str = "anneal",
) -> Protected:
    """Replace the `columns` (default: all that hold numbers) by their means in groups of `k` up.

    The members of a group agree on the columns `by`. The method "mdav" forms the groups, and
    "anneal" then improves them. Records that lack the same values go together where there are
    `k` of them. Otherwise a group lacks whatever one of its members lacks.
    """
    check_choice("--method", method, ("anneal", "mdav"))
    job = Protection.start(data, out)
    records = job.records
    columns, by = records.columns(columns), records.columns(by)
    check_apart(columns=columns, by=by)
    check_k(k, records)
    numbers = {name: records.numbers(name) for name in columns} or _all_numbers(records, by)
    points = np.zeros((len(records), len(numbers)))
    for axis, values in enumerate(numbers.values()):
        points[:, axis] = _standardised(values)
    groups = _groups(points, _strata(records, by, list(numbers.values()), k), k, method)

    sizes, frame = np.bincount(groups), records.frame
    if sizes.min() < k:
        raise RuntimeError("a group has fewer than k records")
    error = total = emptied = 0.0
    for axis, (name, values) in enumerate(numbers.items()):
        means = _means(values, groups, sizes)
        is_kept = ~np.isnan(means[groups])
        exact = points[is_kept, axis]
        error += ((exact - (add_by(groups, points[:, axis]) / sizes)[groups[is_kept]]) ** 2).sum()
        total += (exact**2).sum()
        emptied += (~is_kept & ~np.isnan(values)).sum()
        frame = frame.with_columns(records.written(name, means).gather(groups).alias(name))
    summary = {
        "k": int(sizes.min()),
        "groups": len(sizes),
        "columns": list(numbers),
        "loss_percent": float(100 * error / (total or 1)),
        "values_emptied": int(emptied),
    }
    settings = {"columns": list(numbers), "by": by, "k": k, "method": method}
    return job.finish(frame, "microaggregate", settings, summary)


def _all_numbers(records: Microdata, but: list[str]) -> dict[str, Floats]:
    """Digits with leading zeros are codes, not amounts."""
    found, others = {}, []
    for column in records.frame.drop(but):
        is_text = column.dtype == pl.String
        if column.dtype.is_numeric() or (is_text and not column.str.contains(r"^0\d+$").any()):
            numbers, wrong = records.parse(column.name)
            if has_slips(numbers, wrong):  # which must not leave a column of amounts unprotected
                advice = "Correct it, leave it empty, or name the other columns with --columns."
                raise records.fault(column.name, wrong, "is not a number", advice)
            if not (wrong.any() or np.isnan(numbers).all()):
                found[column.name] = numbers
                continue
        others.append(column.name)
    if not found:
        raise InputError(f"{records.name} has no column of numbers.\nName some with --columns.")
    if others:
        _log.warning("These columns hold text or codes, and stay unprotected: %s.", listing(others))
    return found


def _standardised(values: Floats) -> Floats:
    if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
        return np.zeros(len(values))
    return np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))


def _strata(records: Microdata, by: list[str], numbers: list[Floats], k: int) -> Ints:
    """Sets of k or more records that are grouped apart."""
    units = records.classes(by)
    if (is_small := np.bincount(units)[units] < k).any():
        count = counted(int((units == units[is_small.argmax()]).sum()), "record")
        problem = f"has {count} with the same {listing(by)}, which is fewer than k"
        raise records.fault(by[-1], is_small, problem, "Merge it with another, or lower k.")
    strata, firsts = classify((units, *map(np.isnan, numbers)), len(units))
    sizes, unit = np.bincount(strata), units[firsts]
    # Rare patterns of missing values are pooled. A pool that is still small joins the next rarest.
    order = np.lexsort((sizes, unit))
    before = running_starts(sizes[order])[:-1] - running_starts(np.bincount(units))[unit[order]]
    is_pooled = np.zeros(len(sizes), bool)
    is_pooled[order] = (sizes[order] < k) | (before < k)
    return classify((units, np.where(is_pooled[strata], -1, strata)), len(units))[0]


def _groups(points: Floats, strata: Ints, k: int, method: str) -> Ints:
    size = len(points)
    if k == 1:
        return np.arange(size)
    most = max(_PAIRS // size, _SMALL_BLOCK, 2 * k * _LEAST_GROUPS_IN_A_BLOCK)
    sweeps = min(max(round(_EFFORT / math.sqrt(size)), 50), 10 * size + 1000, MAX_SWEEPS)

    def group(rows: Ints) -> Ints:
        block = points[rows]
        found = mdav(block, k)
        return anneal(block, found, k, sweeps) if method == "anneal" else found

    members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
    blocks = [block for rows in members for block in _blocks(points, rows, k, most)]
    groups, count = np.zeros(size, np.int64), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for rows, found in zip(blocks, pool.map(group, blocks), strict=True):
            groups[rows] = count + found
            count += int(found.max()) + 1
    return groups


def _blocks(points: Floats, rows: Ints, k: int, most: int) -> Iterator[Ints]:
    """Halve a set across its longest direction until it is small, since MDAV is quadratic."""
    if len(rows) <= most:
        yield rows
        return
    sample = points[rows[:: len(rows) // 20_000 + 1]]
    sample -= sample.mean(axis=0)
    direction = np.linalg.eigh(sample.T @ sample)[1][:, -1]
    half = len(rows) // (2 * k) * k
    for part in np.split(rows[np.argpartition(points[rows] @ direction, half)], [half]):
        yield from _blocks(points, part, k, most)


def _means(values: Floats, groups: Ints, sizes: Ints) -> Floats:
    """NaN if a member's value is. Equal values have exactly their own value as the mean."""
    rough = add_by(groups, values) / sizes
    return rough + add_by(groups, values - rough[groups]) / sizes
