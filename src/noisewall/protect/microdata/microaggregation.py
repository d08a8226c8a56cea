"""Microaggregation: numbers are replaced by their means in groups of k or more like records."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, add_by, classify, running_starts
from noisewall.compute.workers import Resources
from noisewall.errors import InputError, counted, listing, log
from noisewall.protect.arguments import Names, check_apart, check_choice
from noisewall.protect.microdata.annealing import MAX_SWEEPS, anneal
from noisewall.protect.microdata.mdav import mdav
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import Microdata
from noisewall.spec.options import whole_within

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
    """Replace numbers by their means in groups of `k` to 2`k` - 1 like records.

    Records that lack the same values go together where there are `k` of them. Otherwise a group
    lacks whatever one of its members lacks.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        k: The fewest records that may look alike.
        columns: The columns to replace. By default they are all that hold numbers, except codes
            with leading zeros.
        by: The columns on which the members of a group must agree.
        method: "mdav" only forms the groups, and "anneal" then improves them.

    Returns:
        A `Protected`, whose summary has the `k` that was reached, the number of `groups`, the
        `columns`, the variance lost as `loss_percent`, and the `values_emptied`.

    Raises:
        InputError: The data or an option is wrong, fewer than `k` records agree on `by`, or `out`
            exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> means = protect.microaggregate(people, k=2, columns="age", method="mdav")
        >>> means.records["age"].to_list()
        [22.0, 22.0, 62.0, 62.0]
    """
    check_choice("--method", method, ("anneal", "mdav"))
    records = Protection(data, out, columns, by)
    columns, by = records.columns(columns), records.columns(by)
    check_apart(columns=columns, by=by)
    whole_within("--k", k, 1, len(records))
    numbers = {name: records.numbers(name) for name in columns} or _all_numbers(records, by)
    points = np.column_stack([_standardised(values) for values in numbers.values()])
    groups = _groups(points, _strata(records, by, list(numbers.values()), k), k, method)

    if (sizes := np.bincount(groups)).min() < k:
        raise RuntimeError("a group has fewer than k records")
    new, error, total, emptied = {}, 0.0, 0.0, 0
    for exact, (name, values) in zip(points.T, numbers.items(), strict=True):
        means = _means(values, groups, sizes)
        is_kept = ~np.isnan(means[groups])
        error += ((exact - (add_by(groups, exact) / sizes)[groups])[is_kept] ** 2).sum()
        total += (exact[is_kept] ** 2).sum()
        emptied += int((~is_kept & ~np.isnan(values)).sum())
        new[name] = records.written(name, means).gather(groups)
    summary = {
        "k": int(sizes.min()),
        "groups": len(sizes),
        "columns": list(numbers),
        "loss_percent": float(100 * error / (total or 1)),
        "values_emptied": emptied,
    }
    settings = {"columns": list(numbers), "by": by, "k": k, "method": method}
    return records.finish(records.frame(new), "microaggregate", settings, summary)


def _all_numbers(records: Microdata, but: list[str]) -> dict[str, Floats]:
    """Return the columns that hold amounts. Digits with leading zeros are codes, not amounts."""
    # A typing error must not leave a column of amounts unprotected.
    refusal = "Correct it, leave it empty, or name the other columns with --columns."
    found, names = {}, [name for name in records.header if name not in but]
    for name in names:
        is_code = records[name].dtype != pl.String or records[name].str.contains(r"^0\d+$").any()
        may_be_amounts = records[name].dtype.is_numeric() or not is_code
        if may_be_amounts and (numbers := records.numbers_if_any(name, refusal)) is not None:
            found[name] = numbers
    if not found:
        raise InputError(f"{records.name} has no column of numbers.\nName some with --columns.")
    if others := [name for name in names if name not in found]:
        log.warning("These columns hold text or codes, and stay unprotected: %s.", listing(others))
    return found


def _standardised(values: Floats) -> Floats:
    if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
        return np.zeros(len(values))
    return np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))


def _strata(records: Microdata, by: list[str], numbers: list[Floats], k: int) -> Ints:
    """Return each record's stratum: a set of k or more records that is grouped on its own."""
    units = records.classes(by)
    if (is_small := np.bincount(units)[units] < k).any():
        count = counted(int((units == units[is_small.argmax()]).sum()), "record")
        problem = f"has {count} with the same {listing(by)}, which is fewer than k"
        raise records.table.fault(
            by[-1], is_small, f"{problem}.\nMerge it with another, or lower k."
        )
    strata, firsts = classify((units, *map(np.isnan, numbers)), len(units))
    sizes, unit = np.bincount(strata), units[firsts]
    # Rare patterns of missing values are pooled. A pool that is still small joins the next rarest.
    order = np.lexsort((sizes, unit))
    before = running_starts(sizes[order])[:-1] - running_starts(np.bincount(units))[unit[order]]
    is_pooled = np.zeros(len(sizes), bool)
    is_pooled[order] = (sizes[order] < k) | (before < k)
    return classify((units, np.where(is_pooled[strata], -1, strata)), len(units))[0]


def _groups(points: Floats, strata: Ints, k: int, method: str) -> Ints:
    """Return each record's group. Blocks of near records are grouped in parallel."""
    size = len(points)
    if k == 1:
        return np.arange(size)
    most = max(_PAIRS // size, _SMALL_BLOCK, 2 * k * _LEAST_GROUPS_IN_A_BLOCK)
    sweeps = min(max(round(_EFFORT / math.sqrt(size)), 50), 10 * size + 1000, MAX_SWEEPS)

    def group(rows: Ints) -> Ints:
        found = mdav(block := points[rows], k)
        return anneal(block, found, k, sweeps) if method == "anneal" else found

    members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
    blocks = [block for rows in members for block in _blocks(points, rows, k, most)]
    groups, count = np.zeros(size, np.int64), 0
    with ThreadPoolExecutor(Resources().cores) as pool:
        for rows, found in zip(blocks, pool.map(group, blocks), strict=True):
            groups[rows], count = count + found, count + found.max() + 1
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
    """Return each group's mean, or NaN if a member has none. That of equal values is exact."""
    rough = add_by(groups, values) / sizes
    return rough + add_by(groups, values - rough[groups]) / sizes
