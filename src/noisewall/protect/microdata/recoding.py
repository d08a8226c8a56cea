"""Recoding: coarser categories, bands of numbers, and caps on the extremes."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.errors import InputError, quoted
from noisewall.io.values import as_text
from noisewall.protect.arguments import Names, check_apart
from noisewall.protect.microdata.hierarchies import match_lookup
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import Microdata, read_lookup


def recode(
    data: Any,
    out: str | Path | None = None,
    *,
    maps: Mapping[str, Any] | None = None,
    bins: Mapping[str, Sequence[float | str]] | None = None,
    top: Mapping[str, float | str] | None = None,
    bottom: Mapping[str, float | str] | None = None,
    drop: Names = (),
) -> Protected:
    """Merge categories, band numbers, cap extremes and remove columns.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        maps: By column, new values for old ones, as a dict, or as a path or table of two columns.
            Other values stay.
        bins: By column, the rising edges of bands.
        top: By column, the limit that replaces all greater values: a number, or a percentile such
            as "99%".
        bottom: The same for smaller values.
        drop: The columns to remove.

    Returns:
        A `Protected`, whose summary has the `values_changed` by column.

    Raises:
        InputError: The data or an option is wrong, a column is given two changes, or `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> protect.recode(people, bins={"age": [18, 60]}).records["age"].to_list()
        ['[18, 60)', '[18, 60)', '>=60', '>=60']
    """
    records = Protection(data, out, maps, bins, top, bottom, drop)
    maps, bins = records.by_column(maps), records.by_column(bins)
    top, bottom = records.by_column(top), records.by_column(bottom)
    drop = records.columns(drop)
    if not (maps or bins or top or bottom or drop):
        raise InputError("there is nothing to do.\nGive --map, --bins, --top, --bottom or --drop.")
    check_apart(map=maps, bins=bins, top=top, drop=drop)
    check_apart(map=maps, bins=bins, bottom=bottom, drop=drop)
    if len(drop) == len(records.header):
        raise InputError("--drop names every column.\nKeep one at least.")

    new = {name: _mapped(records, name, lookup) for name, lookup in maps.items()}
    changed = {name: records.changes(name, column) for name, column in new.items()}
    new |= {name: _binned(records, name, edges) for name, edges in bins.items()}
    changed |= {name: new[name].count() for name in bins}
    limits: dict[str, dict[str, float]] = {"top": {}, "bottom": {}}
    for name in {**top, **bottom}:
        numbers = records.numbers(name)
        for side, rules in (("top", top), ("bottom", bottom)):
            if name in rules:
                limits[side][name] = _limit(f"--{side} {name}", rules[name], numbers)
        low, high = limits["bottom"].get(name, -np.inf), limits["top"].get(name, np.inf)
        new[name] = _capped(records, name, numbers, low, high)
        changed[name] = int(((numbers < low) | (numbers > high)).sum())
    records.header = [name for name in records.header if name not in drop]
    settings = {"mapped": list(maps), "binned": list(bins), **limits, "dropped": drop}
    return records.finish(records.frame(new), "recode", settings, {"values_changed": changed})


def _mapped(records: Microdata, name: str, lookup: Any) -> pl.Series:
    if isinstance(lookup, Mapping):
        pairs = [[None if side is None else str(side) for side in pair] for pair in lookup.items()]
        lookup = pl.DataFrame(pairs, {"old": pl.String, "new": pl.String}, orient="row")
    column, rows, levels = match_lookup(records, name, lookup := read_lookup(lookup, name))
    if ((rows := rows[column.codes]) < 0).all():
        raise InputError(
            f'{lookup.name} lists no value of the column "{name}".\n'
            "Put the old values in its first column, and the new ones in its second."
        )
    _, new, *_ = levels.values()
    return new.gather(rows).zip_with(pl.Series(rows >= 0), as_text(records[name]))


def _binned(records: Microdata, name: str, written: Sequence[float | str]) -> pl.Series:
    edges = np.array([_number(f"--bins {name}", edge) for edge in written])
    if not len(edges) or (np.diff(edges) <= 0).any():
        raise InputError(f"--bins {name} needs edges that rise.\nList them as in 0,18,65.")
    ends, numbers = as_text(pl.Series(edges)).to_list(), records.numbers(name)
    between = [f"[{low}, {high})" for low, high in itertools.pairwise(ends)]
    labels = pl.Series([f"<{ends[0]}", *between, f">={ends[-1]}", None])
    return labels.gather(np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, "right")))


def _limit(option: str, written: float | str, numbers: Floats) -> float:
    """Return a limit that is given as a number or as a percentile."""
    if not str(written).endswith("%"):
        return _number(option, written)
    share = _number(option, str(written)[:-1]) / 100
    if not 0 <= share <= 1 or np.isnan(numbers).all():
        raise InputError(f"{option} has no percentile {written}.\nGive a number as the limit.")
    return float(np.nanquantile(numbers, share, method="inverted_cdf"))


def _capped(records: Microdata, name: str, numbers: Floats, low: float, high: float) -> pl.Series:
    """Return a column with its extremes at the limits. Other values keep spelling and type."""
    if low > high:
        raise InputError(f"--bottom {name} is above --top {name}.\nExchange the two.")
    # Values at a limit are written anew too, or "90.0" beside "90" would show who was capped.
    outside = np.flatnonzero((numbers <= low) | (numbers >= high))
    column, limits = records[name], records.written(name, numbers[outside].clip(low, high))
    fitted = limits.cast(column.dtype, strict=False)
    if not fitted.cast(limits.dtype).equals(limits):
        column, fitted = column.cast(limits.dtype), limits
    return column.clone().scatter(outside, fitted)


def _number(option: str, written: float | str) -> float:
    with suppress(ValueError):
        if np.isfinite(number := float(written)):
            return number
    raise InputError(f"{option}: {quoted(written)} is not a number.\nWrite it as in 1500.5.")
